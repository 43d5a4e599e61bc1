"""The smooth curves past the sigmoid, the sine and the square, and the one way in which all are bounded.

A curve states its value, its derivative, and the points between which it is convex or concave. A concave
piece has its minimum at an end. A convex piece lies above each of its tangents, so any point gives a bound,
and a search for the point where it is level gives a tight one.
"""

import math

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF
from preshrunk.problem.lowering import (
    ATAN,
    CUBE,
    ELU,
    ERF,
    EXP,
    GELU,
    GELU_TANH,
    HARD_SWISH,
    INVERSE_SQRT,
    LOG,
    PROBABILITY,
    RECIPROCAL,
    ROOT,
    SATURATE,
    SILU,
    SOFTPLUS,
    SQRT,
    TAN,
)
from preshrunk.verifier.jit import inlined, kernel

EVALUATION_ERROR = 32 * UNIT_ROUNDOFF
"""Covers a few operations, and a math library that is off by up to 8 units in the last place."""
LARGEST_ANGLE = 1e6
"""Up to here, the turning points of a sine or a tangent can be placed well enough."""

_ERROR = 2 * EVALUATION_ERROR  # some curves take two calls of the library, or square one
_LARGEST_VALUE = 1e100
_GATE_SCALE, _GATE_CUBIC, _GATE_BEND = 2 * math.sqrt(2 / math.pi), 0.044715, 1.4185040087908283
_SILU_BEND = 2.3993572805154675
_LEVEL, _MOST_STEPS = 1e-9, 100


@kernel
def value_and_slope(kind: int, z: float) -> tuple[float, float]:
    if kind in (EXP, ELU, PROBABILITY):
        if z > 0 and kind != EXP:
            return (z, 1.0) if kind == ELU else (1.0, 0.0)
        power = math.exp(z)
        return power - (kind == ELU), power
    if kind in (SOFTPLUS, SILU, GELU_TANH):
        argument, rate = z, 1.0
        if kind == GELU_TANH:
            argument = _GATE_SCALE * (z + _GATE_CUBIC * z * z * z)
            rate = _GATE_SCALE * (1 + 3 * _GATE_CUBIC * z * z)
        small = math.exp(-abs(argument))
        gate = (1.0 if z >= 0 else small) / (1 + small)
        if kind == SOFTPLUS:
            return max(z, 0.0) + math.log1p(small), gate
        return z * gate, gate + z * small / (1 + small) ** 2 * rate
    if kind == HARD_SWISH:
        return (z * (z + 3) / 6, (2 * z + 3) / 6) if abs(z) <= 3 else (max(z, 0.0), 1.0 * (z > 0))
    if kind == GELU:
        gate = math.erfc(-z / math.sqrt(2)) / 2
        return z * gate, gate + z * math.exp(-z * z / 2) / math.sqrt(math.tau)
    if kind in (SQRT, ROOT, INVERSE_SQRT):
        root = math.sqrt(max(z, 0.0))
        if kind == INVERSE_SQRT:
            return 1 / root, -0.5 / root / z
        return (0.0, 0.0) if kind == ROOT and z <= 0 else (root, 0.5 / root)
    if kind == RECIPROCAL:
        return 1 / z, -1 / z / z
    if kind == CUBE:
        return z * z * z, 3 * z * z
    if kind == LOG:
        return math.log(z), 1 / z
    if kind == ERF:
        return math.erf(z), 2 / math.sqrt(math.pi) * math.exp(-z * z)
    if kind == ATAN:
        return math.atan(z), 1 / (1 + z * z)
    if kind == TAN:
        return math.tan(z), 1 + math.tan(z) ** 2
    return (min(max(z, -1.0), 1.0), 1.0 * (abs(z) <= 1)) if kind == SATURATE else (math.nan, math.nan)


