"""Array types, and rounding between exact numbers and floats."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

UNIT_ROUNDOFF = 2.0**-53


def sum_error(terms: int) -> float:
    """A factor g such that a float64 dot product of that length errs by at most g * sum(|a_i * b_i|).

    It holds in any order of summation, with or without fused multiply-add, short of underflow. It is twice
    the textbook constant, which pays for evaluating the bound itself in floats.
    """
    return 2.0 * (terms + 2) * UNIT_ROUNDOFF


def round_down(value: Fraction) -> float:
    """The largest float64 that is at most `value`."""
    nearest = value.numerator / value.denominator
    top, bottom = nearest.as_integer_ratio()
    if top * value.denominator > value.numerator * bottom:
        return math.nextafter(nearest, -math.inf)
    return nearest


def round_up(value: Fraction) -> float:
    """The smallest float64 that is at least `value`."""
    return 0.0 - round_down(-value)  # not -0.0, which NumPy's samplers take to lie below 0.0


def nearest_float32(value: Fraction) -> Fraction:
    """Ties go to even. A number that would round to infinity stays, and compares with every float32 alike."""
    top, bottom = value.as_integer_ratio()
    exponent = max(abs(top).bit_length() - bottom.bit_length() - 24, -150)
    top, bottom = (top << -exponent, bottom) if exponent < 0 else (top, bottom << exponent)
    if abs(top) >= bottom << 24 or exponent == -150:
        exponent, bottom = exponent + 1, bottom * 2
    mantissa, rest = divmod(top, bottom)
    mantissa += 2 * rest + mantissa % 2 > bottom
    if abs(mantissa).bit_length() + exponent > 128:
        return value
    return Fraction(mantissa << exponent) if exponent >= 0 else Fraction(mantissa, 1 << -exponent)


_ROWS_AT_ONCE, _IMAGES_AT_ONCE = 2048, 128
_SMALLEST_IMAGE = 256


def inside(points: Floats, lower: Floats, upper: Floats) -> np.ndarray:
    """Which of the points lie in the closed box."""
    return np.all((points >= lower) & (points <= upper), axis=1)


def in_chunks(function: Callable[[Floats], Floats], inputs: np.ndarray) -> Floats:
    """`function(inputs)` a few rows at a time, so that a network's hidden values stay small and in cache."""
    rows = _IMAGES_AT_ONCE if inputs.shape[-1] >= _SMALLEST_IMAGE else _ROWS_AT_ONCE
    return np.concatenate([function(inputs[start : start + rows]) for start in range(0, len(inputs), rows)])
