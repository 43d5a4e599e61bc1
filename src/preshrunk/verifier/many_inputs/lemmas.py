"""Narrow a neuron's bounds by a branch and bound of its own.

In a deep network the slack of each layer's bounds multiplies into the next. Splits that are made for one
bound at a time add up their costs, where the same splits in the main search would multiply them.
"""

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import EVERY_GROUP, SPLIT_ABOVE, SPLIT_BELOW
from preshrunk.model.lowering import CONDITION, RELU
from preshrunk.verifier.circuits.circuit import Circuit, Record, rounding
from preshrunk.verifier.circuits.journal import NOWHERE
from preshrunk.verifier.circuits.recording import (
    NEGATED,
)
from preshrunk.verifier.circuits.simd import LANES, aligned_zeros
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.many_inputs.ascent import BATCH
from preshrunk.verifier.many_inputs.frontier import Splitter, Subproblems, roots
from preshrunk.verifier.many_inputs.reducing import cheapest_form
from preshrunk.verifier.many_inputs.seeding import Seeds
from preshrunk.verifier.many_inputs.splitting import UNBOUNDED

# Both are shares of the neuron's range.
_CLOSE_ENOUGH, _FLOAT32_ALLOWANCE = 0.02, 1e-4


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


def neurons_of(level: Circuit) -> Indices:
    return np.flatnonzero(level.variables["kind"] == CONDITION)


class Prover:
    """One thread's circuit for the neurons of one level. Its only condition is the bound in hand."""

    def __init__(self, level: Circuit, full_inputs: int) -> None:
        self._level, first = level, int(neurons_of(level)[0])
        blocks = level.blocks[level.blocks["first"] <= first].copy()
        self._start = start = int(blocks["start"][-1])
        blocks["rows"][-1], blocks["stop"][-1] = 1, start + first
        weights = aligned_zeros(start + first, LANES)
        weights[:start] = level.weights[:start]
        columns = np.concatenate([level.columns[:start], np.arange(first, dtype=np.uint32)])
        circuit = Circuit(level.inputs, level.variables[: first + 1], blocks, columns, weights)
        self._splitter, self._root = (
            Splitter(circuit, np.zeros(full_inputs), np.zeros((first + 1, 2))),
            roots(circuit),
        )
        self.bounded = 0
        self.cuts: list[int] = []  # each bound's first slot in the journal; its step hangs from nothing yet

    def sharpen(
        self, index: int, neuron: Record, batches: int, work: Workspace, seeds: Seeds | None = None
    ) -> None:
        """Narrow `neuron`, which is variable `index` of the level's circuit. With seeds, only as they did."""
        for sign, name, side in ((1, "lower", SPLIT_BELOW), (-1, "upper", SPLIT_ABOVE)):
            width = float(neuron["upper"] - neuron["lower"])
            # A ReLU needs no bound past 0, and no neuron can have one past its other bound.
            goal = 0.0 if neuron["kind"] == RELU else sign * float(neuron[name]) + width
            tree = seeds.lemmas.get((int(neuron["name"]), side)) if seeds else None
            if width > 0 and sign * neuron[name] < goal and (tree or not seeds):
                cut = work.journal.add(NOWHERE, side, int(neuron["name"]))
                self._root.headers["slot"] = cut
                self._aim(index, sign)
                self._set_threshold(index, sign, goal)
                start = seeds.leaves(self._root, tree, self._splitter.circuit, work) if seeds else self._root
                proved = self._prove(index, sign, goal, width, start, batches + len(start) // BATCH, work)
                if proved > sign * neuron[name]:
                    neuron[name] = sign * proved
                    work.journal.amend(cut, "point", sign * proved)
                    self.cuts.append(cut)
            if neuron["kind"] == RELU and neuron["lower"] >= 0:
                return

    def _prove(
        self,
        index: int,
        sign: int,
        goal: float,
        width: float,
        start: Subproblems,
        batches: int,
        work: Workspace,
    ) -> float:
        """A lower bound on sign * z: first find one that the splits allow, and then certify each leaf."""
        splitter = self._splitter
        splitter.pool.gains[:] = 0
        leaves = splitter.advance(start, batches, work, _CLOSE_ENOUGH * width)
        self.bounded += splitter.bounded
        if not leaves:
            return goal
        threshold = goal + leaves.worst_bound - _FLOAT32_ALLOWANCE * width
        self._set_threshold(index, sign, threshold)
        leaves.headers["split"] = UNBOUNDED
        return -np.inf if splitter.advance(leaves, len(leaves) // BATCH + 3, work) else threshold

    def _aim(self, index: int, sign: int) -> None:
        level, row = self._level, self._splitter.circuit.weights[self._start :, 0]
        block = level.blocks[np.searchsorted(level.blocks["first"], index, "right") - 1]
        entries = slice(block["start"], block["stop"])
        row[:] = 0
        row[level.columns[entries]] = sign * level.weights[entries, index - block["first"]]
        self._splitter.batch.weights[self._start :, 0] = row

    def _set_threshold(self, index: int, sign: int, threshold: float) -> None:
        source, condition = self._level.variables[index], self._splitter.circuit.variables[-1]
        condition["name"], condition["group"] = source["name"], EVERY_GROUP if sign > 0 else NEGATED
        condition["bias"] = sign * source["bias"] - threshold
        condition["slack"] = source["slack"] + 2 * rounding(self._level) * (
            abs(threshold) + abs(source["bias"])
        )
