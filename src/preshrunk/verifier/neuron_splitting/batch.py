"""The lines and multipliers of 32 subproblems side by side. They only serve suggestions, so they are float32.

Each neuron has a family of lines below it and one above, and an `alpha` from 0 to 1 picks from them. A `beta`
prices the neuron's own bounds, which is how a split constrains the inputs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.problem.lowering import RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Record, with_weights
from preshrunk.verifier.circuits.simd import (
    LANES,
    Vector,
    aligned_zeros,
    all_zero,
    clip,
    load,
    multiply_add,
    store,
    where_less,
    zero_like,
)
from preshrunk.verifier.jit import inlined, kernel

Singles = NDArray[np.float32]

HALF, BATCH = 16, 32
# What is kept for each variable. An optimised number is followed by its two Adam moments.
COEFFICIENT, PREACTIVATION, ALPHA, BETA, LOWER, UPPER, _BELOW, _ABOVE, _SLOTS = 0, 1, 2, 5, 8, 9, 10, 15, 20
# A family: the line at alpha m is (SLOPE + m * TURN) * z + OFFSET + m * RISE + m * (1 - m) * BULGE.
_SLOPE, _TURN, _OFFSET, _RISE, _BULGE = range(5)
# A ReLU has one line above, so the rest of that family has room for what its plane needs.
UPPER_SLOPE, UPPER_OFFSET, LEAN = _ABOVE + _SLOPE, _ABOVE + _OFFSET, _ABOVE + _RISE


class Batch(NamedTuple):
    weights: Singles  # the circuit's
    magnitudes: Singles  # of those weights, up to the last block that has planes
    state: Singles  # [variable, slot, subproblem]
    coefficients: Singles  # [variable, subproblem]; all zero between passes
    values: Singles
    means: Singles  # [input, subproblem], as are the next two
    budgets: Singles  # all zero between passes
    leans: Singles
    rows: Singles
    bounds: Singles  # [subproblem]
    rates: Singles  # [subproblem]: of the ascent
    scales: Singles  # [subproblem]: a typical coefficient times its neuron's range
    has_beta: NDArray[np.bool_]  # [variable]: whether any subproblem has a beta on it
    reached: NDArray[np.bool_]  # [block]: whether the last backward pass reached it
    has_planes: NDArray[np.bool_]  # [block]


def new_batch(circuit: Circuit) -> Batch:
    def table(*shape: int) -> Singles:
        return aligned_zeros(*shape, BATCH, dtype=np.float32)

    size, weights = len(circuit.variables), circuit.weights.astype(np.float32)
    has_planes = np.logical_or.reduceat(circuit.variables["has_plane"], circuit.blocks["first"])
    return Batch(
        weights=weights,
        magnitudes=np.abs(weights[: circuit.blocks["stop"][has_planes].max(initial=0)]),
        state=table(size, _SLOTS),
        coefficients=table(size),
        values=table(size),
        means=table(circuit.inputs),
        budgets=table(circuit.inputs),
        leans=table(circuit.inputs),
        rows=table(LANES),
        bounds=table(),
        rates=table(),
        scales=table(),
        has_beta=np.zeros(size, np.bool_),
        reached=np.zeros(len(circuit.blocks), np.bool_),
        has_planes=has_planes,
    )


@inlined
def in_singles(circuit: Circuit, batch: Batch) -> Circuit:
    return with_weights(circuit, batch.weights)


@inlined
def is_fixed(variable: Record) -> bool:
    """Whether it is one line in every subproblem, with nothing to optimise."""
    return variable.settled and not variable.imposed


@inlined
def fill(batch: Batch, index: int, slot: int, number: float) -> None:
    store(batch.state, (index, slot, 0), number)
    store(batch.state, (index, slot, HALF), number)


@inlined
def _family(kind: int, lower: float, upper: float, side: float) -> tuple[float, float, float, float, float]:
    first, last = relaxations.slope_range(kind, lower, upper, side)
    start = side * relaxations.lowest(kind, lower, upper, side, side * first)
    if first == last:
        return first, last - first, start, 0.0, 0.0
    middle = side * relaxations.lowest(kind, lower, upper, side, side * (first + last) / 2)
    end = side * relaxations.lowest(kind, lower, upper, side, side * last)
    return first, last - first, start, end - start, 4 * middle - 2 * (start + end)


@kernel
def _set_curve_lines(kind: int, state: Singles) -> None:
    lower = upper = np.nan
    below = above = (0.0, 0.0, 0.0, 0.0, 0.0)
    for lane in range(BATCH):
        if state[LOWER, lane] != lower or state[UPPER, lane] != upper:
            lower, upper = np.float64(state[LOWER, lane]), np.float64(state[UPPER, lane])
            below, above = _family(kind, lower, upper, 1.0), _family(kind, lower, upper, -1.0)
        for part in range(5):
            state[_BELOW + part, lane], state[_ABOVE + part, lane] = below[part], above[part]


@inlined
def _set_relu_lines(state: Singles, half: int) -> None:
    """The parts that it leaves out are zero."""
    lower, upper = load(state, (LOWER, half)), load(state, (UPPER, half))
    is_on = where_less(lower, 0.0, 0.0, 1.0)
    is_unstable = where_less(0.0, upper, 1.0 - is_on, 0.0)
    chord = where_less(0.0, is_unstable, upper / (upper - lower), 0.0)
    store(state, (_BELOW + _SLOPE, half), is_on)
    store(state, (_BELOW + _TURN, half), is_unstable)
    store(state, (UPPER_SLOPE, half), chord + is_on)
    store(state, (UPPER_OFFSET, half), 0.0 - chord * lower)


@kernel
def impose_limits(variable: Record, index: int, batch: Batch) -> None:
    """A neuron's bounds and lines, from the floors and ceilings that are in its LOWER and UPPER."""
    state, splits = batch.state[index], zero_like(batch.state)
    for half in (0, HALF):
        floors, ceilings = load(state, (LOWER, half)), load(state, (UPPER, half))
        splits = where_less(-np.inf, floors, 1.0, where_less(ceilings, np.inf, 1.0, splits))
        store(state, (LOWER, half), clip(floors, variable.lower, np.inf))
        store(state, (UPPER, half), clip(ceilings, -np.inf, variable.upper))
        if variable.kind == RELU:
            _set_relu_lines(state, half)
    had_beta, batch.has_beta[index] = batch.has_beta[index], variable.imposed or not all_zero(splits)
    if variable.kind != RELU and (had_beta or batch.has_beta[index]):
        _set_curve_lines(variable.kind, state)


