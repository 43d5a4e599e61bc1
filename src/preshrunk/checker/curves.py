"""The checker's rules for the curves past the square, and for the steps.

A convex stretch lies above its tangent at any point. So the place of a dip, however it is found, decides only
how tight a bound is.
"""

import math

import numpy as np

from preshrunk.checker.jit import inlined, uncounted
from preshrunk.formats.late_kernels import late
from preshrunk.model.arrays import UNIT_ROUNDOFF
from preshrunk.problem import lowering as kinds

LOWEST, CHORD = range(2)
_ERROR = 48 * UNIT_ROUNDOFF  # a few operations, and two calls of a library that is off by 8 units
_LARGEST, _LARGEST_ANGLE, _NARROW = 1e100, 1e6, 1e-6
_SCALE, _CUBIC = math.sqrt(8 / math.pi), 0.044715
_GELU_BEND, _GELU_TANH_BEND, _SILU_BEND = math.sqrt(2), 1.4185040087908283, 2.3993572805154675


@uncounted
def _value(kind: int, z: float) -> float:
    if kind == kinds.EXP:
        return math.exp(z)
    if kind == kinds.PROBABILITY:
        return math.exp(min(z, 0.0))
    if kind == kinds.ELU:
        return z if z > 0 else math.expm1(z)
    if kind == kinds.SOFTPLUS:
        return z + math.log1p(math.exp(-z)) if z > 0 else math.log1p(math.exp(z))
    if kind == kinds.GELU:
        return 0.5 * z * math.erfc(-z * math.sqrt(0.5))
    if kind == kinds.GELU_TANH:
        return z / (1 + math.exp(-_SCALE * z * (1 + _CUBIC * z * z)))
    if kind in (kinds.SILU, kinds.HARD_SWISH):
        return z / (1 + math.exp(-z)) if kind == kinds.SILU else z * max(0.0, min(z + 3, 6.0)) / 6
    if kind in (kinds.SQRT, kinds.ROOT):
        return math.sqrt(max(z, 0.0))
    if kind in (kinds.RECIPROCAL, kinds.INVERSE_SQRT):
        return 1 / (z if kind == kinds.RECIPROCAL else math.sqrt(z))
    if kind in (kinds.TAN, kinds.ATAN):
        return math.tan(z) if kind == kinds.TAN else math.atan(z)
    if kind in (kinds.LOG, kinds.ERF):
        return math.log(z) if kind == kinds.LOG else math.erf(z)
    return z**3 if kind == kinds.CUBE else max(-1.0, min(z, 1.0)) if kind == kinds.SATURATE else math.nan


@uncounted
def _slope(kind: int, z: float) -> float:
    """At a kink, that on the side where the curve bends."""
    if kind in (kinds.EXP, kinds.PROBABILITY, kinds.ELU):
        return math.exp(z) if z <= 0 or kind == kinds.EXP else 1.0 * (kind == kinds.ELU)
    if kind == kinds.SOFTPLUS:
        return 1 / (1 + math.exp(-z))
    if kind == kinds.GELU:
        return 0.5 * math.erfc(-z * math.sqrt(0.5)) + z * math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
    if kind == kinds.GELU_TANH:
        inner = _SCALE * z * (1 + _CUBIC * z * z)
        return 1 / (1 + math.exp(-inner)) + z * _SCALE * (1 + 3 * _CUBIC * z * z) / (2 + 2 * math.cosh(inner))
    if kind == kinds.SILU:
        return 1 / (1 + math.exp(-z)) + z / (2 + 2 * math.cosh(z))
    if kind == kinds.HARD_SWISH:
        return 0.0 if z < -3 else 1.0 if z > 3 else (z + 1.5) / 3
    if kind in (kinds.SQRT, kinds.ROOT):
        return 0.0 if z < 0 else 0.5 / math.sqrt(z)
    if kind in (kinds.RECIPROCAL, kinds.INVERSE_SQRT):
        return -_value(kind, z) / (z if kind == kinds.RECIPROCAL else 2 * z)
    if kind in (kinds.TAN, kinds.ATAN):
        return 1 / (math.cos(z) ** 2 if kind == kinds.TAN else 1 + z * z)
    if kind in (kinds.LOG, kinds.ERF):
        return 1 / z if kind == kinds.LOG else math.exp(-z * z) * 2 / math.sqrt(math.pi)
    return 3 * z * z if kind == kinds.CUBE else 1.0 * (-1 <= z <= 1)


@inlined
def _stretch(kind: int, lower: float, upper: float, piece: int) -> tuple[float, float, int]:
    """The ends of one of the curve's three pieces, and the sign of its curvature there."""
    first, second, signs = 0.0, math.inf, (-1, 1, 0)  # a reciprocal, a cube and a tangent
    if kind in (kinds.GELU, kinds.GELU_TANH, kinds.SILU):
        second = _GELU_BEND if kind == kinds.GELU else _SILU_BEND if kind == kinds.SILU else _GELU_TANH_BEND
        first, signs = -second, (-1, 1, -1)
    elif kind == kinds.HARD_SWISH:
        first, second, signs = -3.0, 3.0, (0, 1, 0)
    elif kind == kinds.SATURATE:
        first, second, signs = -1.0, 1.0, (0, 0, 0)
    elif kind == kinds.TAN:
        first = math.pi * np.floor((lower + upper) / math.tau + 0.5)
    elif kind in (kinds.EXP, kinds.SOFTPLUS, kinds.INVERSE_SQRT):
        first, signs = -math.inf, (0, 1, 0)
    elif kind in (kinds.LOG, kinds.SQRT, kinds.ROOT):
        signs = (0, -1, 0)
    elif kind in (kinds.ELU, kinds.PROBABILITY):
        signs = (1, 0, 0)
    elif kind in (kinds.ERF, kinds.ATAN):
        signs = (1, -1, 0)
    cuts = (-math.inf, first, second, math.inf)
    return max(lower, cuts[piece]), min(upper, cuts[piece + 1]), signs[piece]


