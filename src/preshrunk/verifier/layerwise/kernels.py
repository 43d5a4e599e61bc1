"""The loops over neurons that NumPy would take many passes for."""

from typing import Any

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.problem.levels.bundles import Bundle, Lanes, Mask
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.layerwise.jit import compiled

LOW_SLOPE, LOW_OFFSET, HIGH_SLOPE, HIGH_OFFSET = range(4)
LOWER, UPPER, BIAS, SLACK = range(4)


@compiled
def draw_lines(kind: int, lower: Floats, upper: Floats, lines: Floats, least: Floats, most: Floats) -> None:
    """For each neuron, a line in z below its value and one above, and the range of its value."""
    for row in range(len(lower)):
        low, high = lower[row], upper[row]
        least[row], most[row] = relaxations.value_range(kind, low, high)
        if relaxations.is_linear(kind, low, high):
            lines[row, LOW_SLOPE] = lines[row, HIGH_SLOPE] = relaxations.chord(kind, low, high)
            lines[row, LOW_OFFSET] = lines[row, HIGH_OFFSET] = 0.0
            continue
        below, above = (
            relaxations.best_slope(kind, low, high, 1.0),
            relaxations.best_slope(kind, low, high, -1.0),
        )
        lines[row, LOW_SLOPE], lines[row, LOW_OFFSET] = below, relaxations.lowest(kind, low, high, 1.0, below)
        lines[row, HIGH_SLOPE] = above
        lines[row, HIGH_OFFSET] = -relaxations.lowest(kind, low, high, -1.0, -above)


@compiled
def draw_bands(kind: int, lower: Floats, upper: Floats, slopes: Floats, below: Floats, above: Floats) -> None:
    """For each neuron, its chord's slope, and the offsets of two such lines that have its value between."""
    for row in range(len(lower)):
        slopes[row], below[row], above[row] = relaxations.chord(kind, lower[row], upper[row]), 0.0, 0.0
        if not relaxations.is_linear(kind, lower[row], upper[row]):
            below[row], above[row] = relaxations.band(kind, lower[row], upper[row], slopes[row])


@compiled
def substitute(bundle: Bundle, lines: Lanes, totals: Lanes, sizes: Lanes) -> None:
    """Put a line in place of each value: below it for a positive coefficient, and else above.

    The coefficients become multipliers. `totals` gets the offsets' share, and `sizes` its absolute values.
    """
    for block in range(len(bundle.starts) - 1):
        total, size = totals[block], sizes[block]
        for slot in range(bundle.starts[block], bundle.starts[block + 1]):
            line, coefficients = lines[bundle.rows[slot]], bundle.data[slot]
            low_slope, low_offset, high_slope, high_offset = line[0], line[1], line[2], line[3]
            for lane in range(len(coefficients)):
                coefficient = coefficients[lane]
                term = coefficient * (low_offset if coefficient > 0 else high_offset)
                coefficients[lane] = coefficient * (low_slope if coefficient > 0 else high_slope)
                total[lane] += term
                size[lane] += abs(term)


@compiled
def activate(kind: int, bundle: Any, bias: Floats, slopes: Lanes, is_live: Mask) -> int:
    """Turn one block's sums into values, and close up over the rows that are off. Gives how many are left.

    `slopes` gets the derivatives by row, unless the kind is linear.
    """
    kept, zero = 0, np.float32(0)
    for slot in range(len(bundle.rows)):
        row, sums, values = bundle.rows[slot], bundle.data[slot], bundle.data[kept]
        shift, is_any = np.float32(bias[row]), False
        if kind > RELU:
            for lane in range(len(sums)):
                z = np.float64(sums[lane] + shift)
                values[lane], slopes[row, lane] = relaxations.value(kind, z), relaxations.derivative(kind, z)
            is_any = True
        elif kind == RELU:
            for lane in range(len(sums)):
                is_on = sums[lane] + shift > zero
                values[lane], slopes[row, lane] = sums[lane] + shift if is_on else zero, np.float32(is_on)
                is_any |= is_on
        else:
            for lane in range(len(sums)):
                values[lane] = sums[lane] + shift
                is_any |= values[lane] != zero
        bundle.rows[kept], is_live[row] = row, is_any
        kept += is_any
    return kept


@compiled
def substitute_split(
    is_relu: bool,
    bundle: Bundle,
    lines: Floats,
    places: Any,
    facts: Floats,
    own: Any,
    total: Floats,
    size: Floats,
) -> None:
    """As `substitute` on one block, but a ReLU with a place has its own α, or side and β, in each lane.

    With a multiplier m, `c relu(z) - m z` is least at an end of the range or at 0, whatever m is.
    """
    numbers, sides, seen, slopes, offsets = own
    for slot in range(len(bundle.rows)):
        line, place, coefficients = lines[bundle.rows[slot]], places[bundle.rows[slot]], bundle.data[slot]
        low_slope, low_offset, high_slope, high_offset = line[0], line[1], line[2], line[3]
        if place >= 0:
            for lane in range(len(coefficients)):
                seen[place, lane] = coefficients[lane]
                slopes[place, lane] = low_slope if coefficients[lane] > 0 else high_slope
                offsets[place, lane] = low_offset if coefficients[lane] > 0 else high_offset
        if place < 0 or not is_relu:
            for lane in range(len(coefficients)):
                c = np.float64(coefficients[lane])
                term = c * (low_offset if c > 0 else high_offset)
                coefficients[lane] = c * (low_slope if c > 0 else high_slope)
                total[lane] += term
                size[lane] += abs(term)
            continue
        lower, upper, bias, slack = (
            facts[place, LOWER],
            facts[place, UPPER],
            facts[place, BIAS],
            facts[place, SLACK],
        )
        for lane in range(len(coefficients)):
            c, side, number = (
                np.float64(coefficients[lane]),
                sides[place, lane],
                np.float64(numbers[place, lane]),
            )
            slope = (number if c > 0 else high_slope) if side == 0 else 1.0 if side > 0 else 0.0
            m = c * slope - side * number
            term = min(-m * lower if side <= 0 else 0.0, (c - m) * upper if side >= 0 else 0.0, 0.0)
            coefficients[lane], slopes[place, lane] = m, slope
            offsets[place, lane] = slope * bias if side != 0 or c > 0 else high_offset
            total[lane] += term + m * bias - abs(m) * slack
            size[lane] += abs(term) + abs(m) * slack


@compiled
def follow_lines(bundle: Bundle, lines: Floats, places: Any, facts: Floats, own: Any) -> None:
    """Turn one block's sums into values on the lines that `substitute_split` used, and keep each z."""
    slopes, offsets, preactivations = own
    for slot in range(len(bundle.rows)):
        row, sums = bundle.rows[slot], bundle.data[slot]
        place, slope, offset = (
            places[row],
            np.float32(lines[row, LOW_SLOPE]),
            np.float32(lines[row, LOW_OFFSET]),
        )
        if place < 0:
            for lane in range(len(sums)):
                sums[lane] = slope * sums[lane] + offset
        else:
            bias = np.float32(facts[place, BIAS])
            for lane in range(len(sums)):
                preactivations[place, lane] = sums[lane] + bias
                sums[lane] = slopes[place, lane] * sums[lane] + offsets[place, lane]
