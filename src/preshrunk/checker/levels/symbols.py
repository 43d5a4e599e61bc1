"""The zonotope of a BOUNDS step: each value is `centre + generators · symbols`, give or take a radius."""

import numpy as np

from preshrunk.checker.bounds import EVALUATION, TINY
from preshrunk.checker.levels.kernels import ABOVE, BELOW, find_offsets, find_slopes
from preshrunk.checker.levels.linear import Lines, ValueBalls, pass_rounding, step_forward, walk_back
from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.bundles import BLOCK, Bundle, Mask
from preshrunk.problem.levels.graph import Level, LevelGraph
from preshrunk.problem.lowering import RELU

_MOST_BYTES, _BYTES_PER_VARIABLE = 2**30, 256
_AT_ONCE = 4 * BLOCK
# Where no certificate says: when to walk errors back, how far, and the share left that doubles the reach.
_LARGE_ERROR, _FIRST_REACH, _SHORTFALL = 2e-3, 5, 1e-3
_ROUNDING = EVALUATION / 2


class Symbols:
    """What lies outside the generators is an error. That of a value is its slope times its row's weighted
    sum of earlier errors, give or take its own. So a walk back bounds it too, and better than its radius."""

    def __init__(self, graph: LevelGraph, is_live: Mask) -> None:
        self._graph, self._is_live, self._values = graph, is_live, ValueBalls(*np.zeros((3, graph.size)))
        self._slopes, self._own = np.zeros((2, graph.size))
        self._generators: list[dict[int, Bundle]] = []
        self._reach = _FIRST_REACH

    def bound(self, number: int, wanted: Mask, reach: int | None) -> tuple[Floats, Floats] | None:
        """On the wanted rows' z, or None if that takes too much memory.

        Their errors are walked back by `reach`, or with None by what seems to be needed.
        """
        graph, level, norms = self._graph, self._graph.levels[number], np.zeros(len(wanted))
        step = step_forward(graph, level, self._values, self._is_live, wanted)
        for generators in self._generators:
            if product := level.forward(generators, wanted):
                generators[number] = product
                product.add_norms_to(norms)
            graph.forget(generators, number)
            held = sum(bundle.data.nbytes for each in self._generators for bundle in each.values())
            if held > max(_MOST_BYTES, _BYTES_PER_VARIABLE * graph.size):
                return None
        norms *= 1 + pass_rounding(graph)
        radii, own = step.inherited + step.own, step.own + pass_rounding(graph) * (step.inherited + step.own)
        if reach is None:
            is_swamped = level.kind >= RELU and radii.sum() > _LARGE_ERROR * np.abs(step.centres).sum()
            reach = self._reach * is_swamped
        if reach:
            rows = np.flatnonzero(wanted & ((level.kind != RELU) | (step.centres + norms + radii > 0)))
            lowest = walk_back(graph, number, reach, self._is_live, self._lines_of)(rows, np.ones(len(rows)))
            radii[rows] = np.minimum(radii[rows], own[rows] - lowest)
            if radii[rows].sum() > _SHORTFALL * step.inherited[rows].sum():
                self._reach = min(2 * self._reach, len(graph.levels))
        for table, new in zip((*self._values, self._own), (step.centres, radii, norms, own), strict=True):
            table[level.span] = new
        radii = np.where(wanted, (norms + radii) * (1 + _ROUNDING), np.inf)
        return step.centres - radii, step.centres + radii

    def activate(self, number: int, bounds: Floats, chosen: Indices) -> None:
        """From z to values, by parallel lines on these bounds. A chosen row's error becomes a new symbol."""
        level, is_live = self._graph.levels[number], self._is_live[self._graph.levels[number].span]
        centres, radii, sizes, own = (table[level.span] for table in (*self._values, self._own))
        slopes, offsets = np.full((level.size, 2), np.nan), np.empty((level.size, 2))
        lower, upper = bounds
        if number:
            find_slopes(level.kind, lower, upper, slopes, True)
            find_offsets(level.kind, lower, upper, slopes, offsets)
        else:
            slopes[:], offsets[:, BELOW], offsets[:, ABOVE] = 0, lower, upper
        slope, below, above = (np.where(is_live, each, 0) for each in (slopes[:, BELOW], *offsets.T))
        for generators in self._generators:
            if number in generators:
                generators[number] = generators[number].scaled(slope)
        centres[:] = slope * centres + (below + above) / 2
        sizes[:] = np.abs(slope) * sizes + np.abs(centres)
        gaps = (above - below) / 2
        if level.kind >= RELU or not number:  # any other is copied exactly
            offset = np.abs(below) + np.abs(above) if number else 0
            gaps += _ROUNDING * (sizes + np.abs(slope) * radii + gaps + offset) + TINY
        radii[:], own[:] = np.abs(slope) * radii + gaps, np.abs(slope) * own + gaps
        sizes += radii
        chosen = chosen[is_live[chosen]]
        for first in range(0, len(chosen), _AT_ONCE):
            rows = chosen[first : first + _AT_ONCE]
            self._generators.append({number: Bundle.diagonal(rows, radii[rows])})
        radii[chosen] = own[chosen] = slope[chosen] = 0
        self._slopes[level.span] = slope

    def _lines_of(self, level: Level, is_end: bool) -> Lines:
        radii = (self._values.radii if is_end else self._own)[level.span]
        return np.outer(self._slopes[level.span], [not is_end] * 2), np.outer(radii, [-1.0, 1.0])
