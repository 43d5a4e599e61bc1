"""The hull's planes in the ascent: what `convex_hull.py` will lagrangian_bound, estimated for a whole batch.

The best slope of a plane has a closed form once it is known how the inputs lean, so it needs no gradient.
"""

from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.convex_hull import is_plane
from preshrunk.verifier.circuits.circuit import Circuit, Record, with_weights
from preshrunk.verifier.circuits.passes import clear_pair, pull_forward, push_back
from preshrunk.verifier.circuits.simd import Vector, absolute, clip, load, multiply_add, store, where_less
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.neuron_splitting.batch import (
    ALPHA,
    COEFFICIENT,
    HALF,
    LEAN,
    LOWER,
    UPPER,
    UPPER_OFFSET,
    UPPER_SLOPE,
    Batch,
    Singles,
)

_TINY = 1e-30
_FULL_RATE = 0.25
_STEEPNESS = 10  # an input reaches its end once its coefficient is a tenth over its budget


@inlined
def are_in_use(batch: Batch) -> bool:
    return len(batch.magnitudes) > 0


@inlined
def _has_planes(circuit: Circuit, number: int, first_aim: int, batch: Batch) -> bool:
    return batch.reached[number] and batch.has_planes[number] and circuit.blocks[number].first < first_aim


@inlined
def _freedom(state: Singles, index: int, half: int) -> Vector:
    """How far each weight's slope may be from the line's. It is 0 for a ReLU that is decided."""
    slope = load(state, (index, UPPER_SLOPE, half))
    return where_less(slope, 0.5, slope, 1.0 - slope)


@inlined
def _negative_part(state: Singles, index: int, half: int) -> Vector:
    coefficient = load(state, (index, COEFFICIENT, half))
    return where_less(coefficient, 0.0, coefficient, 0.0)


@inlined
def _set_slope(state: Singles, index: int, half: int, slope: Vector) -> None:
    """Sets a plane's slope, in the subproblems that leave its ReLU unstable."""
    lower, upper = load(state, (index, LOWER, half)), load(state, (index, UPPER, half))
    store(state, (index, UPPER_SLOPE, half), where_less(lower, 0.0, where_less(0.0, upper, slope, 0.0), 1.0))


@kernel
def start_slopes(circuit: Circuit, first_aim: int, batch: Batch) -> None:
    """Starts the planes' slopes from α, which holds them between ascents, or else from the chords."""
    state = batch.state
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        if not batch.has_planes[number] or block.first >= first_aim:
            continue
        for index in range(block.first, block.first + block.rows):
            variable = circuit.variables[index]
            if is_plane(variable):
                chord = relaxations.chord(variable.kind, variable.lower, variable.upper)
                for half in (0, HALF):
                    alpha = load(state, (index, ALPHA, half))
                    _set_slope(state, index, half, where_less(0.0, alpha * (1.0 - alpha), alpha, chord))


@kernel
def add_budgets(circuit: Circuit, first_aim: int, batch: Batch) -> None:
    """How much of each input's coefficient the planes can cancel."""
    for number in range(len(circuit.blocks)):
        if not _has_planes(circuit, number, first_aim, batch):
            continue
        block = circuit.blocks[number]
        for row in range(block.rows):
            index = block.first + row
            clear_pair(batch.rows, row)
            if is_plane(circuit.variables[index]):
                for half in (0, HALF):
                    freedom = _freedom(batch.state, index, half) * _negative_part(batch.state, index, half)
                    store(batch.rows, (row, half), 0.0 - freedom)
        push_back(with_weights(circuit, batch.magnitudes), block, batch.rows, batch.budgets)


