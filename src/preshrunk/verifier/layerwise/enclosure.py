"""What is proved of every variable in one region, and the interval arithmetic that carries it a level on."""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats
from preshrunk.model.level_proofs import STEEP_CHORD
from preshrunk.problem.levels.bundles import Mask
from preshrunk.problem.levels.graph import Level, LevelGraph
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.circuits.circuit import LARGEST, TINY
from preshrunk.verifier.layerwise.kernels import HIGH_OFFSET, HIGH_SLOPE, LOW_OFFSET, LOW_SLOPE, draw_lines

_SQUEEZED = 256  # times the slack


class LevelImage(NamedTuple):
    """A level's z lies within `radius` of `centre`. `error` is what radii add."""

    centre: Floats
    radius: Floats
    error: Floats
    size: Floats
    """The sum of the absolute values of the terms. It is 0 only where z is exactly 0, which it never is
    for a curve or a step: their rules take the lower bound as not attained."""
    own: Floats
    """The part of the radius that arises in this level: the error, and rounding."""


class LevelBounds:
    """Filled in level by level. A variable that no condition depends on is taken to be zero."""

    def __init__(self, graph: LevelGraph, lower: Floats, upper: Floats) -> None:
        self.graph, self.lower, self.upper = graph, lower.copy(), upper.copy()
        self.least, self.most, self.slack = np.zeros((3, graph.size))
        self.lines = np.zeros((graph.size, 4))
        """Below and above each value, in its row's weighted sum: they include the bias and the slack."""
        self.is_live = np.zeros(graph.size, np.bool_)
        self.rounding = 6 * (graph.size + 16) * UNIT_ROUNDOFF
        """Bounds the relative error of any sum in a pass, twice over."""

    def image(self, level: Level, centre: Floats, radius: Floats, extent: Floats, wanted: Mask) -> LevelImage:
        """Of values within `radius` of `centre`. No number that goes into a row is larger than `extent`."""
        found = LevelImage(*np.zeros((5, level.size)))
        product = self.graph.times(level, [centre], self.is_live, wanted, "weight")
        found.centre[product.rows] = product.data[:, 0]
        product = self.graph.times(level, [radius, extent], self.is_live, wanted, "magnitude")
        found.radius[product.rows], found.size[product.rows] = product.data[:, 0], product.data[:, 1] + TINY
        if level.has_radii:
            product = self.graph.times(level, [extent], self.is_live, wanted, "radius")
            found.error[product.rows] = product.data[:, 0] + TINY
        bias, error = level.bias * wanted, found.error + level.error * wanted
        size = found.size + np.abs(bias) + error + TINY * ((bias != 0) | (level.kind > RELU))
        own = error + 1.5 * (level.fan_in + 16) * UNIT_ROUNDOFF * size
        return LevelImage(found.centre + bias, found.radius + own, error, size, own)

    def narrow(self, level: Level, lower: Floats, upper: Floats) -> None:
        for own, new, best in ((self.lower, lower, np.fmax), (self.upper, upper, np.fmin)):
            best(own[level.span], new, out=own[level.span])

    def is_unstable(self, level: Level) -> Mask:
        """Which of the level's neurons are not known to be linear."""
        lower, upper = self.lower[level.span], self.upper[level.span]
        if level.kind == RELU:
            return (lower < 0) & (upper > 0)
        return self.graph.is_needed[level.span] & (level.kind > RELU)

    def is_loose(self, level: Level) -> Mask:
        """Which are unstable on a range that is more than rounding."""
        width = self.upper[level.span] - self.lower[level.span]
        return self.is_unstable(level) & (width > _SQUEEZED * self.slack[level.span])

    def relax(self, level: Level) -> None:
        """Draw a level's lines, now that its bounds stand. Raises OverflowError if they are too large."""
        span, lines = level.span, self.lines[level.span]
        draw_lines(level.kind, self.lower[span], self.upper[span], lines, self.least[span], self.most[span])
        if level.kind == RELU:  # both of these lines pass through 0, so the offset stands
            lines[:, LOW_SLOPE] = lines[:, HIGH_SLOPE] > STEEP_CHORD
        if level.kind > RELU:  # 0 may be outside the function's domain
            unneeded = ~self.graph.is_needed[span]
            lines[unneeded] = self.least[span][unneeded] = self.most[span][unneeded] = 0
        ends = (self.lower[span], self.upper[span], self.least[span], self.most[span], lines)
        if not all(end.min() > -LARGEST and end.max() < LARGEST for end in ends):
            raise OverflowError
        self.is_live[span] = ((self.least[span] != 0) | (self.most[span] != 0)) & self.graph.is_needed[span]
        for slope, offset, side in ((LOW_SLOPE, LOW_OFFSET, -1), (HIGH_SLOPE, HIGH_OFFSET, 1)):
            spare = np.abs(lines[:, slope]) * self.slack[span] + self.rounding * np.abs(lines[:, offset])
            lines[:, offset] += lines[:, slope] * level.bias + side * spare

    def lines_of(self, level: Level, are_flat: bool) -> Floats:
        if not are_flat:
            return self.lines[level.span]
        lines = np.zeros((level.size, 4))
        lines[:, LOW_OFFSET], lines[:, HIGH_OFFSET] = self.least[level.span], self.most[level.span]
        return lines

    def refuted(self) -> Mask:
        """For each group, whether one of its conditions cannot hold."""
        return np.bincount(self.graph.groups, self.lower[self.graph.levels[-1].span] > 0) > 0
