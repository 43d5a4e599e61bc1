"""The checker's one way to bound anything, `lowest_sum`, in floats that are rounded outward.

A region has one record for each variable. What it states holds at every point of the region that is unsafe
by a group that is still open. Each test is written so that a NaN fails it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.checker.curves import curve_chord, lowest_curve
from preshrunk.checker.jit import compiled, inlined, uncounted
from preshrunk.checker.system import System
from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats
from preshrunk.problem.lowering import INPUT, RELU, SIGMOID, SIN, SQUARE

Records = NDArray[Any]

VARIABLE = np.dtype(
    [
        ("least", "f8"),  # the best bounds on z so far
        ("most", "f8"),
        ("lower", "f8"),  # the bounds that the certificate works with, which are never tighter
        ("upper", "f8"),
        ("below", "f8"),  # the slopes of a smooth function's lines; any are sound
        ("above", "f8"),
        ("slack", "f8"),  # z is within this of its row as written, even after the rounding of a pass
    ]
)

# Numbers below _LARGEST cannot overflow in `lowest`, and keep the effect of underflow in a pass below TINY.
_LARGEST, TINY = 1e100, 1e-170
# A few operations, and a math library that is off by up to 8 units in the last place.
EVALUATION = 24 * UNIT_ROUNDOFF
_LARGEST_ANGLE = 1e6
_STRETCH_BITS = 6
_SQUEEZED = 2048  # times the slack


@inlined
def _value(kind: int, z: float) -> float:
    if kind <= RELU:
        return max(z, 0.0) if kind == RELU else z
    if kind == SIGMOID:
        return 1 / (1 + math.exp(-z))
    return math.sin(z) if kind == SIN else z * z if kind == SQUARE else math.nan


@inlined
def _at(kind: int, z: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z at one point."""
    gain, loss = outer * _value(kind, z), inner * z
    return gain - loss - EVALUATION * (abs(gain) + abs(loss))


@inlined
def lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z over the range. The minimum is at an end, a kink or a dip."""
    if not max(abs(outer), abs(inner), abs(lower), abs(upper)) < _LARGEST or math.isnan(outer + inner):
        return -math.inf
    if kind > SQUARE:
        return lowest_curve(kind, lower, upper, outer, inner)
    ends = min(_at(kind, lower, outer, inner), _at(kind, upper, outer, inner))
    if kind <= RELU:
        return min(ends, 0.0) if lower < 0 < upper else ends
    least = min(ends, _lowest_dip(kind, lower, upper, outer, inner))
    return least if kind == SQUARE else least - EVALUATION * abs(outer)


@compiled
def _lowest_dip(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A dip is flat, so an error in its place is squared in the value. A sine's dips lie on a line."""
    slope, first, last = inner / outer, math.nan, math.nan
    if kind == SQUARE and outer > 0:
        first = slope / 2
    elif kind == SIGMOID and 0 < slope < 0.25:
        first = math.copysign(2 * math.log((1 + math.sqrt(1 - 4 * slope)) / (2 * math.sqrt(slope))), -outer)
    elif kind == SIN and max(abs(lower), abs(upper)) > _LARGEST_ANGLE:
        return min(_at(INPUT, lower, 0.0, inner), _at(INPUT, upper, 0.0, inner)) - abs(outer)
    elif kind == SIN and abs(slope) < 1:
        dip = math.copysign(math.acos(slope), -outer)
        first = dip + math.tau * np.ceil((lower - dip) / math.tau)
        last = dip + math.tau * np.floor((upper - dip) / math.tau)
    least = math.inf
    for z in (first, last):
        if lower < z < upper:
            least = min(least, _at(kind, z, outer, inner))
    return least


@compiled
def chord(kind: int, lower: float, upper: float) -> float:
    if kind < RELU or (kind == RELU and (lower >= 0 or upper <= 0)):
        return 0.0 if kind == RELU and upper <= 0 else 1.0
    if kind > SQUARE:
        return curve_chord(kind, lower, upper)
    return (_value(kind, upper) - _value(kind, lower)) / (upper - lower) if lower < upper else 0.0


@compiled
def is_squeezed(kind: int, variable: Any) -> bool:
    """Whether it is not linear, with a range as narrow as rounding. Then it is best taken as a constant."""
    is_linear = kind < RELU or (kind == RELU and (variable.lower >= 0 or variable.upper <= 0))
    return not is_linear and variable.upper - variable.lower <= _SQUEEZED * variable.slack < math.inf


