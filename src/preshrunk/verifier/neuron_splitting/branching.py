"""Which neuron each subproblem of a batch splits next. Any choice is sound; a good one is fast.

A neuron's score is how far its line is from its activation, times its coefficient. What splitting it has
gained so far then scales the score. The numbers here were fitted to the sizes of trees.
"""

import numpy as np

from preshrunk.problem.lowering import RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Record, first_condition
from preshrunk.verifier.circuits.simd import Vector, absolute, clip, lane, load, where_less, zero_like
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.neuron_splitting.batch import (
    COEFFICIENT,
    HALF,
    LOWER,
    PREACTIVATION,
    UPPER,
    Batch,
    Singles,
    line,
    slope_at,
)
from preshrunk.verifier.neuron_splitting.pool import EXHAUSTED, Pool, in_hand
from preshrunk.verifier.tuning import CLEAR_GAIN, LEFT_BY_A_PLANE

_TINY = 1e-30


@inlined
def _relu_scores(state: Singles, index: int, half: int, has_plane: bool) -> Vector:
    """What splitting a ReLU promises in each subproblem. It is negative where the ReLU is stable."""
    lower, upper = load(state, (index, LOWER, half)), load(state, (index, UPPER, half))
    coefficient, z = load(state, (index, COEFFICIENT, half)), load(state, (index, PREACTIVATION, half))
    slope, offset = line(state, index, half, RELU, coefficient)
    at_ends = absolute(slope * lower + offset) + absolute((slope - 1.0) * upper + offset)
    if has_plane:
        offset = where_less(coefficient, 0.0, LEFT_BY_A_PLANE * lower * upper / (lower - upper), offset)
        at_ends = where_less(coefficient, 0.0, 0.0, at_ends)
    # One child gains much more than the gap where its side is narrow, or is far from the bound's own z.
    skew = (upper + lower) / (upper - lower)
    narrowness = 1.0 + skew * skew * where_less(skew, 0.0, 1.0, 3.0)
    distance = 1.0 + 5.0 * clip(z / lower, 0.0, 1.0) + 2.0 * clip(z / upper, 0.0, 1.0)
    scores = absolute(coefficient) * (offset + 0.02 * at_ends) * narrowness * distance
    return where_less(lower, 0.0, where_less(0.0, upper, scores, -1.0), -1.0)


@inlined
def _point(kind: int, lower: float, upper: float) -> float:
    """A float32, so that the pool holds it exactly."""
    return float(np.float32(relaxations.split_point(kind, lower, upper)))


@kernel
def _curve_scores(kind: int, index: int, half: int, batch: Batch) -> Vector:
    """What splitting a smooth neuron promises in each subproblem. It is negative where that is too narrow."""
    state, coefficients = batch.state, load(batch.state, (index, COEFFICIENT, half))
    slopes, offsets = line(state, index, half, kind, coefficients)
    limits, point, heights = (np.nan, np.nan), 0.0, (0.0, 0.0, 0.0)
    for place in range(HALF):
        lower = np.float64(state[index, LOWER, half + place])
        upper = np.float64(state[index, UPPER, half + place])
        if (lower, upper) != limits:
            limits, point = (lower, upper), _point(kind, lower, upper)
            heights = (
                relaxations.value(kind, lower),
                relaxations.value(kind, point),
                relaxations.value(kind, upper),
            )
        slope, offset = lane(slopes, place), lane(offsets, place)
        at_ends = abs(slope * lower + offset - heights[0]) + abs(slope * upper + offset - heights[2])
        gap = abs(slope * point + offset - heights[1]) + at_ends / 4
        batch.rows[0, place] = abs(lane(coefficients, place)) * gap if lower < point < upper else -1.0
    return load(batch.rows, (0, 0))


@kernel
def _set_split(circuit: Circuit, index: int, header: Record, place: int, batch: Batch) -> None:
    """Plans a split. Each child takes its line nearest to the parent's, and a β for the rest of the slope.

    That keeps the row's multiplier, and so the bound.
    """
    kind, state = circuit.variables[index].kind, batch.state[index]
    coefficient, slope = state[COEFFICIENT, place], slope_at(batch, index, place)
    lower, upper = np.float64(state[LOWER, place]), np.float64(state[UPPER, place])
    header.split, header.point = index, _point(kind, lower, upper)
    for side, limits in enumerate(((lower, header.point), (header.point, upper))):
        first, last = relaxations.slope_range(kind, limits[0], limits[1], -1.0 if coefficient < 0 else 1.0)
        alpha = header.alphas[side] = (
            min(max((slope - first) / (last - first), 0.0), 1.0) if first != last else 0.5
        )
        header.betas[side] = coefficient * (slope - (first + alpha * (last - first)))
    if kind == RELU and coefficient < 0:
        # Such betas gain nothing here. The narrow side is hard to reach, so its limit has a high price.
        beta = 2 * coefficient * (lower + upper) / (lower - upper)
        header.betas[0], header.betas[1] = max(beta, 0.0), min(beta, 0.0)


@kernel
def choose_splits(circuit: Circuit, pool: Pool, size: int, batch: Batch) -> None:
    for half in range(0, size, HALF):
        best_scores = zero_like(batch.rows)
        best_worths = best_indices = best_scores - 1.0
        for index in range(circuit.inputs, first_condition(circuit)):
            variable = circuit.variables[index]
            if variable.settled:
                continue
            if variable.kind == RELU:
                scores = _relu_scores(batch.state, index, half, variable.has_plane)
            else:
                scores = _curve_scores(variable.kind, index, half, batch)
            record = (scores + pool.gains[index, 0]) / (scores + (pool.gains[index, 1] + _TINY))
            worths = where_less(scores, 0.0, -1.0, scores * record)
            best_scores = where_less(best_worths, worths, scores, best_scores)
            best_indices = where_less(best_worths, worths, index, best_indices)
            best_worths = where_less(best_worths, worths, worths, best_worths)
        for place in range(min(HALF, size - half)):
            header = pool.headers[in_hand(pool, half + place)]
            header.split, header.score = EXHAUSTED, lane(best_scores, place)
            if lane(best_indices, place) >= 0 and header.stalls <= pool.effort.patience:
                _set_split(circuit, int(lane(best_indices, place)), header, half + place, batch)


@inlined
def learn(header: Record, bound: float, pool: Pool) -> None:
    """Give a subproblem its bound, and note what its parent's split has gained."""
    if header.split >= 0 and abs(bound - header.bound) < np.inf:
        pool.gains[header.split, 0] += max(bound - header.bound, 0.0)
        pool.gains[header.split, 1] += min(header.score, -header.bound)
    header.bound, header.stalls = bound, header.stalls + 1
    if header.depth == 0 or bound > CLEAR_GAIN * header.record:
        header.record, header.stalls = bound, 0
