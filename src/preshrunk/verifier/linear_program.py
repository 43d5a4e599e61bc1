"""The linear relaxation of a circuit, posed for the simplex, and its solution read back as multipliers.

Each neuron's value is its chord plus one noise that spans the band around the chord. Cuts along the tangents
at both ends trim the band, which for a ReLU leaves the triangle.
"""

import numpy as np

from preshrunk.verifier import relaxations
from preshrunk.verifier.circuit import CONDITION, Circuit, Record
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.passes import block_product
from preshrunk.verifier.simd import LANES, absolute, item, lane, load, multiply_add, spread, store, total
from preshrunk.verifier.simplex import Program, minimise, padded
from preshrunk.verifier.workspace import Workspace


@inlined
def _add_cut(
    program: Program, cuts: int, row: int, terms: tuple[float, float, float, float], scale: float
) -> int:
    cut = program.cuts[cuts]
    cut.row = row
    cut.on_z, cut.on_noise, cut.on_t, cut.constant = terms
    cut.priority = 1 / scale
    return cuts + 1


@inlined
def _band(variable: Record) -> tuple[float, float, float]:
    """Slope, centre and radius: the value lies within slope * z + centre ± radius."""
    kind, lower, upper = variable.kind, variable.lower, variable.upper
    slope = relaxations.chord(kind, lower, upper)
    low = relaxations.lowest(kind, lower, upper, 1.0, slope)
    high = -relaxations.lowest(kind, lower, upper, -1.0, -slope)
    return slope, (low + high) / 2, (high - low) / 2 + abs(slope) * variable.slack


@inlined
def _add_neuron_cuts(
    program: Program, cuts: int, row: int, variable: Record, band: tuple[float, float, float]
) -> int:
    kind, lower, upper, slack = variable.kind, variable.lower, variable.upper, variable.slack
    slope, centre, radius = band
    if not variable.settled:
        for end, towards_inside in ((lower, 1.0), (upper, -1.0)):
            tangent = relaxations.derivative(kind, end)
            side = 1.0 if (slope - tangent) * towards_inside > 0 else -1.0
            offset = relaxations.lowest(kind, lower, upper, side, side * tangent) - abs(tangent) * slack
            terms = (side * (slope - tangent), side * radius, 0.0, side * centre - offset)
            cuts = _add_cut(program, cuts, row, terms, radius)
    if variable.imposed:
        reach = (upper - lower) / 4 + slack
        cuts = _add_cut(program, cuts, row, (1.0, 0.0, 0.0, slack - lower), reach)
        cuts = _add_cut(program, cuts, row, (-1.0, 0.0, 0.0, slack + upper), reach)
    return cuts


@inlined
def _generate_rows(circuit: Circuit, block: Record, program: Program, noises: int, width: int) -> None:
    """The generators of the block's z, from those of the values that it reads, which are in the second half."""
    table, values, weights = program.generators, len(circuit.variables), circuit.weights
    for row in range(0, block.rows, 4):
        first = block.start
        for start in range(0, width, LANES):
            while first < block.stop and item(circuit.columns, first) < start:
                first += 1
            a = b = c = d = spread(0.0)
            for entry in range(first, block.stop):
                source = load(table, (0, (values + item(circuit.columns, entry)) * width + start))
                a = multiply_add(item(weights, (entry, row)), source, a)
                b = multiply_add(item(weights, (entry, row + 1)), source, b)
                c = multiply_add(item(weights, (entry, row + 2)), source, c)
                d = multiply_add(item(weights, (entry, row + 3)), source, d)
            for offset, sums in enumerate((a, b, c, d)):
                if row + offset < block.rows:
                    store(table, (0, (block.first + row + offset) * width + start), sums)


@inlined
def _generate_value(
    program: Program, rows: int, row: int, band: tuple[float, float, float], width: int
) -> None:
    slope, centre, radius = band
    for start in range(0, width, LANES):
        store(
            program.generators,
            (0, (rows + row) * width + start),
            load(program.generators, (0, row * width + start)) * slope,
        )
    program.generators[0, (rows + row) * width + row] = radius
    program.centres[rows + row] = slope * program.centres[row] + centre


@kernel
def pose(circuit: Circuit, noises: int, program: Program) -> int:
    """Fill in the generators and the neurons' cuts, which all groups share. Gives the number of cuts."""
    rows, width, cuts = len(circuit.variables), padded(noises + 1), 0
    for row in range(circuit.inputs):
        for start in range(0, width, LANES):
            store(program.generators, (0, row * width + start), 0.0)
        variable = circuit.variables[row]
        program.centres[row] = 0.0
        _generate_value(program, rows, row, (0.0, variable.centre, variable.radius), width)
    for index in range(len(circuit.blocks)):
        block = circuit.blocks[index]
        _generate_rows(circuit, block, program, noises, width)
        centres = block_product(circuit, block, program.centres[rows:])
        for row in range(block.first, block.first + block.rows):
            variable = circuit.variables[row]
            program.centres[row] = lane(centres, row - block.first) + variable.bias
            if variable.kind != CONDITION:
                band = _band(variable)
                _generate_value(program, rows, row, band, width)
                cuts = _add_neuron_cuts(program, cuts, row, variable, band)
    return cuts


@inlined
def reach_of(program: Program, row: int, width: int) -> float:
    sums = spread(0.0)
    for start in range(0, width, LANES):
        sums = sums + absolute(load(program.generators, (0, row * width + start)))
    return total(sums)


@kernel
def suggest_multipliers(
    circuit: Circuit, noises: int, cuts: int, group: tuple[int, int], program: Program, work: Workspace
) -> int:
    """Minimise the group's largest condition. Leaves the best inputs in `work.values`; gives the steps taken."""
    width, best, best_bound, scale, slack = padded(noises + 1), cuts, -np.inf, 0.0, 0.0
    for row in range(group[0], group[1]):
        reach = reach_of(program, row, width) + circuit.variables[row].slack
        if program.centres[row] - reach > best_bound:
            best, best_bound, scale = cuts, program.centres[row] - reach, reach
        slack = max(slack, circuit.variables[row].slack)
        cuts = _add_cut(
            program, cuts, row, (-1.0, 0.0, 1.0, circuit.variables[row].slack), reach * work.knobs[2]
        )
    if work.knobs[3] > 0:
        first = np.int64(program.cuts[best].row)
        for index in range(cuts - (group[1] - group[0])):
            cut = program.cuts[index]
            cost = abs(program.generators[0, first * width + np.int64(cut.row)]) / scale
            cut.priority = (cost + work.knobs[3]) / (
                abs(cut.on_noise)
                if cut.on_noise != 0
                else (circuit.variables[cut.row].upper - circuit.variables[cut.row].lower) / 4
            )
    limit = int(work.knobs[4] * noises + work.knobs[5])
    steps = minimise(program, (group[1], noises, cuts), best, 1e-9 * scale, limit, work.knobs)
    work.multipliers[: len(circuit.variables)] = 0.0
    for index in range(cuts):
        cut = program.cuts[index]
        work.multipliers[cut.row] -= cut.dual * cut.on_z
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        x = variable.centre + variable.radius * program.solution[index]
        work.values[index] = min(max(x, variable.lower), variable.upper)
    return steps
