"""The relaxations of every activation past the ReLU. `relaxations.py` puts its questions to `ask`."""

import math

from preshrunk.formats.late_kernels import late
from preshrunk.problem.lowering import SATURATE, SIGMOID, SIN, SQUARE, STEP
from preshrunk.verifier.bounds.curves import (
    EVALUATION_ERROR,
    LARGEST_ANGLE,
    curvature_of,
    lowest_on_curve,
    value_and_slope,
)
from preshrunk.verifier.bounds.steps import hull_slopes, levels, lowest_on_steps, middle_jump, step_value
from preshrunk.verifier.jit import entry_point, inlined, kernel

LOWEST, VALUE, DERIVATIVE, CHORD, BEST_SLOPE, FIRST_SLOPE, LAST_SLOPE, RISE, MIDDLE_JUMP = range(9)
_SECANTS = 6


@kernel
def _value(kind: int, z: float) -> float:
    if kind == SIGMOID:
        small = math.exp(-abs(z))
        return (1.0 if z >= 0 else small) / (1.0 + small)
    if kind > SQUARE:
        return step_value(kind, z) if kind >= STEP else value_and_slope(kind, z)[0]
    return math.sin(z) if kind == SIN else z * z


@kernel
def _derivative(kind: int, z: float) -> float:
    if kind == SIGMOID:
        small = _value(kind, -abs(z))
        return small * (1.0 - small)
    if kind >= STEP:  # that of a smoothed copy, for the attack
        return 1 / (1 + z * z) if kind == STEP else 1.0
    return math.cos(z) if kind == SIN else 2 * z if kind == SQUARE else value_and_slope(kind, z)[1]


@inlined
def _term(kind: int, z: float, outer: float, inner: float) -> float:
    gain, loss = outer * _value(kind, z), inner * z
    return gain - loss - EVALUATION_ERROR * (abs(gain) + abs(loss))


@inlined
def _dips(kind: int, lower: float, upper: float, outer: float, inner: float) -> tuple[float, float]:
    """The first and the last local minimum of outer * f(z) - inner * z in the range, or else any points.

    The sine's minima lie on a line, so those between do not matter. The function is flat at a minimum, so an
    error in the place is squared in the value.
    """
    slope = inner / outer if outer != 0 else math.inf
    if kind == SIGMOID and 0 < slope < 0.25:
        distance = 2 * math.log(0.5 + math.sqrt(0.25 - slope)) - math.log(slope)
        return math.copysign(distance, -outer), lower
    if kind == SIN and abs(slope) < 1:
        phase, turn = math.copysign(math.acos(slope), -outer), 2 * math.pi
        return phase + turn * math.ceil((lower - phase) / turn), phase + turn * math.floor(
            (upper - phase) / turn
        )
    return (slope / 2 if kind == SQUARE else lower), lower


@inlined
def _lowest_inside(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    if kind == SIN and max(-lower, upper) > LARGEST_ANGLE:
        return min(_term(SQUARE, lower, 0.0, inner), _term(SQUARE, upper, 0.0, inner)) - abs(outer) * (
            1 + EVALUATION_ERROR
        )
    first, last = _dips(kind, lower, upper, outer, inner)
    least = _term(kind, min(max(first, lower), upper), outer, inner)
    if kind == SIN:
        least = min(least, _term(kind, min(max(last, lower), upper), outer, inner))
    return least


@kernel
def _lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    if kind >= STEP:
        return lowest_on_steps(kind, lower, upper, outer, inner)
    if kind > SQUARE:
        return lowest_on_curve(kind, lower, upper, outer, inner)
    ends = min(_term(kind, lower, outer, inner), _term(kind, upper, outer, inner))
    misplacement = 0.0 if kind == SQUARE else EVALUATION_ERROR * abs(outer)
    return min(ends, _lowest_inside(kind, lower, upper, outer, inner)) - misplacement


@kernel
def _rise(kind: int, lower: float, upper: float) -> float:
    if kind >= STEP:
        first, last = levels(kind, lower, upper)
        return last - first
    return _value(kind, upper) - _value(kind, lower)


@kernel
def _chord(kind: int, lower: float, upper: float) -> float:
    if upper - lower < 1e-6:
        return 0.0 if kind >= STEP else _derivative(kind, (lower + upper) / 2)
    return _rise(kind, lower, upper) / (upper - lower)


@inlined
def _curvature(kind: int, lower: float, upper: float) -> int:
    """+1 where f is convex throughout, -1 where it is concave, and 0 where it is neither."""
    if kind == SIGMOID:
        return 1 if upper <= 0 else -1 if lower >= 0 else 0
    if kind == SIN:
        if upper - lower > math.pi or math.sin(lower) * math.sin(upper) < 0:
            return 0
        return 1 if math.sin((lower + upper) / 2) < 0 else -1
    return 1 if kind <= SQUARE else 0 if kind >= STEP else curvature_of(kind, lower, upper)


@kernel
def _slope_range(kind: int, lower: float, upper: float, side: float) -> tuple[float, float]:
    """The slopes of f's convex hull on that side, at each end. The useful lines lie between."""
    if kind >= STEP:
        return hull_slopes(kind, lower, upper, side)
    across, curvature = _chord(kind, lower, upper), _curvature(kind, lower, upper)
    if (kind == SATURATE and lower >= -1 and upper <= 1) or curvature == -side:
        return across, across
    first, last = side * _derivative(kind, lower), side * _derivative(kind, upper)
    if curvature == 0:
        at_lower, at_upper = _value(kind, lower), _value(kind, upper)
        first, last = min(first, side * across), max(last, side * across)
        for step in range(1, _SECANTS):
            z = lower + (upper - lower) * step / _SECANTS
            if lower < z < upper:
                here = _value(kind, z)
                first = min(first, side * (here - at_lower) / (z - lower))
                last = max(last, side * (at_upper - here) / (upper - z))
    return side * first, side * last


@kernel
def _best_slope(kind: int, lower: float, upper: float, side: float) -> float:
    middle, curvature = (lower + upper) / 2, _curvature(kind, lower, upper)
    best = _chord(kind, lower, upper) if curvature == -side else _derivative(kind, middle)
    if curvature == 0:
        height = side * best * middle + _lowest(kind, lower, upper, side, side * best)
        for slope in _slope_range(kind, lower, upper, side):
            rival = side * slope * middle + _lowest(kind, lower, upper, side, side * slope)
            if rival > height:
                best, height = slope, rival
    return best


@entry_point
def _answer(what: int, kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A question about one point has it as `lower`, and one about a side has that as `outer`."""
    if what == LOWEST:
        return _lowest(kind, lower, upper, outer, inner)
    if what in (VALUE, DERIVATIVE):
        return _value(kind, lower) if what == VALUE else _derivative(kind, lower)
    if what in (CHORD, RISE):
        return _chord(kind, lower, upper) if what == CHORD else _rise(kind, lower, upper)
    if what == BEST_SLOPE:
        return _best_slope(kind, lower, upper, outer)
    if what == MIDDLE_JUMP:
        return middle_jump(kind, lower, upper)
    return _slope_range(kind, lower, upper, outer)[what - FIRST_SLOPE]


ask = late(_answer)
