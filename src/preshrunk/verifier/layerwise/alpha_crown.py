"""Tighter bounds, each with its own slopes (α-CROWN; Xu et al., 2021), for the neurons that matter most."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import LEAF
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.layerwise.alpha_beta import Lagrangian, Multipliers
from preshrunk.verifier.layerwise.ascent import ascend
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.enclosure import LevelBounds
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.layerwise.recording import note_tightening, slopes_of
from preshrunk.verifier.layerwise.tree import LevelTree, OpenGroup, batch_size, bound_groups
from preshrunk.verifier.layerwise.tuning import (
    ALPHA_CROWN_STEPS,
    FIRST_TARGETS,
    MOST_SLOPES,
    ROOT_STEPS,
    TARGET_GROWTH,
    TREE_GROWTH,
)
from preshrunk.verifier.recording.journal import Journal, is_recording

_ROOM = 2.0**-14  # of a neuron's range, for the checker's rounding


@dataclass(frozen=True)
class AlphaCrown:
    """Rounds of tightening on ever more bounds, until a tree seems cheaper than the next."""

    obligation: LevelObligation
    lagrangian: Lagrangian
    left: Sequence[OpenGroup]
    slot: int
    targets: int = FIRST_TARGETS
    promise = 0.0
    share = 1.0
    bytes = 0

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        lagrangian, stakes = self.lagrangian, np.sum([each.stakes for each in self.left], axis=0)
        stakes[lagrangian.graph.depths[lagrangian.variables] <= 1] = 0  # those bounds are exact already
        most = min(int(np.count_nonzero(stakes)), MOST_SLOPES // len(stakes))
        count = most if 2 * self.targets > most else self.targets
        if not count or sum(map(_tree_size, self.left)) < max(count, FIRST_TARGETS):
            return [LevelTree.plant(self.obligation, lagrangian, self.left, self.slot, explorer)]
        places, sides = np.divmod(np.sort(np.argsort(-stakes.ravel(), kind="stable")[:count]), 2)
        bounds, variables, slot = lagrangian.bounds, lagrangian.variables[places], self.slot
        crew = Crew(explorer.flags.stop, explorer.threads)
        for number, level in enumerate(bounds.graph.levels):
            if (own := (variables >= level.span.start) & (variables < level.span.stop)).any():
                rows, signs = variables[own] - level.span.start, 1.0 - 2 * sides[own]
                slot = _tighten(bounds, number, rows, signs, crew, explorer.journal, slot)
        lagrangian, groups = Lagrangian(bounds), [each.group for each in self.left]
        left, slot = bound_groups(lagrangian, groups, ROOT_STEPS, explorer, slot)
        if not left:
            explorer.journal.add(slot, LEAF)
            return []
        targets = TARGET_GROWTH * self.targets * (count < most)
        return [replace(self, lagrangian=lagrangian, left=left, slot=slot, targets=targets)]


def _tree_size(root: OpenGroup) -> float:
    """A guess, from how many neurons it takes to make up the gap."""
    needed = np.searchsorted(np.sort(root.stakes.sum(axis=1))[::-1].cumsum(), -root.bound) + 1
    return TREE_GROWTH ** min(int(needed), 100)


def _tighten(
    bounds: LevelBounds, number: int, rows: Indices, signs: Floats, crew: Crew, journal: Journal, slot: int
) -> int:
    """Raise each sign times its row's bound. Gives the slot for the next step."""
    level, lagrangian = bounds.graph.levels[number], Lagrangian(bounds, number)
    size, work = batch_size(lagrangian), partial(_lowest, lagrangian, is_recording(journal), Crew(crew.stop))
    batches = [
        (rows[first : first + size], signs[first : first + size]) for first in range(0, len(rows), size)
    ]
    found = [each for batch in crew.map(work, batches) for each in batch]
    for variable, sign, (lowest, slopes) in zip(
        (level.span.start + rows).tolist(), signs, found, strict=True
    ):
        own = bounds.lower if sign > 0 else bounds.upper
        lowest -= _ROOM * (bounds.upper[variable] - bounds.lower[variable])
        if lowest > sign * own[variable]:
            own[variable] = sign * lowest
            slot = note_tightening(journal, slot, int(bounds.graph.names[variable]), sign, lowest, slopes)
    bounds.relax(level)
    return slot


def _lowest(
    lagrangian: Lagrangian, records: bool, crew: Crew, batch: tuple[Indices, Floats]
) -> list[tuple[float, np.ndarray | None]]:
    """For each row, a proved bound, and the entries of a step that shows it."""
    (rows, signs), every = batch, np.arange(len(batch[0]))
    numbers = np.repeat(lagrangian.first_numbers[:, None], len(rows), axis=1)
    aimed = np.unique(rows)
    lanes = Multipliers(aimed, (aimed[:, None] == rows) * signs, numbers, np.zeros(numbers.shape, np.int8))
    tuned = ascend(lagrangian, lanes.of(every, np.float32), None, ALPHA_CROWN_STEPS, crew).lanes.of(
        every, np.float64
    )
    proved = lagrangian.bound(tuned, crew)
    return [
        (proved.bounds[lane], slopes_of(lagrangian, tuned, proved, lane) if records else None)
        for lane in range(len(rows))
    ]
