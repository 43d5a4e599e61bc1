"""Forward bounds for networks with few free inputs (DeepZ; Singh et al., 2018).

Each value is `centre + generators · symbols ± remainder`, with every symbol in [-1, 1]. A symbol is an input,
or the gap of one unstable neuron. Its generator is kept only where it has reached.

The remainder grows as intervals do, about tenfold in a layer, so in a deep network mere rounding would swamp
the rest. It is itself a linear function of each level's own error, so back-substitution can bring it down.
"""

from functools import partial

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats, Indices
from preshrunk.model.level_proofs import FULL_REACH
from preshrunk.problem.levels.bundles import BLOCK, Bundle, Mask
from preshrunk.problem.levels.graph import Level
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.circuits.circuit import TINY
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.crown import BackSubstitution
from preshrunk.verifier.layerwise.enclosure import LevelBounds, LevelImage
from preshrunk.verifier.layerwise.kernels import HIGH_OFFSET, HIGH_SLOPE, LOW_OFFSET, LOW_SLOPE, draw_bands
from preshrunk.verifier.layerwise.tuning import (
    LARGE_REMAINDER,
    REMAINDER_REACH,
    SYMBOL_BYTES,
    SYMBOL_BYTES_PER_VARIABLE,
)

_SYMBOLS_AT_ONCE = 4 * BLOCK
_MOSTLY_INHERITED = 1000
_SHORTFALL = 1e-3  # a restart that leaves more of the remainder has not reached far enough
_FEW_ROUNDINGS = 16 * UNIT_ROUNDOFF