@uncounted
def _dip(kind: int, start: float, end: float, outer: float, inner: float) -> float:
    """Where f has the slope inner / outer, given that this lies between start and end."""
    slope = inner / outer
    if kind in (kinds.EXP, kinds.PROBABILITY, kinds.ELU, kinds.SOFTPLUS):
        return math.log(slope / (1 - slope) if kind == kinds.SOFTPLUS else slope)
    if kind in (kinds.SQRT, kinds.ROOT, kinds.INVERSE_SQRT):
        return (2 * abs(slope)) ** (-2 / 3 if kind == kinds.INVERSE_SQRT else -2.0)
    if kind in (kinds.RECIPROCAL, kinds.CUBE):
        return math.copysign(math.sqrt(slope / 3 if kind == kinds.CUBE else -1 / slope), start + end)
    if kind == kinds.LOG:
        return 1 / slope
    for _ in range(400):
        z, nudge = (start + end) / 2, 1e-6 * (end - start)
        tilt = outer * _slope(kind, z) - inner
        # One step of Newton's method from the middle, kept only if it narrows the bracket.
        guess = z - tilt * nudge / (outer * _slope(kind, z + nudge) - inner - tilt)
        start, end = (z, end) if tilt < 0 else (start, z)
        if start < guess < end:
            z, tilt = guess, outer * _slope(kind, guess) - inner
            start, end = (z, end) if tilt < 0 else (start, z)
        if abs(tilt) <= 1e-13 * (abs(outer) + abs(inner)) or end - start <= 1e-15 * abs(z):
            break
    return z


@inlined
def _at(kind: int, z: float, outer: float, inner: float, noise: float) -> float:
    gain, loss = outer * _value(kind, z), inner * z
    least = gain - loss - _ERROR * (abs(gain) + abs(loss) + noise)
    return least if least < math.inf else -math.inf


@inlined
def _levels(kind: int, lower: float, upper: float) -> tuple[float, float]:
    """A step's least and greatest value where lower < z <= upper."""
    if kind == kinds.STEP:
        return 1.0 * (lower >= 0 and upper > 0), 1.0 * (upper > 0)
    return min(np.floor(lower) + 1, np.ceil(upper)), np.ceil(upper)


@uncounted
def _lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z where lower < z <= upper, and -inf unless f is defined."""
    if kind >= kinds.STEP:
        low, high = _levels(kind, lower, upper)
        least = min(outer * low - inner * lower, outer * high - inner * upper)
        for jump in (low, high - 1):
            if low < high:
                least = min(least, min(outer * jump, outer * (jump + 1)) - inner * jump)
        return least - _ERROR * (abs(outer) * max(abs(low), abs(high)) + abs(inner) * max(-lower, upper))
    if kind in (kinds.LOG, kinds.SQRT, kinds.INVERSE_SQRT, kinds.RECIPROCAL):
        is_defined = lower > 1 / _LARGEST or (kind == kinds.RECIPROCAL and upper < -1 / _LARGEST)
    else:
        is_defined = kind != kinds.TAN or (
            abs(lower) < _LARGEST_ANGLE and upper - lower < 3.14159 and math.cos(lower) * math.cos(upper) > 0
        )
    if not is_defined:
        return -math.inf
    noise = abs(outer) * (kind in (kinds.GELU, kinds.GELU_TANH, kinds.SILU, kinds.ERF))
    least = min(_at(kind, lower, outer, inner, noise), _at(kind, upper, outer, inner, noise))
    for piece in range(3):
        start, end, sign = _stretch(kind, lower, upper, piece)
        if lower < end < upper:
            least = min(least, _at(kind, end, outer, inner, noise))
        if start < end and sign * outer > 0:
            z = start if outer * _slope(kind, start) >= inner else end
            if z == end and outer * _slope(kind, end) > inner:
                z = _dip(kind, start, end, outer, inner)
                z = min(z, end) if z > start else start
            gain = outer * _slope(kind, z)
            doubt = _ERROR * (abs(gain) + abs(inner) + noise)
            if not doubt < math.inf:
                return -math.inf
            drop = max((gain - inner + doubt) * (z - start), (inner - gain + doubt) * (end - z), 0.0)
            least = min(least, _at(kind, z, outer, inner, noise) - drop * (1 + _ERROR))
    return least


@uncounted
def _chord(kind: int, lower: float, upper: float) -> float:
    """The slope from which a certificate's tilts count."""
    if kind >= kinds.STEP:
        low, high = _levels(kind, lower, upper)
        return (high - low) / (upper - lower) if upper - lower >= _NARROW else 0.0
    if upper - lower < _NARROW:
        return _slope(kind, (lower + upper) / 2)
    return (_value(kind, upper) - _value(kind, lower)) / (upper - lower)


@uncounted
def _answer(what: int, kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    return _lowest(kind, lower, upper, outer, inner) if what == LOWEST else _chord(kind, lower, upper)


_ask = late(_answer)


@inlined
def lowest_curve(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    return _ask(LOWEST, kind, lower, upper, outer, inner)


@inlined
def curve_chord(kind: int, lower: float, upper: float) -> float:
    return _ask(CHORD, kind, lower, upper, 0.0, 0.0)
