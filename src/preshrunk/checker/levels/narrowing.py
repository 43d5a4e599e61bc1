"""The BOUNDS step of a proof by levels. What it finds holds at every point of the region."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from preshrunk.checker.bounds import EVALUATION, TINY
from preshrunk.checker.levels.kernels import ABOVE, BELOW, find_offsets, find_slopes
from preshrunk.checker.levels.linear import Lines, ValueBalls, pass_rounding, step_forward, walk_back
from preshrunk.checker.levels.symbols import Symbols
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.level_proofs import FULL_REACH, reaches_up_to
from preshrunk.problem.levels.bundles import Mask
from preshrunk.problem.levels.graph import Level, LevelGraph
from preshrunk.problem.lowering import CONDITION, RELU

_LARGEST = 1e100


@dataclass
class Advice:
    """What a certificate suggests for the next BOUNDS step, by variable. Any advice is sound to follow."""

    slopes: Floats
    """[variable, side], or NaN."""
    has_symbol: Mask | None = None
    """With None, and a zonotope, the checker chooses the symbols and the reaches."""
    reaches: dict[int, int] = field(default_factory=dict)
    """By the first variable of a level, how far to walk the zonotope's errors back."""
    zonotope_end: int = 0

    @staticmethod
    def none(graph: LevelGraph) -> "Advice":
        return Advice(np.full((graph.size, 2), np.nan))


class BoundsStep:
    """`known` has the best bounds on each z, [side, variable], and is narrowed in place. The bounds in use
    are those of `goals` where they are not NaN, widened to the known ones. What is not needed is 0.

    Raises OverflowError where a value cannot be bounded.
    """

    def __init__(self, graph: LevelGraph, known: Floats, goals: Floats, reach: int, advice: Advice) -> None:
        self.graph, self.known, self.in_use = graph, known, goals
        self.slack, self.is_live = np.zeros(graph.size), np.zeros(graph.size, np.bool_)
        self._slopes, (self._offsets, self._ranges) = advice.slopes, np.zeros((2, graph.size, 2))
        self._values = ValueBalls(*np.zeros((3, graph.size)))
        symbols = Symbols(graph, self.is_live) if advice.zonotope_end else None
        for number, level in enumerate(graph.levels):
            span, symbols = level.span, symbols if number < advice.zonotope_end else None
            if number:
                self._from_ranges(level)
                again = None if advice.has_symbol is None else advice.reaches.get(span.start, 0)
                found = symbols and symbols.bound(number, self._may_be_on(level), again)
                if found:
                    self._narrow(level, *found)
                else:
                    symbols = None
                self.towards_goals(number, FULL_REACH if level.kind == CONDITION else reach)
            self._relax(level)
            if symbols:
                has_symbol = (
                    self._without_advice(level) if advice.has_symbol is None else advice.has_symbol[span]
                )
                symbols.activate(number, self.in_use[:, span], np.flatnonzero(has_symbol))

    @cached_property
    def bent(self) -> Indices:
        """The neurons that were not linear at the end of the step. Their bounds in use may narrow later."""
        return np.flatnonzero(np.concatenate(list(map(self._is_bent, self.graph.levels))))

    def _is_bent(self, level: Level) -> Mask:
        lower = self.in_use[BELOW, level.span]
        return self.is_live[level.span] & ((level.kind > RELU) | ((level.kind == RELU) & (lower < 0)))

    def lines_of(self, level: Level, is_end: bool) -> Lines:
        if is_end or not level.span.start:
            return np.zeros((level.size, 2)), self._ranges[level.span]
        return self._slopes[level.span], self._offsets[level.span]

    def _without_advice(self, level: Level) -> Mask:
        return self._is_bent(level) & (level.kind == RELU)

    def _may_be_on(self, level: Level) -> Mask:
        is_off = (level.kind == RELU) & (
            np.fmax(self.known[ABOVE, level.span], self.in_use[ABOVE, level.span]) <= 0
        )
        return self.graph.is_needed[level.span] & ~is_off

    def _narrow(self, level: Level, lower: Floats, upper: Floats) -> None:
        least, most = self.known[:, level.span]
        least[:], most[:] = np.fmax(least, lower), np.fmin(most, upper)

    def _from_ranges(self, level: Level) -> None:
        step = step_forward(self.graph, level, self._values, self.is_live, wanted := self._may_be_on(level))
        radii = np.where(self.graph.is_needed[level.span] & ~wanted, np.inf, step.inherited + step.own)
        self._narrow(level, step.centres - radii, step.centres + radii)
        self.slack[level.span] = step.error + pass_rounding(self.graph) * step.size

    def towards_goals(self, number: int, reach: int) -> None:
        level = self.graph.levels[number]
        known, goals, wanted = self.known[:, level.span], self.in_use[:, level.span], self._may_be_on(level)
        for each in reaches_up_to(reach) if level.kind != CONDITION else [reach]:
            lowest = walk_back(self.graph, number, each, self.is_live, self.lines_of)
            for side, sign in ((BELOW, 1.0), (ABOVE, -1.0)):
                rows = np.flatnonzero(wanted & (sign * known[side] < sign * goals[side]))
                found = (
                    lowest(rows, np.full(len(rows), sign))
                    + sign * level.bias[rows]
                    - self.slack[level.span][rows]
                )
                known[side, rows] = sign * np.fmax(sign * known[side, rows], found)

    def _relax(self, level: Level) -> None:
        span, is_needed = level.span, self.graph.is_needed[level.span]
        lower, upper = self.in_use[:, span]
        lower[:], upper[:] = np.fmin(lower, self.known[BELOW, span]), np.fmax(upper, self.known[ABOVE, span])
        slopes, offsets, ranges = self._slopes[span], self._offsets[span], self._ranges[span]
        if level.kind > RELU:
            find_offsets(level.kind, lower, upper, np.zeros((level.size, 2)), ranges)
        else:
            ranges[:] = self.in_use[:, span].T.clip(0 if level.kind == RELU else -np.inf)
        find_slopes(level.kind, lower, upper, slopes, False)
        find_offsets(level.kind, lower, upper, slopes, offsets)
        if not is_needed.all():
            slopes[~is_needed] = offsets[~is_needed] = ranges[~is_needed] = 0
        if not all(
            np.abs(table).max() < _LARGEST for table in (self.in_use[:, span], slopes, offsets, ranges)
        ):
            raise OverflowError
        for side, sign in ((BELOW, -1), (ABOVE, 1)):
            doubt = np.abs(slopes[:, side]) * self.slack[span] + pass_rounding(self.graph) * np.abs(
                offsets[:, side]
            )
            offsets[:, side] += slopes[:, side] * level.bias + sign * doubt
        least, most = ranges.T
        self.is_live[span] = (least != 0) | (most != 0)
        self._values.sizes[span] = sizes = np.maximum(np.abs(least), np.abs(most)) + TINY
        self._values.centres[span] = (least + most) / 2
        self._values.radii[span] = np.abs(most - least) / 2 + EVALUATION / 8 * sizes