@kernel
def load_limits(circuit: Circuit, first: int, end: int, batch: Batch) -> None:
    """Give these neurons the circuit's own bounds in every subproblem."""
    for index in range(first, end):
        batch.has_beta[index] = not is_fixed(circuit.variables[index])  # so that its lines are set
        if batch.has_beta[index]:
            fill(batch, index, LOWER, -np.inf)
            fill(batch, index, UPPER, np.inf)
            impose_limits(circuit.variables[index], index, batch)


@inlined
def default_alpha(kind: Any, low_slope: Any) -> Any:
    """CROWN's own slope for a ReLU, and else the middle of the family. It takes numbers or arrays."""
    return (kind == RELU) * low_slope + (kind != RELU) * 0.5


@inlined
def forget_moments(batch: Batch, index: int) -> None:
    for slot in (ALPHA + 1, ALPHA + 2, BETA + 1, BETA + 2):
        fill(batch, index, slot, 0.0)


@inlined
def _part(side: tuple[Singles, int, int, Vector], part: int) -> Vector:
    """A part of the family of lines above where the coefficient is negative, and else of the one below."""
    state, index, half, coefficient = side
    above, below = load(state, (index, _ABOVE + part, half)), load(state, (index, _BELOW + part, half))
    return where_less(coefficient, 0.0, above, below)


@inlined
def line(state: Singles, index: int, half: int, kind: int, coefficient: Vector) -> tuple[Vector, Vector]:
    alpha = load(state, (index, ALPHA, half))
    if kind == RELU:  # the same, without reading the parts that are zero
        below = multiply_add(
            alpha, load(state, (index, _BELOW + _TURN, half)), load(state, (index, _BELOW, half))
        )
        slope = where_less(coefficient, 0.0, load(state, (index, UPPER_SLOPE, half)), below)
        return slope, where_less(coefficient, 0.0, load(state, (index, UPPER_OFFSET, half)), 0.0)
    side = state, index, half, coefficient
    rise = _part(side, _RISE) + (1.0 - alpha) * _part(side, _BULGE)
    return _part(side, _SLOPE) + alpha * _part(side, _TURN), _part(side, _OFFSET) + alpha * rise


@inlined
def slope_at(batch: Batch, index: int, lane: int) -> float:
    """The slope that one subproblem used in the last pass."""
    state = batch.state[index]
    family = _ABOVE if state[COEFFICIENT, lane] < 0 else _BELOW
    return state[family + _SLOPE, lane] + state[ALPHA, lane] * state[family + _TURN, lane]


@inlined
def alpha_gradient(state: Singles, index: int, half: int, kind: int, z: Vector) -> Vector:
    """How the term of a neuron grows with its alpha."""
    coefficient = load(state, (index, COEFFICIENT, half))
    if kind == RELU:
        return where_less(coefficient, 0.0, 0.0, coefficient * z)
    side, alpha = (state, index, half, coefficient), load(state, (index, ALPHA, half))
    bend = (1.0 - 2.0 * alpha) * _part(side, _BULGE)
    return coefficient * (_part(side, _TURN) * z + _part(side, _RISE) + bend)
