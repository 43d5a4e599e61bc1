"""Branch and bound on neurons, with the bounds of the root and many subproblems in each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.certificate import FOCUS, LEAF, SPLIT_BELOW
from preshrunk.problem.levels.bundles import Lanes
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.layerwise.alpha_beta import Lagrangian, Multipliers
from preshrunk.verifier.layerwise.ascent import Ascent, ascend, first_multipliers
from preshrunk.verifier.layerwise.branching import Split, splits_for, stakes_of
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.layerwise.recording import note_refutation, slopes_of
from preshrunk.verifier.layerwise.tuning import (
    FEWEST_SUBPROBLEMS,
    PGD_STEPS,
    ROUNDS_PER_ATTACK,
    SPLITTING_STEPS,
    SUBPROBLEMS_AT_ONCE,
    TABLE_BYTES,
)
from preshrunk.verifier.recording.journal import NOWHERE, is_recording, second_slot

EXHAUSTED_REASON = (
    "the bounds fall short of a proof with every ReLU split. On a network this large, with this many free "
    "inputs, the search splits nothing else"
)


@dataclass(frozen=True)
class OpenGroup:
    """One group of conditions in one part of the region, with its multipliers so far."""

    group: int
    slot: int
    aims: Lanes
    numbers: Lanes
    sides: NDArray[np.int8]
    share: float = 1.0
    bound: float = -np.inf
    choices: tuple[Split, ...] = ()
    """The best first."""
    stakes: Lanes = field(default_factory=lambda: np.zeros((0, 2)))
    """At the root, what each neuron's bounds have to do with its gap."""


def batch_size(lagrangian: Lagrangian) -> int:
    """A subproblem takes a float32 for each row of the widest level."""
    widest = max(level.size for level in lagrangian.graph.levels)
    return SUBPROBLEMS_AT_ONCE if 4 * widest * SUBPROBLEMS_AT_ONCE <= TABLE_BYTES else FEWEST_SUBPROBLEMS


def bound_groups(
    lagrangian: Lagrangian, groups: Sequence[int], steps: int, explorer: Explorer, slot: int
) -> tuple[list[OpenGroup], int]:
    """With no splits: those that stay open, and the slot after the steps that refute the others."""
    left, size = [], batch_size(lagrangian)
    for first in range(0, len(groups), size):
        batch = [OpenGroup(g, slot, *first_multipliers(lagrangian, g)) for g in groups[first : first + size]]
        found, refuted = _bound_batch(lagrangian, batch, steps, explorer)
        for lane, each in enumerate(batch):
            if lane in refuted:
                slot = refuted[lane](slot)
            else:
                left.append(
                    replace(_tuned(each, lagrangian, found, lane), stakes=stakes_of(lagrangian, found, lane))
                )
    return left, slot


def _bound_batch(
    lagrangian: Lagrangian, batch: Sequence[OpenGroup], steps: int, explorer: Explorer
) -> tuple[Ascent, dict[int, Callable[[int], int]]]:
    """Also gives, for each lane that is refuted, a function that notes this at a slot and gives the next."""
    crew, graph, count = Crew(explorer.flags.stop), lagrangian.graph, len(batch)
    columns = zip(*((each.aims, each.numbers, each.sides) for each in batch), strict=True)
    lanes = Multipliers(np.arange(len(graph.groups)), *(np.stack(each, axis=1) for each in columns))
    lanes = lanes.of(np.arange(count), np.float32)
    groups = np.pad([each.group for each in batch], (0, lanes.aims.shape[1] - count), "edge")
    found = ascend(lagrangian, lanes, (graph.groups[:, None] == groups).astype(np.float32), steps, crew)
    explorer.branches += count
    if not len(likely := np.flatnonzero(found.bounds[:count] > 0)):
        return found, {}
    proved = lagrangian.bound(exact := found.lanes.of(likely, np.float64), crew)

    def note(place: int, slot: int) -> int:
        if not is_recording(explorer.journal):
            return NOWHERE
        aims, slopes = exact.aims[:, place], slopes_of(lagrangian, exact, proved, place)
        return note_refutation(explorer.journal, slot, batch[likely[place]].group, graph, aims, slopes)

    return found, {lane: partial(note, n) for n, lane in enumerate(likely.tolist()) if proved.bounds[n] > 0}


