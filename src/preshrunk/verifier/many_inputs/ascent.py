"""Gradient ascent on the multipliers of 32 subproblems at once (α,β-CROWN).

It only makes suggestions, so it runs in float32.

Each neuron has a family of lines below it and one above, and a `mix` from 0 to 1 picks from them. A `push`
prices the neuron's own bounds, which is how a split constrains the inputs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.lowering import RELU
from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Record
from preshrunk.verifier.circuits.duality import certify
from preshrunk.verifier.circuits.jit import inlined, kernel
from preshrunk.verifier.circuits.journal import is_recording
from preshrunk.verifier.circuits.passes import clear_pair, load_pair, pull_forward, push_back
from preshrunk.verifier.circuits.recording import (
    coarse_slope,
)
from preshrunk.verifier.circuits.simd import (
    LANES,
    Vector,
    absolute,
    aligned_zeros,
    all_zero,
    load,
    multiply_add,
    square_root,
    store,
    where_less,
    zero_like,
)
from preshrunk.verifier.circuits.workspace import Workspace

Singles = NDArray[np.float32]

HALF, BATCH = 16, 32
# What is kept for each variable. An optimised number is followed by its two Adam moments.
COEFFICIENT, MIX, PUSH, LOWER, UPPER, BELOW, ABOVE, _SLOTS = 0, 1, 4, 7, 8, 9, 14, 19
# A family: the line at mix m is (SLOPE + m * TURN) * z + OFFSET + m * RISE + m * (1 - m) * BULGE.
_SLOPE, _TURN, _OFFSET, _RISE, _BULGE = range(5)
_MOMENTUM, _FINAL_RATE = 0.7, 0.4


class Batch(NamedTuple):
    weights: Singles  # the circuit's
    state: Singles  # [variable, slot, subproblem]
    coefficients: Singles  # [variable, subproblem]; all zero between passes
    values: Singles
    means: Singles  # [input, subproblem]
    rows: Singles
    bounds: Singles  # [subproblem]
    scales: Singles  # [subproblem]: the size of a typical coefficient
    pushed: NDArray[np.bool_]  # [variable]: whether any subproblem has a push on it
    reached: NDArray[np.bool_]  # [block]: whether the last backward pass reached it


def new_batch(circuit: Circuit) -> Batch:
    def table(*shape: int) -> Singles:
        return aligned_zeros(*shape, BATCH, dtype=np.float32)

    size = len(circuit.variables)
    return Batch(
        circuit.weights.astype(np.float32),
        table(size, _SLOTS),
        table(size),
        table(size),
        table(circuit.inputs),
        table(LANES),
        table(),
        table(),
        np.zeros(size, np.bool_),
        np.zeros(len(circuit.blocks), np.bool_),
    )


@inlined
def in_singles(circuit: Circuit, batch: Batch) -> Circuit:
    return Circuit(circuit.inputs, circuit.variables, circuit.blocks, circuit.columns, batch.weights)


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
    if first == last or kind == RELU:
        return first, last - first, start, 0.0, 0.0
    middle = side * relaxations.lowest(kind, lower, upper, side, side * (first + last) / 2)
    end = side * relaxations.lowest(kind, lower, upper, side, side * last)
    return first, last - first, start, end - start, 4 * middle - 2 * (start + end)


@kernel
def set_limits(
    batch: Batch, index: int, kind: int, limits: tuple[float, float], lanes: tuple[int, int]
) -> None:
    """Give a neuron these bounds, and the lines that go with them, in a range of subproblems."""
    lower, upper = limits
    below, above, state = (
        _family(kind, lower, upper, 1.0),
        _family(kind, lower, upper, -1.0),
        batch.state[index],
    )
    for lane in range(lanes[0], lanes[1]):
        state[LOWER, lane], state[UPPER, lane] = lower, upper
        for part in range(5):
            state[BELOW + part, lane], state[ABOVE + part, lane] = below[part], above[part]


@kernel
def load_limits(circuit: Circuit, first: int, end: int, batch: Batch) -> None:
    """Give these neurons the circuit's own bounds in every subproblem."""
    for index in range(first, end):
        variable = circuit.variables[index]
        batch.pushed[index] = variable.imposed
        if not is_fixed(variable):
            set_limits(batch, index, variable.kind, (variable.lower, variable.upper), (0, BATCH))


@inlined
def default_mix(variable: Record) -> float:
    return (variable.upper > -variable.lower) * 1.0 if variable.kind == RELU else 0.5


@inlined
def forget_moments(batch: Batch, index: int) -> None:
    for slot in (MIX + 1, MIX + 2, PUSH + 1, PUSH + 2):
        fill(batch, index, slot, 0.0)


