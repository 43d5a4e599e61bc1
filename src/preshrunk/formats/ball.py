"""Arithmetic on constants that keeps track of its own rounding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from preshrunk.model.arithmetic import SAFELY_FINITE
from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats, round_up, sum_error
from preshrunk.model.errors import InputError

Move = Callable[[NDArray[Any]], NDArray[Any]]

# Error bounds raise nonzero factors to this, so that they cannot underflow and they cover what does.
_FLOOR = 2.0**-400
# Magnitudes are raised to this, of which a float32 underflow is less than one rounding.
_LEAST_MAGNITUDE = 2.0**-100


@dataclass(frozen=True, eq=False)
class Ball:
    """Real numbers, each within `mid ± radius`. Exact numbers have no radius. The operators broadcast.

    A computed ball also records what bounds the error of the same computation in float32: `uncancelled` is
    its result with every operand taken as positive, and `steps` counts its roundings and underflows.
    """

    mid: Floats
    radius: Floats | None = None
    uncancelled: Floats | None = None
    steps: float = 0

    @staticmethod
    def exact(values: ArrayLike) -> "Ball":
        return Ball(np.asarray(values, np.float64))

    @staticmethod
    def around(number: Fraction) -> "Ball":
        nearest = float(number)
        return _ball(np.array(nearest), np.array(round_up(abs(number - Fraction(nearest)))))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mid.shape

    @property
    def error(self) -> Floats | float:
        """The radius, or 0 for exact numbers."""
        return 0.0 if self.radius is None else self.radius

    @property
    def least(self) -> Floats:
        """A lower bound on each absolute value."""
        return np.abs(self.mid) - self.error

    @property
    def support(self) -> NDArray[np.bool_]:
        """Where the number may be other than zero."""
        if self.uncancelled is not None:
            return self.uncancelled != 0
        return self.mid != 0 if self.radius is None else (self.mid != 0) | (self.radius != 0)

    @property
    def magnitude(self) -> Floats:
        """A bound on each number and on the terms that were added up to give it."""
        size = self.uncancelled
        if size is None:
            size = np.abs(self.mid) if self.radius is None else np.abs(self.mid) + self.radius
        return np.maximum(size, _LEAST_MAGNITUDE * (size != 0))

    @property
    def is_zero(self) -> bool:
        return not np.count_nonzero(self.support)

    @property
    def is_finite(self) -> bool:
        parts = (self.mid,) if self.radius is None else (self.mid, self.radius)
        return all(np.count_nonzero(np.isfinite(part)) == part.size for part in parts)

    def moved(self, move: Move) -> "Ball":
        """The result of a function that only copies, drops and reorders elements, or fills in zeros."""
        mid = np.asarray(move(self.mid))
        radius = None if self.radius is None else _unless_zero(move(self.radius))
        uncancelled = None if self.uncancelled is None else np.asarray(move(self.uncancelled))
        return Ball(mid, radius, uncancelled, self.steps)

    def widened(self, errors: Floats) -> "Ball":
        """The same numbers as given ones, with these errors added to their radii."""
        return _ball(self.mid, (errors + self.error) * (1 + sum_error(2)))

    def reshape(self, *shape: int) -> "Ball":
        return self.moved(lambda array: array.reshape(shape))

    def __neg__(self) -> "Ball":
        return replace(self, mid=-self.mid)

    def __add__(self, other: "Ball") -> "Ball":
        total = self.mid + other.mid
        absorbed = total - self.mid
        error = np.abs((self.mid - (total - absorbed)) + (other.mid - absorbed))  # Knuth's TwoSum: exact
        for radius in (self.radius, other.radius):
            if radius is not None:
                error = (error + radius) * (1 + sum_error(2))
        left, right = self.magnitude, other.magnitude
        steps = self.steps + other.steps + 2 * bool(np.count_nonzero(left * right))
        return _ball(total, error)._computed(left + right, steps)

    def __sub__(self, other: "Ball") -> "Ball":
        return self + -other

    def __mul__(self, other: "Ball") -> "Ball":
        return bilinear(np.multiply, self, other, terms=1)

    def __matmul__(self, other: "Ball") -> "Ball":
        return bilinear(np.matmul, self, other, terms=self.shape[-1])

    def __truediv__(self, other: "Ball") -> "Ball":
        smallest = other.least
        if not (smallest > 0).all():
            raise InputError("it divides by zero.")
        quotient = Ball(self.mid / other.mid)
        steps = self.steps + other.steps + 3 + other._edge_steps()
        return quotient._within(self - quotient * other, smallest)._computed(self.magnitude / smallest, steps)

    def sqrt(self) -> "Ball":
        if (self.mid < self.error).any():
            raise InputError("it takes the square root of a negative number.")
        root = Ball(np.sqrt(self.mid))
        root = root._within(self - root * root, root.mid)  # |√a − r| = |a − r²| / (√a + r)
        return root._computed(root.magnitude, self.steps + 2 + self._edge_steps())

    def _edge_steps(self) -> float:
        """No count of steps covers the root or reciprocal of a number that float32 is about to lose."""
        in_range = (self.least >= _LEAST_MAGNITUDE) & (self.magnitude <= 1 / _LEAST_MAGNITUDE)
        return 0 if (in_range | ~self.support).all() else math.inf

    def _computed(self, uncancelled: Floats, steps: float) -> "Ball":
        may_overflow = steps and uncancelled.max(initial=0) > SAFELY_FINITE
        return Ball(self.mid, self.radius, np.asarray(uncancelled), math.inf if may_overflow else steps)

    def _within(self, residual: "Ball", divisor: Floats) -> "Ball":
        """These numbers, with an error of |residual| / divisor."""
        size = np.abs(residual.mid) + residual.error
        error = np.where(size == 0, 0, np.maximum(size / divisor * (1 + sum_error(4)), _FLOOR**2))
        return _ball(self.mid, error)


def bilinear(product: Callable[[Floats, Floats], Floats], left: Ball, right: Ball, terms: int) -> Ball:
    """`product(left, right)`, each of whose results is a sum of at most `terms` products of two elements."""
    left_size, right_size = _floored(left.mid), _floored(right.mid)
    size = product(left_size, right_size)
    # Every partial sum is a multiple of 1 / fineness, and a float holds such multiples exactly up to 2^53.
    fineness = product(_fineness(left.mid), _fineness(right.mid))
    error = np.where(size * fineness < 1 / UNIT_ROUNDOFF, 0, sum_error(terms) * size)
    if left.radius is not None:
        error = error + product(_floored(left.radius), right_size)
        left_size = left_size + _floored(left.radius)
    if right.radius is not None:
        error = error + product(left_size, _floored(right.radius))
    result = _ball(product(left.mid, right.mid), error * (1 + sum_error(terms + 4)))
    return result._computed(product(left.magnitude, right.magnitude), left.steps + right.steps + 2 * terms)


def _ball(mid: Floats, radius: Floats) -> Ball:
    return Ball(np.asarray(mid), _unless_zero(radius))


def _unless_zero(radius: Floats) -> Floats | None:
    return np.asarray(radius) if np.count_nonzero(radius) else None


def _floored(values: Floats) -> Floats:
    return np.maximum(np.abs(values), _FLOOR * (values != 0))


def _fineness(values: Floats) -> Floats:
    """One over the value of each number's lowest set bit, and zero for zero."""
    fraction, exponent = np.frexp(values)
    mantissa = (fraction * 2.0**53).astype(np.int64)
    lowest_bit = mantissa & -mantissa
    return np.ldexp((lowest_bit != 0) / np.maximum(lowest_bit, 1), 53 - exponent)