@uncounted
def rounding(system: System) -> float:
    """Exceeds the relative error of any sum here: none has more than two terms for each variable."""
    return 3 * (len(system.rows) + 8) * UNIT_ROUNDOFF


class Sums(NamedTuple):
    """A coefficient for each value. Only a marked stretch has any but 0, so a pass skips the others."""

    coefficients: Floats
    is_marked: NDArray[np.bool_]


@compiled
def new_sums(size: int) -> Sums:
    stretches = (size >> _STRETCH_BITS) + 1
    return Sums(np.zeros(stretches << _STRETCH_BITS), np.zeros(stretches, np.bool_))


@inlined
def _clear(sums: Sums) -> None:
    for stretch in range(len(sums.is_marked)):
        if sums.is_marked[stretch]:
            sums.is_marked[stretch] = False
            sums.coefficients[stretch << _STRETCH_BITS : (stretch + 1) << _STRETCH_BITS] = 0


@inlined
def _mark(sums: Sums, first: int, last: int) -> None:
    for stretch in range(first >> _STRETCH_BITS, (last >> _STRETCH_BITS) + 1):
        if not sums.is_marked[np.uint64(stretch)]:  # or this loop becomes a slow call of memset
            sums.is_marked[stretch] = True


@inlined
def _add_row(system: System, row: Any, weight: float, sums: Sums) -> None:
    if row.is_run:
        first = system.columns[row.start]
        targets, factors = sums.coefficients[first:], system.weights[row.start : row.stop]
        _mark(sums, first, first + len(factors) - 1)
        for offset in range(len(factors)):
            targets[offset] += weight * factors[offset]
    else:
        for place in range(np.uint64(row.start), np.uint64(row.stop)):
            column = np.uint64(system.columns[place])
            sums.coefficients[column] += weight * system.weights[place]
            sums.is_marked[column >> np.uint64(_STRETCH_BITS)] = True


@uncounted
def lowest_sum(
    system: System, region: Records, slopes: Floats, betas: Floats, first_beta: int, sums: Sums
) -> float:
    """A lower bound on the sum of beta * z over the aims, which are the rows that have a beta but no slope.

    Add each earlier row's `weights · values + bias - z`, which is 0, times a weight. What is left is terms in
    one variable each. Going backwards, the weight is the row's beta plus its value's coefficient times
    `slopes[row, coefficient < 0]`. No row before `first_beta` has a beta. The coefficients stay in `sums`.
    """
    _clear(sums)
    _mark(sums, first_beta, len(betas) - 1)
    bound = size = doubt = 0.0
    for stretch in range((len(betas) - 1) >> _STRETCH_BITS, -1, -1):
        if not sums.is_marked[stretch]:
            continue
        end = min((stretch + 1) << _STRETCH_BITS, len(betas))
        for index in range(end - 1, (stretch << _STRETCH_BITS) - 1, -1):
            coefficient, weight = sums.coefficients[np.uint64(index)], betas[np.uint64(index)]
            if coefficient == 0 and weight == 0:
                continue
            row, variable = system.rows[index], region[index]
            if index < len(slopes):
                weight += coefficient * slopes[index, int(coefficient < 0)]
                weight = 0.0 if row.kind == INPUT else weight
                if weight == 0 and row.kind == RELU and variable.upper <= 0:
                    continue  # it is off, so its term is 0
                term = lowest(row.kind, variable.lower, variable.upper, coefficient, weight)
                bound, size = bound + term, size + abs(term)
            if weight != 0:
                bound, doubt = bound + weight * row.bias, doubt + abs(weight) * variable.slack
                _add_row(system, row, weight, sums)
    bound -= doubt + rounding(system) * (size + doubt) + TINY
    return bound if abs(bound) < math.inf else -math.inf


@uncounted
def row_slack(system: System, index: int, reaches: Floats) -> float:
    row = system.rows[index]
    size, error = abs(row.bias), row.error
    for place in range(row.start, row.stop):
        reach = reaches[system.columns[place]]
        size, error = size + abs(system.weights[place]) * reach, error + system.radii[place] * reach
    return error + rounding(system) * (size + error) + TINY


@compiled
def largest_value(kind: int, lower: float, upper: float) -> float:
    reach = max(-lowest(kind, lower, upper, 1.0, 0.0), -lowest(kind, lower, upper, -1.0, 0.0))
    return reach if reach < _LARGEST else math.inf