@inlined
def _part(state: Singles, index: int, half: int, coefficient: Vector, part: int) -> Vector:
    above, below = load(state, (index, ABOVE + part, half)), load(state, (index, BELOW + part, half))
    return where_less(coefficient, 0.0, above, below)


@inlined
def _line(state: Singles, index: int, half: int, kind: int, coefficient: Vector) -> tuple[Vector, Vector]:
    mix = load(state, (index, MIX, half))
    if kind == RELU:  # the same, without reading the parts that are zero
        below = multiply_add(
            mix, load(state, (index, BELOW + _TURN, half)), load(state, (index, BELOW, half))
        )
        slope = where_less(coefficient, 0.0, load(state, (index, ABOVE, half)), below)
        return slope, where_less(coefficient, 0.0, load(state, (index, ABOVE + _OFFSET, half)), 0.0)
    slope = mix * _part(state, index, half, coefficient, _TURN) + _part(
        state, index, half, coefficient, _SLOPE
    )
    rise = (1.0 - mix) * _part(state, index, half, coefficient, _BULGE) + _part(
        state, index, half, coefficient, _RISE
    )
    return slope, mix * rise + _part(state, index, half, coefficient, _OFFSET)


@inlined
def line_at(batch: Batch, index: int, lane: int) -> tuple[float, float]:
    """The slope and offset that one subproblem used in the last pass."""
    state, mix = batch.state[index], batch.state[index, MIX, lane]
    family = ABOVE if state[COEFFICIENT, lane] < 0 else BELOW
    rise = state[family + _RISE, lane] + (1 - mix) * state[family + _BULGE, lane]
    return state[family, lane] + mix * state[family + _TURN, lane], state[family + _OFFSET, lane] + mix * rise


@inlined
def _multiplier(variable: Record, index: int, half: int, batch: Batch) -> Vector:
    """Take the coefficient of a neuron's value, and add its line's offset to the bounds."""
    state, coefficient = batch.state, load(batch.coefficients, (index, half))
    bounds = load(batch.bounds, half)
    if is_fixed(variable):
        store(batch.bounds, half, multiply_add(coefficient, variable.low_offset, bounds))
        return coefficient * variable.low_slope
    store(state, (index, COEFFICIENT, half), coefficient)
    slope, offset = _line(state, index, half, variable.kind, coefficient)
    multiplier, gain = coefficient * slope, coefficient * offset
    if batch.pushed[index]:
        push = load(state, (index, PUSH, half))
        limit = where_less(push, 0.0, load(state, (index, LOWER, half)), load(state, (index, UPPER, half)))
        multiplier, gain = multiplier + push, gain - push * limit
    store(batch.bounds, half, bounds + multiply_add(multiplier, variable.bias, gain))
    store(batch.scales, half, multiply_add(coefficient, coefficient, load(batch.scales, half)))
    return multiplier


@kernel
def _backward(circuit: Circuit, aims: tuple[int, int], batch: Batch) -> None:
    """Each subproblem's bound, and in `batch.values` the corner that attains it."""
    batch.bounds[:] = 0
    batch.scales[:] = 0
    neurons = 1
    for number in range(len(circuit.blocks) - 1, -1, -1):
        block, activity = circuit.blocks[number], zero_like(batch.rows)
        batch.reached[number] = False
        if block.first >= aims[1]:
            continue
        for index in range(block.first, block.first + block.rows):
            a, b = load_pair(batch.coefficients, index)
            activity = activity + (absolute(a) + absolute(b)) + (batch.pushed[index] or index >= aims[0])
        if all_zero(activity):
            continue
        batch.reached[number] = True
        for index in range(block.first, block.first + block.rows):
            variable = circuit.variables[index]
            for half in (0, HALF):
                if index >= aims[0]:
                    multiplier = load(batch.state, (index, PUSH, half)) * (index < aims[1])
                    store(
                        batch.bounds, half, multiply_add(multiplier, variable.bias, load(batch.bounds, half))
                    )
                else:
                    multiplier = _multiplier(variable, index, half, batch)
                store(batch.rows, (index - block.first, half), multiplier)
            clear_pair(batch.coefficients, index)
            neurons += not variable.settled
        push_back(circuit, block, batch.rows, batch.coefficients)
    for half in (0, HALF):
        bounds = load(batch.bounds, half)
        for index in range(circuit.inputs):
            coefficient, variable = load(batch.coefficients, (index, half)), circuit.variables[index]
            corner = where_less(coefficient, 0.0, variable.upper, variable.lower)
            bounds = multiply_add(coefficient, corner, bounds)
            store(batch.values, (index, half), corner)
            store(batch.coefficients, (index, half), 0.0)
        store(batch.bounds, half, bounds)
        store(batch.scales, half, square_root(load(batch.scales, half) / neurons))


