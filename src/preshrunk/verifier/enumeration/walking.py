"""The depth-first walk over activation patterns, on the verifier's stack of condensed circuits.

Every ReLU before the earliest unstable one is linear, so a linear program over the splits made so far tells
exactly which signs it takes. The program only suggests multipliers: each bound comes from `lagrangian_bound`.

"""

import numpy as np

from preshrunk.problem.lowering import CONDITION, RELU
from preshrunk.verifier.bounds.lagrangian import clip_inputs, lagrangian_bound
from preshrunk.verifier.bounds.propagation import OVERFLOW, UNSTABLE_ROWS, narrow, propagate_bounds
from preshrunk.verifier.circuits.circuit import Circuit, first_condition, group_end
from preshrunk.verifier.circuits.workspace import Workspace, turn_is_over
from preshrunk.verifier.input_splitting.linear_program import Relaxation, pose, reach_of, suggest_multipliers
from preshrunk.verifier.input_splitting.simplex import SimplexProgram, width_for
from preshrunk.verifier.input_splitting.stack import Stack, export, has_room, next_child, push
from preshrunk.verifier.jit import entry_point, inlined, kernel

# A ReLU that passes zero by no more than this many times the errors is left relaxed. Splitting it would give
# a sliver with no interior, and would do so again at each neuron that shares its hyperplane.
_SLIVER = 4.0
# Boxing in a star takes two programs for each input, and spares many more for the neurons.
_MOST_INPUTS_TO_BOX = 16
_WORK_FOR_PROGRAMS = 10_000


@kernel
def _pose_splits(
    circuit: Circuit, last: int, relaxation: Relaxation, work: Workspace
) -> tuple[tuple[int, int], int]:
    """Pose the levels up to that of variable `last`, with the splits for their only cuts.

    Gives the numbers of noises and cuts, and the first variable that is not posed.
    """
    blocks, noises, end = 0, circuit.inputs, circuit.inputs
    while blocks < len(circuit.blocks):
        block = circuit.blocks[blocks]
        if blocks and block.level != circuit.blocks[blocks - 1].level:
            if end > last:
                break
            noises = end
        blocks, end = blocks + 1, block.first + block.rows
    front = Circuit(
        circuit.inputs, circuit.variables, circuit.blocks[:blocks], circuit.columns, circuit.weights
    )
    table, cuts = relaxation.program.cuts, 0
    for number in range(pose(front, noises, relaxation, work)):
        if circuit.variables[circuit.inputs + np.int64(table[number].row)].imposed:
            table[cuts] = table[number]
            cuts += 1
    return (noises, cuts), end


@inlined
def _scale_row(program: SimplexProgram, row: int, noises: int, factor: float) -> None:
    program.centres[row] *= factor
    for noise in range(width_for(noises)):
        program.generators[row, noise] *= factor


@kernel
def _least(
    circuit: Circuit,
    index: int,
    sign: float,
    sizes: tuple[int, int],
    program: SimplexProgram,
    work: Workspace,
) -> tuple[float, float]:
    """A lower bound on sign * z, and its doubt. It is the minimum, unless that is positive."""
    _scale_row(program, index - circuit.inputs, sizes[0], sign)
    suggest_multipliers(circuit, sizes, (index, index + 1), np.inf, program, work)
    _scale_row(program, index - circuit.inputs, sizes[0], sign)
    work.betas[index] = sign
    return lagrangian_bound(circuit, (index, index + 1), work)


@inlined
def _takes_both_signs(
    circuit: Circuit, index: int, sizes: tuple[int, int], program: SimplexProgram, work: Workspace
) -> bool:
    variable = circuit.variables[index]
    likelier = 1.0 if variable.upper > -variable.lower else -1.0
    for sign in (likelier, -likelier):
        bound, doubt = _least(circuit, index, sign, sizes, program, work)
        narrow(variable, bound if sign > 0 else -np.inf, np.inf if sign > 0 else -bound, work)
        if bound >= -_SLIVER * doubt:
            variable.settled = bound >= 0
            return False
    return True


@inlined
def _earliest_split(circuit: Circuit, relaxation: Relaxation, work: Workspace) -> int:
    """The first ReLU that takes both signs, or -1 on a star."""
    sizes, end = (0, 0), 0
    for index in range(circuit.inputs, len(circuit.variables)):
        if circuit.variables[index].kind == RELU and not circuit.variables[index].settled:
            if index >= end:
                sizes, end = _pose_splits(circuit, index, relaxation, work)
            if _takes_both_signs(circuit, index, sizes, relaxation.program, work):
                return index
    return -1


