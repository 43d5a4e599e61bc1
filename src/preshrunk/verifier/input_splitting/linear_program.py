"""The linear relaxation of a condensed circuit, posed for the simplex and read back as multipliers.

Each input is one noise. Each neuron's value is its chord plus one noise that spans the band around the chord.
Cuts along the tangents at both ends trim the band, which for a ReLU leaves the triangle. The program's rows
are the variables after the inputs.
"""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Record
from preshrunk.verifier.circuits.passes import block_product
from preshrunk.verifier.circuits.simd import (
    LANES,
    absolute,
    aligned_empty,
    item,
    lane,
    load,
    multiply_add,
    store,
    total,
    zero_like,
)
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.input_splitting.simplex import SimplexProgram, minimise, new_program, width_for
from preshrunk.verifier.jit import inlined, kernel


class Relaxation(NamedTuple):
    program: SimplexProgram
    value_generators: Floats  # as the program's generators, for each neuron's value
    value_centres: Floats  # [variable]


def new_relaxation(inputs: int, rows: int) -> Relaxation:
    program = new_program(rows, inputs + rows)
    return Relaxation(program, aligned_empty(*program.generators.shape), np.zeros(inputs + rows))


@inlined
def _add_cut(
    program: SimplexProgram,
    cuts: int,
    place: tuple[int, int],
    terms: tuple[float, float, float, float],
    scale: float,
) -> int:
    """Adds a cut in units of `scale`, so that the simplex can compare cuts from different layers."""
    cut, factor = program.cuts[cuts], 1 / scale
    cut.row, cut.noise = place
    cut.on_z, cut.on_noise = terms[0] * factor, terms[1] * factor
    cut.on_t, cut.constant = terms[2] * factor, terms[3] * factor
    return cuts + 1


@inlined
def _pose_neuron(
    circuit: Circuit, index: int, relaxation: Relaxation, width: int, cuts: int, work: Workspace
) -> int:
    program, variable, row = relaxation.program, circuit.variables[index], index - circuit.inputs
    kind, lower, upper, slack = variable.kind, variable.lower, variable.upper, variable.slack
    slope = work.slopes[index] = relaxations.chord(kind, lower, upper)
    low, high = relaxations.band(kind, lower, upper, slope)
    centre, radius = (low + high) / 2, (high - low) / 2 + abs(slope) * slack
    for start in range(0, width, LANES):
        store(relaxation.value_generators, (row, start), load(program.generators, (row, start)) * slope)
    relaxation.value_generators[row, index] = radius
    relaxation.value_centres[index] = slope * program.centres[row] + centre

    if not variable.settled:
        for end, inwards in ((lower, 1.0), (upper, -1.0)):
            tangent = relaxations.derivative(kind, end)
            side = 1.0 if (slope - tangent) * inwards > 0 else -1.0
            offset = relaxations.lowest(kind, lower, upper, side, side * tangent) - abs(tangent) * slack
            terms = (side * (slope - tangent), side * radius, 0.0, side * centre - offset)
            cuts = _add_cut(program, cuts, (row, index), terms, radius)
    if variable.imposed:
        # By its range alone, a neuron that is squeezed to a point would count rounding as a violation.
        scale = (upper - lower) / 8 + reach_of(program, row, min(index, width)) / 64 + slack
        cuts = _add_cut(program, cuts, (row, index), (1.0, 0.0, 0.0, slack - lower), scale)
        cuts = _add_cut(program, cuts, (row, index), (-1.0, 0.0, 0.0, slack + upper), scale)
    return cuts


@inlined
def _generate_rows(circuit: Circuit, block: Record, relaxation: Relaxation, width: int) -> None:
    """The generators of the block's z. Condensing leaves the columns in order, with the inputs first."""
    table, inputs = relaxation.program.generators, circuit.inputs
    weights, columns = circuit.weights, circuit.columns
    neurons = block.start
    while neurons < block.stop and item(columns, neurons) < inputs:
        neurons += 1
    for row in range(0, block.rows, 4):
        first = neurons
        for start in range(0, width, LANES):
            while first < block.stop and item(columns, first) < start:
                first += 1
            a = b = c = d = zero_like(table)
            for entry in range(first, block.stop):
                source = load(relaxation.value_generators, (item(columns, entry) - inputs, start))
                a = multiply_add(item(weights, (entry, row)), source, a)
                b = multiply_add(item(weights, (entry, row + 1)), source, b)
                c = multiply_add(item(weights, (entry, row + 2)), source, c)
                d = multiply_add(item(weights, (entry, row + 3)), source, d)
            for offset, sums in enumerate((a, b, c, d)):
                if row + offset < block.rows:
                    store(table, (block.first - inputs + row + offset, start), sums)
    for entry in range(block.start, neurons):
        column = item(columns, entry)
        for row in range(block.rows):
            table[np.uint64(block.first - inputs + row), column] += (
                item(weights, (entry, row)) * circuit.variables[column].radius
            )


@kernel
def pose(circuit: Circuit, noises: int, relaxation: Relaxation, work: Workspace) -> int:
    """Fill in the generators and the neurons' cuts, which all groups share. Gives the number of cuts."""
    width, cuts = width_for(noises), 0
    for index in range(circuit.inputs):
        relaxation.value_centres[index] = circuit.variables[index].centre
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        _generate_rows(circuit, block, relaxation, width)
        centres = block_product(circuit, block, relaxation.value_centres)
        for index in range(block.first, block.first + block.rows):
            variable = circuit.variables[index]
            relaxation.program.centres[index - circuit.inputs] = (
                lane(centres, index - block.first) + variable.bias
            )
            if variable.kind != CONDITION:
                cuts = _pose_neuron(circuit, index, relaxation, width, cuts, work)
    return cuts


@inlined
def reach_of(program: SimplexProgram, row: int, noises: int) -> float:
    """How far the row's z can move from its centre. It must read no noise from `noises` on."""
    sums = zero_like(program.generators)
    for start in range(0, noises, LANES):
        sums = sums + absolute(load(program.generators, (row, start)))
    return total(sums)


@kernel
def suggest_multipliers(
    circuit: Circuit,
    sizes: tuple[int, int],
    group: tuple[int, int],
    patience: float,
    program: SimplexProgram,
    work: Workspace,
) -> int:
    """Minimise the group's largest condition, given the numbers of noises and cuts. Gives the steps taken.

    Leaves the multipliers in `work.betas`, and the best inputs in `work.values`.
    """
    noises, cuts = sizes
    best, best_bound, scale = cuts, -np.inf, 0.0
    for index in range(group[0], group[1]):
        row, slack = index - circuit.inputs, circuit.variables[index].slack
        reach = reach_of(program, row, noises) + slack
        if program.centres[row] - reach > best_bound:
            best, best_bound, scale = cuts, program.centres[row] - reach, reach
        cuts = _add_cut(program, cuts, (row, noises), (-1.0, 0.0, 1.0, slack), reach / 4)
    steps = minimise(program, noises, cuts, best, 1e-9 * scale, patience, work.stop)
    for index in range(len(circuit.variables)):
        work.betas[index] = 0.0
    for number in range(cuts):
        cut = program.cuts[number]
        work.betas[circuit.inputs + np.int64(cut.row)] -= cut.dual * cut.on_z
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        x = variable.centre + variable.radius * program.solution[index]
        work.values[index] = min(max(x, variable.lower), variable.upper)
    return steps