class Zonotope:
    def __init__(self, bounds: LevelBounds, most_symbols: int, crew: Crew) -> None:
        self._bounds, self._graph, self._most_symbols, self._crew = bounds, bounds.graph, most_symbols, crew
        self._centre, self._remainder, self._extent = np.zeros((3, bounds.graph.size))
        # A value's error is its slope times the weighted sum of the errors it reads, give or take its own.
        self._slopes, self._own = np.zeros((2, bounds.graph.size))
        self._generators: list[dict[int, Bundle]] = []  # for some symbols each, by level
        self._budget = max(SYMBOL_BYTES, SYMBOL_BYTES_PER_VARIABLE * bounds.graph.size)
        self._lacks_symbols = False
        self.end = len(bounds.graph.levels)
        """The first level that it does not bound, if the generators outgrow their memory."""
        self.symbols: list[Indices] = []
        """The variables that have one."""
        self.restarts: dict[int, int] = {}
        """By the first variable of each level whose remainder was bounded again, the reach of that."""
        self._reach = REMAINDER_REACH
        span = self._graph.levels[0].span
        lower, upper = bounds.lower[span], bounds.upper[span]
        self._free = np.flatnonzero((np.nextafter(lower, np.inf) < upper) & bounds.is_live[span])
        self.blame = np.zeros(len(lower))
        """How much of the unstable neurons' ranges each input makes."""
        self._centre[span], self._remainder[span] = (lower + upper) / 2, (upper - lower) / 2
        self._settle(0, np.zeros(len(lower)), np.zeros(len(lower)), self._free)
        self._own[span] = self._remainder[span]

    def enter(self, number: int, wanted: Mask) -> None:
        """Bound a level's wanted rows. The others must be off."""
        level, bounds, norms = self._graph.levels[number], self._bounds, np.zeros(len(wanted))
        image, step = (
            bounds.image(level, self._centre, self._remainder, self._extent, wanted),
            self._crew.threads,
        )
        for first in range(0, len(self._generators), step):
            some = self._generators[first : first + step]
            norms += sum(self._crew.map(partial(self._carry, number, wanted), some))
            if self._bytes > self._budget:
                self.end, self._generators = number, []
                return
        norms *= 1 + bounds.rounding
        own, remainder = image.own + bounds.rounding * image.radius, image.radius
        if level.kind >= RELU and not self._lacks_symbols and _is_swamped(image, wanted):
            may_be_on = (image.centre + norms + remainder > 0) | (level.kind != RELU)
            rows, before = np.flatnonzero(wanted & may_be_on), remainder.copy()
            again = BackSubstitution(bounds, number, self._reach, self._crew, self._error_lines)
            remainder[rows] = np.minimum(remainder[rows], own[rows] - again.lowest(rows, np.ones(len(rows))))
            self.restarts[level.span.start] = self._reach
            if remainder[rows].sum() > _SHORTFALL * before[rows].sum():
                self._reach = min(2 * self._reach, FULL_REACH)
        self._centre[level.span], self._remainder[level.span] = image.centre, remainder
        self._extent[level.span], self._own[level.span] = norms, own
        radius = np.where(wanted, (norms + remainder) * (1 + _FEW_ROUNDINGS), np.inf)
        bounds.narrow(level, image.centre - radius, image.centre + radius)

    def leave(self, number: int) -> None:
        """Take the level from z to its values, now that its bounds stand."""
        level, bounds, span = self._graph.levels[number], self._bounds, self._graph.levels[number].span
        if level.kind < RELU:
            self._extent[span] += np.abs(self._centre[span]) + self._remainder[span]
            self._slopes[span] = 1
            return
        slopes, (below, above) = self._slopes[span], np.empty((2, level.size))
        draw_bands(level.kind, bounds.lower[span], bounds.upper[span], slopes, below, above)
        for each in (slopes, below, above):
            each[~bounds.is_live[span]] = 0
        gaps, steepness = (above - below) / 2, np.abs(slopes)
        loose = np.flatnonzero(bounds.is_loose(level) & (gaps > _FEW_ROUNDINGS * 16 * np.abs(above)))
        self._add_blame(number, level, loose, gaps)
        self._crew.map(partial(_scale, number, slopes), self._generators)
        self._extent[span] *= steepness
        self._centre[span] = slopes * self._centre[span] + (below + above) / 2
        self._remainder[span] = steepness * self._remainder[span] + gaps
        self._own[span] = steepness * self._own[span] + gaps
        self._lacks_symbols |= len(loose) > self._most_symbols
        chosen = np.sort(
            loose[np.argsort(-self._remainder[span][loose], kind="stable")[: self._most_symbols]]
        )
        self._settle(number, self._extent[span], np.abs(below) + np.abs(above), chosen)

    def _settle(self, number: int, norms: Floats, offsets: Floats, chosen: Indices) -> None:
        """Pay for rounding a level's values, and put a new symbol in place of each chosen row's remainder."""
        span = self._graph.levels[number].span
        remainder, extent = self._remainder[span], np.abs(self._centre[span]) + norms
        rounding = _FEW_ROUNDINGS * (extent + remainder + offsets) + TINY
        remainder += rounding
        self._own[span] += rounding
        self._extent[span] = extent + remainder
        for first in range(0, len(chosen), _SYMBOLS_AT_ONCE):
            rows = chosen[first : first + _SYMBOLS_AT_ONCE]
            self._generators.append({number: Bundle.diagonal(rows, remainder[rows])})
        remainder[chosen] = self._own[span][chosen] = self._slopes[span][chosen] = 0
        self.symbols.append(span.start + chosen)

    def _error_lines(self, level: Level, are_flat: bool) -> Floats:
        lines, radius = np.zeros((level.size, 4)), (self._remainder if are_flat else self._own)[level.span]
        lines[:, LOW_OFFSET], lines[:, HIGH_OFFSET] = -radius, radius
        lines[:, LOW_SLOPE] = lines[:, HIGH_SLOPE] = 0 if are_flat else self._slopes[level.span]
        return lines

    def _carry(self, number: int, wanted: Mask, generators: dict[int, Bundle]) -> Floats:
        norms = np.zeros(len(wanted))
        if product := self._graph.levels[number].forward(generators, wanted):
            generators[number] = product
            product.add_norms_to(norms)
        self._graph.forget(generators, number)
        return norms

    @property
    def _bytes(self) -> int:
        return sum(bundle.data.nbytes for generators in self._generators for bundle in generators.values())

    def _add_blame(self, number: int, level: Level, loose: Indices, gaps: Floats) -> None:
        if 0 < len(self._free) <= BLOCK and len(loose) and (own := self._generators[0].get(number)):
            weights = np.zeros(level.size)
            weights[loose] = gaps[loose] / gaps[loose].sum() / (self._extent[level.span][loose] + TINY)
            slots = np.flatnonzero(weights[own.rows])
            shares = weights[own.rows[slots], None] * np.abs(own.data[slots, : len(self._free)])
            self.blame[self._free] += shares.sum(axis=0)


def _is_swamped(image: LevelImage, wanted: Mask) -> bool:
    radius, own, size = (each.sum(where=wanted) for each in (image.radius, image.own, np.abs(image.centre)))
    return bool(radius > max(LARGE_REMAINDER * size, _MOSTLY_INHERITED * own))


def _scale(number: int, slopes: Floats, generators: dict[int, Bundle]) -> None:
    if number in generators:
        generators[number] = generators[number].scaled(slopes)