def _tuned(given: OpenGroup, lagrangian: Lagrangian, found: Ascent, lane: int) -> OpenGroup:
    aims, numbers = found.lanes.aims[:, lane].copy(), found.lanes.numbers[:, lane].copy()
    choices = splits_for(lagrangian, found, lane)
    return OpenGroup(
        given.group, given.slot, aims, numbers, given.sides, given.share, found.bounds[lane], choices
    )


@dataclass(frozen=True)
class LevelTree:
    """Subproblems that have been bounded and stay open. The last is taken first."""

    obligation: LevelObligation
    lagrangian: Lagrangian
    stack: tuple[OpenGroup, ...]
    rounds: int = 0
    can_travel = True

    @staticmethod
    def plant(
        obligation: LevelObligation,
        lagrangian: Lagrangian,
        groups: Sequence[OpenGroup],
        slot: int,
        explorer: Explorer,
    ) -> "LevelTree":
        stack = []
        for each in sorted(groups, key=lambda each: -each.bound):
            first = explorer.journal.add(slot, FOCUS, each.group)
            stack.append(replace(each, slot=first, share=1 / len(groups)))
            slot = second_slot(first)
        explorer.journal.add(slot, LEAF)
        return LevelTree(obligation, lagrangian, tuple(stack))

    @property
    def promise(self) -> float:
        return self.rounds

    @property
    def share(self) -> float:
        return sum(each.share for each in self.stack)

    @property
    def bytes(self) -> int:
        return sum(each.numbers.nbytes + each.sides.nbytes for each in self.stack)

    def rehung(self, move: Callable[[int], int]) -> "LevelTree":
        return replace(self, stack=tuple(replace(each, slot=move(each.slot)) for each in self.stack))

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        parents = batch_size(self.lagrangian) // 2
        stack, batch = list(self.stack[:-parents]), self._children(self.stack[-parents:], explorer)
        while 0 < 2 * len(batch) <= FEWEST_SUBPROBLEMS and all(each.choices for each in batch):
            batch = self._children(batch, explorer)  # a pass costs the same with so few lanes
        if batch:
            found, refuted = _bound_batch(self.lagrangian, batch, SPLITTING_STEPS, explorer)
            for lane, note in refuted.items():
                explorer.journal.add(note(batch[lane].slot), LEAF)
            left = [
                _tuned(each, self.lagrangian, found, n) for n, each in enumerate(batch) if n not in refuted
            ]
            stack += sorted(left, key=lambda each: -each.bound)
            if left and self.rounds % ROUNDS_PER_ATTACK == 0:
                obligation, is_live, group = (
                    self.obligation,
                    self.lagrangian.bounds.is_live,
                    np.array([stack[-1].group]),
                )
                point = found.preactivations[: obligation.inputs, found.bounds.argmin()].astype(np.float64)
                obligation.attack(explorer, obligation.case.box.outer, group, PGD_STEPS, is_live, point)
        ways = 2 if explorer.flags.others_wait[0] and len(stack) > FEWEST_SUBPROBLEMS // 2 else 1
        return [
            replace(self, stack=tuple(stack[way::ways]), rounds=self.rounds + 1)
            for way in range(ways)
            if stack
        ]

    def _children(self, parents: Sequence[OpenGroup], explorer: Explorer) -> list[OpenGroup]:
        children = []
        for parent in parents:
            if not parent.choices:
                explorer.findings.give_up(EXHAUSTED_REASON)
                continue
            (place, price), *rest = parent.choices
            name = int(self.lagrangian.graph.names[self.lagrangian.variables[place]])
            first = explorer.journal.add(parent.slot, SPLIT_BELOW, name, 0.0)
            for side, slot in ((-1, first), (1, second_slot(first))):
                numbers, sides = parent.numbers.copy(), parent.sides.copy()
                numbers[place], sides[place] = max(-side * price, 0), side
                children.append(
                    replace(
                        parent,
                        slot=slot,
                        numbers=numbers,
                        sides=sides,
                        share=parent.share / 2,
                        choices=tuple(rest),
                    )
                )
        return children
