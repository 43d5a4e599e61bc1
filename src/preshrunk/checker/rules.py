"""The two steps of a proof that compute: BOUNDS and COMBINE."""

import math

import numpy as np
from numpy.typing import NDArray

from preshrunk.checker.bounds import (
    EVALUATION,
    TINY,
    Records,
    Sums,
    chord,
    is_squeezed,
    largest_value,
    lowest_sum,
    new_sums,
    row_slack,
)
from preshrunk.checker.hull import with_hull
from preshrunk.checker.jit import compiled, uncounted
from preshrunk.checker.system import System
from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import STEEP_CHORD
from preshrunk.problem.lowering import CONDITION, INPUT, RELU, SQUARE

_NARROW = 1e-6  # back-substitution is not worth its time on a range as narrow as this


@uncounted
def _narrow(
    system: System,
    region: Records,
    index: int,
    goals: tuple[float, float],
    rules: Floats,
    scratch: tuple[Floats, Sums],
) -> None:
    """Try each rule's slopes on each side of a variable, until its bound is as good as the goal."""
    variable, betas, sums = region[index], scratch[0][: index + 1], scratch[1]
    for rule in range(len(rules)):
        slopes = rules[rule][:index]
        if variable.least < goals[0]:
            betas[index] = 1
            variable.least = max(variable.least, lowest_sum(system, region, slopes, betas, index, sums))
        if variable.most > goals[1]:
            betas[index] = -1
            variable.most = min(variable.most, -lowest_sum(system, region, slopes, betas, index, sums))
    betas[index] = 0


@compiled
def narrow_bounds(system: System, region: Records, is_open: NDArray[np.bool_], entries: Records) -> None:
    """Work towards the bounds that the entries suggest, and put as much of them in use as is proved.

    Also bounds each variable that has no bounds yet, and closes each group in which a condition cannot hold.
    """
    size = len(region)
    goals, reaches, scratch = np.full((size, 2), np.nan), np.zeros(size), (np.zeros(size), new_sums(size))
    for entry in entries:
        goals[entry.variable, 0], goals[entry.variable, 1] = entry.first, entry.second
    # The slopes of back-substitution, of intervals, and of the first with squeezed neurons held constant.
    all_rules = np.zeros((3, size, 2))
    rules = all_rules[:2]
    for index in range(size):
        kind, group, variable = system.rows[index].kind, system.rows[index].group, region[index]
        lower, upper = goals[index, 0], goals[index, 1]
        is_listed, is_new = not math.isnan(lower), math.isinf(variable.upper - variable.lower)
        if kind != INPUT and (is_listed or is_new or kind == CONDITION):
            variable.slack = row_slack(system, index, reaches)
            if is_listed:
                _narrow(system, region, index, (lower, upper), rules, scratch)
            elif is_new:
                _narrow(system, region, index, (math.inf, -math.inf), rules[1:2], scratch)
                if kind == CONDITION or variable.most - variable.least > _NARROW:
                    _narrow(system, region, index, (math.inf, -math.inf), rules[:1], scratch)
                variable.lower, variable.upper = variable.least, variable.most
                variable.below = variable.above = chord(kind, variable.lower, variable.upper)
            elif is_open[group]:
                _narrow(system, region, index, (TINY, math.inf), rules, scratch)
        if variable.least > variable.most:
            is_open[:] = False
            return
        if is_listed:
            variable.lower, variable.upper = min(lower, variable.least), max(upper, variable.most)
        if kind == CONDITION and variable.least > 0:
            is_open[group] = False

        reaches[index] = largest_value(kind, variable.least, variable.most)
        if kind > SQUARE and reaches[index] == math.inf:
            return  # it may be undefined here, and until it is not, no later row has a bound
        across = chord(kind, variable.lower, variable.upper)
        below, above = 1.0 * (across > STEEP_CHORD), across
        if kind > RELU:
            below, above = variable.below, variable.above
        rules[0, index, 0], rules[0, index, 1] = below, above
        if is_squeezed(kind, variable):
            rules = all_rules
        else:
            all_rules[2, index, 0], all_rules[2, index, 1] = below, above
        if not (is_listed or is_new):
            rules[1, index, 0], rules[1, index, 1] = below, above


@compiled
def combine(
    system: System, region: Records, is_open: NDArray[np.bool_], group: int, entries: Records
) -> None:
    """Close the group, or with a negative number every group, if these multipliers refute it.

    If they do not, but nothing else is open, cut off the inputs at which they would.
    """
    rows, neurons = system.rows, len(region)
    while rows[neurons - 1].kind == CONDITION:
        neurons -= 1
    slopes, betas, sums = np.empty((len(rows), 2)), np.zeros(len(rows)), new_sums(len(rows))
    for index in range(len(rows)):
        slopes[index] = chord(rows[index].kind, region[index].lower, region[index].upper)
    for entry in entries:
        slopes[entry.variable, 0] += entry.first
        slopes[entry.variable, 1] += entry.first
        # Only the group's own conditions are known to be at most 0.
        if entry.variable < neurons or (rows[entry.variable].group == group and entry.second > 0):
            betas[entry.variable] = entry.second
    bound, coefficients = lowest_sum(system, region, slopes[:neurons], betas, 0, sums), sums.coefficients
    is_refuted = bound > 0
    if not is_refuted:
        weights, tilted = np.zeros(len(rows)), entries["variable"][entries["first"] != 0]
        weights[tilted] = betas[tilted] + coefficients[tilted] * slopes[tilted, 1]
        is_refuted = with_hull(system, region, bound, coefficients, weights) > 0
    if not is_refuted and _hold_squeezed(system, region, entries, slopes):
        other = new_sums(len(rows))
        held = lowest_sum(system, region, slopes[:neurons], betas, 0, other)
        is_refuted = held > 0
        if held > bound:
            bound = held
            coefficients[:] = other.coefficients
    if is_refuted:
        is_open[slice(0, len(is_open)) if group < 0 else slice(group, group + 1)] = False
    elif group >= 0 and is_open[group] and is_open.sum() == 1:
        _clip(system, region, bound, coefficients)


@compiled
def _hold_squeezed(system: System, region: Records, entries: Records, slopes: Floats) -> bool:
    """Give the slope 0 to each squeezed neuron that has no entry. False if there is none."""
    has_entry, is_any = np.zeros(len(region), np.bool_), False
    for entry in entries:
        has_entry[entry.variable] = True
    for index in range(len(region)):
        if not has_entry[index] and is_squeezed(system.rows[index].kind, region[index]):
            slopes[index], is_any = 0.0, True
    return is_any


@compiled
def _clip(system: System, region: Records, bound: float, coefficients: Floats) -> None:
    """The bound took each input at one end. Away from it, the sum rises by the input's coefficient."""
    for index in range(len(region)):
        variable = region[index]
        if system.rows[index].kind != INPUT:
            break
        reach = -bound / abs(coefficients[index])
        reach += EVALUATION * (reach + abs(variable.lower) + abs(variable.upper)) + TINY
        if coefficients[index] > 0 and variable.lower + reach < variable.most:
            variable.most = variable.lower + reach
        elif coefficients[index] < 0 and variable.upper - reach > variable.least:
            variable.least = variable.upper - reach
        variable.lower, variable.upper = variable.least, variable.most
