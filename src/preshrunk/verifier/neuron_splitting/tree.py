"""The tree of neuron splits on which the threads of a search work together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.verifier.circuits.circuit import Circuit, Records, limits_of
from preshrunk.verifier.explorer import Explorer, Shared
from preshrunk.verifier.input_splitting.subdomain import Subdomain
from preshrunk.verifier.neuron_splitting.batch import BATCH
from preshrunk.verifier.neuron_splitting.frontier import Splitter, Subproblems, batch_cost, roots
from preshrunk.verifier.neuron_splitting.pool import EXHAUSTED, AscentEffort
from preshrunk.verifier.neuron_splitting.seeding import Seeds
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.tuning import (
    FEW_VARIABLES,
    HEAD_START,
    PGD_STEPS,
    SPLITS_WITHOUT_GAIN,
    SPLITTING_RATE,
    SPLITTING_STEPS,
)

EFFORT = AscentEffort(steps=SPLITTING_STEPS, rate=SPLITTING_RATE, is_shared=True)
_MOST_BYTES = 2**29
_SEEDS_AT_ONCE = 16 * BATCH

Part = Subproblems | Subdomain
"""A subproblem that is exhausted becomes a region, for the simplex."""


@dataclass
class Ledger:
    """A search's work so far, in vector operations. A lost update only shifts the balance."""

    on_trees: float = 0.0
    on_bounds: float = 0.0


@dataclass(frozen=True)
class _Turn:
    left: Subproblems
    bounded: int

    def rehung(self, move: Callable[[Any], Any]) -> "_Turn":
        self.left.headers["slot"] = move(self.left.headers["slot"])
        return self


@dataclass(frozen=True, eq=False)
class _Ground(Shared):
    """What every part of one tree is bounded on. Each machine learns its own `gains`."""

    obligation: Obligation
    circuit: Circuit
    limits: Records
    centre: Floats
    gains: Floats


