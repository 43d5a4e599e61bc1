"""A parabola with an error bound for each function of one variable, over an interval."""

import math

import numpy as np

from preshrunk.flowpipes.jit import HUGE, SLOP, TINY, uncounted

CURVES = ["kinks", "tanh", "sigmoid", "sin", "cos", "exp", "log", "sqrt", "reciprocal", "tan", "atan", "erf"]
CURVES += ["softplus", "gelu", "elu", "square", "cube", "inverse_sqrt", "floor", "round"]
KINKS, TANH, SIGMOID, SIN, COS, EXP, LOG, SQRT, RECIPROCAL, TAN, ATAN, ERF = range(12)
SOFTPLUS, GELU, ELU, SQUARE, CUBE, INVERSE_SQRT, FLOOR, ROUND = range(12, 20)

Fit = tuple[float, float, float, float, float, float]
"""b0, b1, b2, e and a range: f(x) is in it, and within e of b0 + b1 d + b2 d², where d is x - origin."""

_Parabola = tuple[float, float, float, float]
_NODE = math.sqrt(3) / 2  # Chebyshev's nodes are 0 and these
_UNDEFINED = (0.0, 0.0, 0.0, np.inf, -np.inf, np.inf)


@uncounted
def _kinked(x: float, leak: float, first: float, second: float) -> float:
    return first + leak * (x - first) if x < first else min(x, second)


@uncounted
def _gap_to_kinks(
    leak: float, first: float, second: float, low: float, high: float, origin: float, b1: float, b2: float
) -> tuple[float, float]:
    """The middle and the radius of f - b1 d - b2 d². Its extremes are at ends, kinks and vertices."""
    least, most = np.inf, -np.inf
    run = 0.5 / b2 if b2 != 0 else 0.0
    vertices = origin + (leak - b1) * run, origin + (1 - b1) * run, origin - b1 * run
    for place in (low, high, first, second, vertices[0], vertices[1], vertices[2]):
        x = min(max(place, low), high)
        gap = _kinked(x, leak, first, second) - (b1 + b2 * (x - origin)) * (x - origin)
        least, most = min(least, gap), max(most, gap)
    return (least + most) / 2, (most - least) / 2


@uncounted
def fit_kinks(
    leak: float, first: float, second: float, low: float, high: float, origin: float, square_error: float
) -> Fit:
    """f is x between the kinks, flat after the second, and has the slope `leak` before the first.

    `square_error` is what d² would be off by, which may make a line the better fit.
    """
    at_low, at_high = _kinked(low, leak, first, second), _kinked(high, leak, first, second)
    if first <= low and high <= second:
        return origin, 1.0, 0.0, 0.0, low, high
    if second <= low or (high <= first and leak == 0):
        return at_low, 0.0, 0.0, 0.0, at_low, at_low
    size = (abs(low) + abs(high) + abs(origin) + abs(at_low) + abs(at_high)) * (2 + abs(leak))
    middle, radius, slope, bend = (low + high) / 2, max((high - low) / 2, 1 / HUGE), leak, 0.0
    for kink, change in ((first, 1 - leak), (second, -1.0)):
        k = min(max((kink - middle) / radius, -1.0), 1.0)
        root = math.sqrt(1 - k * k)  # the first terms of a ramp's Chebyshev series
        slope += change * (math.acos(k) - k * root) / math.pi
        bend += change * root**3 / (2 * radius)
    chord = (at_high - at_low) / (high - low) if high - low > SLOP * size else 0.0
    b1, b2 = slope + 2 * bend * (origin - middle), bend
    b0, error = _gap_to_kinks(leak, first, second, low, high, origin, b1, b2)
    line, line_error = _gap_to_kinks(leak, first, second, low, high, origin, chord, 0.0)
    if not error + abs(b2) * square_error < line_error:
        b0, b1, b2, error = line, chord, 0.0, line_error
    reach, inner = radius + abs(origin - middle), _kinked(min(max(first, low), high), leak, first, second)
    pad = SLOP * (size + (abs(b1) + abs(b2) * reach) * reach) + TINY
    least, most = min(at_low, at_high, inner), max(at_low, at_high, inner)
    return b0, b1, b2, error + pad, least - pad * (leak != 0 and least != 0), most + pad * (leak != 0)


@uncounted
def _value(kind: int, x: float) -> float:
    if kind == TANH:
        return 1 - 2 / (math.exp(2 * x) + 1)
    if kind == SIGMOID:
        return 1 / (1 + math.exp(-x))
    if kind == SIN:
        return math.sin(x)
    if kind == COS:
        return math.cos(x)
    if kind == EXP:
        return math.exp(x)
    if kind == LOG:
        return math.log(x)
    if kind == SQRT:
        return math.sqrt(x)
    if kind == RECIPROCAL:
        return 1 / x
    if kind == TAN:
        return math.tan(x)
    if kind == ATAN:
        return math.atan(x)
    if kind == ERF:
        return math.erf(x)
    if kind == SOFTPLUS:
        return max(x, 0.0) + math.log1p(math.exp(-abs(x)))
    if kind == GELU:
        return x * (1 + math.erf(x / math.sqrt(2))) / 2
    if kind == ELU:
        return x if x > 0 else math.expm1(x)
    if kind in (SQUARE, CUBE):
        return x * x * (x if kind == CUBE else 1.0)
    if kind == INVERSE_SQRT:
        return 1 / math.sqrt(x)
    return np.floor(x) if kind == FLOOR else np.rint(x)