@inlined
def _box_in(circuit: Circuit, relaxation: Relaxation, work: Workspace) -> bool:
    """Narrow the inputs to the splits' bounding box. False if the splits exclude each other."""
    spare = last = first_condition(circuit)  # the row of `spare` is not posed, and serves as the objective
    while last >= circuit.inputs and not circuit.variables[last].imposed:
        last -= 1
    if last < circuit.inputs or circuit.inputs > _MOST_INPUTS_TO_BOX:
        return True
    sizes, end = _pose_splits(circuit, last, relaxation, work)
    program, row = relaxation.program, spare - circuit.inputs
    for index in range(circuit.inputs):
        for sign in (1.0, -1.0):
            for noise in range(width_for(sizes[0])):
                program.generators[row, noise] = sign if noise == index else 0.0
            program.centres[row] = -2.0  # the simplex would stop short at zero
            suggest_multipliers(circuit, sizes, (spare, spare + 1), np.inf, program, work)
            bound, _ = lagrangian_bound(circuit, (end, end), work)
            if bound > 0:
                return False
            clip_inputs(circuit, bound, work)
    return True


@inlined
def _forget_property(circuit: Circuit) -> bool:
    """Reopen the groups that bounds refuted, so that they prune nothing. False if the region is empty."""
    for index in range(len(circuit.variables)):
        variable = circuit.variables[index]
        if variable.kind == CONDITION:
            variable.lower = -np.inf
        elif variable.lower > variable.upper:
            return False
    return True


@inlined
def _is_safe(star: Circuit, relaxation: Relaxation, work: Workspace) -> bool:
    noises = first = first_condition(star)
    sizes = noises, pose(star, noises, relaxation, work)
    while first < len(star.variables):
        group = first, group_end(star, first)
        suggest_multipliers(star, sizes, group, np.inf, relaxation.program, work)
        if not lagrangian_bound(star, group, work)[0] > 0:
            return False
        first = group[1]
    return True


@inlined
def _measure(star: Circuit, relaxation: Relaxation, work: Workspace) -> None:
    """Leave the whole star posed, and each condition's minimum as its lower bound."""
    program, (sizes, _) = relaxation.program, _pose_splits(star, len(star.variables), relaxation, work)
    for index in range(first_condition(star), len(star.variables)):
        row = index - star.inputs
        centre = program.centres[row]
        program.centres[row] = -2 * reach_of(program, row, sizes[0])  # the simplex would stop short at zero
        star.variables[index].lower = _least(star, index, 1.0, sizes, program, work)[0]
        program.centres[row] = centre


@entry_point
def walk(
    full: Circuit, stack: Stack, work: Workspace, depth: int, budget: float, measures: bool
) -> tuple[int, int]:
    """Walk on from `depth`, or from 0 start on a tightened circuit. Gives the stars met and the next depth.

    If it `measures`, it pauses at each star, which is then in the frame at that depth. Otherwise it checks
    the property on each, and is stuck on one that may be unsafe. At depth 0 the open regions are exported.
    """
    tally, stars = stack.tally[0], 0
    if depth == 0:
        tally.branches, tally.work, tally.stuck = 0, 0.0, False
        if _forget_property(full):
            push(full, stack, depth, work)
            depth += 1
    while True:
        while depth and stack.frames[depth - 1].children_left == 0:
            depth -= 1
        must_report = tally.stuck or turn_is_over(tally.work, budget, work)
        if depth == 0 or (tally.branches and (must_report or not has_room(stack, depth))):
            break
        child, frame = next_child(stack, stack.frames[depth - 1]), stack.frames[depth]
        tally.branches += 1
        tally.work += len(child.columns) * (len(child.blocks) + 8) + _WORK_FOR_PROGRAMS
        if not _box_in(child, stack.relaxation, work):
            continue
        if propagate_bounds(child, child.weights[:0], work, UNSTABLE_ROWS) == OVERFLOW:
            raise OverflowError
        if not _forget_property(child):
            continue
        small = push(child, stack, depth, work)
        frame.split = _earliest_split(small, stack.relaxation, work)
        if frame.split >= 0:
            frame.point, frame.children_left, frame.upper_first = 0.0, 2, False
            depth += 1
            continue
        stars += 1
        if measures:
            _measure(small, stack.relaxation, work)
            return stars, depth
        if not _is_safe(small, stack.relaxation, work):
            tally.stuck, depth = True, depth + 1
    export(full, stack, depth)
    return stars, 0
