"""Tightens target bounds: finds what a budget of splits allows, and then proves each leaf."""

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import EVERY_GROUP
from preshrunk.problem.lowering import CONDITION, RELU
from preshrunk.verifier.bound_tightening.targets import AT_ONCE, keys_of, stakes_of
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Record, Records, rounding
from preshrunk.verifier.circuits.simd import LANES, aligned_zeros
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.neuron_splitting.batch import BATCH
from preshrunk.verifier.neuron_splitting.frontier import Splitter, Subproblems, batch_cost, roots
from preshrunk.verifier.neuron_splitting.pool import UNBOUNDED, AscentEffort
from preshrunk.verifier.neuron_splitting.seeding import Seeds
from preshrunk.verifier.recording.journal import NOWHERE
from preshrunk.verifier.recording.steps import NEGATED
from preshrunk.verifier.tuning import TIGHTENING_RATE, TIGHTENING_STEPS

# Both are shares of the neuron's range.
_CLOSE_ENOUGH, _FLOAT32_ALLOWANCE = 0.02, 1e-4
_BATCHES_TO_START = 8
_EFFORT = AscentEffort(steps=TIGHTENING_STEPS, rate=TIGHTENING_RATE)


def cost_of(level: Circuit, subproblems: int) -> int:
    """About the vector operations of proving targets with that many."""
    return (subproblems // BATCH + _BATCHES_TO_START) * batch_cost(level, _EFFORT)


def _with_blank_conditions(level: Circuit, first: int, columns: NDArray[np.uint32]) -> Circuit:
    """The level's circuit with AT_ONCE conditions from variable `first` on: a group each, and no weights."""
    kept, added = int(np.searchsorted(level.blocks["first"], first)), np.arange(AT_ONCE // LANES)
    start = int(level.blocks["start"][kept])
    blocks = level.blocks[np.minimum(np.arange(kept + len(added)), kept)]
    blocks["first"][kept:], blocks["rows"][kept:] = first + LANES * added, LANES
    blocks["start"][kept:] = start + len(columns) * added
    blocks["stop"][kept:] = blocks["start"][kept:] + len(columns)
    weights = aligned_zeros(int(blocks["stop"][-1]), LANES)
    weights[:start] = level.weights[:start]
    variables = level.variables[np.minimum(np.arange(first + AT_ONCE), first)]
    variables["group"][first:] = np.arange(AT_ONCE)
    every_column = np.concatenate([level.columns[:start], np.tile(columns, len(added))])
    return Circuit(level.inputs, variables, blocks, every_column, weights)


class BranchingTightener:
    """One thread's circuit for the targets of one level. Its conditions are those in hand."""

    def __init__(self, level: Circuit, full: Circuit) -> None:
        self._level, self._full = level, full
        self._first = int(np.argmax(level.variables["kind"] == CONDITION))
        self._columns = np.unique(level.columns[_block_of(level, self._first)["start"] :])
        circuit = _with_blank_conditions(level, self._first, self._columns)
        self._roots = roots(circuit).in_parts(1)
        self._splitter = Splitter(
            circuit, _EFFORT, np.zeros(full.inputs), np.zeros((len(circuit.variables), 2))
        )
        self.bounded = 0  # by the last call

    def prove(self, targets: Records, subproblems: int, seeds: Seeds | None, work: Workspace) -> list[int]:
        """Narrow these bounds in the full circuit, after bounding about that many subproblems.

        Gives the first slot in the journal of each bound that moved. Their steps hang from nothing yet.
        """
        signs, origins = targets["sign"], self._level.variables["origin"][targets["index"]]
        neurons = self._full.variables[origins]
        known = signs * np.where(signs > 0, neurons["lower"], neurons["upper"])
        # A ReLU needs no bound past 0, and no neuron can have one past its other bound.
        goals = np.where(neurons["kind"] == RELU, 0.0, known + targets["width"])
        self._aim(targets)
        self._set_thresholds(targets, goals)
        cuts, start = self._start(targets, seeds, work)
        proved = self._certify(targets, self._search(targets, start, subproblems, work), goals, known, work)
        moved = np.flatnonzero(proved > known).tolist()
        for row in moved:
            bound = signs[row] * proved[row]
            self._full.variables["lower" if signs[row] > 0 else "upper"][origins[row]] = bound
            work.journal.amend(cuts[row], "point", bound)
        return [cuts[row] for row in moved]

    def _start(self, targets: Records, seeds: Seeds | None, work: Workspace) -> tuple[list[int], Subproblems]:
        """Each target's slot in the journal, and their first subproblems."""
        cuts, parts, circuit = [], [], self._splitter.circuit
        for root, (name, kind) in zip(self._roots, keys_of(targets, self._level), strict=False):
            cuts.append(work.journal.add(NOWHERE, kind, name))
            root.headers["slot"] = cuts[-1]
            parts.append(seeds.leaves(root, seeds.targets[name, kind], circuit, work) if seeds else root)
        return cuts, Subproblems.joined(parts)

    def _search(self, targets: Records, start: Subproblems, subproblems: int, work: Workspace) -> Subproblems:
        """The leaves that fall short of the thresholds."""
        splitter, places = self._splitter, self._first + np.arange(len(targets))
        splitter.pool.gains[:] = 0
        splitter.pool.worths[places], splitter.pool.attained[places] = targets["worth"], 0.0
        bounded = [splitter.advance(part, 1, work).copy() for part in start.in_parts(BATCH)]
        tolerance = _CLOSE_ENOUGH * stakes_of(targets).mean() + TINY
        leaves = splitter.advance(Subproblems.joined(bounded), subproblems // BATCH, work, tolerance)
        self.bounded = len(start) + splitter.bounded
        return leaves

    def _certify(
        self, targets: Records, leaves: Subproblems, goals: Floats, known: Floats, work: Workspace
    ) -> Floats:
        """Lower each goal to what its leaves seem to allow. It stands if they all close, and else `known`."""
        owners, shortfalls = leaves.headers["first"] - self._first, np.zeros(len(targets))
        allowances = _FLOAT32_ALLOWANCE * targets["width"][owners]
        np.minimum.at(shortfalls, owners, leaves.headers["bound"] - allowances)
        thresholds = np.fmax(goals + shortfalls, known)
        self._set_thresholds(targets, thresholds)
        leaves = leaves.select((thresholds > known)[owners])
        leaves.headers["split"] = UNBOUNDED
        failed = self._splitter.advance(leaves, len(leaves) // BATCH + 3, work).headers["first"] - self._first
        thresholds[failed] = known[failed]
        return thresholds

    def _aim(self, targets: Records) -> None:
        level, rows = self._level, np.zeros((AT_ONCE, len(self._columns)))
        for row, (index, sign) in zip(rows, targets[["index", "sign"]].tolist(), strict=False):
            block = _block_of(level, index)
            entries = slice(block["start"], block["stop"])
            places = np.searchsorted(self._columns, level.columns[entries])
            row[places] = sign * level.weights[entries, index - block["first"]]
        panels = rows.reshape(AT_ONCE // LANES, LANES, -1).transpose(0, 2, 1).reshape(-1, LANES)
        start = len(self._splitter.circuit.columns) - len(panels)
        self._splitter.circuit.weights[start:] = self._splitter.batch.weights[start:] = panels

    def _set_thresholds(self, targets: Records, thresholds: Floats) -> None:
        sources = self._level.variables[targets["index"]]
        conditions = self._splitter.circuit.variables[self._first :][: len(targets)]
        conditions["name"] = sources["name"]
        conditions["group"] = np.where(targets["sign"] > 0, EVERY_GROUP, NEGATED)
        conditions["bias"] = targets["sign"] * sources["bias"] - thresholds
        sizes = np.abs(thresholds) + np.abs(sources["bias"])
        conditions["slack"] = sources["slack"] + 2 * rounding(self._level) * sizes


def _block_of(circuit: Circuit, index: int) -> Record:
    return circuit.blocks[np.searchsorted(circuit.blocks["first"], index, "right") - 1]
