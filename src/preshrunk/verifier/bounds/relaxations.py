"""All that the verifier knows about each activation, with `curves.py` and `steps.py`.

Soundness rests on `lowest` alone. Slopes are suggestions: any slope gets a valid offset from it. A `side` is
+1 for a line below the function, and -1 for one above.
"""

import math

from preshrunk.model.certificate import STEEP_CHORD
from preshrunk.problem.lowering import (
    CONDITION,
    INPUT,
    KIND_OF,
    PINNED,
    RELU,
    SATURATE,
    SIGMOID,
    SIN,
    SQUARE,
    STEP,
)
from preshrunk.verifier.bounds.curves import (
    EVALUATION_ERROR,
    LARGEST_ANGLE,
    curvature_of,
    lowest_on_curve,
    value_and_slope,
)
from preshrunk.verifier.bounds.steps import hull_slopes, levels, lowest_on_steps, middle_jump, step_value
from preshrunk.verifier.jit import inlined, kernel

_SECANTS = 6

KINDS = frozenset({INPUT, PINNED, CONDITION, *KIND_OF.values()})
"""Those that this file has rules for. A circuit refuses any other."""


@kernel
def _smooth_value(kind: int, z: float) -> float:
    if kind == SIGMOID:
        small = math.exp(-abs(z))
        return (1.0 if z >= 0 else small) / (1.0 + small)
    if kind > SQUARE:
        return step_value(kind, z) if kind >= STEP else value_and_slope(kind, z)[0]
    return math.sin(z) if kind == SIN else z * z


@kernel
def _smooth_derivative(kind: int, z: float) -> float:
    if kind == SIGMOID:
        small = _smooth_value(kind, -abs(z))
        return small * (1.0 - small)
    if kind >= STEP:  # that of a smoothed copy, for the attack
        return 1 / (1 + z * z) if kind == STEP else 1.0
    return math.cos(z) if kind == SIN else 2 * z if kind == SQUARE else value_and_slope(kind, z)[1]


@inlined
def value(kind: int, z: float) -> float:
    if kind > RELU:
        return _smooth_value(kind, z)
    return max(z, 0.0) if kind == RELU else z


@inlined
def derivative(kind: int, z: float) -> float:
    if kind > RELU:
        return _smooth_derivative(kind, z)
    return 0.0 if kind == RELU and z <= 0 else 1.0


@inlined
def _term(kind: int, z: float, outer: float, inner: float) -> float:
    gain, loss = outer * value(kind, z), inner * z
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
        return -abs(outer) * (1 + EVALUATION_ERROR) + min(
            _term(0, lower, 0.0, inner), _term(0, upper, 0.0, inner)
        )
    first, last = _dips(kind, lower, upper, outer, inner)
    least = _term(kind, min(max(first, lower), upper), outer, inner)
    if kind == SIN:
        least = min(least, _term(kind, min(max(last, lower), upper), outer, inner))
    return least


@kernel
def _lowest_nonlinear(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    if kind >= STEP:
        return lowest_on_steps(kind, lower, upper, outer, inner)
    if kind > SQUARE:
        return lowest_on_curve(kind, lower, upper, outer, inner)
    ends = min(_term(kind, lower, outer, inner), _term(kind, upper, outer, inner))
    misplacement = 0.0 if kind == SQUARE else EVALUATION_ERROR * abs(outer)
    return min(ends, _lowest_inside(kind, lower, upper, outer, inner)) - misplacement


@inlined
def lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z for lower < z <= upper, and -inf where f is undefined."""
    if kind > RELU:
        return _lowest_nonlinear(kind, lower, upper, outer, inner)
    ends = min(_term(kind, lower, outer, inner), _term(kind, upper, outer, inner))
    return min(ends, 0.0) if lower < 0 < upper else ends


@inlined
def band(kind: int, lower: float, upper: float, slope: float) -> tuple[float, float]:
    """The offsets of two lines of this slope, which have f between them."""
    return lowest(kind, lower, upper, 1.0, slope), -lowest(kind, lower, upper, -1.0, -slope)


@inlined
def value_range(kind: int, lower: float, upper: float) -> tuple[float, float]:
    if kind <= RELU:
        return value(kind, lower), value(kind, upper)
    return band(kind, lower, upper, 0.0)


@inlined
def is_linear(kind: int, lower: float, upper: float) -> bool:
    if kind > RELU:
        return kind == SATURATE and lower >= -1 and upper <= 1
    return kind < RELU or lower >= 0 or upper <= 0


@kernel
def _rise(kind: int, lower: float, upper: float) -> float:
    if kind >= STEP:
        first, last = levels(kind, lower, upper)
        return last - first
    return value(kind, upper) - value(kind, lower)


@inlined
def is_level(kind: int, lower: float, upper: float) -> bool:
    """Whether it is a step with no jump in the range."""
    return kind >= STEP and _rise(kind, lower, upper) == 0


@inlined
def chord(kind: int, lower: float, upper: float) -> float:
    if is_linear(kind, lower, upper):
        return derivative(kind, upper)
    if kind == RELU:
        return upper / (upper - lower)
    if upper - lower < 1e-6:
        return 0.0 if kind >= STEP else derivative(kind, (lower + upper) / 2)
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
def slope_range(kind: int, lower: float, upper: float, side: float) -> tuple[float, float]:
    """The slopes of f's convex hull on that side, at each end. The useful lines lie between."""
    if kind >= STEP:
        return hull_slopes(kind, lower, upper, side)
    across, curvature = chord(kind, lower, upper), _curvature(kind, lower, upper)
    if is_linear(kind, lower, upper) or curvature == -side:
        return across, across
    first, last = side * derivative(kind, lower), side * derivative(kind, upper)
    if curvature == 0:
        at_lower, at_upper = value(kind, lower), value(kind, upper)
        first, last = min(first, side * across), max(last, side * across)
        for step in range(1, _SECANTS):
            z = lower + (upper - lower) * step / _SECANTS
            if lower < z < upper:
                here = value(kind, z)
                first = min(first, side * (here - at_lower) / (z - lower))
                last = max(last, side * (at_upper - here) / (upper - z))
    return side * first, side * last


@kernel
def _best_smooth_slope(kind: int, lower: float, upper: float, side: float) -> float:
    middle, curvature = (lower + upper) / 2, _curvature(kind, lower, upper)
    best = chord(kind, lower, upper) if curvature == -side else derivative(kind, middle)
    if curvature == 0:
        height = side * best * middle + lowest(kind, lower, upper, side, side * best)
        for slope in slope_range(kind, lower, upper, side):
            rival = side * slope * middle + lowest(kind, lower, upper, side, side * slope)
            if rival > height:
                best, height = slope, rival
    return best


@inlined
def best_slope(kind: int, lower: float, upper: float, side: float) -> float:
    """The slope of the line that leaves the least area between itself and f, or nearly.

    Below a ReLU the flat line is favoured, since it also shuts out the slack of all earlier neurons.
    """
    if kind > RELU:
        return _best_smooth_slope(kind, lower, upper, side)
    across = chord(kind, lower, upper)
    return across if side < 0 else 1.0 if across > STEEP_CHORD else 0.0


@inlined
def split_point(kind: int, lower: float, upper: float) -> float:
    if kind >= STEP:
        return middle_jump(kind, lower, upper)
    return 0.0 if kind == RELU else (lower + upper) / 2
