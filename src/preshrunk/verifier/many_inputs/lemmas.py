"""Narrow a neuron's bounds by a branch and bound of its own.

In a deep network the slack of each layer's bounds multiplies into the next. Splits that are made for one
bound at a time add up their costs, where the same splits in the main search would multiply them.
"""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import EVERY_GROUP, SPLIT_ABOVE, SPLIT_BELOW
from preshrunk.model.lowering import CONDITION, RELU
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Records, rounding
from preshrunk.verifier.circuits.journal import NOWHERE
from preshrunk.verifier.circuits.recording import NEGATED
from preshrunk.verifier.circuits.simd import LANES, aligned_zeros
from preshrunk.verifier.circuits.workspace import SPARE, Workspace
from preshrunk.verifier.many_inputs.batch import BATCH
from preshrunk.verifier.many_inputs.frontier import Splitter, Subproblems, batch_cost, roots
from preshrunk.verifier.many_inputs.pool import UNBOUNDED, Effort
from preshrunk.verifier.many_inputs.reducing import cheapest_form
from preshrunk.verifier.many_inputs.seeding import Seeds

# Both are shares of the neuron's range.
_CLOSE_ENOUGH, _FLOAT32_ALLOWANCE = 0.02, 1e-4
_BATCHES_TO_START = 8
AT_ONCE = SPARE
_EFFORT = Effort(steps=3, rate=0.2)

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


