"""Inputs that take only some values: the whole numbers, or those of a list."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from preshrunk.model.arrays import Floats, nearest_float32


@dataclass(frozen=True)
class Grid:
    """The values of one input. Each has a position: a whole number is its own, and a list counts from 0."""

    index: int
    values: tuple[Fraction, ...] | None = None
    """In rising order, or None for the whole numbers."""

    def positions(self, lower: Fraction, upper: Fraction) -> range:
        """Those of the values between these bounds."""
        if self.values is None:
            return range(math.ceil(lower), math.floor(upper) + 1)
        return range(bisect_left(self.values, lower), bisect_right(self.values, upper))

    def value(self, position: int) -> Fraction:
        return Fraction(position) if self.values is None else self.values[position]

    def meant_by(self, number: Fraction) -> Fraction | None:
        """The value that this number is, or that a float32 or a float64 holds as this number."""
        if self.values is None:
            return number if number.denominator == 1 else None
        return self._meanings.get(number)

    def nearest(self, numbers: Floats) -> Floats:
        if self.values is None:
            return np.round(numbers) + 0.0
        return self._floats[np.searchsorted((self._floats[1:] + self._floats[:-1]) / 2, numbers)]

    def at(self, positions: Floats) -> Floats:
        """The nearest float64 of each position's value."""
        return positions if self.values is None else self._floats[positions.astype(np.int64)]

    @cached_property
    def _floats(self) -> Floats:
        return np.array(self.values, np.float64)

    @cached_property
    def _meanings(self) -> dict[Fraction, Fraction]:
        roundings = (nearest_float32, lambda value: Fraction(float(value)), lambda value: value)
        return {rounded(value): value for rounded in roundings for value in self.values or ()}
