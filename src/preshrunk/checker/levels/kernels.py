"""The loops over neurons. All that they know of an activation comes from `lowest` and `chord`."""

import math
from typing import Any

from preshrunk.checker.bounds import chord, lowest
from preshrunk.checker.levels.jit import compiled
from preshrunk.model.arrays import Floats
from preshrunk.model.level_proofs import STEEP_CHORD
from preshrunk.problem.levels.bundles import Bundle
from preshrunk.problem.lowering import RELU

BELOW, ABOVE = range(2)


@compiled
def find_slopes(kind: int, lower: Floats, upper: Floats, slopes: Floats, is_parallel: bool) -> None:
    """Fill in the slopes that are NaN, [row, side]: with chords, or below a ReLU by CROWN's rule."""
    for row in range(len(lower)):
        if math.isnan(slopes[row, ABOVE]) or kind <= RELU:
            across = slopes[row, BELOW] = slopes[row, ABOVE] = chord(kind, lower[row], upper[row])
            if kind == RELU and not is_parallel:
                slopes[row, BELOW] = across > STEEP_CHORD


@compiled
def find_offsets(kind: int, lower: Floats, upper: Floats, slopes: Floats, offsets: Floats) -> None:
    """f(z) - slope * z is at least the first offset with the first slope, and at most the second likewise."""
    for row in range(len(lower)):
        low, high, below, above = lower[row], upper[row], slopes[row, BELOW], slopes[row, ABOVE]
        is_on, is_off = kind < RELU or (kind == RELU and low >= 0), kind == RELU and high <= 0
        if (is_on and below == above == 1) or (is_off and below == above == 0):
            offsets[row, BELOW] = offsets[row, ABOVE] = 0
        else:
            offsets[row, BELOW] = lowest(kind, low, high, 1.0, below)
            offsets[row, ABOVE] = -lowest(kind, low, high, -1.0, -above)


@compiled
def pass_lines(bundle: Bundle, slopes: Floats, offsets: Floats, sums: Floats, sizes: Floats) -> None:
    """Bound each coefficient times its value by one of its lines, and leave the multipliers in its place."""
    for block in range(len(sums)):
        found, size = sums[block], sizes[block]
        for slot in range(bundle.starts[block], bundle.starts[block + 1]):
            row, lanes = bundle.rows[slot], bundle.data[slot]
            below, above, least, most = (
                slopes[row, BELOW],
                slopes[row, ABOVE],
                offsets[row, BELOW],
                offsets[row, ABOVE],
            )
            for lane in range(len(lanes)):
                is_negative = lanes[lane] < 0
                term = lanes[lane] * (most if is_negative else least)
                found[lane], size[lane] = found[lane] + term, size[lane] + abs(term)
                lanes[lane] *= above if is_negative else below


@compiled
def pass_multipliers(kind: int, lanes: Floats, own: Any, bias: Floats, slack: Floats, sums: Floats) -> None:
    """The one bound, for neurons with their own range, slope and β in each lane. A NaN slope is CROWN's.

    `lanes` goes from coefficients to multipliers. `sums` has the bound, and then its terms' absolute values.
    """
    lower, upper, slopes, betas = own
    for row in range(len(lanes)):
        for lane in range(lanes.shape[1]):
            low, high = lower[row, lane], upper[row, lane]
            slope, coefficient = slopes[row, lane], lanes[row, lane]
            if math.isnan(slope):
                slope = chord(kind, low, high)
                slope = 1.0 * (slope > STEEP_CHORD) if kind == RELU and coefficient > 0 else slope
            multiplier = lanes[row, lane] = coefficient * slope + betas[row, lane]
            term, doubt = lowest(kind, low, high, coefficient, multiplier), abs(multiplier) * slack[row]
            sums[0, lane] += term + multiplier * bias[row] - doubt
            sums[1, lane] += abs(term) + doubt
