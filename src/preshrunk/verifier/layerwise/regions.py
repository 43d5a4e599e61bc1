"""The search of one case by levels: attack, bound ever more thoroughly, and then split inputs or neurons."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF, SPLIT_BELOW
from preshrunk.model.level_proofs import BY_LEVELS, SYMBOLS
from preshrunk.model.query import Case
from preshrunk.model.verification import ROUNDING_REASON
from preshrunk.problem.levels.bundles import Mask
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.layerwise.alpha_beta import Lagrangian
from preshrunk.verifier.layerwise.alpha_crown import AlphaCrown
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.layerwise.propagation import Propagation, ladder_for, propagate
from preshrunk.verifier.layerwise.recording import note_pass
from preshrunk.verifier.layerwise.tree import OpenGroup, bound_groups
from preshrunk.verifier.layerwise.tuning import (
    PGD_STEPS,
    QUICK_PGD_STEPS,
    ROOT_STEPS,
    SPLITTING_STEPS,
    WITHIN_ASCENT,
)
from preshrunk.verifier.recording.journal import second_slot
from preshrunk.verifier.tuning import FEW_INPUTS

_NARROWEST = 2.0**-40  # of an input's range in the case


@dataclass(frozen=True)
class LevelOpening:
    case: Case
    unrolled: Task | None = None
    """The case's opening as a circuit, if it is small enough for one. That takes over where splits begin."""
    promise = -np.inf
    share = 1.0
    bytes = 0

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        obligation = LevelObligation(explorer.examiner.forms.levels, self.case)
        start = explorer.findings.starts[id(self.case)] = explorer.journal.start()
        box, groups = self.case.box.outer, np.arange(obligation.groups)
        obligation.attack(explorer, box, groups, QUICK_PGD_STEPS, obligation.graph.is_needed)
        slot, is_open = explorer.journal.add(start, SYMBOLS, BY_LEVELS), np.ones(len(groups), np.bool_)
        return [LevelRegion(obligation, *obligation.unbounded(*box), is_open, slot, self.unrolled)]


@dataclass(frozen=True)
class LevelRegion:
    obligation: LevelObligation
    lower: Floats
    upper: Floats
    is_open: Mask
    slot: int
    unrolled: Task | None = None
    rung: int = 0
    share: float = 1.0
    promise: float = -1.0  # in a part: where zero lies between a margin attained (0) and its bound (1)

    @property
    def bytes(self) -> int:
        return self.lower.nbytes  # the two halves of a region share the other

    @property
    def can_travel(self) -> bool:
        return self.share < 1

    def rehung(self, move: Callable[[int], int]) -> "LevelRegion":
        return replace(self, slot=move(self.slot))

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        obligation, ladder = self.obligation, ladder_for(self.obligation.free_inputs)
        higher = [replace(self, rung=self.rung + 1)] if self.rung + 1 < len(ladder) else []
        has_few_inputs, explorer.branches = obligation.free_inputs <= FEW_INPUTS, explorer.branches + 1
        crew = Crew(explorer.flags.stop, max(int(explorer.threads * self.share / explorer.findings.cases), 1))
        try:
            found = propagate(obligation.graph, self.lower, self.upper, self.is_open, ladder[self.rung], crew)
        except OverflowError:
            self._attack(explorer, obligation.graph.is_needed)
            if self.unrolled and not higher:
                return [self.unrolled]
            if not (higher or (has_few_inputs and self.share > 2.0**-FEW_INPUTS)):
                raise
            return higher or self._halves(np.zeros(obligation.inputs), explorer)
        bounds, slot = found.bounds, note_pass(explorer.journal, self.slot, found)
        bounded = replace(
            self, lower=bounds.lower, upper=bounds.upper, is_open=self.is_open & ~bounds.refuted(), slot=slot
        )
        if not bounded.is_open.any():
            explorer.journal.add(slot, LEAF)
            return []
        margin = bounded._attack(explorer, bounds.is_live)
        if higher:
            return [replace(bounded, rung=self.rung + 1)]
        return bounded._divided(found, margin, explorer)

    def _attack(self, explorer: Explorer, is_live: Mask) -> float:
        box = self.lower[: self.obligation.inputs], self.upper[: self.obligation.inputs]
        steps = PGD_STEPS if self.share == 1 else 1
        return self.obligation.attack(explorer, box, np.flatnonzero(self.is_open), steps, is_live)

    def _divided(self, found: Propagation, margin: float, explorer: Explorer) -> Sequence[Task]:
        """Tune α for each open group, and split what is left."""
        obligation, graph, slot = self.obligation, self.obligation.graph, self.slot
        has_few_inputs, is_open = obligation.free_inputs <= FEW_INPUTS, self.is_open.copy()
        lowest = np.maximum.reduceat(self.lower[graph.levels[-1].span], graph.first_conditions)
        is_due = is_open & (-lowest < WITHIN_ASCENT * margin) if has_few_inputs else is_open
        if has_few_inputs and graph.levels[-1].size > obligation.groups:
            is_due = is_open  # conditions may fail together and not alone
        left: list[OpenGroup] = []
        if is_due.any():
            lagrangian = Lagrangian(found.bounds)
            steps = SPLITTING_STEPS if has_few_inputs else ROOT_STEPS
            left, slot = bound_groups(lagrangian, np.flatnonzero(is_due).tolist(), steps, explorer, slot)
            is_open &= ~is_due
            is_open[[each.group for each in left]] = True
        if not is_open.any():
            explorer.journal.add(slot, LEAF)
            return []
        if has_few_inputs:
            assert found.zonotope
            promise = margin / (abs(margin - lowest[is_open].min()) + 1e-300)
            return replace(self, is_open=is_open, slot=slot, promise=promise)._halves(
                found.zonotope.blame, explorer
            )
        return [self.unrolled or AlphaCrown(obligation, lagrangian, left, slot)]

    def _halves(self, blame: Floats, explorer: Explorer) -> Sequence[Task]:
        """Split the input that is most to blame, or with no blame the one that has been split least."""
        (first, last), inputs = self.obligation.case.box.outer, self.obligation.inputs
        lower, upper = self.lower[:inputs], self.upper[:inputs]
        middles, shares = (lower + upper) / 2, (upper - lower) / (last - first)
        can_split = (lower < middles) & (middles < upper) & (shares > _NARROWEST)
        if not can_split.any():
            if self.unrolled and self.share == 1:
                return [self.unrolled]
            explorer.findings.give_up(ROUNDING_REASON)
            return []
        index = int(np.argmax(np.where(can_split, blame + 1e-6 * shares, -1)))
        below, above = self.upper.copy(), self.lower.copy()
        below[index] = above[index] = middles[index]
        slot, half = (
            explorer.journal.add(self.slot, SPLIT_BELOW, index, middles[index]),
            replace(self, unrolled=None),
        )
        return [
            replace(half, upper=below, slot=slot, share=self.share / 2),
            replace(half, lower=above, slot=second_slot(slot), share=self.share / 2),
        ]