def cost_of(level: Circuit, subproblems: int) -> int:
    """About the vector operations of proving lemmas with that many."""
    return (subproblems // BATCH + _BATCHES_TO_START) * batch_cost(level, _EFFORT)


class Prover:
    """One thread's circuit for the lemmas of one level. Its conditions are those in hand, a group each."""

    def __init__(self, level: Circuit, full: Circuit) -> None:
        self._level, self._full, self._first = (
            level,
            full,
            int(np.argmax(level.variables["kind"] == CONDITION)),
        )
        kept = int(np.searchsorted(level.blocks["first"], self._first))
        start = int(level.blocks["start"][kept])
        self._columns = np.unique(level.columns[start:])
        added = np.arange(AT_ONCE // LANES)
        blocks = level.blocks[np.r_[:kept, kept + 0 * added]]
        blocks["first"][kept:], blocks["rows"][kept:] = self._first + LANES * added, LANES
        blocks["start"][kept:] = start + len(self._columns) * added
        blocks["stop"][kept:] = blocks["start"][kept:] + len(self._columns)
        columns = np.concatenate([level.columns[:start], np.tile(self._columns, len(added))])
        weights = aligned_zeros(len(columns), LANES)
        weights[:start] = level.weights[:start]
        variables = level.variables[np.minimum(np.arange(self._first + AT_ONCE), self._first)]
        variables["group"][self._first :] = np.arange(AT_ONCE)
        circuit = Circuit(level.inputs, variables, blocks, columns, weights)
        self._roots = roots(circuit).in_parts(1)
        self._splitter = Splitter(circuit, _EFFORT, np.zeros(full.inputs), np.zeros((len(variables), 2)))
        self.bounded = 0  # by the last call

    def prove(self, lemmas: Records, subproblems: int, seeds: Seeds | None, work: Workspace) -> list[int]:
        """Narrow these bounds in the full circuit, after bounding about that many subproblems.

        First find the bounds that the splits allow, and then certify each leaf. Gives the first slot in the
        journal of each bound that moved. Their steps hang from nothing yet.
        """
        signs, origins = lemmas["sign"], self._level.variables["origin"][lemmas["index"]]
        neurons = self._full.variables[origins]
        known = signs * np.where(signs > 0, neurons["lower"], neurons["upper"])
        # A ReLU needs no bound past 0, and no neuron can have one past its other bound.
        proved = np.where(neurons["kind"] == RELU, 0.0, known + lemmas["width"])
        self._aim(lemmas)
        self._set_thresholds(lemmas, proved)
        cuts, start = self._start(lemmas, seeds, work)
        leaves = self._search(lemmas, start, subproblems, work)

        owners, shortfalls = leaves.headers["first"] - self._first, np.zeros(len(lemmas))
        np.minimum.at(
            shortfalls, owners, leaves.headers["bound"] - _FLOAT32_ALLOWANCE * lemmas["width"][owners]
        )
        proved += shortfalls
        self._set_thresholds(lemmas, proved)
        leaves = leaves.select((proved > known)[owners])
        leaves.headers["split"] = UNBOUNDED
        unproved = self._splitter.advance(leaves, len(leaves) // BATCH + 3, work)
        proved[unproved.headers["first"] - self._first] = -np.inf

        moved = np.flatnonzero(proved > known).tolist()
        for row in moved:
            self._full.variables["lower" if signs[row] > 0 else "upper"][origins[row]] = (
                signs[row] * proved[row]
            )
            work.journal.amend(cuts[row], "point", signs[row] * proved[row])
        return [cuts[row] for row in moved]

    def _search(self, lemmas: Records, start: Subproblems, subproblems: int, work: Workspace) -> Subproblems:
        """The leaves that fall short of the thresholds."""
        splitter, places = self._splitter, self._first + np.arange(len(lemmas))
        splitter.pool.gains[:] = 0
        splitter.pool.worths[places], splitter.pool.attained[places] = lemmas["worth"], 0.0
        leaves = Subproblems.joined(
            [splitter.advance(part, 1, work).copy() for part in start.in_parts(BATCH)]
        )
        leaves = splitter.advance(
            leaves, subproblems // BATCH, work, _CLOSE_ENOUGH * stakes_of(lemmas).mean() + TINY
        )
        self.bounded = len(start) + splitter.bounded
        return leaves

    def _start(self, lemmas: Records, seeds: Seeds | None, work: Workspace) -> tuple[list[int], Subproblems]:
        """Each lemma's slot in the journal, and their first subproblems."""
        cuts, parts = [], []
        for root, key in zip(self._roots, keys_of(lemmas, self._level), strict=False):
            cuts.append(work.journal.add(NOWHERE, key[1], key[0]))
            root.headers["slot"] = cuts[-1]
            parts.append(
                seeds.leaves(root, seeds.lemmas.get(key), self._splitter.circuit, work) if seeds else root
            )
        return cuts, Subproblems.joined(parts)

    def _aim(self, lemmas: Records) -> None:
        level, rows = self._level, np.zeros((AT_ONCE, len(self._columns)))
        for row, (index, sign) in zip(rows, lemmas[["index", "sign"]].tolist(), strict=False):
            block = level.blocks[np.searchsorted(level.blocks["first"], index, "right") - 1]
            entries = slice(block["start"], block["stop"])
            row[np.searchsorted(self._columns, level.columns[entries])] = (
                sign * level.weights[entries, index - block["first"]]
            )
        panels = rows.reshape(AT_ONCE // LANES, LANES, -1).transpose(0, 2, 1).reshape(-1, LANES)
        start = len(self._splitter.circuit.columns) - len(panels)
        self._splitter.circuit.weights[start:] = self._splitter.batch.weights[start:] = panels

    def _set_thresholds(self, lemmas: Records, thresholds: Floats) -> None:
        sources = self._level.variables[lemmas["index"]]
        conditions = self._splitter.circuit.variables[self._first :][: len(lemmas)]
        conditions["name"], conditions["group"] = (
            sources["name"],
            np.where(lemmas["sign"] > 0, EVERY_GROUP, NEGATED),
        )
        conditions["bias"] = lemmas["sign"] * sources["bias"] - thresholds
        sizes = np.abs(thresholds) + np.abs(sources["bias"])
        conditions["slack"] = sources["slack"] + 2 * rounding(self._level) * sizes


def keys_of(lemmas: Records, level: Circuit) -> list[tuple[int, int]]:
    """As a proof states each lemma: its neuron's name, and the kind of split."""
    kinds = np.where(lemmas["sign"] > 0, SPLIT_BELOW, SPLIT_ABOVE)
    return list(zip(level.variables["name"][lemmas["index"]].tolist(), kinds.tolist(), strict=True))