@inlined
def input_term(variable: Record, index: int, half: int, batch: Batch) -> Vector:
    """An input's term of the bound. It also sets the input's lean and its value."""
    coefficient, budget = load(batch.coefficients, (index, half)), load(batch.budgets, (index, half))
    wanted = (-2 * _TINY - coefficient) / (budget + _TINY)  # with neither, it takes its lower end
    lean = clip(wanted, -1.0, 1.0)
    step = clip((wanted - lean) * _STEEPNESS, -1.0, 1.0)
    store(batch.leans, (index, half), lean * variable.radius)
    store(batch.values, (index, half), multiply_add(step, variable.radius, variable.centre))
    store(batch.coefficients, (index, half), 0.0)
    store(batch.budgets, (index, half), 0.0)
    return coefficient * variable.centre - absolute(multiply_add(lean, budget, coefficient)) * variable.radius


@kernel
def swap_offsets(circuit: Circuit, first_aim: int, batch: Batch) -> None:
    """Give the bounds the planes' offsets, in place of those that the backward pass took."""
    state = batch.state
    for number in range(len(circuit.blocks)):
        if not _has_planes(circuit, number, first_aim, batch):
            continue
        block = circuit.blocks[number]
        pull_forward(circuit, block, batch.leans, batch.rows)
        for index in range(block.first, block.first + block.rows):
            if not is_plane(circuit.variables[index]):
                continue
            for half in (0, HALF):
                lean = load(batch.rows, (index - block.first, half))
                slope, shift = load(state, (index, UPPER_SLOPE, half)), lean * _freedom(state, index, half)
                off = 0.0 - multiply_add(slope, load(state, (index, LOWER, half)), shift)
                on = multiply_add(1.0 - slope, load(state, (index, UPPER, half)), shift)
                offset = where_less(off, on, on, off)
                change = offset - load(state, (index, UPPER_OFFSET, half))
                bounds = multiply_add(_negative_part(state, index, half), change, load(batch.bounds, half))
                store(batch.bounds, half, bounds)
                store(state, (index, UPPER_OFFSET, half), offset)
                store(state, (index, LEAN, half), lean)


@kernel
def measure_steps(circuit: Circuit, batch: Batch) -> None:
    """Before the forward pass: each input's distance from its centre takes the place of its lean."""
    for index in range(circuit.inputs):
        for half in (0, HALF):
            step = load(batch.values, (index, half)) - circuit.variables[index].centre
            store(batch.leans, (index, half), absolute(step))


@inlined
def _balanced_slope(variable: Record, lean: Vector) -> Vector:
    """The slope at which a plane's two offsets are equal. It then touches the ReLU where it leans."""
    z = lean + (variable.lower + variable.upper) / 2
    far_end = where_less(z, 0.0, variable.upper, variable.lower)
    freedom = far_end * 0.5 / (far_end - z)
    return where_less(z, 0.0, freedom, 1.0 - freedom)


@inlined
def follow_planes(circuit: Circuit, number: int, first_aim: int, batch: Batch) -> None:
    """Lower a block's values from its lines to its planes. Then give each plane its next slope."""
    if not _has_planes(circuit, number, first_aim, batch):
        return
    block, state = circuit.blocks[number], batch.state
    pull_forward(with_weights(circuit, batch.magnitudes), block, batch.leans, batch.rows)
    for index in range(block.first, block.first + block.rows):
        variable = circuit.variables[index]
        if not is_plane(variable):
            continue
        for half in (0, HALF):
            coefficient = load(state, (index, COEFFICIENT, half))
            drop = load(batch.rows, (index - block.first, half)) * _freedom(state, index, half)
            value = load(batch.values, (index, half)) - where_less(coefficient, 0.0, drop, 0.0)
            store(batch.values, (index, half), value)
            # It moves with the rate, so that halving the rate of an ascent that overshoots also calms this.
            old, share = load(state, (index, UPPER_SLOPE, half)), load(batch.rates, half) / _FULL_RATE
            change = _balanced_slope(variable, load(state, (index, LEAN, half))) - old
            slope = multiply_add(change, clip(share, 0.0, 1.0), old)
            _set_slope(state, index, half, slope)
            alpha = where_less(coefficient, 0.0, slope, load(state, (index, ALPHA, half)))
            store(state, (index, ALPHA, half), alpha)