def _take_turn(
    explorer: Explorer, ground: _Ground, given: Subproblems, batches: int, patience: int
) -> list[_Turn]:
    obligation, circuit = ground.obligation, ground.circuit
    splitter = explorer.memory(
        "splitting", ground, lambda: Splitter(circuit, EFFORT, ground.centre, ground.gains)
    )
    splitter.pool = splitter.pool._replace(effort=EFFORT._replace(patience=patience))
    left = splitter.advance(given, batches, explorer.workspace(obligation))
    explorer.branches += splitter.bounded
    explorer.credit(-(-splitter.bounded // BATCH) * batch_cost(circuit, EFFORT))
    explorer.try_point(obligation, splitter.pool.best_point, splitter.best_margin)
    if left and explorer.pays_for_attack(obligation):
        explorer.attack(obligation, obligation.within(ground.limits), PGD_STEPS, splitter.pool.best_point)
    return [_Turn(left, splitter.bounded)]


def _dive(explorer: Explorer, region: Subdomain, budget: float) -> list[Subdomain]:
    return region.advance(explorer, budget)


class Tree:
    """The open subproblems of a case. The lock of its NeuronSplitting guards `stack` and `in_flight`."""

    def __init__(self, obligation: Obligation, full: Circuit, reduced: Circuit, ledger: Ledger) -> None:
        self.circuit, self.batch_cost = reduced, batch_cost(reduced, EFFORT)
        self.stack: list[Part] = []
        self.in_flight: dict[int, Part] = {}  # by their ids
        self._bytes = 0  # of the stack
        self.root_bound, self.depth = 0.0, 0  # the depth is that of the last part taken
        self._obligation, self._ledger, self._limits = obligation, ledger, limits_of(full)
        centre, gains = full.variables["centre"][: full.inputs].copy(), np.zeros((len(reduced.variables), 2))
        self._ground = _Ground(obligation, reduced, self._limits, centre, gains)
        self.head_start = HEAD_START * self.batch_cost  # the work that it gets before any target
        unstable = int(np.count_nonzero(~reduced.variables["settled"][reduced.inputs :]))
        is_small = reduced.inputs + unstable < FEW_VARIABLES
        self._patience = self._most_patience = SPLITS_WITHOUT_GAIN if is_small else unstable
        self._roots = roots(reduced)

    @property
    def share(self) -> float:
        return sum(part.share for part in [*self.stack, *self.in_flight.values()]) / len(self._roots)

    def plant(self, seeds: Seeds | None, explorer: Explorer) -> None:
        """Bound each group, and split it as the seeds did. The tree hangs from the journal's cursor."""
        self._roots.note_roots(self.circuit, explorer.journal)
        for groups in self._roots.in_parts(BATCH):
            for part in self._parts(
                _take_turn(explorer, self._ground, groups, 1, self._patience)[0], explorer
            ):
                if isinstance(part, Subproblems):
                    self.root_bound = min(self.root_bound, float(part.headers["bound"].min()))
                    self.put(self._leaves(part, seeds, explorer) if seeds and seeds.groups else [part])
                else:
                    self.put([part])

    def _leaves(self, groups: Subproblems, seeds: Seeds, explorer: Explorer) -> Iterator[Subproblems]:
        for root in groups.in_parts(1):
            steps = seeds.groups.get(int(self.circuit.variables["group"][root.headers["first"][0]]))
            leaves = seeds.leaves(root, steps, self.circuit, explorer.workspace(self._obligation))
            self.head_start += 3 * len(leaves) * self.batch_cost // BATCH
            yield from leaves.in_parts(_SEEDS_AT_ONCE)

    def put(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self.stack.append(part)
            self._bytes += part.bytes

    def take(self) -> Part:
        """The newest part, which is then in flight."""
        part = self.stack.pop()
        self._bytes -= part.bytes
        if isinstance(part, Subproblems):
            self.depth = int(part.headers["depth"].max())
            if self._is_full:
                *others, part = part.in_parts(1)
                self.put(others)
        self.in_flight[id(part)] = part
        return part

    @property
    def _is_full(self) -> bool:
        """It then goes one subproblem at a time, and the stack grows by one at each level, not sixteen."""
        return self._bytes > _MOST_BYTES

    def advance(self, part: Part, budget: float, explorer: Explorer) -> Sequence[Part]:
        """What stays open of it, the most promising last."""
        if isinstance(part, Subproblems):
            batches = (
                1 if self._is_full else 1 + int(4 * budget * explorer.turns_in_an_errand / self.batch_cost)
            )
            return self._parts(
                explorer.errand(_take_turn, self._ground, part, batches, self._patience)[0], explorer
            )
        before = explorer.branches
        if part.promise == -np.inf:  # it is fresh, and most of those close at once
            regions: Sequence[Subdomain] = part.advance(explorer, budget)
        else:
            regions = explorer.errand(_dive, part, budget * explorer.turns_in_an_errand)
        branches = explorer.branches - before
        self._ledger.on_trees += branches * self.batch_cost // 4
        # Each that the simplex closes with no split shows the ascent too coarse, so hand over sooner.
        was_easy = not regions and branches <= 1
        self._patience = max(self._patience - 1, 1) if was_easy else self._most_patience
        return sorted(regions, key=lambda region: -region.promise)

    def _parts(self, turn: _Turn, explorer: Explorer) -> list[Part]:
        left = turn.left
        self._ledger.on_trees += -(-turn.bounded // BATCH) * self.batch_cost
        exhausted = left.headers["split"] == EXHAUSTED
        regions = [self._region(left, number) for number in np.flatnonzero(exhausted).tolist()]
        rest = left.select(~exhausted) if regions else left
        # An errand cannot be cut short for a worker that falls idle, so keep parts in hand for it.
        is_shared = explorer.flags.others_wait[0] or explorer.turns_in_an_errand > 1
        ways, fewest = (4, BATCH) if is_shared else (2, 3 * BATCH)
        return [*(rest.in_parts(max(len(rest) // ways + 1, fewest)) if rest else ()), *regions]

    def _region(self, left: Subproblems, number: int) -> Subdomain:
        header, limits = left.headers[number], left.limits(number, self.circuit, self._limits)
        return Subdomain(self._obligation, limits, int(header["slot"]), 0.5 ** int(header["depth"]))
