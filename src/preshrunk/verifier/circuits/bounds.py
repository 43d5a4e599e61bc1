"""Bounds on every variable of a circuit, by intervals and by back-substitution (CROWN).

Rounding is paid for in advance. A pass that multiplies a row by m errs by at most |m| * rounding * size,
where size is the row's sum of |weight * value|. That is in the row's slack, and the slack is in its lines.
"""

import numpy as np

from preshrunk.model.lowering import CONDITION, PINNED
from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.circuit import (
    LARGEST,
    TINY,
    Circuit,
    Record,
    Table,
    first_condition,
    group_end,
    refute_group,
    rounding,
)
from preshrunk.verifier.circuits.jit import entry_point, inlined, kernel
from preshrunk.verifier.circuits.journal import is_recording
from preshrunk.verifier.circuits.passes import Pair, clear_pair, load_pair, push_back, store_pair, zero_pair
from preshrunk.verifier.circuits.recording import (
    coarsen,
)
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

# A row that varies by no more than this many times its rounding is taken for a constant.
_CONSTANT_WIDTH = 256

OPEN, REFUTED, OVERFLOW = range(3)
# Which blocks get back-substitution, after intervals.
NO_BLOCKS, UNDECIDED_BLOCKS, ALL_BLOCKS = range(3)


@inlined
def is_kept(variable: Record) -> bool:
    """Whether condensing keeps it as a variable."""
    if variable.kind == CONDITION:
        return variable.lower <= 0
    return variable.imposed or not variable.settled


@inlined
def _set_range(variable: Record, low: float, high: float, margin: float) -> None:
    variable.centre = (low + high) / 2
    variable.radius = (high - low) / 2 + margin * (abs(low) + abs(high))


@inlined
def _set_lines(variable: Record, low: tuple[float, float], high: tuple[float, float], margin: float) -> None:
    """Restate two (slope, offset) lines in z as lines in the weighted sum, which lacks bias and error."""
    variable.low_slope, variable.high_slope = low[0], high[0]
    variable.low_offset = (
        low[0] * variable.bias + low[1] - (abs(low[0]) * variable.slack + margin * abs(low[1]))
    )
    variable.high_offset = (
        high[0] * variable.bias + high[1] + (abs(high[0]) * variable.slack + margin * abs(high[1]))
    )


@inlined
def _relax_input(variable: Record, margin: float) -> None:
    _set_range(variable, variable.lower, variable.upper, margin)
    _set_lines(variable, (0.0, variable.lower), (0.0, variable.upper), margin)
    variable.settled = variable.kind == PINNED


@inlined
def _relax(variable: Record, margin: float) -> None:
    kind, lower, upper = variable.kind, variable.lower, variable.upper
    low, high = relaxations.value_range(kind, lower, upper)
    _set_range(variable, low, high, margin)
    if variable.settled:
        _set_lines(variable, (0.0, low), (0.0, high), margin)
    elif relaxations.is_linear(kind, lower, upper):
        slope = relaxations.derivative(kind, upper)
        _set_lines(variable, (slope, 0.0), (slope, 0.0), margin)
        variable.settled = True
    else:
        low_slope, high_slope = (
            relaxations.best_slope(kind, lower, upper, 1.0),
            relaxations.best_slope(kind, lower, upper, -1.0),
        )
        low = relaxations.lowest(kind, lower, upper, 1.0, low_slope)
        high = -relaxations.lowest(kind, lower, upper, -1.0, -high_slope)
        _set_lines(variable, (low_slope, low), (high_slope, high), margin)


@inlined
def narrow(variable: Record, lower: float, upper: float, work: Workspace) -> None:
    if is_recording(work.journal) and variable.kind != CONDITION:
        lower, upper = coarsen(variable, lower, upper)
    # An overflow on the way leaves an infinity or a NaN, and neither passes these tests.
    if variable.lower < lower < np.inf:
        variable.lower = lower
    if -np.inf < upper < variable.upper:
        variable.upper = upper


