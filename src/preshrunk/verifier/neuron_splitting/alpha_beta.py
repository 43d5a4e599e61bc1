"""Gradient ascent on the slopes α and split multipliers β of a batch of subproblems. It only suggests.

The method is that of α-CROWN (Xu et al., 2021) and β-CROWN (Wang et al., 2021).
"""

import numpy as np

from preshrunk.verifier.bounds.convex_hull import is_plane, with_hull
from preshrunk.verifier.bounds.lagrangian import lagrangian_bound
from preshrunk.verifier.circuits.circuit import Circuit, Record, Span
from preshrunk.verifier.circuits.passes import clear_pair, load_pair, pull_forward, push_back
from preshrunk.verifier.circuits.simd import (
    Vector,
    absolute,
    all_zero,
    clip,
    load,
    multiply_add,
    square_root,
    store,
    where_less,
    zero_like,
)
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.neuron_splitting import planes
from preshrunk.verifier.neuron_splitting.batch import (
    ALPHA,
    BETA,
    COEFFICIENT,
    HALF,
    LOWER,
    PREACTIVATION,
    UPPER,
    Batch,
    Singles,
    alpha_gradient,
    in_singles,
    is_fixed,
    line,
    slope_at,
)
from preshrunk.verifier.recording.steps import off_chord
from preshrunk.verifier.tuning import FINAL_RATE, MOMENTUM


@inlined
def _width(variable: Record) -> float:
    """Betas are scaled by it, so that the units of a layer do not matter."""
    return variable.upper - variable.lower


@inlined
def _multiplier(variable: Record, index: int, half: int, batch: Batch) -> Vector:
    """Take the coefficient of a neuron's value, and add its line's offset to the bounds."""
    state, coefficient = batch.state, load(batch.coefficients, (index, half))
    bounds = load(batch.bounds, half)
    if is_fixed(variable):
        store(batch.bounds, half, multiply_add(coefficient, variable.low_offset, bounds))
        return coefficient * variable.low_slope
    store(state, (index, COEFFICIENT, half), coefficient)
    slope, offset = line(state, index, half, variable.kind, coefficient)
    multiplier, gain = coefficient * slope, coefficient * offset
    if batch.has_beta[index]:
        beta = load(state, (index, BETA, half))
        limit = where_less(beta, 0.0, load(state, (index, LOWER, half)), load(state, (index, UPPER, half)))
        multiplier, gain = multiplier + beta, gain - beta * limit
    store(batch.bounds, half, bounds + multiply_add(multiplier, variable.bias, gain))
    stake = coefficient * _width(variable)
    store(batch.scales, half, multiply_add(stake, stake, load(batch.scales, half)))
    return multiplier


@kernel
def _backward(circuit: Circuit, aims: Span, batch: Batch) -> None:
    """Each subproblem's bound, and in `batch.values` the inputs at which its gradient is taken."""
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
            activity = activity + (absolute(a) + absolute(b)) + (batch.has_beta[index] or index >= aims[0])
        if all_zero(activity):
            continue
        batch.reached[number] = True
        for index in range(block.first, block.first + block.rows):
            variable = circuit.variables[index]
            for half in (0, HALF):
                if index >= aims[0]:
                    multiplier = load(batch.state, (index, BETA, half)) * (index < aims[1])
                    store(
                        batch.bounds, half, multiply_add(multiplier, variable.bias, load(batch.bounds, half))
                    )
                else:
                    multiplier = _multiplier(variable, index, half, batch)
                store(batch.rows, (index - block.first, half), multiplier)
            clear_pair(batch.coefficients, index)
            neurons += not variable.settled
        push_back(circuit, block, batch.rows, batch.coefficients)
    planes.add_budgets(circuit, aims[0], batch)
    for half in (0, HALF):
        bounds = load(batch.bounds, half)
        for index in range(circuit.inputs):
            bounds = bounds + planes.input_term(circuit.variables[index], index, half, batch)
        store(batch.bounds, half, bounds)
        store(batch.scales, half, square_root(load(batch.scales, half) / neurons))
    planes.swap_offsets(circuit, aims[0], batch)