@uncounted
def _steepest(kind: int, low: float, high: float, at_low: float, at_high: float) -> tuple[float, float]:
    """Bounds on the sizes of the first and the third derivative."""
    nearest, largest = max(low, -high, 0.0), max(abs(at_low), abs(at_high))
    if kind in (TANH, SIGMOID):
        a, b = (at_low, at_high) if kind == TANH else (2 * at_low - 1, 2 * at_high - 1)
        least, most = max(a, -b, 0.0) ** 2, max(-a, b) ** 2
        third = max((1 - least) * abs(1 - 3 * least), (1 - most) * abs(1 - 3 * most))
        third = max(third, 1 / 3) if least <= 2 / 3 <= most else third
        return 1.0, (2 * third + SLOP) / (1 if kind == TANH else 16)
    if kind in (SIN, COS):
        return 1.0, min(1.0, abs(_value(SIN + COS - kind, low)) + (high - low) + SLOP)
    if kind == EXP:
        return largest, largest
    if kind == LOG:
        return 1 / low, 2 / low**3
    if kind == SQRT:
        return 0.5 / at_low, 0.375 / at_low**5
    if kind == RECIPROCAL:
        return largest**2, 6 * largest**4
    if kind == TAN:
        return 1 + largest**2, 2 * (1 + largest**2) * (1 + 3 * largest**2)
    if kind == ATAN:
        return 1.0, min(2.0, 6 / (1 + nearest**2) ** 2)
    if kind == ERF:
        return 1.13, 2.26 if nearest < 3 else 0.005
    if kind == SOFTPLUS:
        return 1.0, min(0.1, math.exp(-nearest))
    if kind == GELU:
        return 1.13, 0.8 if nearest < 4 else 0.007
    if kind == SQUARE:
        return 2 * max(-low, high), 0.0
    if kind == CUBE:
        return 3 * max(-low, high) ** 2, 6.0
    if kind == INVERSE_SQRT:
        return largest**3 / 2, 1.875 * largest**7
    return 1.0, 0.0 if low >= 0 else math.exp(high) if high <= 0 else np.inf


@uncounted
def _better(first: _Parabola, second: _Parabola, square_error: float) -> _Parabola:
    """The first has no square. It stays if the second's error is NaN."""
    return second if second[3] + abs(second[2]) * square_error < first[3] else first


@uncounted
def fit_curve(kind: int, low: float, high: float, origin: float, square_error: float) -> Fit:
    """The best of a constant, the chord, and interpolation at three nodes, with Cauchy's remainder."""
    has_pole = kind == TAN and not (high - low < 3 and math.cos(low) * math.cos(high) > 0)
    has_pole = has_pole or (kind == RECIPROCAL and low <= 0 <= high)
    if has_pole or (kind in (LOG, INVERSE_SQRT) and low <= 0) or (kind == SQRT and low < 0):
        return _UNDEFINED
    at_low, at_high = _value(kind, low), _value(kind, high)
    least, most = min(at_low, at_high), max(at_low, at_high)
    least = 0.0 if kind == SQUARE and low < 0 < high else least
    if kind >= FLOOR:
        if most - least <= 1:
            return (least + most) / 2, 0.0, 0.0, (most - least) / 2, least, most
        return origin - 0.5 * (kind == FLOOR), 1.0, 0.0, 0.5 + SLOP * (abs(origin) + 1), least, most
    middle, radius = (low + high) / 2, (high - low) / 2
    at_middle, size = _value(kind, middle), abs(low) + abs(high)
    first, third = _steepest(kind, low, high, at_low, at_high)
    pad = SLOP * (abs(least) + abs(most) + (kind not in (SQRT, RECIPROCAL, EXP, SQUARE))) + TINY
    if kind in (SIN, COS, GELU):  # the ends do not bound these, but their slopes do
        swing = first * (radius + SLOP * size)
        least, most = max(at_middle - swing, -1.0), min(at_middle + swing, 1.0 if kind != GELU else np.inf)
    least, most = least - pad, most + pad
    least = max(least, 0.0) if kind in (SQRT, EXP, SIGMOID, SOFTPLUS, SQUARE) else least
    best = (least + most) / 2, 0.0, 0.0, (most - least) / 2 + pad
    if radius > SLOP * size + 1 / HUGE:
        is_odd = kind in (TANH, SIGMOID, ATAN, ERF)
        if kind in (EXP, LOG, SQRT, RECIPROCAL, SOFTPLUS, ELU) or (is_odd and (low >= 0 or high <= 0)):
            # It bends one way, so it is nowhere twice as far from its chord as it is in the middle.
            gap, slope = 1.001 * (at_middle - (at_low + at_high) / 2), (at_high - at_low) / (high - low)
            off = abs(gap) + 4 * pad + SLOP * size * abs(slope)
            best = _better(best, ((at_low + at_high) / 2 + gap, slope, 0.0, off), square_error)
        step = _NODE * radius
        before, after = _value(kind, middle - step), _value(kind, middle + step)
        slope, bend = (after - before) / (2 * step), (after + before - 2 * at_middle) / (2 * step * step)
        off = 1.001 * third * radius**3 / 24 + 4 * (pad + SLOP * size * first)
        sag = bend * radius * radius / 2
        best = _better(best, (at_middle + sag, slope, 0.0, off + 1.001 * abs(sag)), square_error)
        best = _better(best, (at_middle, slope, bend, off), square_error)
    a0, a1, a2, error = best
    shift = origin - middle
    reach = radius + abs(shift)
    rounding = SLOP * (abs(a0) + (abs(a1) + abs(a2) * reach) * reach)
    return a0 + (a1 + a2 * shift) * shift, a1 + 2 * a2 * shift, a2, error + rounding, least, most
