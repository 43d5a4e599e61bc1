"""The pairs that a claim about two runs speaks of, as a box that can be cut."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.checker.zonotopes import Ends
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.grid import Grid
from preshrunk.model.query import Box
from preshrunk.problem.pairs import Rise


class PairRegion:
    """Its coordinates are a and, unless one input moves, δ. A discrete input of a counts by its position."""

    def __init__(self, claim: Rise) -> None:
        self._claim, self._size = claim, len(claim.first.lower)
        lower, upper = (end.copy() for end in claim.first.outer)
        self.is_whole = np.zeros(self._size, bool)
        self._grids = {grid.index: grid for grid in claim.first.discrete if _fits_floats(grid, claim.first)}
        for index, grid in self._grids.items():
            positions = grid.positions(claim.first.lower[index], claim.first.upper[index])
            lower[index], upper[index] = positions[0], positions[-1] - (index == claim.moving)
            self.is_whole[index] = True
        self.free = np.flatnonzero(np.less(*claim.first.outer) | np.less(*claim.second.outer))
        if claim.moving is None:
            least, most = Box(*claim.steps).outer
            whole = [i for i, g in self._grids.items() if g.values is None and g in claim.second.discrete]
            least[whole], most[whole] = np.ceil(least[whole]), np.floor(most[whole])
            lower, upper = np.concatenate([lower, least]), np.concatenate([upper, most])
            self.is_whole = np.concatenate([self.is_whole, np.isin(np.arange(self._size), whole)])
        self.lower, self.upper = lower, upper

    def runs(self, lower: Floats, upper: Floats) -> tuple[Ends, Ends, Ends, NDArray[np.bool_]]:
        """For each box: the ranges of a, of b and of δ, and whether it has no pair."""
        size, moving = self._size, self._claim.moving
        first, is_empty = (
            self._values(lower[:, :size], upper[:, :size]),
            np.asarray((lower > upper).any(axis=1)),
        )
        if moving is not None:
            step = np.tile(np.eye(1, size, moving), (len(lower), 1))
            second = self._values(lower + step, upper + step) if self.is_whole[moving] else first
            return first, second, (step, step), is_empty
        steps, (least, most) = (lower[:, size:], upper[:, size:]), self._claim.second.outer
        low = np.maximum(np.nextafter(first[0] + steps[0], -np.inf), least)
        high = np.minimum(np.nextafter(first[1] + steps[1], np.inf), most)
        return first, (low, high), steps, is_empty | (low > high).any(axis=1)

    def can_cut(self, lower: Floats, upper: Floats, axes: Indices, points: Floats) -> bool:
        if not ((axes >= 0) & (axes < len(self.lower))).all():
            return False
        rows = np.arange(len(axes))
        return bool(((lower[rows, axes] <= points) & (points < upper[rows, axes])).all())

    def halves(self, lower: Floats, upper: Floats, axes: Indices, points: Floats) -> Ends:
        """Each box's part up to its point and the part beyond, one after the other."""
        rows, is_whole = 2 * np.arange(len(lower)), self.is_whole[axes]
        lower, upper = lower.repeat(2, axis=0), upper.repeat(2, axis=0)
        upper[rows, axes] = np.where(is_whole, np.floor(points), points)
        lower[rows + 1, axes] = np.where(is_whole, np.floor(points) + 1, points)
        return lower, upper

    def _values(self, lower: Floats, upper: Floats) -> Ends:
        listed = [grid for grid in self._grids.values() if grid.values]
        if listed:
            lower, upper = lower.copy(), upper.copy()
        for grid in listed:
            for ends, outward in ((lower, -np.inf), (upper, np.inf)):
                ends[:, grid.index] = np.nextafter(grid.at(ends[:, grid.index]), outward)
        return lower, upper


def _fits_floats(grid: Grid, box: Box) -> bool:
    """Otherwise the input is taken for a real one."""
    return bool(grid.values) or max(-box.lower[grid.index], box.upper[grid.index]) < 2**51


def take_last(pending: list[Any], most: int) -> tuple[Any, ...]:
    """Remove up to that many rows from the end of a stack of tables. Depth first, it stays small."""
    taken: list[tuple[Any, ...]] = []
    while pending and most:
        table = pending.pop()
        if (rest := len(table[0]) - most) > 0:
            pending.append(tuple(column[:rest] for column in table))
        taken.append(tuple(column[-most:] for column in table))
        most -= len(taken[-1][0])
    return tuple(map(np.concatenate, zip(*reversed(taken), strict=True)))
