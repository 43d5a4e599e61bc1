"""What the bound of a COMBINE gains when ReLUs that read only inputs are bounded over the box itself."""

import math

import numpy as np

from preshrunk.checker.bounds import TINY, Records, lowest, rounding
from preshrunk.checker.jit import compiled
from preshrunk.checker.system import System
from preshrunk.model.arrays import Floats
from preshrunk.problem.lowering import INPUT, RELU


@compiled
def _lowest_piece(system: System, index: int, outer: float, freedom: float, box: Floats) -> float:
    """At most the minimum over the box of outer * row - freedom * the sum of |weight| * lean * (x - centre).

    `box` has each input's centre, radius and lean, and every lean is between -1 and 1.
    """
    row = system.rows[index]
    least, size = outer * row.bias, abs(row.bias)
    for place in range(row.start, row.stop):
        weight, column = system.weights[place], system.columns[place]
        centre, radius, lean = box[column, 0], box[column, 1], box[column, 2]
        least += outer * weight * centre - abs(outer * weight - freedom * abs(weight) * lean) * radius
        size += abs(weight) * (abs(centre) + radius)
    # The second rounding is for the budgets and the inputs' gains, of which this row's part is no larger.
    return least - 2 * rounding(system) * (abs(outer) + freedom) * size


@compiled
def with_hull(system: System, region: Records, bound: float, coefficients: Floats, weights: Floats) -> float:
    """Another lower bound on the sum that `lowest_sum` bounded, with these coefficients and row weights.

    Each such ReLU's term hands `freedom * |weight| * lean * (x - centre)` to the term of each input x. That
    leaves the sum as it was, whatever the freedoms and the leans are. A row whose weight is given as 0 keeps
    its term.
    """
    rows, inputs = system.rows, 0
    while rows[inputs].kind == INPUT:
        inputs += 1
    freedoms, budgets, box = np.zeros(len(weights)), np.zeros(inputs), np.zeros((inputs, 3))
    for index in range(inputs, len(weights)):
        row, freedom = rows[index], min(-weights[index], weights[index] - coefficients[index])
        is_open = row.kind == RELU and region[index].lower < 0 < region[index].upper
        if is_open and freedom > 0 and (system.columns[row.start : row.stop] < inputs).all():
            freedoms[index] = freedom
            for place in range(row.start, row.stop):
                budgets[system.columns[place]] += freedom * abs(system.weights[place])

    size = abs(bound)
    for index in range(inputs):
        lower, upper, coefficient = region[index].lower, region[index].upper, coefficients[index]
        centre = (lower + upper) / 2
        share = min(abs(coefficient) / budgets[index], 1.0) if budgets[index] > 0 else 0.0
        box[index] = centre, max(upper - centre, centre - lower), -math.copysign(share, coefficient)
        # Its coefficient shrinks but keeps its sign, so its term is least at the same end as before.
        gain = share * budgets[index] * (upper - centre if coefficient < 0 else centre - lower)
        bound, size = bound + gain, size + abs(gain)

    for index in range(inputs, len(weights)):
        if freedoms[index] == 0:
            continue
        variable, coefficient, weight = region[index], coefficients[index], weights[index]
        # The coefficient is negative, so the term is the smaller of its two linear pieces.
        off = _lowest_piece(system, index, -weight, freedoms[index], box)
        on = _lowest_piece(system, index, coefficient - weight, freedoms[index], box)
        new = min(off, on) + coefficient * variable.slack
        old = lowest(RELU, variable.lower, variable.upper, coefficient, weight)
        bound, size = bound + (new - old), size + abs(off) + abs(on) + abs(new) + abs(old)
    bound -= rounding(system) * size + TINY
    return bound if abs(bound) < math.inf else -math.inf