@kernel
def _pieces(kind: int, middle: float) -> tuple[tuple[float, float], tuple[int, int, int]]:
    """Two points, and the sign of the curvature before, between and after them."""
    if kind in (GELU, GELU_TANH, SILU):
        bend = math.sqrt(2) if kind == GELU else _SILU_BEND if kind == SILU else _GATE_BEND
        return (-bend, bend), (-1, 1, -1)
    if kind == HARD_SWISH:
        return (-3.0, 3.0), (0, 1, 0)
    if kind == SATURATE:
        return (-1.0, 1.0), (0, 0, 0)
    if kind in (EXP, SOFTPLUS, INVERSE_SQRT, LOG, SQRT):
        return (math.inf, math.inf), (-1 if kind in (LOG, SQRT) else 1, 0, 0)
    bend = math.pi * np.rint(middle / math.pi) if kind == TAN else 0.0
    if kind in (ELU, PROBABILITY):
        return (bend, math.inf), (1, 0, 0)
    if kind == ROOT:
        return (bend, math.inf), (0, -1, 0)
    return (bend, math.inf), ((1, -1, 0) if kind in (ERF, ATAN) else (-1, 1, 0))


@inlined
def _is_defined(kind: int, lower: float, upper: float) -> bool:
    if kind in (LOG, SQRT, INVERSE_SQRT, RECIPROCAL):
        return lower > 1 / _LARGEST_VALUE or (kind == RECIPROCAL and upper < -1 / _LARGEST_VALUE)
    if kind == TAN:
        is_short = upper - lower < 3.14159 and abs(lower) < LARGEST_ANGLE
        return is_short and math.cos(lower) * math.cos(upper) > 0
    return max(-lower, upper) < _LARGEST_VALUE and (kind != EXP or upper < math.log(_LARGEST_VALUE))


@kernel
def curvature_of(kind: int, lower: float, upper: float) -> int:
    """+1 where f is convex throughout, -1 where it is concave, and 0 where it may be neither."""
    bends, signs = _pieces(kind, (lower + upper) / 2)
    if kind == ELU:
        return 1
    if upper <= bends[0]:
        return signs[0]
    return signs[2] if lower >= bends[1] else signs[1] if bends[0] <= lower and upper <= bends[1] else 0


@kernel
def _level_point(kind: int, left: float, right: float, outer: float, inner: float, noise: float) -> float:
    """Near the minimum of a convex piece, by the Illinois method with a bisection now and then."""
    fall = outer * value_and_slope(kind, left)[1] - inner
    if not fall < 0:
        return left
    rise = outer * value_and_slope(kind, right)[1] - inner
    if not rise > 0:
        return right
    z, last_side = left, 0
    for step in range(_MOST_STEPS):
        share = 0.5 if step > 5 and step % 2 == 0 else fall / (fall - rise)
        z = min(max(left + share * (right - left), left), right)
        slope = outer * value_and_slope(kind, z)[1] - inner
        if abs(slope) <= _LEVEL * (abs(inner) + noise):
            break
        if slope < 0:
            left, fall, rise, last_side = z, slope, rise / 2 if last_side < 0 else rise, -1
        else:
            right, rise, fall, last_side = z, slope, fall / 2 if last_side > 0 else fall, 1
    return z


@kernel
def _under_tangent(
    kind: int, z: float, start: float, end: float, outer: float, inner: float, noise: float
) -> float:
    """The least value, between start and end, of the tangent to outer * f - inner * z at this point."""
    value, slope = value_and_slope(kind, z)
    least = outer * value - inner * z - _ERROR * (abs(outer * value) + abs(inner * z) + noise)
    if start < end:
        tilt, doubt = outer * slope - inner, _ERROR * (abs(outer * slope) + abs(inner) + noise)
        least += (1 + _ERROR) * min(0.0, (tilt + doubt) * (start - z), (tilt - doubt) * (end - z))
    return least if least < math.inf else -math.inf


@kernel
def lowest_on_curve(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z over the range. It is -inf at a pole or a domain error."""
    if not _is_defined(kind, lower, upper):
        return -math.inf
    # These are evaluated with an absolute error, and the others with a relative one.
    noise = abs(outer) if kind in (GELU, GELU_TANH, SILU, ELU, ERF) else 0.0
    bends, signs = _pieces(kind, (lower + upper) / 2)
    start, least = lower, _under_tangent(kind, lower, lower, lower, outer, inner, noise)
    for piece in range(3):
        end = upper if piece == 2 else min(bends[piece], upper)
        if end > start:
            z, first = end, end
            if signs[piece] * outer > 0:
                # At a kink, the slope that counts is the one just inside the piece.
                left, right = np.nextafter(start, end), np.nextafter(end, start)
                z, first = _level_point(kind, min(left, right), max(left, right), outer, inner, noise), start
            least, start = min(least, _under_tangent(kind, z, first, end, outer, inner, noise)), end
    return least
