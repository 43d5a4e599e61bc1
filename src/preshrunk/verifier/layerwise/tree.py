"""Branch and bound on neurons, with the bounds of the root and many subproblems in each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import FOCUS, LEAF, SPLIT_BELOW
from preshrunk.problem.levels.bundles import Lanes, Mask
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.layerwise.alpha_beta import Lagrangian, Multipliers
from preshrunk.verifier.layerwise.ascent import ascend, first_multipliers
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.layerwise.recording import note_lane
from preshrunk.verifier.layerwise.tuning import (
    FEWEST_SUBPROBLEMS,
    PGD_STEPS,
    ROUNDS_PER_ATTACK,
    SPLITTING_STEPS,
    SUBPROBLEMS_AT_ONCE,
    TABLE_BYTES,
)
from preshrunk.verifier.recording.journal import second_slot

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
    choices: tuple[int, ...] = ()
    """The neurons that are most worth splitting, the best first."""


def open_groups(lagrangian: Lagrangian, is_open: Mask) -> list[OpenGroup]:
    return [OpenGroup(g, 0, *first_multipliers(lagrangian, g)) for g in np.flatnonzero(is_open).tolist()]


def batch_size(lagrangian: Lagrangian) -> int:
    """A subproblem takes a float32 for each row of the widest level."""
    widest = max(level.size for level in lagrangian.graph.levels)
    return SUBPROBLEMS_AT_ONCE if 4 * widest * SUBPROBLEMS_AT_ONCE <= TABLE_BYTES else FEWEST_SUBPROBLEMS


def bound_batch(
    lagrangian: Lagrangian,
    batch: Sequence[OpenGroup],
    steps: int,
    explorer: Explorer,
    slot: int | None = None,
) -> tuple[list[OpenGroup], Floats, int | None]:
    """Those that stay open, the point that the worst of them suggests, and the next slot.

    A refuted one ends in a leaf at its own slot, or with a `slot` they are all noted in turn after that.
    """
    crew, graph, count = Crew(explorer.flags.stop), lagrangian.graph, len(batch)
    tables = (
        np.stack(each, axis=1) for each in zip(*((b.aims, b.numbers, b.sides) for b in batch), strict=True)
    )
    lanes = Multipliers(*tables).of(np.arange(count), np.float32)
    groups = np.pad([each.group for each in batch], (0, lanes.aims.shape[1] - count), "edge")
    found = ascend(lagrangian, lanes, (graph.groups[:, None] == groups).astype(np.float32), steps, crew)
    explorer.branches += count
    is_open = np.ones(count, np.bool_)
    if len(likely := np.flatnonzero(found.bounds[:count] > 0)):
        proved = lagrangian.bound(exact := found.lanes.of(likely, np.float64), crew)
        for lane in np.flatnonzero(proved.bounds[: len(likely)] > 0).tolist():
            own, is_open[likely[lane]] = batch[likely[lane]], False
            after = note_lane(
                explorer.journal,
                own.slot if slot is None else slot,
                own.group,
                lagrangian,
                exact,
                proved,
                lane,
            )
            if slot is None:
                explorer.journal.add(after, LEAF)
            else:
                slot = after
    left = []
    for lane in np.flatnonzero(is_open).tolist():
        scores = found.scores[:, lane].copy()
        best = np.argpartition(-scores, min(4, len(scores) - 1))[:4]
        choices = tuple(place for place in best[np.argsort(-scores[best])].tolist() if scores[place] >= 0)
        aims, numbers = found.lanes.aims[:, lane].copy(), found.lanes.numbers[:, lane].copy()
        left.append(
            replace(batch[lane], aims=aims, numbers=numbers, bound=found.bounds[lane], choices=choices)
        )
    return left, found.points[:, found.bounds[:count].argmin()].astype(np.float64), slot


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
        groups: list[OpenGroup],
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
            left, point, _ = bound_batch(self.lagrangian, batch, SPLITTING_STEPS, explorer)
            stack += sorted(left, key=lambda each: -each.bound)
            if left and self.rounds % ROUNDS_PER_ATTACK == 0:
                obligation, is_live, group = (
                    self.obligation,
                    self.lagrangian.bounds.is_live,
                    np.array([stack[-1].group]),
                )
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
            place, *rest = parent.choices
            name = int(self.lagrangian.graph.names[self.lagrangian.variables[place]])
            first = explorer.journal.add(parent.slot, SPLIT_BELOW, name, 0.0)
            for side, slot in ((-1, first), (1, second_slot(first))):
                numbers, sides = parent.numbers.copy(), parent.sides.copy()
                numbers[place], sides[place] = 0, side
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