@inlined
def _adam(state: Singles, index: int, slot: int, half: int, gradient: Vector) -> Vector:
    mean = multiply_add(load(state, (index, slot + 1, half)), _MOMENTUM, gradient * (1 - _MOMENTUM))
    square = multiply_add(gradient, gradient, load(state, (index, slot + 2, half))) + 1e-30
    store(state, (index, slot + 1, half), mean)
    store(state, (index, slot + 2, half), square)
    return mean / square_root(square)


@inlined
def _improve(variable: Record, index: int, half: int, z: Vector, rate: float, batch: Batch) -> None:
    state, coefficient = batch.state, load(batch.state, (index, COEFFICIENT, half))
    mix = load(state, (index, MIX, half))
    if variable.kind == RELU:
        gradient = where_less(coefficient, 0.0, 0.0, coefficient * z)
    else:
        bend = (1.0 - 2.0 * mix) * _part(state, index, half, coefficient, _BULGE)
        turn, rise = (
            _part(state, index, half, coefficient, _TURN),
            _part(state, index, half, coefficient, _RISE),
        )
        gradient = coefficient * (turn * z + rise + bend)
    mix = multiply_add(_adam(state, index, MIX, half, gradient), rate, mix)
    store(state, (index, MIX, half), where_less(mix, 0.0, 0.0, where_less(mix, 1.0, mix, 1.0)))
    if batch.pushed[index]:
        push, over = load(state, (index, PUSH, half)), z - load(state, (index, UPPER, half))
        under = z - load(state, (index, LOWER, half))
        outside = where_less(0.0, over, over, where_less(under, 0.0, under, 0.0))
        gradient = where_less(0.0, push, over, where_less(push, 0.0, under, outside))
        scale = load(batch.scales, half) * 1.5 + absolute(push) * 0.5 + absolute(coefficient)
        moved = multiply_add(_adam(state, index, PUSH, half, gradient) * scale, rate, push)
        store(state, (index, PUSH, half), where_less(moved * push, 0.0, 0.0, moved))


@kernel
def _forward(circuit: Circuit, aims: tuple[int, int], rate: float, batch: Batch) -> None:
    """Follow the chosen lines from that corner. A z there is the gradient for its neuron's multipliers."""
    state = batch.state
    for number in range(len(circuit.blocks)):
        if not batch.reached[number]:
            continue
        block = circuit.blocks[number]
        pull_forward(circuit, block, batch.values, batch.rows)
        for index in range(block.first, block.first + block.rows):
            variable = circuit.variables[index]
            for half in (0, HALF):
                sums = load(batch.rows, (index - block.first, half))
                z = sums + variable.bias
                if index >= aims[0]:
                    store(batch.values, (index, half), z)
                elif is_fixed(variable):
                    store(
                        batch.values,
                        (index, half),
                        multiply_add(sums, variable.low_slope, variable.low_offset),
                    )
                else:
                    slope, offset = _line(
                        state, index, half, variable.kind, load(state, (index, COEFFICIENT, half))
                    )
                    store(batch.values, (index, half), multiply_add(slope, z, offset))
                    _improve(variable, index, half, z, rate, batch)


@inlined
def step(circuit: Circuit, aims: tuple[int, int], number: int, steps: int, rate: float, batch: Batch) -> None:
    """Step `number` of `steps`, after `bound`. The rate falls on the way."""
    # The moments are sums, not means, so this stands in for Adam's correction.
    correction = np.sqrt(number + 1) / (1 - _MOMENTUM ** (number + 1))
    _forward(in_singles(circuit, batch), aims, rate * correction * _FINAL_RATE ** (number / steps), batch)


@inlined
def bound(circuit: Circuit, aims: tuple[int, int], batch: Batch) -> None:
    """Set `batch.bounds` to what `certify` would nearly prove. The aims' pushes weigh their z."""
    _backward(in_singles(circuit, batch), aims, batch)


@kernel
def certify_lane(circuit: Circuit, aims: tuple[int, int], lane: int, batch: Batch, work: Workspace) -> float:
    """The rigorous bound from one subproblem's multipliers. The circuit must have its limits."""
    for index in range(circuit.inputs, aims[1]):
        variable = circuit.variables[index]
        work.slopes[index], work.pushes[index] = variable.low_slope, 0.0
        if index >= aims[0] or batch.pushed[index]:
            work.pushes[index] = batch.state[index, PUSH, lane]
        if index < aims[0] and not is_fixed(variable):
            work.slopes[index] = line_at(batch, index, lane)[0]
        if is_recording(work.journal) and index < aims[0]:
            work.slopes[index] = coarse_slope(variable, work.slopes[index])
    return certify(circuit, aims, work)[0]