@inlined
def _bound_by_intervals(circuit: Circuit, block: Record, radii: Table, work: Workspace) -> bool:
    """Also sets each row's slack, and settles the constant ones. False if a row is too large to bound."""
    centre = radius = size = error = zero_like(radii)
    for entry in range(block.start, block.stop):
        source = circuit.variables[item(circuit.columns, entry)]
        weights, reach = load(circuit.weights, (entry, 0)), abs(source.centre) + source.radius
        centre = multiply_add(weights, source.centre, centre)
        radius = multiply_add(absolute(weights), source.radius, radius)
        size = multiply_add(absolute(weights), reach, size)
        if len(radii):
            error = multiply_add(load(radii, (entry, 0)), reach, error)
    margin = rounding(circuit)
    for row in range(block.rows):
        variable = circuit.variables[block.first + row]
        row_size, row_error = lane(size, row) + abs(variable.bias), lane(error, row) + variable.error
        if not row_size + row_error < LARGEST:
            return False
        variable.slack = row_error + margin * (row_size + row_error) + TINY
        middle, reach = lane(centre, row) + variable.bias, lane(radius, row) + variable.slack
        narrow(variable, middle - reach, middle + reach, work)
        variable.settled = variable.upper - variable.lower <= _CONSTANT_WIDTH * (margin * row_size + TINY)
    return True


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
def substitute(circuit: Circuit, blocks: int, work: Workspace, spare_kept: bool) -> Pair:
    """Lower bounds on the sixteen linear forms in `work.coefficients`, which read the first `blocks` blocks.

    With `spare_kept`, the terms of kept variables stay in `work.coefficients` and out of the bounds.
    """
    table, constant = work.coefficients, zero_pair(work.rows)
    for index in range(blocks - 1, -1, -1):
        block, activity = circuit.blocks[index], zero_like(table)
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
            push_back(circuit, block, work.rows, table)
    for index in range(circuit.inputs):
        if not (spare_kept and is_kept(circuit.variables[index])):
            _, constant = _replace_by_lines(circuit.variables[index], load_pair(table, index), constant)
            clear_pair(table, index)
    return constant


@inlined
def row_bounds(variable: Record, constant: Pair, row: int) -> tuple[float, float]:
    """Bounds on z, from `substitute` on its row and on the negative of it."""
    low, high = lane(constant[0], row), -lane(constant[1], row)
    return low + variable.bias - variable.slack, high + variable.bias + variable.slack


@inlined
def _bound_by_substitution(circuit: Circuit, index: int, work: Workspace) -> None:
    block = circuit.blocks[index]
    for entry in range(block.start, block.stop):
        weights = load(circuit.weights, (entry, 0))
        store_pair(work.coefficients, item(circuit.columns, entry), (weights, 0.0 - weights))
    while index > 0 and circuit.blocks[index - 1].level == block.level:
        index -= 1
    constant = substitute(circuit, index, work, False)
    for row in range(block.rows):
        variable = circuit.variables[block.first + row]
        lower, upper = row_bounds(variable, constant, row)
        narrow(variable, lower, upper, work)


@inlined
def _is_undecided(circuit: Circuit, block: Record) -> bool:
    for index in range(block.first, block.first + block.rows):
        variable = circuit.variables[index]
        if variable.kind == CONDITION and variable.lower <= 0:
            return True
        if not (variable.settled or relaxations.is_linear(variable.kind, variable.lower, variable.upper)):
            return True
    return False


@inlined
def _any_group_is_open(circuit: Circuit) -> bool:
    """Also marks the groups in which one condition cannot hold."""
    first, any_open = first_condition(circuit), False
    while first < len(circuit.variables):
        end, is_open = group_end(circuit, first), True
        for index in range(first, end):
            is_open &= not circuit.variables[index].lower > 0
        if not is_open:
            refute_group(circuit, first, end)
        first, any_open = end, any_open or is_open
    return any_open


@entry_point
def tighten(circuit: Circuit, radii: Table, work: Workspace, effort: int) -> int:
    """Narrow every variable's bounds and set its lines. `radii` is shaped like the weights, or is empty."""
    margin = rounding(circuit)
    for index in range(circuit.inputs):
        if not max(-circuit.variables[index].lower, circuit.variables[index].upper) < LARGEST:
            return OVERFLOW
        _relax_input(circuit.variables[index], margin)
    for index in range(len(circuit.blocks)):
        block = circuit.blocks[index]
        if not _bound_by_intervals(circuit, block, radii, work):
            return OVERFLOW
        wanted = effort == ALL_BLOCKS or (effort == UNDECIDED_BLOCKS and _is_undecided(circuit, block))
        if wanted and block.level != circuit.blocks[0].level and not work.stop[0]:
            _bound_by_substitution(circuit, index, work)
        for place in range(block.first, block.first + block.rows):
            variable = circuit.variables[place]
            if variable.kind != CONDITION:
                if variable.lower > variable.upper:
                    return REFUTED
                _relax(variable, margin)
    return OPEN if _any_group_is_open(circuit) else REFUTED
