"""A better bound where ReLUs read only inputs: planes from their hull over the box, in place of a line.

A line above a ReLU gives each weight the same slope s. A plane may give each its own, within min(s, 1 - s) of
that. This freedom cancels part of the inputs' coefficients, and so of what the box costs the bound.
The hull is that of Anderson et al. (2020).
"""

from preshrunk.problem.lowering import RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import LARGEST, TINY, Circuit, Record, rounding
from preshrunk.verifier.circuits.simd import (
    absolute,
    all_zero,
    item,
    lane,
    load,
    multiply_add,
    store,
    total,
    where_less,
    zero_like,
)
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.tuning import MOST_IN_ONE_INPUT

# A plane's offset pays once for the error of its row, and then for the rounding of four sums over that row.
_SLACKS = 4


def choose_planes(full: Circuit) -> None:
    """Give a plane to each unstable ReLU of a tightened circuit that reads only inputs, and gains by it."""
    _mark_rows(full, MOST_IN_ONE_INPUT)


@entry_point
def _mark_rows(full: Circuit, most: float) -> None:
    for number in range(len(full.blocks)):
        block = full.blocks[number]
        sums = largest = zero_like(full.weights)
        for entry in range(block.start, block.stop):
            column = item(full.columns, entry)
            if column >= full.inputs:
                break
            sizes = absolute(load(full.weights, (entry, 0))) * full.variables[column].radius
            sums, largest = sums + sizes, where_less(largest, sizes, sizes, largest)
        else:
            for row in range(block.rows):
                variable = full.variables[block.first + row]
                is_spread = lane(largest, row) < most * lane(sums, row)
                variable.has_plane = variable.kind == RELU and is_spread and not variable.settled


@inlined
def is_plane(variable: Record) -> bool:
    """A target's circuit turns neurons into conditions."""
    return variable.has_plane and variable.kind == RELU and not variable.settled


@inlined
def _multiplier(index: int, work: Workspace) -> float:
    return work.sensitivities[index] * work.slopes[index] + work.betas[index]


@inlined
def _load_freedoms(circuit: Circuit, block: Record, first_aim: int, work: Workspace) -> bool:
    """Into `work.rows`: each row's |coefficient| * min(s, 1 - s). False if none has any."""
    store(work.rows, (0, 0), 0.0)
    for index in range(block.first, min(block.first + block.rows, first_aim)):
        variable = circuit.variables[index]
        if is_plane(variable) and variable.lower < 0 < variable.upper:
            multiplier = _multiplier(index, work)
            freedom = min(-multiplier, multiplier - work.sensitivities[index])
            work.rows[0, index - block.first] = freedom if freedom > 0 else 0.0
    return not all_zero(load(work.rows, (0, 0)))


@inlined
def _lean_inputs(circuit: Circuit, work: Workspace) -> float:
    """Spend each input's budget against its coefficient. Leaves in `work.values` how far it leans."""
    gain = 0.0
    for index in range(circuit.inputs):
        variable, coefficient = circuit.variables[index], work.sensitivities[index]
        budget = total(load(work.coefficients, (index, 0)))
        store(work.coefficients, (index, 0), 0.0)
        share = min(abs(coefficient) / budget, 1.0) if budget > 0 else 0.0
        work.values[index] = variable.radius * (share if coefficient < 0 else -share)
        reach = variable.upper - variable.centre if coefficient < 0 else variable.centre - variable.lower
        gain += share * budget * reach
    return gain


@inlined
def _swap_offsets(circuit: Circuit, block: Record, work: Workspace) -> tuple[float, float]:
    """What the planes' offsets add to the bound in place of the lines', and the size of those terms."""
    centres = radii = leans = zero_like(work.rows)
    for entry in range(block.start, block.stop):
        column, weights = item(circuit.columns, entry), load(circuit.weights, (entry, 0))
        centres = multiply_add(weights, circuit.variables[column].centre, centres)
        radii = multiply_add(absolute(weights), circuit.variables[column].radius, radii)
        leans = multiply_add(weights, item(work.values, column), leans)
    gain = size = 0.0
    for row in range(block.rows):
        index, freedom = block.first + row, work.rows[0, row]
        if freedom > 0:
            variable, coefficient = circuit.variables[index], work.sensitivities[index]
            multiplier, centre = _multiplier(index, work), lane(centres, row) + variable.bias
            # The term is concave, so its minimum is that of its piece where the ReLU is off, or is on.
            off = -multiplier * (centre - lane(radii, row)) + freedom * lane(leans, row)
            on = (coefficient - multiplier) * (centre + lane(radii, row)) - freedom * lane(leans, row)
            plane = min(off, on) + _SLACKS * coefficient * variable.slack
            line = relaxations.lowest(RELU, variable.lower, variable.upper, coefficient, multiplier)
            gain, size = gain + (plane - line), size + abs(off) + abs(on) + abs(line)
    return gain, size


@kernel
def with_hull(circuit: Circuit, first_aim: int, bound: float, work: Workspace) -> float:
    """The bound that `lagrangian_bound` has just given, raised if the planes allow."""
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        if _load_freedoms(circuit, block, first_aim, work):
            freedoms = load(work.rows, (0, 0))
            for entry in range(block.start, block.stop):
                place, sizes = (item(circuit.columns, entry), 0), absolute(load(circuit.weights, (entry, 0)))
                store(work.coefficients, place, multiply_add(sizes, freedoms, load(work.coefficients, place)))
    gain = _lean_inputs(circuit, work)
    size = abs(gain) + abs(bound)
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        if _load_freedoms(circuit, block, first_aim, work):
            more, terms = _swap_offsets(circuit, block, work)
            gain, size = gain + more, size + terms
    raised = bound + (gain - rounding(circuit) * size - TINY)
    return raised if bound < raised < LARGEST else bound
