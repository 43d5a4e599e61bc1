"""The checker's one way to bound anything, `lowest_sum`, in floats that are rounded outward.

A region has one record for each variable. What it states holds at every point of the region that is unsafe
by a group that is still open. Each test is written so that a NaN fails it.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from preshrunk.checker.system import System
from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats
from preshrunk.model.lowering import INPUT, RELU, SIGMOID, SIN, SQUARE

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

compiled = njit(cache=True, nogil=True, error_model="numpy")
_inlined = njit(forceinline=True, error_model="numpy")


@_inlined
def _value(kind: int, z: float) -> float:
    if kind <= RELU:
        return max(z, 0.0) if kind == RELU else z
    return 1 / (1 + math.exp(-z)) if kind == SIGMOID else math.sin(z) if kind == SIN else z * z


@_inlined
def _at(kind: int, z: float, outer: float, inner: float) -> float:
    """At most outer * f(z) - inner * z."""
    gain, loss = outer * _value(kind, z), inner * z
    return gain - loss - EVALUATION * (abs(gain) + abs(loss))


@_inlined
def lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """At most the minimum of outer * f(z) - inner * z over the range. That is at an end, a kink or a dip."""
    if not max(abs(outer), abs(inner), abs(lower), abs(upper)) < _LARGEST or math.isnan(outer + inner):
        return -math.inf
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
    return (_value(kind, upper) - _value(kind, lower)) / (upper - lower) if lower < upper else 0.0


@compiled
def rounding(system: System) -> float:
    """Exceeds the relative error of any sum here: none has more than two terms for each variable."""
    return 3 * (len(system.rows) + 8) * UNIT_ROUNDOFF


@compiled
def lowest_sum(
    system: System, region: Records, slopes: Floats, pushes: Floats, coefficients: Floats
) -> float:
    """A lower bound on the sum of push * z over the aims, which are the rows that have a push but no slope.

    Add each earlier row's `weights · values + bias - z`, which is 0, times a weight. What is left is terms in
    one variable each. Going backwards, the weight is the row's push plus its value's coefficient times
    `slopes[row, coefficient < 0]`. Afterwards `coefficients` has those of the inputs.
    """
    rows, columns, weights = system.rows, system.columns, system.weights
    coefficients[: len(pushes)] = 0
    bound = size = doubt = 0.0
    for index in range(len(pushes) - 1, -1, -1):
        row, variable, coefficient, weight = rows[index], region[index], coefficients[index], pushes[index]
        if coefficient == 0 and weight == 0:
            continue
        if index < len(slopes):
            weight += coefficient * slopes[index, int(coefficient < 0)]
            weight = 0.0 if row.kind == INPUT else weight
            if weight == 0 and row.kind == RELU and variable.upper <= 0:
                continue  # it is off, so its term is 0
            term = lowest(row.kind, variable.lower, variable.upper, coefficient, weight)
            bound, size = bound + term, size + abs(term)
        if weight == 0:
            continue
        bound, doubt = bound + weight * row.bias, doubt + abs(weight) * variable.slack
        if row.is_run:
            targets, factors = coefficients[columns[row.start] :], weights[row.start : row.stop]
            for offset in range(len(factors)):
                targets[offset] += weight * factors[offset]
        else:
            for place in range(row.start, row.stop):
                coefficients[columns[place]] += weight * weights[place]
    bound -= doubt + rounding(system) * (size + doubt) + TINY
    return bound if abs(bound) < math.inf else -math.inf


@compiled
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
