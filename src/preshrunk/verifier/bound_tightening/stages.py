"""The order of a case's bound tightening. After each round it offers a tree on the new bounds."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import LEAF
from preshrunk.verifier.bound_tightening.by_branching import BranchingTightener, cost_of
from preshrunk.verifier.bound_tightening.targets import (
    AT_ONCE,
    in_jobs,
    keys_of,
    level_circuit,
    levels_to_tighten,
    targets_of,
)
from preshrunk.verifier.bounds.propagation import UNSTABLE_ROWS
from preshrunk.verifier.circuits.circuit import Circuit, Records
from preshrunk.verifier.explorer import Explorer, Shared
from preshrunk.verifier.neuron_splitting.reducing import (
    cheapest_form,
    pass_cost,
    stays_open,
    tighten_in_place,
)
from preshrunk.verifier.neuron_splitting.seeding import Seeds
from preshrunk.verifier.neuron_splitting.tree import Ledger, Tree
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.recording.journal import second_slot
from preshrunk.verifier.tuning import (
    EVEN_NARROWING,
    FIRST_SUBPROBLEMS,
    HOPELESS_DEPTH,
    LEAST_TIGHTENING,
    MOST_TIGHTENING,
    SUBPROBLEM_GROWTH,
    WORTH_RESTARTING,
)

Chore = Callable[[Explorer], None]

_JOB_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class _Stage(Shared):
    """One level's circuit, and the full one whose bounds its targets are."""

    obligation: Obligation
    level: Circuit
    full: Circuit

    def neurons_of(self, targets: Records) -> Indices:
        return self.level.variables["origin"][targets["index"]]

    def impose(self, targets: Records, neurons: Records) -> None:
        """Give each target the bound that its neuron has among these."""
        for side, own in (("lower", targets["sign"] > 0), ("upper", targets["sign"] < 0)):
            self.full.variables[side][self.neurons_of(targets)[own]] = neurons[side][own]


@dataclass(frozen=True)
class _Tightened:
    cuts: list[int]
    neurons: Records
    """Those of the targets, with their bounds after the cuts."""
    cost: int

    def rehung(self, move: Callable[[int], int]) -> "_Tightened":
        return replace(self, cuts=list(map(move, self.cuts)))


def _tighten(
    explorer: Explorer, stage: _Stage, targets: Records, known: Records, subproblems: int, seeds: Seeds | None
) -> list[_Tightened]:
    tightener = explorer.memory("targets", stage, lambda: BranchingTightener(stage.level, stage.full))
    stage.impose(targets, known)  # a worker may have done this errand in vain, and lost the steps
    cuts = tightener.prove(targets, subproblems, seeds, explorer.workspace(stage.obligation))
    explorer.credit(cost := cost_of(stage.level, tightener.bounded))
    explorer.branches += tightener.bounded
    return [_Tightened(cuts, stage.full.variables[stage.neurons_of(targets)], cost)]


