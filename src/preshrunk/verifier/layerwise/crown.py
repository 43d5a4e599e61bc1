"""Back-substitution (CROWN; Zhang et al., 2018) for chosen rows, over only what each can see."""

from collections.abc import Callable
from functools import cache

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.bundles import BLOCK, Bundle
from preshrunk.problem.levels.graph import Level
from preshrunk.verifier.circuits.circuit import TINY
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.enclosure import LevelBounds
from preshrunk.verifier.layerwise.kernels import substitute
from preshrunk.verifier.layerwise.tuning import BYTES_AT_ONCE


class BackSubstitution:
    """For one level's rows. It goes through `reach` levels of neurons, and takes the next by their ranges.

    `lines_of` gives a level's lines, or flat ones if it ends there. By default they are those of `bounds`.
    """

    def __init__(
        self,
        bounds: LevelBounds,
        number: int,
        reach: int,
        crew: Crew,
        lines_of: Callable[[Level, bool], Floats] | None = None,
    ) -> None:
        self._bounds, self._number, self._crew, self._level = (
            bounds,
            number,
            crew,
            bounds.graph.levels[number],
        )
        self._ends, self._lines_of = bounds.graph.ends(number, reach), cache(lines_of or bounds.lines_of)
        self._step = 0  # the rows to take at once

    @property
    def is_full(self) -> bool:
        return not self._ends

    def tighten(self, rows: Indices, signs: Floats) -> None:
        """Raise the lower bound of each row whose sign is +1, and lower the upper bound of the others."""
        lower, upper, variables = self._bounds.lower, self._bounds.upper, rows + self._level.span.start
        lowest = self.lowest(rows, signs) + signs * self._level.bias[rows] - self._bounds.slack[variables]
        lower[variables] = np.where((signs > 0) & (lowest > lower[variables]), lowest, lower[variables])
        upper[variables] = np.where((signs < 0) & (-lowest < upper[variables]), -lowest, upper[variables])

    def lowest(self, rows: Indices, signs: Floats) -> Floats:
        """Lower bounds on each sign times its row's weighted sum, short of the row's own slack."""
        found, first = [], 0
        if len(rows) and not self._step:  # one block shows how much memory a block takes
            lowest, size = self._lowest(rows[:BLOCK], signs[:BLOCK])
            found, first, self._step = [lowest], BLOCK, BLOCK * max(BYTES_AT_ONCE // (2 * size), 1)
        parts = [slice(start, start + self._step) for start in range(first, len(rows), self._step or 1)]
        found += self._crew.map(lambda part: self._lowest(rows[part], signs[part])[0], parts)
        return np.concatenate([np.zeros(0), *found])

    def _lowest(self, rows: Indices, signs: Floats) -> tuple[Floats, int]:
        """Also gives the most bytes that a level took."""
        bounds, start, most = self._bounds, Bundle.diagonal(rows, signs), 1
        totals, sizes = np.zeros((2, start.blocks, start.data.shape[1]))
        for number, coefficients in bounds.graph.backward(self._number, start, bounds.is_live, self._ends):
            self._crew.check()
            level = bounds.graph.levels[number]
            substitute(coefficients, self._lines_of(level, number in self._ends), totals, sizes)
            most = max(most, coefficients.data.nbytes + level.size)
        lowest = (totals - bounds.rounding * sizes - TINY).ravel()[: len(rows)]
        return np.where(np.isfinite(lowest), lowest, -np.inf), most