@inlined
def _adam(state: Singles, index: int, slot: int, half: int, gradient: Vector) -> Vector:
    mean = multiply_add(load(state, (index, slot + 1, half)), MOMENTUM, gradient * (1 - MOMENTUM))
    square = multiply_add(gradient, gradient, load(state, (index, slot + 2, half))) + 1e-30
    store(state, (index, slot + 1, half), mean)
    store(state, (index, slot + 2, half), square)
    return mean / square_root(square)


@inlined
def _update_alpha_beta(variable: Record, index: int, half: int, z: Vector, pace: float, batch: Batch) -> None:
    """One Adam step on a neuron's relaxation slope (α) and split multiplier (β), as in β-CROWN."""
    state, coefficient = batch.state, load(batch.state, (index, COEFFICIENT, half))
    store(state, (index, PREACTIVATION, half), z)
    rate = load(batch.rates, half) * pace
    turn = _adam(state, index, ALPHA, half, alpha_gradient(state, index, half, variable.kind, z))
    store(
        state,
        (index, ALPHA, half),
        clip(multiply_add(turn, rate, load(state, (index, ALPHA, half))), 0.0, 1.0),
    )
    if batch.has_beta[index]:
        beta, over = load(state, (index, BETA, half)), z - load(state, (index, UPPER, half))
        under = z - load(state, (index, LOWER, half))
        outside = where_less(0.0, over, over, where_less(under, 0.0, under, 0.0))
        gradient = where_less(0.0, beta, over, where_less(beta, 0.0, under, outside))
        scale = (
            load(batch.scales, half) * (3.0 / _width(variable)) + absolute(beta) * 0.5 + absolute(coefficient)
        )
        moved = multiply_add(_adam(state, index, BETA, half, gradient) * scale, rate, beta)
        store(state, (index, BETA, half), where_less(moved * beta, 0.0, 0.0, moved))


@kernel
def _forward(circuit: Circuit, aims: Span, pace: float, batch: Batch) -> None:
    """Follow the chosen lines from those inputs. A z there is the gradient for its neuron's multipliers."""
    state = batch.state
    if planes.are_in_use(batch):
        planes.measure_steps(circuit, batch)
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
                    slope, offset = line(
                        state, index, half, variable.kind, load(state, (index, COEFFICIENT, half))
                    )
                    store(batch.values, (index, half), multiply_add(slope, z, offset))
                    _update_alpha_beta(variable, index, half, z, pace, batch)
        planes.follow_planes(circuit, number, aims[0], batch)


@inlined
def step(circuit: Circuit, aims: Span, number: int, steps: int, batch: Batch) -> None:
    """Step `number` of `steps`, after `bound`. The rate falls on the way."""
    # The moments are sums, not means, so this stands in for Adam's correction.
    correction = np.sqrt(number + 1) / (1 - MOMENTUM ** (number + 1))
    _forward(in_singles(circuit, batch), aims, correction * FINAL_RATE ** (number / steps), batch)


@inlined
def bound(circuit: Circuit, aims: Span, batch: Batch) -> None:
    """Set `batch.bounds` to what `lagrangian_bound` would nearly prove. The aims' betas weigh their z."""
    _backward(in_singles(circuit, batch), aims, batch)


@kernel
def prove_lane(circuit: Circuit, aims: Span, lane: int, batch: Batch, work: Workspace) -> float:
    """The rigorous bound from one subproblem's multipliers. The circuit must have its limits."""
    for index in range(circuit.inputs, aims[1]):
        variable = circuit.variables[index]
        work.slopes[index], work.betas[index] = variable.low_slope, 0.0
        if index >= aims[0] or batch.has_beta[index]:
            work.betas[index] = batch.state[index, BETA, lane]
        if index < aims[0] and not is_fixed(variable):
            work.slopes[index] = slope_at(batch, index, lane)
            if is_plane(variable):
                work.slopes[index] = off_chord(variable, work.slopes[index])
    proved = lagrangian_bound(circuit, aims, work)[0]
    return with_hull(circuit, aims[0], proved, work) if planes.are_in_use(batch) else proved
