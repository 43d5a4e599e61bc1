"""Choose what the small problem keeps of a case. Any choice that it may keep is sound."""

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.bulk import Selection
from preshrunk.model.query import constraints_of
from preshrunk.problem.bulk.cases import BulkCase
from preshrunk.problem.bulk.enclosure import MOST_ENCLOSING_WEIGHTS

# Set on vit. A share is of what all neurons, or all other symbols, add to the conditions.
_MOST_NEURONS, _MOST_WEIGHTS = 2**10, 2**21
_NEURONS_LEFT_OUT, _SYMBOLS_LEFT_OUT = 0.002, 0.005
_ROOM = 1e-11  # of a condition's size, so that another machine's rounding refutes it too


def selection_for(bulk: BulkCase) -> Selection:
    nothing = bulk.conditions[:0]
    if not (zonotope := bulk.zonotope):
        return Selection(bulk.conditions, nothing, nothing)
    form = zonotope.conditions
    conditions = np.flatnonzero(~(form.lower > _ROOM * form.size))
    needed = sorted({each.outputs[0][0] for each in constraints_of(bulk.unsafe(conditions))})
    if not (needed and bulk.cone_of(conditions).has_attention):
        return Selection(conditions, nothing, nothing)
    moves = np.abs(form.generators[conditions[needed]])
    influence = (moves / (moves.sum(axis=1, keepdims=True) + 1e-300)).sum(axis=0)
    is_neuron = np.zeros(len(influence), bool)
    for bend in reversed(zonotope.bends):
        # Where an argument moves by its whole range, its neuron's symbol may too.
        moves, is_neuron[bend.columns] = np.abs(bend.argument.generators), True
        influence[: moves.shape[1]] += influence[bend.columns] / (moves.sum(axis=1) + 1e-300) @ moves
    room = min(_MOST_NEURONS, MOST_ENCLOSING_WEIGHTS // max(len(influence), 1) - len(conditions))
    neurons = _largest(influence * is_neuron, _NEURONS_LEFT_OUT, room)
    influence[neurons] = 0
    symbols = _largest(influence, _SYMBOLS_LEFT_OUT, _MOST_WEIGHTS // (len(neurons) + len(conditions)))
    return Selection(conditions, zonotope.names[symbols], zonotope.names[neurons])


def _largest(influence: Floats, left_out: float, most: int) -> Indices:
    order = np.argsort(influence, kind="stable")
    order = order[np.cumsum(influence[order]) > left_out * influence.sum()]
    return np.sort(order[::-1][: max(most, 0)])
