"""Depth-first branch and bound on condensed circuits, for a budget of work."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF, SPLIT_BELOW
from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.bounds import OVERFLOW, REFUTED, UNDECIDED_BLOCKS, tighten
from preshrunk.verifier.circuits.circuit import (
    Circuit,
    Record,
    Span,
    first_condition,
    is_kept,
    open_group,
    refute_group,
)
from preshrunk.verifier.circuits.duality import certify, clip_inputs
from preshrunk.verifier.circuits.jit import entry_point, inlined, kernel
from preshrunk.verifier.circuits.journal import NOWHERE, note
from preshrunk.verifier.circuits.passes import WIDTH, block_product
from preshrunk.verifier.circuits.recording import note_bounds, note_multipliers
from preshrunk.verifier.circuits.simd import lane
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.few_inputs.branching import Split, choose_input, choose_split
from preshrunk.verifier.few_inputs.corners import bound_at_corner, nearest_to_refuted
from preshrunk.verifier.few_inputs.following import CLOSED, follow
from preshrunk.verifier.few_inputs.linear_program import pose, suggest_multipliers
from preshrunk.verifier.few_inputs.stack import (
    Stack,
    child_hint,
    child_slot,
    export,
    has_room,
    next_child,
    push,
    push_unfolded,
)
from preshrunk.verifier.guide import Guide, index_names, place_of

# Splitting is cheaper than finishing a linear program that is far from a proof, unless few neurons are left.
_PATIENCE, _PATIENCE_PER_NEURON_SPLIT, _FEW_NEURONS = 20.0, 5.0, 8
# A larger circuit is bounded at a corner, and is condensed only once that leaves this share of it.
_MOST_VARIABLES_FOR_A_PROGRAM, _WORTH_CONDENSING = 90, 0.8


@inlined
def _census(circuit: Circuit) -> tuple[int, int]:
    """How many variables condensing keeps, and how many of them are neurons that have been split."""
    kept = imposed = 0
    for index in range(len(circuit.variables)):
        kept += is_kept(circuit.variables[index])
        imposed += circuit.variables[index].imposed
    return kept, imposed


@inlined
def _patience(circuit: Circuit, noises: int) -> float:
    imposed = undecided = 0
    for index in range(circuit.inputs, noises):
        imposed += circuit.variables[index].imposed
        undecided += not circuit.variables[index].settled
    return np.inf if undecided <= _FEW_NEURONS else _PATIENCE + _PATIENCE_PER_NEURON_SPLIT * imposed


@kernel
def _evaluate(circuit: Circuit, values: Floats) -> None:
    """From the inputs in `values`, all the others."""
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
    """Bound the group at a corner. True if the relaxations are what keeps it open, so that halving helps."""
    aim = nearest_to_refuted(circuit, group)
    frame.bound, frame.doubt = bound_at_corner(circuit, group, aim, work)
    _evaluate(circuit, work.values)
    return frame.bound < -16 * frame.doubt and work.values[aim] > frame.bound / 2


@kernel
def _refute_by_programs(circuit: Circuit, group: Span, frame: Record, stack: Stack, work: Workspace) -> Span:
    """Take the groups in turn from this one, and give the first that stays open. It is empty if none does."""
    noises = first_condition(circuit)
    sizes, patience = (noises, pose(circuit, noises, stack.relaxation, work)), _patience(circuit, noises)
    while group[0] < group[1]:
        steps = suggest_multipliers(circuit, sizes, group, patience, stack.relaxation.program, work)
        stack.tally[0].work += (steps + 4) * (noises + 20) ** 2 / 16
        frame.bound, frame.doubt = certify(circuit, group, work)
        if not frame.bound > 0:
            _evaluate(circuit, work.values)
            break
        note_multipliers(circuit, group, work)
        refute_group(circuit, group[0], group[1])
        group = open_group(circuit, group[1])
    return group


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
def _set_split(circuit: Circuit, split: Split, frame: Record, work: Workspace) -> None:
    frame.split, frame.point = split
    if frame.split >= 0:
        note(work.journal, SPLIT_BELOW, circuit.variables[frame.split].name, frame.point, 0)
        frame.children_left = 2
    frame.slot = work.journal.cursor[0]


@kernel
def _plan_split(circuit: Circuit, is_large: bool, frame: Record, stack: Stack, work: Workspace) -> bool:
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
        split = choose_input(circuit, work) if at_corner else choose_split(circuit, stack.relaxation, work)
    _set_split(circuit, split, frame, work)
    if frame.split >= 0:
        boundary = relaxations.value(circuit.variables[frame.split].kind, frame.point)
        frame.upper_first = work.values[frame.split] > boundary
    else:
        stack.tally[0].stuck, stack.tally[0].stuck_group = True, circuit.variables[group[0]].group
    _offer_point(circuit, group, frame, stack, work)
    return True


@inlined
def _copy_split(circuit: Circuit, guide: Guide, hint: int, frame: Record, work: Workspace) -> None:
    step = guide.steps[hint]
    index_names(circuit, work)
    _set_split(circuit, (place_of(circuit, step.subject, work), step.point), frame, work)
    frame.hints[0], frame.hints[1] = hint + 1, guide.seconds[hint]
    frame.upper_first, frame.bound, frame.doubt, frame.attained = False, -1.0, 0.0, 1.0  # nothing is known


@kernel
def _visit(stack: Stack, depth: int, guide: Guide, work: Workspace) -> bool:
    """Bound the next child of the frame below. True if it stays open, and is now the frame at `depth`."""
    parent, frame, tally = stack.frames[depth - 1], stack.frames[depth], stack.tally[0]
    work.journal.cursor[0] = child_slot(parent, parent.children_left)
    hint = child_hint(parent, parent.children_left)
    child = next_child(stack, parent)
    tally.branches += 1
    tally.work += len(child.columns) * (len(child.blocks) + 8) + 1000
    effort = UNDECIDED_BLOCKS + 0 * depth  # not a literal, for which Numba would compile `tighten` again
    status = tighten(child, child.weights[:0], work, effort)
    if status == OVERFLOW:
        raise OverflowError
    note_bounds(child, work.journal)
    hint = CLOSED if status == REFUTED else follow(child, guide, hint, work)
    if hint == CLOSED:
        return False
    kept, imposed = _census(child)
    is_large = kept > _MOST_VARIABLES_FOR_A_PROGRAM and not imposed and child.inputs <= WIDTH
    if (is_large or hint != NOWHERE) and kept > _WORTH_CONDENSING * len(child.variables):
        circuit = push_unfolded(child, stack, depth)
    else:
        circuit = push(child, stack, depth, work)
    if hint == NOWHERE:
        return _plan_split(circuit, is_large, frame, stack, work)
    _copy_split(circuit, guide, hint, frame, work)
    return True


@entry_point
def dive(full: Circuit, stack: Stack, work: Workspace, budget: float, guide: Guide, hint: int) -> None:
    """Search a tightened circuit until it is refuted, a point looks unsafe, or budget or room is spent."""
    tally, depth = stack.tally[0], 1
    tally.branches, tally.work, tally.best, tally.stuck = 0, 0.0, np.inf, False
    for index in range(full.inputs):
        stack.best_point[index] = full.variables[index].centre
    push(full, stack, depth - 1, work)
    stack.frames[0].slot, stack.frames[0].hints[0] = work.journal.cursor[0], hint
    while depth:
        if _visit(stack, depth, guide, work):
            # Errors were sized for the dive's first region. Start again when they come to matter.
            if depth > 3 and 8 * stack.frames[depth].doubt > -stack.frames[depth].bound:
                budget = 0.0
            depth += 1
        else:
            note(work.journal, LEAF, 0, 0.0, 0)
        while depth and stack.frames[depth - 1].children_left == 0:
            depth -= 1
        must_report = tally.stuck or tally.best <= 0 or work.stop[0]
        if depth and (must_report or tally.work > budget or not has_room(stack, depth)):
            break
    export(full, stack, depth)
