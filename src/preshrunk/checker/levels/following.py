"""Follow one case's tree in a proof by levels, or confirm a counterexample."""

from dataclasses import dataclass, replace

import numpy as np

from preshrunk.checker.bounds import TINY, Records
from preshrunk.checker.levels.combining import Claim, Cut, lowest_sums
from preshrunk.checker.levels.kernels import ABOVE, BELOW
from preshrunk.checker.levels.narrowing import Advice, BoundsStep
from preshrunk.checker.trees import Flaw, TreeWalk
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import BOUNDS, COMBINE, FOCUS, SLOPES, SPLIT_BELOW
from preshrunk.model.level_proofs import FULL_REACH, SYMBOLS, TIGHTEN
from preshrunk.model.query import Case
from preshrunk.problem.levels.building import LevelBuilder
from preshrunk.problem.levels.bundles import BLOCK, Mask
from preshrunk.problem.lowering import groups_of

_FEW_LANES, _MANY_VARIABLES = 8, 2**21


@dataclass(frozen=True)
class _Part:
    """The points within `known` and the cuts. `lines` is the last BOUNDS step, until an input is cut."""

    known: Floats
    is_open: Mask
    cuts: tuple[Cut, ...] = ()
    lines: BoundsStep | None = None


class LevelCase(TreeWalk[_Part]):
    """A COMBINE step is taken on trust at first, and is checked with others before the case ends."""

    def __init__(self, builder: LevelBuilder, case: Case) -> None:
        groups = groups_of(case.unsafe)
        self._graph = graph = builder.with_conditions(groups)
        self._variables, self._inputs = np.argsort(graph.names), len(case.box.lower)
        known = np.outer([-1, 1], np.full(graph.size, np.inf))
        known[:, : self._inputs] = case.box.outer
        self._part, self._advice = _Part(known, np.ones(len(groups), np.bool_)), Advice.none(graph)
        self._owed: list[Claim] = []
        self._owed_on: tuple[BoundsStep, int] | None = None

    @np.errstate(all="ignore")
    def is_certainly_unsafe(self) -> bool:
        """Whether all conditions of some group hold throughout the box, which is as small as a point."""
        graph, conditions, known = self._graph, self._graph.levels[-1].span, self._part.known
        advice = replace(Advice.none(graph), zonotope_end=len(graph.levels))
        try:
            region = BoundsStep(graph, known, np.full(known.shape, np.nan), 0, advice)
        except OverflowError:
            return False
        if np.bincount(graph.groups, known[ABOVE, conditions] >= 0).all():
            is_possible = np.bincount(graph.groups, known[BELOW, conditions] > 0) == 0
            region.in_use[ABOVE, conditions][is_possible[graph.groups]] = -TINY
            region.towards_goals(len(graph.levels) - 1, FULL_REACH)
        return not np.bincount(graph.groups, ~(known[ABOVE, conditions] < 0)).all()

    @property
    def _is_open(self) -> Mask:
        return self._part.is_open

    def _held_bytes(self, pending: list[_Part]) -> int:
        shared = {
            id(part.known): 64 * self._graph.size if part.lines else part.known.nbytes for part in pending
        }
        return sum(shared.values()) - max(shared.values()) + len(pending) * (256 + len(self._is_open))

    def _check_fit(self, kind: int, subject: int, entries: Records) -> None:
        limits = {BOUNDS: 2**31, SYMBOLS: len(self._graph.levels) + 1}
        limit = limits.get(kind, len(self._is_open) if kind in (COMBINE, FOCUS) else self._graph.size)
        tightens = kind == COMBINE and subject == TIGHTEN and len(entries) > 0
        self._require_within(0 <= subject < limit or tightens, entries, self._graph.size)

    def _divide(self, kind: int, subject: int, point: float) -> _Part:
        part = self._part
        if kind == FOCUS:
            is_chosen = np.arange(len(part.is_open)) == subject
            self._part = replace(part, is_open=part.is_open & is_chosen)
            return replace(part, is_open=part.is_open & ~is_chosen)
        variable, sides = (
            int(self._variables[subject]),
            (ABOVE, BELOW) if kind == SPLIT_BELOW else (BELOW, ABOVE),
        )
        if self._graph.is_smooth[variable]:
            raise Flaw("a proof by levels splits a neuron that is not a ReLU")
        lines = part.lines if variable >= self._inputs else None
        self._part, other = (
            replace(part, cuts=(*part.cuts, (variable, side, point)), lines=lines) for side in sides
        )
        return other

    def _resume(self, part: _Part) -> None:
        self._part = part

    @np.errstate(all="ignore")
    def _apply(self, number: int, kind: int, subject: int, entries: Records) -> None:
        variables = self._variables[entries["variable"]]
        if kind == SLOPES:
            self._advice.slopes[variables] = np.column_stack([entries["first"], entries["second"]])
        elif kind == SYMBOLS:
            self._take_symbols(subject, variables, entries["first"])
        elif kind == BOUNDS:
            self._narrow(subject, variables, entries)
        elif self._part.lines is None:
            raise Flaw("multipliers come with no bounds to use them on")
        else:
            entries = entries.copy()
            entries["variable"] = variables
            if subject == TIGHTEN:
                self._tighten(number, self._part.lines, entries)
            else:
                self._refute(number, self._part.lines, subject, entries)

    def _refute(self, number: int, lines: BoundsStep, group: int, entries: Records) -> None:
        """Only the group's own conditions are known to be at most 0."""
        first, last = self._graph.levels[-1].span.start, len(self._graph.levels) - 1
        aims = entries[(entries["variable"] >= first) & (entries["second"] > 0)]
        aims = aims[self._graph.groups[aims["variable"] - first] == group]
        self._owe(
            lines,
            last,
            Claim(number, aims["variable"] - first, aims["second"], 0.0, self._part.cuts, entries),
        )
        self._part = replace(self._part, is_open=self._is_open & (np.arange(len(self._is_open)) != group))

    def _tighten(self, number: int, lines: BoundsStep, entries: Records) -> None:
        """It is shown with no cuts, so it holds for every part that shares these lines. No sum of a level
        reads that level's bounds, so the claims that are owed with it do not lean on it."""
        variable, floor, sign = entries[0].tolist()
        if abs(sign) != 1 or variable not in lines.bent or self._graph.is_smooth[variable]:
            raise Flaw("a bound is moved that is not one of an unstable ReLU")
        level = next(n for n, each in enumerate(self._graph.levels) if variable < each.span.stop)
        row = np.array([variable - self._graph.levels[level].span.start])
        self._owe(lines, level, Claim(number, row, np.array([sign]), floor, (), entries[1:]))
        side = BELOW if sign > 0 else ABOVE
        lines.in_use[side, variable] = np.clip(sign * floor, *lines.in_use[:, variable])

    def _owe(self, lines: BoundsStep, level: int, claim: Claim) -> None:
        lanes = _FEW_LANES if self._graph.size > _MANY_VARIABLES else BLOCK
        if self._owed_on != (lines, level) or len(self._owed) == lanes:
            self._finish()
        self._owed_on = lines, level
        self._owed.append(claim)

    def _take_symbols(self, end: int, variables: Indices, reaches: Floats) -> None:
        self._advice.zonotope_end, self._advice.has_symbol = end, np.zeros(self._graph.size, np.bool_)
        self._advice.has_symbol[variables[reaches < 1]] = True
        chosen = zip(variables[reaches >= 1].tolist(), reaches[reaches >= 1].tolist(), strict=True)
        self._advice.reaches = {variable: int(reach) for variable, reach in chosen}

    def _narrow(self, reach: int, variables: Indices, entries: Records) -> None:
        self._finish()
        known, goals, is_open = self._part.known.copy(), np.full((2, self._graph.size), np.nan), self._is_open
        for variable, side, point in self._part.cuts:
            known[side, variable] = (max if side == BELOW else min)(known[side, variable], point)
        goals[:, variables], self._part = (entries["first"], entries["second"]), _Part(known, is_open)
        goals[:, : self._inputs] = goals[ABOVE, self._graph.levels[-1].span] = np.nan
        if (known[BELOW] > known[ABOVE]).any():
            self._part = _Part(known, is_open & False)
            return
        advice, self._advice = self._advice, Advice.none(self._graph)
        try:
            lines = BoundsStep(self._graph, known, goals, reach, advice)
        except OverflowError:
            raise Flaw("the network's values cannot be bounded") from None
        is_refuted = np.bincount(self._graph.groups, known[BELOW, self._graph.levels[-1].span] > 0) > 0
        self._part = _Part(known, is_open & ~is_refuted, (), lines)

    @np.errstate(all="ignore")
    def _finish(self) -> None:
        found = lowest_sums(*self._owed_on, self._owed) if self._owed_on else ()
        for lowest, claim in zip(found, self._owed, strict=True):
            if not lowest > claim.floor:
                raise Flaw(f"the multipliers of step {claim.step} do not show what they are given for")
        self._owed, self._owed_on = [], None
