"""CROWN (Zhang et al., 2018): bounds eight rows by replacing each variable with one of its lines, backwards.

The rows are loaded into `work.coefficients`, and their negatives beside them. In a convolutional network they
reach few of the variables, so `work.touched` says where to look.
"""

from preshrunk.verifier.circuits.circuit import Circuit, Record, is_kept
from preshrunk.verifier.circuits.passes import Pair, clear_pair, load_pair, push_back, store_pair, zero_pair
from preshrunk.verifier.circuits.simd import (
    LANES,
    absolute,
    all_zero,
    item,
    lane,
    load,
    multiply_add,
    where_less,
    zero_like,
)
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined, kernel


@inlined
def is_touched(index: int, work: Workspace) -> bool:
    return item(work.touched, index // LANES)


@inlined
def forget_touches(circuit: Circuit, work: Workspace) -> None:
    """Clears `work.touched`, once no coefficient is left."""
    for chunk in range(len(circuit.variables) // LANES + 1):
        work.touched[chunk] = False


@inlined
def _touch_columns(circuit: Circuit, block: Record, work: Workspace) -> None:
    if 4 * (block.stop - block.start) > block.first:
        for chunk in range(block.first // LANES + 1):
            work.touched[chunk] = True
    else:
        for entry in range(block.start, block.stop):
            work.touched[item(circuit.columns, entry) >> 3] = True


@inlined
def load_block(circuit: Circuit, block: Record, work: Workspace) -> None:
    _touch_columns(circuit, block, work)
    for entry in range(block.start, block.stop):
        weights = load(circuit.weights, (entry, 0))
        store_pair(work.coefficients, item(circuit.columns, entry), (weights, 0.0 - weights))


@inlined
def load_row(circuit: Circuit, block: Record, row: int, slot: int, work: Workspace) -> None:
    _touch_columns(circuit, block, work)
    for entry in range(block.start, block.stop):
        coefficients = work.coefficients[item(circuit.columns, entry)]
        weight = item(circuit.weights, (entry, row))
        coefficients[slot], coefficients[LANES + slot] = weight, -weight


@inlined
def _replace_by_lines(variable: Record, coefficients: Pair, constant: Pair) -> tuple[Pair, Pair]:
    """Bound coefficient * value from below: the multipliers of the variable's row, and the new constant."""
    a, b = coefficients
    low, high = variable.low_offset, variable.high_offset
    constant = (
        multiply_add(a, where_less(a, 0.0, high, low), constant[0]),
        multiply_add(b, where_less(b, 0.0, high, low), constant[1]),
    )
    low, high = variable.low_slope, variable.high_slope
    return (a * where_less(a, 0.0, high, low), b * where_less(b, 0.0, high, low)), constant


@kernel
def crown_backward(circuit: Circuit, blocks: int, work: Workspace, spare_kept: bool) -> Pair:
    """Lower bounds on the sixteen loaded forms, which read the first `blocks` blocks.

    With `spare_kept`, the terms of kept variables stay in `work.coefficients` and out of the bounds.
    """
    table, constant = work.coefficients, zero_pair(work.rows)
    for number in range(blocks - 1, -1, -1):
        block, activity = circuit.blocks[number], zero_like(table)
        if not (is_touched(block.first, work) or is_touched(block.first + block.rows - 1, work)):
            continue
        for row in range(LANES):
            multipliers, place = zero_pair(table), block.first + row
            if row < block.rows and not (spare_kept and is_kept(circuit.variables[place])):
                multipliers, constant = _replace_by_lines(
                    circuit.variables[place], load_pair(table, place), constant
                )
                clear_pair(table, place)
                activity = activity + (absolute(multipliers[0]) + absolute(multipliers[1]))
            store_pair(work.rows, row, multipliers)
        if not all_zero(activity):
            _touch_columns(circuit, block, work)
            push_back(circuit, block, work.rows, table)
    for index in range(circuit.inputs):
        if is_touched(index, work) and not (spare_kept and is_kept(circuit.variables[index])):
            _, constant = _replace_by_lines(circuit.variables[index], load_pair(table, index), constant)
            clear_pair(table, index)
    return constant


@inlined
def row_bounds(variable: Record, constant: Pair, slot: int) -> tuple[float, float]:
    """Bounds on the z whose row was loaded into this slot, from what `crown_backward` gave."""
    low, high = lane(constant[0], slot), -lane(constant[1], slot)
    return low + variable.bias - variable.slack, high + variable.bias + variable.slack