class BoundTightening:
    def __init__(self, obligation: Obligation, full: Circuit, slot: int, ledger: Ledger) -> None:
        self.tree: Tree | None = None  # the best so far
        self.is_refuted = False
        self._obligation, self._full, self._ledger = obligation, full, ledger
        self._slot, self._lock = slot, threading.Lock()  # in the journal, after all that is known of `full`
        self._level: Circuit | None = None
        self._branching_has_begun, self._targets_tried, self._narrowed = False, 0.0, 0.0

    @property
    def is_due(self) -> bool:
        """Whether its jobs go before the tree's. Targets get time in proportion to how much they narrow."""
        if not (self.tree and self._branching_has_begun):
            return True
        narrowing = self._narrowed / self._targets_tried if self._targets_tried else EVEN_NARROWING / 2
        share = min(max((narrowing / EVEN_NARROWING) ** 2, LEAST_TIGHTENING), MOST_TIGHTENING)
        share *= 1 + (self.tree.depth / HOPELESS_DEPTH) ** 2
        return self._ledger.on_trees > max(self._ledger.on_bounds / share, self.tree.head_start)

    def stages(self, seeds: Seeds) -> Iterator[list[Chore]]:
        """Ask for a stage only when all jobs of the one before have ended."""
        if not (seeds.targets or seeds.groups):
            yield [self._plant]
        if levels_to_tighten(self._full):
            yield [self._alpha_crown]
        if seeds.targets:
            yield from self._branching_stages(0, seeds)
        if levels_to_tighten(self._full) or not self.tree:
            yield [partial(self._plant, seeds=seeds)]
        self._branching_has_begun, subproblems = True, FIRST_SUBPROBLEMS
        while levels_to_tighten(self._full) and subproblems < self._most_subproblems:
            self._targets_tried, self._narrowed = self._targets_tried / 4, self._narrowed / 4
            yield from self._branching_stages(subproblems, None)
            yield [self._plant]
            subproblems *= SUBPROBLEM_GROWTH

    @property
    def _most_subproblems(self) -> int:
        """The limit for one job. Half stay as leaves, each with four float32 for a row, in two copies."""
        rows = len(self.tree.circuit.variables) - self.tree.circuit.inputs if self.tree else 1
        return _JOB_BYTES // (16 * rows)

    def _branching_stages(self, subproblems: int, seeds: Seeds | None) -> Iterator[list[Chore]]:
        """Tightens level by level, with that many subproblems for each target, or else those of the seeds."""
        for level in levels_to_tighten(self._full):
            yield [partial(self._open_level, level)]
            if self._level is not None and (jobs := self._branching_jobs(self._level, subproblems, seeds)):
                yield jobs
                yield [self._propagate]

    def _branching_jobs(self, level: Circuit, subproblems: int, seeds: Seeds | None) -> list[Chore]:
        """One level's jobs. The most valuable comes last, and is taken first."""
        targets, stage = targets_of(level, self._full), _Stage(self._obligation, level, self._full)
        if seeds:
            targets = targets[[key in seeds.targets for key in keys_of(targets, level)]]
            shares = [(targets[first : first + AT_ONCE], 0) for first in range(0, len(targets), AT_ONCE)]
        else:
            shares = [
                (some, min(budget, self._most_subproblems)) for some, budget in in_jobs(targets, subproblems)
            ]
        return [
            partial(self._tighten_by_branching, stage, some, budget, seeds)
            for some, budget in reversed(shares)
        ]

    def _open_level(self, level: int, explorer: Explorer) -> None:
        explorer.journal.cursor[0] = self._slot
        self._level = level_circuit(self._full, level, explorer.workspace(self._obligation))
        self._slot = int(explorer.journal.cursor[0])

    def _tighten_by_branching(
        self, stage: _Stage, targets: Records, subproblems: int, seeds: Seeds | None, explorer: Explorer
    ) -> None:
        # Booked ahead, so that the other threads do not all start on targets meanwhile.
        self._ledger.on_bounds += (booked := cost_of(stage.level, subproblems))
        job = stage, targets, self._full.variables[stage.neurons_of(targets)], subproblems, seeds
        (found,) = _tighten(explorer, *job) if seeds else explorer.errand(_tighten, *job)
        with self._lock:
            stage.impose(targets, found.neurons)
            neurons = self._full.variables[stage.neurons_of(targets)]
            lost = targets["width"] - np.maximum(neurons["upper"] - neurons["lower"], 0)
            self._ledger.on_bounds += found.cost - booked
            if not seeds:
                self._targets_tried += len(targets)
                self._narrowed += (lost / targets["width"]).sum()
            for cut in found.cuts:
                explorer.journal.amend(cut, "slot", self._slot)
                self._slot = second_slot(cut)

    def _propagate(self, explorer: Explorer) -> None:
        """Carry the targets of one level to the later ones."""
        if self.tree:
            self._ledger.on_bounds += len(self._full.blocks) * pass_cost(self.tree.circuit)
        explorer.journal.cursor[0] = self._slot
        if stays_open(
            self._full, self._obligation.radii, explorer.workspace(self._obligation), UNSTABLE_ROWS
        ):
            self._slot = int(explorer.journal.cursor[0])
            self._alpha_crown(explorer)
        else:
            self._close(explorer)

    def _alpha_crown(self, explorer: Explorer) -> None:
        explorer.journal.cursor[0] = self._slot
        if tighten_in_place(self._full, self._obligation.radii, explorer.workspace(self._obligation)):
            self._slot = int(explorer.journal.cursor[0])
        else:
            self._close(explorer)

    def _close(self, explorer: Explorer) -> None:
        explorer.journal.add(int(explorer.journal.cursor[0]), LEAF)
        self.is_refuted = True

    def _plant(self, explorer: Explorer, seeds: Seeds | None = None) -> None:
        """Start a tree on the present bounds, which replaces the old one if its root is clearly better."""
        explorer.journal.cursor[0] = self._slot
        circuit = cheapest_form(self._full, explorer.workspace(self._obligation))
        if circuit is None:
            self._close(explorer)
            return
        tree = Tree(self._obligation, self._full, circuit, self._ledger)
        tree.plant(seeds, explorer)
        rival = self.tree if self._branching_has_begun else None
        if not tree.stack:
            self.is_refuted = True
        elif not rival or tree.root_bound > WORTH_RESTARTING * rival.root_bound:
            # The balance starts afresh, or the new tree would pay for what idle threads spent on the old.
            self.tree, self._ledger.on_trees, self._ledger.on_bounds = tree, 0.0, 0.0
