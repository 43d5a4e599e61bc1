"""Which lemmas are worth proving. A lemma narrows one bound of a neuron by a branch and bound of its own.

In a deep network the slack of each layer's bounds multiplies into the next. Splits that are made for one
bound at a time add up their costs, where the same splits in the main search would multiply them.
"""

from collections.abc import Iterator

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import SPLIT_ABOVE, SPLIT_BELOW
from preshrunk.model.lowering import CONDITION, RELU
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Records
from preshrunk.verifier.circuits.workspace import SPARE, Workspace
from preshrunk.verifier.many_inputs.reducing import cheapest_form

AT_ONCE = SPARE  # lemmas in one job, which fill the lanes of its first batches together
_FEWEST_SUBPROBLEMS, _SUBPROBLEMS_IN_A_JOB = 10, 4000

LEMMA = np.dtype(
    [
        ("index", "i8"),  # the neuron in its level's circuit
        ("sign", "i8"),  # the lemma is a lower bound on sign * z
        ("width", "f8"),
        ("worth", "f8"),  # of moving the bound by 1
    ]
)


def levels_to_sharpen(full: Circuit) -> list[int]:
    """The levels with undecided neurons, but for the first, whose bounds are exact already."""
    variables, levels = full.variables[full.inputs :], np.repeat(full.blocks["level"], full.blocks["rows"])
    return np.unique(levels[~variables["settled"] & (variables["kind"] >= RELU)])[1:].tolist()


def level_circuit(full: Circuit, level: int, work: Workspace) -> Circuit | None:
    """The circuit up to `level`, whose undecided neurons become the conditions. None if it has none."""
    blocks = full.blocks[full.blocks["level"] <= level]
    first = blocks["first"][np.argmax(blocks["level"] == level)]
    variables = full.variables[: blocks["first"][-1] + blocks["rows"][-1]].copy()
    neurons = variables[first:]
    if neurons["settled"].all():
        return None
    neurons["kind"], neurons["group"] = CONDITION, neurons["origin"]
    neurons["lower"] = np.where(neurons["settled"], np.inf, -np.inf)
    return cheapest_form(Circuit(full.inputs, variables, blocks, full.columns, full.weights), work)


def lemmas_of(level: Circuit, full: Circuit) -> Records:
    """Both bounds of each of the level's neurons, those with the most at stake first."""
    indices = np.flatnonzero(level.variables["kind"] == CONDITION)
    lemmas = np.zeros(2 * len(indices), LEMMA)
    lemmas["index"], lemmas["sign"] = indices.repeat(2), np.tile([1, -1], len(indices))
    origins = level.variables["origin"][lemmas["index"]]
    neurons = full.variables[origins]
    lemmas["width"] = neurons["upper"] - neurons["lower"]
    # How fast the slack of its relaxation shrinks with that bound, and how much later rows make of it.
    far_end = np.where(lemmas["sign"] > 0, neurons["upper"], neurons["lower"])
    rates = np.where(neurons["kind"] == RELU, far_end, neurons["radius"]) / lemmas["width"]
    readers = np.bincount(full.columns, np.square(full.weights).sum(axis=1), len(full.variables))
    lemmas["worth"] = rates**2 * np.sqrt(readers[origins])
    return lemmas[np.argsort(-stakes_of(lemmas), kind="stable")]


def stakes_of(lemmas: Records) -> Floats:
    return lemmas["worth"] * lemmas["width"]


def keys_of(lemmas: Records, level: Circuit) -> list[tuple[int, int]]:
    """As a proof states each lemma: its neuron's name, and the kind of split."""
    kinds = np.where(lemmas["sign"] > 0, SPLIT_BELOW, SPLIT_ABOVE)
    return list(zip(level.variables["name"][lemmas["index"]].tolist(), kinds.tolist(), strict=True))


def in_jobs(lemmas: Records, subproblems: int) -> Iterator[tuple[Records, int]]:
    """Share out that many subproblems for each lemma, by their stakes. A lemma with very few is left out."""
    budgets = subproblems * stakes_of(lemmas) / (stakes_of(lemmas).mean() + TINY)
    while len(lemmas) and budgets[0] > _FEWEST_SUBPROBLEMS:
        count = int(np.clip(_SUBPROBLEMS_IN_A_JOB // budgets[0], 1, AT_ONCE))
        yield lemmas[:count], int(budgets[:count].sum())
        lemmas, budgets = lemmas[count:], budgets[count:]
