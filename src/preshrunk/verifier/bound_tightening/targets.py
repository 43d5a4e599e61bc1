"""Which bounds are worth tightening by branching. Each such target gets a branch and bound of its own.

In a deep network the slack of each layer's bounds multiplies into the next. Splits that are made for one
bound at a time add up their costs, where the same splits in the main search would multiply them.
"""

from collections.abc import Iterator

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import SPLIT_ABOVE, SPLIT_BELOW
from preshrunk.problem.lowering import CONDITION, RELU
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Records
from preshrunk.verifier.circuits.workspace import SPARE, Workspace
from preshrunk.verifier.neuron_splitting.reducing import cheapest_form

AT_ONCE = SPARE  # targets in one job, which fill the lanes of its first batches together
_FEWEST_SUBPROBLEMS, _SUBPROBLEMS_IN_A_JOB = 10, 4000

TARGET = np.dtype(
    [
        ("index", "i8"),  # the neuron in its level's circuit
        ("sign", "i8"),  # the target is a lower bound on sign * z
        ("width", "f8"),
        ("worth", "f8"),  # of moving the bound by 1
    ]
)


def levels_to_tighten(full: Circuit) -> list[int]:
    """The levels with unstable neurons, but for the first, whose bounds are exact already."""
    variables, levels = full.variables[full.inputs :], np.repeat(full.blocks["level"], full.blocks["rows"])
    return np.unique(levels[~variables["settled"] & (variables["kind"] >= RELU)])[1:].tolist()


def level_circuit(full: Circuit, level: int, work: Workspace) -> Circuit | None:
    """The circuit up to `level`, whose unstable neurons become the conditions. None if it has none."""
    blocks = full.blocks[full.blocks["level"] <= level]
    first = blocks["first"][np.argmax(blocks["level"] == level)]
    variables = full.variables[: blocks["first"][-1] + blocks["rows"][-1]].copy()
    neurons = variables[first:]
    if neurons["settled"].all():
        return None
    neurons["kind"], neurons["group"] = CONDITION, neurons["origin"]
    neurons["lower"] = np.where(neurons["settled"], np.inf, -np.inf)
    return cheapest_form(Circuit(full.inputs, variables, blocks, full.columns, full.weights), work)


def targets_of(level: Circuit, full: Circuit) -> Records:
    """Both bounds of each of the level's neurons, those with the most at stake first."""
    indices = np.flatnonzero(level.variables["kind"] == CONDITION)
    targets = np.zeros(2 * len(indices), TARGET)
    targets["index"], targets["sign"] = indices.repeat(2), np.tile([1, -1], len(indices))
    origins = level.variables["origin"][targets["index"]]
    neurons = full.variables[origins]
    targets["width"] = neurons["upper"] - neurons["lower"]
    # How fast the slack of its relaxation shrinks with that bound, and how much later rows make of it.
    far_end = np.where(targets["sign"] > 0, neurons["upper"], neurons["lower"])
    rates = np.where(neurons["kind"] == RELU, far_end, neurons["radius"]) / targets["width"]
    readers = np.bincount(full.columns, np.square(full.weights).sum(axis=1), len(full.variables))
    targets["worth"] = rates**2 * np.sqrt(readers[origins])
    return targets[np.argsort(-stakes_of(targets), kind="stable")]


def stakes_of(targets: Records) -> Floats:
    return targets["worth"] * targets["width"]


def keys_of(targets: Records, level: Circuit) -> list[tuple[int, int]]:
    """How a proof names each target: by its neuron, and the kind of split."""
    kinds = np.where(targets["sign"] > 0, SPLIT_BELOW, SPLIT_ABOVE)
    return list(zip(level.variables["name"][targets["index"]].tolist(), kinds.tolist(), strict=True))


def in_jobs(targets: Records, subproblems: int) -> Iterator[tuple[Records, int]]:
    """Shares out that many subproblems for each target, by their stakes. One with very few is left out."""
    budgets = subproblems * stakes_of(targets) / (stakes_of(targets).mean() + TINY)
    while len(targets) and budgets[0] > _FEWEST_SUBPROBLEMS:
        count = int(np.clip(_SUBPROBLEMS_IN_A_JOB // budgets[0], 1, AT_ONCE))
        yield targets[:count], int(budgets[:count].sum())
        targets, budgets = targets[count:], budgets[count:]
