"""Bound a region that `propagate_bounds` leaves open, and plan its split.

A small circuit gets a linear program. In a large one that costs as much as all else and closes next to
nothing, so the neurons' own lines serve, at the corner where their bound is attained.
"""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import SPLIT_BELOW
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.lagrangian import OWN_LINES, clip_inputs, lagrangian_bound
from preshrunk.verifier.circuits.circuit import (
    Circuit,
    Record,
    Span,
    first_condition,
    is_kept,
    open_group,
    refute_group,
)
from preshrunk.verifier.circuits.passes import block_product
from preshrunk.verifier.circuits.simd import lane
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.input_splitting.branching import Split, choose_input, choose_split
from preshrunk.verifier.input_splitting.linear_program import pose, suggest_multipliers
from preshrunk.verifier.input_splitting.stack import Stack
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.recording.journal import note
from preshrunk.verifier.recording.steps import note_multipliers
from preshrunk.verifier.tuning import (
    FAR_FROM_A_PROOF,
    FEW_NEURONS,
    LEAST_SHARE_OF_THE_GAP,
    PATIENCE_PER_NEURON_SPLIT,
    SIMPLEX_PATIENCE,
)


@inlined
def census(circuit: Circuit) -> tuple[int, int, int]:
    """How many variables condensing keeps, how many neurons have been split, and how many are unstable."""
    kept = imposed = unstable = 0
    for index in range(len(circuit.variables)):
        variable = circuit.variables[index]
        kept, imposed = kept + is_kept(variable), imposed + variable.imposed
        unstable += index >= circuit.inputs and variable.kind != CONDITION and not variable.settled
    return kept, imposed, unstable


@inlined
def _patience(circuit: Circuit) -> float:
    _, imposed, unstable = census(circuit)
    return np.inf if unstable <= FEW_NEURONS else SIMPLEX_PATIENCE + PATIENCE_PER_NEURON_SPLIT * imposed


@kernel
def _evaluate(circuit: Circuit, values: Floats) -> None:
    """Evaluates the circuit on the inputs in `values`."""
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        sums = block_product(circuit, block, values)
        for row in range(block.rows):
            variable = circuit.variables[block.first + row]
            values[block.first + row] = relaxations.value(variable.kind, lane(sums, row) + variable.bias)


@inlined
def _margin(group: Span, values: Floats) -> float:
    largest = -np.inf
    for index in range(group[0], group[1]):
        largest = max(largest, values[index])
    return largest


@kernel
def _corner_suffices(circuit: Circuit, group: Span, frame: Record, work: Workspace) -> bool:
    """Bound the group by its best condition. True if relaxations keep it open, so that halving helps."""
    aim = group[0]
    for index in range(group[0], group[1]):
        aim = index if circuit.variables[index].lower > circuit.variables[aim].lower else aim
    for index in range(circuit.inputs, len(circuit.variables)):
        work.slopes[index], work.betas[index] = OWN_LINES, index == aim
    frame.bound, frame.doubt = lagrangian_bound(circuit, group, work)
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        work.values[index] = variable.upper if work.sensitivities[index] < 0 else variable.lower
    _evaluate(circuit, work.values)
    return frame.bound < -16 * frame.doubt and work.values[aim] > frame.bound / 2


@kernel
def _refute_by_programs(circuit: Circuit, group: Span, frame: Record, stack: Stack, work: Workspace) -> Span:
    """Take the groups in turn from this one, and give the first that stays open. It is empty if none does."""
    noises = first_condition(circuit)
    sizes, patience = (noises, pose(circuit, noises, stack.relaxation, work)), _patience(circuit)
    while group[0] < group[1]:
        steps = suggest_multipliers(circuit, sizes, group, patience, stack.relaxation.program, work)
        stack.tally[0].work += (steps + 4) * (noises + 20) ** 2 / 16
        frame.bound, frame.doubt = lagrangian_bound(circuit, group, work)
        if not frame.bound > 0:
            _evaluate(circuit, work.values)
            break
        note_multipliers(circuit, group, work)
        refute_group(circuit, group[0], group[1])
        group = open_group(circuit, group[1])
    return group


@inlined
def _blame_what_fails(circuit: Circuit, group: Span, bound: float, work: Workspace) -> None:
    """Takes the sensitivities of the condition that the point misses most, if the bound's are no guide.

    A bound may rest on conditions that are relaxed exactly, such as a linear one. No split improves those.
    """
    worst, combined = group[0], 0.0
    for index in range(group[0], group[1]):
        worst = index if work.values[index] > work.values[worst] else worst
        combined += max(work.betas[index], 0.0) * work.values[index]
    if combined - bound < LEAST_SHARE_OF_THE_GAP * (work.values[worst] - bound):
        for index in range(circuit.inputs, len(circuit.variables)):
            work.betas[index] = index == worst
        lagrangian_bound(circuit, group, work)


@inlined
def _offer_point(circuit: Circuit, group: Span, frame: Record, stack: Stack, work: Workspace) -> None:
    """The one in `work.values`, with its margin by this group and the later ones."""
    tally = stack.tally[0]
    while group[0] < group[1]:
        frame.attained = min(frame.attained, _margin(group, work.values))
        group = open_group(circuit, group[1])
    if frame.attained < tally.best or (tally.stuck and tally.best > 0):
        tally.best = frame.attained
        for index in range(circuit.inputs):
            stack.best_point[circuit.variables[index].origin] = work.values[index]


@inlined
def set_split(circuit: Circuit, split: Split, frame: Record, work: Workspace) -> None:
    frame.split, frame.point = split
    if frame.split >= 0:
        note(work.journal, SPLIT_BELOW, circuit.variables[frame.split].name, frame.point, 0)
        frame.children_left = 2
    frame.slot = work.journal.cursor[0]


@kernel
def plan_split(circuit: Circuit, is_large: bool, frame: Record, stack: Stack, work: Workspace) -> bool:
    """Bound the frame's circuit further, clip it, and choose its split. False if it is refuted."""
    group = open_group(circuit, first_condition(circuit))
    at_corner = is_large and _corner_suffices(circuit, group, frame, work)
    if not at_corner:
        group = _refute_by_programs(circuit, group, frame, stack, work)
        if group[0] == group[1]:
            return False
    # Where no other group is open, what refutes this one refutes all.
    if open_group(circuit, group[1])[0] == len(circuit.variables) and clip_inputs(circuit, frame.bound, work):
        note_multipliers(circuit, group, work)
    margin, split = _margin(group, work.values), (-1, 0.0)
    # Splitting closes the gap between the bound and the margin, but not the part of it that is doubt.
    if margin - frame.bound > (4 if margin <= frame.doubt else 1.1) * frame.doubt:
        _blame_what_fails(circuit, group, frame.bound, work)
        split = choose_input(circuit, work) if at_corner else choose_split(circuit, stack.relaxation, work)
    set_split(circuit, split, frame, work)
    if frame.split >= 0:
        boundary = relaxations.value(circuit.variables[frame.split].kind, frame.point)
        frame.upper_first = work.values[frame.split] > boundary
    else:
        stack.tally[0].stuck, stack.tally[0].stuck_group = True, circuit.variables[group[0]].group
    _offer_point(circuit, group, frame, stack, work)
    frame.is_far = at_corner and -frame.bound > FAR_FROM_A_PROOF * frame.attained > 0
    return True
