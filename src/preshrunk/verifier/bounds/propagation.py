"""Bounds on every variable of a circuit, by interval bound propagation (IBP) and by CROWN.

Rounding is paid for in advance. A pass that multiplies a row by m errs by at most |m| * rounding * size,
where size is the row's sum of |weight * value|. That is in the row's slack, and the slack is in its lines.
"""

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.problem.lowering import CONDITION, PINNED
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.crown import (
    crown_backward,
    forget_touches,
    load_block,
    load_row,
    row_bounds,
)
from preshrunk.verifier.circuits.circuit import (
    LARGEST,
    TINY,
    Circuit,
    Record,
    Span,
    Table,
    first_condition,
    group_end,
    level_end,
    refute_group,
    rounding,
)
from preshrunk.verifier.circuits.simd import LANES, absolute, item, lane, load, multiply_add, zero_like
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.recording.journal import is_recording
from preshrunk.verifier.recording.steps import coarsen

# A row that varies by no more than this many times its rounding is taken for a constant.
_CONSTANT_WIDTH = 256

OPEN, REFUTED, OVERFLOW = range(3)
# Which rows get back-substitution, after intervals.
NO_ROWS, CONDITION_ROWS, UNSTABLE_ROWS, VARYING_ROWS, ALL_ROWS = range(5)
_MOST_GATHERED = 5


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
    # Even if a split has squeezed it to a constant, since the checker substitutes through it.
    if relaxations.is_linear(kind, lower, upper):
        slope = relaxations.derivative(kind, upper)
        _set_lines(variable, (slope, 0.0), (slope, 0.0), margin)
        variable.settled = True
    elif variable.settled or relaxations.is_level(kind, lower, upper):
        _set_lines(variable, (0.0, low), (0.0, high), margin)
        variable.settled = True
    else:
        low_slope = relaxations.best_slope(kind, lower, upper, 1.0)
        high_slope = relaxations.best_slope(kind, lower, upper, -1.0)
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
def _ibp_bounds(circuit: Circuit, block: Record, radii: Table, work: Workspace) -> bool:
    """Bounds a block by intervals, sets its slack and settles its constant rows. False on an overflow."""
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
def _is_wanted(variable: Record, effort: int) -> bool:
    if variable.kind == CONDITION:
        return effort >= VARYING_ROWS or variable.lower <= 0
    if effort == VARYING_ROWS:
        return not variable.settled
    is_decided = variable.settled or relaxations.is_linear(variable.kind, variable.lower, variable.upper)
    return effort == ALL_ROWS or (effort == UNSTABLE_ROWS and not is_decided)


@kernel
def _bound_rows(circuit: Circuit, level_start: int, rows: Indices, work: Workspace) -> None:
    """Bounds up to eight rows of one level by CROWN. Each is given as 8 * block + row."""
    first = circuit.blocks[rows[0] // LANES]
    if len(rows) == first.rows and rows[0] // LANES == rows[-1] // LANES:
        load_block(circuit, first, work)
    else:
        for slot in range(len(rows)):
            load_row(circuit, circuit.blocks[rows[slot] // LANES], rows[slot] % LANES, slot, work)
    constant = crown_backward(circuit, level_start, work, False)
    forget_touches(circuit, work)
    for slot in range(len(rows)):
        variable = circuit.variables[circuit.blocks[rows[slot] // LANES].first + rows[slot] % LANES]
        lower, upper = row_bounds(variable, constant, slot)
        narrow(variable, lower, upper, work)


@inlined
def _crown_bounds(circuit: Circuit, level: Span, effort: int, work: Workspace) -> None:
    """Bounds a level by CROWN. A block that is mostly wanted goes whole, and other rows go in eights."""
    gathered, whole, count = work.indices[:LANES], work.indices[LANES : 2 * LANES], 0
    for number in range(level[0], level[1]):
        block, wanted = circuit.blocks[number], 0
        for row in range(block.rows):
            whole[row] = LANES * number + row
            wanted += _is_wanted(circuit.variables[block.first + row], effort)
        if work.stop[0]:
            return
        if wanted > _MOST_GATHERED:
            _bound_rows(circuit, level[0], whole[: block.rows], work)
            continue
        for row in range(block.rows if wanted else 0):
            gathered[count] = whole[row]
            count += _is_wanted(circuit.variables[block.first + row], effort)
            if count == LANES:
                _bound_rows(circuit, level[0], gathered, work)
                count = 0
    if count:
        _bound_rows(circuit, level[0], gathered[:count], work)


@inlined
def _any_group_is_open(circuit: Circuit) -> bool:
    """Whether any group may hold. It marks those in which one condition cannot."""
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
def propagate_bounds(circuit: Circuit, radii: Table, work: Workspace, effort: int) -> int:
    """Narrow every variable's bounds and set its lines. `radii` is shaped like the weights, or is empty."""
    margin = rounding(circuit)
    for index in range(circuit.inputs):
        if not max(-circuit.variables[index].lower, circuit.variables[index].upper) < LARGEST:
            return OVERFLOW
        _relax_input(circuit.variables[index], margin)
    start = 0
    while start < len(circuit.blocks):
        end = level_end(circuit, start)
        for number in range(start, end):
            if not _ibp_bounds(circuit, circuit.blocks[number], radii, work):
                return OVERFLOW
        if start and effort != NO_ROWS:
            _crown_bounds(circuit, (start, end), effort, work)
        last = circuit.blocks[end - 1]
        for index in range(circuit.blocks[start].first, last.first + last.rows):
            variable = circuit.variables[index]
            if variable.kind != CONDITION:
                if variable.lower > variable.upper:
                    return REFUTED
                _relax(variable, margin)
                if not variable.radius < np.inf:  # a pole, or a domain error
                    return OVERFLOW
        start = end
    return OPEN if _any_group_is_open(circuit) else REFUTED
