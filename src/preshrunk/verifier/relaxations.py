"""All that the verifier knows about each activation.

Soundness rests on `lowest` alone. The slopes are suggestions: any slope gets a valid offset from it.
"""

import math

from preshrunk.model.arrays import UNIT_ROUNDOFF
from preshrunk.verifier.circuit import RELU, SIGMOID
from preshrunk.verifier.jit import inlined, kernel

# Covers the few operations in `lowest`, and a math library whose exp is off by up to 8 units in the last place.
_EVALUATION_ERROR = 32 * UNIT_ROUNDOFF


@kernel
def _sigmoid(z: float) -> float:
    small = math.exp(-abs(z))
    return (1.0 if z >= 0 else small) / (1.0 + small)


@inlined
def value(kind: int, z: float) -> float:
    if kind == RELU:
        return max(z, 0.0)
    if kind == SIGMOID:
        return _sigmoid(z)
    return z


@inlined
def derivative(kind: int, z: float) -> float:
    if kind == RELU:
        return 1.0 if z > 0 else 0.0
    if kind == SIGMOID:
        small = _sigmoid(-abs(z))
        return small * (1.0 - small)
    return 1.0


@inlined
def _term(kind: int, z: float, outer: float, inner: float) -> float:
    gain, loss = outer * value(kind, z), inner * z
    return gain - loss - _EVALUATION_ERROR * (abs(gain) + abs(loss))


@kernel
def _sigmoid_dip(outer: float, inner: float) -> float:
    """The local minimum of outer * sigmoid(z) - inner * z, where the sigmoid's slope is inner / outer.

    The function is flat there, so an error in the place is squared in the value.
    """
    slope = inner / outer if outer != 0 else 0.0
    if not 0 < slope < 0.25:
        return 0.0
    distance = 2 * math.log(0.5 + math.sqrt(0.25 - slope)) - math.log(slope)
    return -distance if outer > 0 else distance


@inlined
def lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z for lower <= z <= upper."""
    dip = _sigmoid_dip(outer, inner) if kind == SIGMOID else 0.0
    ends = min(_term(kind, lower, outer, inner), _term(kind, upper, outer, inner))
    return min(ends, _term(kind, min(max(dip, lower), upper), outer, inner))


@inlined
def value_range(kind: int, lower: float, upper: float) -> tuple[float, float]:
    return lowest(kind, lower, upper, 1.0, 0.0), -lowest(kind, lower, upper, -1.0, 0.0)


@inlined
def is_linear(kind: int, lower: float, upper: float) -> bool:
    return kind < RELU or (kind == RELU and (lower >= 0 or upper <= 0))


@inlined
def chord(kind: int, lower: float, upper: float) -> float:
    if kind == RELU:
        return 0.0 if upper <= 0 else 1.0 if lower >= 0 else upper / (upper - lower)
    if upper - lower < 1e-6:
        return derivative(kind, lower)
    return (value(kind, upper) - value(kind, lower)) / (upper - lower)


@inlined
def slopes(kind: int, lower: float, upper: float) -> tuple[float, float]:
    """Slopes for the lines below and above f that leave the least area between them."""
    across = chord(kind, lower, upper)
    if kind == RELU:
        return 1.0 if across > 0.5 else 0.0, across
    if kind == SIGMOID:
        return _sigmoid_low_slope(lower, upper, across), _sigmoid_low_slope(-upper, -lower, across)
    return across, across


@kernel
def _sigmoid_low_slope(lower: float, upper: float, across: float) -> float:
    if derivative(SIGMOID, lower) >= across:
        return across
    # Walk to the tangent that passes through the right end. Past it, a tangent would cross the curve.
    touch = lower
    for _ in range(3):
        across = chord(SIGMOID, touch, upper)
        touch = max(_sigmoid_dip(1.0, across), lower)
    return derivative(SIGMOID, min(touch, (lower + upper) / 2))


@inlined
def split_point(kind: int, lower: float, upper: float) -> float:
    return 0.0 if kind == RELU else (lower + upper) / 2
