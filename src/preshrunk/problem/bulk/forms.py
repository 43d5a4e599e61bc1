"""Affine forms over shared symbols, and their images under a layer's sum and under a line.

Each test is written so that a NaN fails it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats, Indices, sum_error
from preshrunk.problem.bulk.cone import ConeLayer

TINY = 1e-200
"""It covers underflow."""
LARGEST = 1e40
FEW_ROUNDINGS = sum_error(30)
"""A few operations, and a math library that is off by up to 8 units in the last place."""
_ROWS_AT_ONCE = 16  # so that the absolute values stay in cache


class BulkForm(NamedTuple):
    """Each value is `centre + generators · ε ± remainder`, for ε in [-1, 1], and is within its bounds.

    The first axis is the values. The generators have one more than the other arrays, the last. They are 0
    for the symbols that came later.
    """

    centre: Floats
    generators: Floats
    remainder: Floats
    lower: Floats
    upper: Floats
    size: Floats
    """At least the sum of the magnitudes of its parts, and that of each bound."""

    @staticmethod
    def between(lower: Floats, upper: Floats) -> "BulkForm":
        """With no symbols."""
        centre, size = lower / 2 + upper / 2, np.maximum(-lower, upper) * (1 + 4 * FEW_ROUNDINGS) + 2 * TINY
        remainder = (upper - lower) / 2 + FEW_ROUNDINGS * size + TINY
        return BulkForm(centre, np.zeros((*centre.shape, 0)), remainder, lower, upper, size)

    def on(self, rows: Indices) -> "BulkForm":
        return BulkForm(*(part[rows] for part in self))

    def radius(self) -> Floats:
        """How far each value may be from its centre."""
        total, symbols = self.remainder.copy(), self.generators.shape[-1]
        step = _ROWS_AT_ONCE if symbols > 64 else len(total)
        for start in range(0, len(total), step):
            total[start : start + step] += np.abs(self.generators[start : start + step]).sum(axis=-1)
        return total * (1 + sum_error(symbols + 2))

    def tightened(self, radius: Floats | None = None) -> "BulkForm":
        """With the bounds that its symbols give."""
        radius = self.radius() if radius is None else radius
        size = (np.abs(self.centre) + radius) * (1 + 4 * FEW_ROUNDINGS)
        radius = radius + FEW_ROUNDINGS * size
        lower, upper = (
            np.maximum(self.lower, self.centre - radius),
            np.minimum(self.upper, self.centre + radius),
        )
        return self._replace(lower=lower, upper=upper, size=size)

    def checked(self) -> "BulkForm":
        """Raises OverflowError if a value may be too large, or not be defined."""
        if not ((self.size < LARGEST) & (self.lower <= self.upper)).all():
            raise OverflowError
        return self


class Band(NamedTuple):
    """Each value is within `gap` of `slope * argument + offset`, and within its bounds."""

    slope: Floats
    offset: Floats
    gap: Floats
    lower: Floats
    upper: Floats

    def of(self, argument: BulkForm) -> BulkForm:
        """The values without the gap, which the caller adds to the remainder or gives to symbols."""
        steepness = np.abs(self.slope)
        size = np.maximum(steepness * argument.size + np.abs(self.offset) + self.gap, -self.lower)
        size = np.maximum(size, self.upper) * (1 + 4 * FEW_ROUNDINGS) + 2 * TINY
        return BulkForm(
            self.slope * argument.centre + self.offset,
            self.slope[..., None] * argument.generators,
            steepness * argument.remainder + FEW_ROUNDINGS * size + TINY,
            self.lower,
            self.upper,
            size,
        )


def summed(layer: ConeLayer, values: Mapping[int, BulkForm], lanes: tuple[int, ...] = ()) -> BulkForm:
    """The layer's argument. `lanes` is the shape of each value, where it is not one number."""
    rounding = sum_error(sum(link.weight.shape[1] for link in layer.links) + 2 * len(layer.links) + 16)
    bias, error = (
        part.reshape(-1, *[1] * len(lanes)) + np.zeros(lanes) for part in (layer.bias, layer.error)
    )
    centre, middle, size = bias, bias, np.abs(bias) + error
    remainder, reach, generators = 0 * error, 0 * error, np.zeros((*bias.shape, 0))
    for link in sorted(layer.links, key=lambda link: -values[link.source].generators.shape[-1]):
        read, weight, magnitude = values[link.source], link.weight, link.magnitude
        centre = centre + link.times(weight, read.centre)
        middle = middle + link.times(weight, read.lower / 2 + read.upper / 2)
        reach = reach + link.times(magnitude, read.upper / 2 - read.lower / 2)
        remainder = remainder + link.times(magnitude, read.remainder)
        size = size + link.times(magnitude, read.size)
        error = error + link.times(link.radius, np.maximum(-read.lower, read.upper))
        part = link.times(weight, read.generators)
        if generators.shape[-1]:
            generators[..., : part.shape[-1]] += part
        else:
            generators = part
    slack = error + rounding * size + TINY
    size = (size + 2 * slack) * (1 + rounding)
    return BulkForm(
        centre, generators, remainder + slack, middle - reach - slack, middle + reach + slack, size
    )
