"""Depth-first branch and bound on condensed circuits, for a budget of work."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF, SPLIT_BELOW
from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.bounds import OVERFLOW, REFUTED, UNDECIDED_BLOCKS, tighten
from preshrunk.verifier.circuits.circuit import Circuit, Record, first_condition, group_end, refute_group
from preshrunk.verifier.circuits.duality import certify, clip_inputs
from preshrunk.verifier.circuits.jit import entry_point, inlined, kernel
from preshrunk.verifier.circuits.journal import note
from preshrunk.verifier.circuits.passes import block_product
from preshrunk.verifier.circuits.recording import (
    note_bounds,
    note_multipliers,
)
from preshrunk.verifier.circuits.simd import lane
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.few_inputs.branching import choose_split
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
)
from preshrunk.verifier.guide import Guide, index_names, place_of

# Splitting is cheaper than finishing a linear program that is far from a proof, unless few neurons are left.
_PATIENCE, _PATIENCE_PER_NEURON_SPLIT, _FEW_NEURONS = 20.0, 5.0, 8


@inlined
def _patience(circuit: Circuit, noises: int) -> float:
    imposed = undecided = 0
    for index in range(circuit.inputs, noises):
        imposed += circuit.variables[index].imposed
        undecided += not circuit.variables[index].settled
    return np.inf if undecided <= _FEW_NEURONS else _PATIENCE + _PATIENCE_PER_NEURON_SPLIT * imposed


@inlined
def _evaluate(circuit: Circuit, values: Floats) -> None:
    """From the inputs in `values`, all the others."""
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        sums = block_product(circuit, block, values)
        for row in range(block.rows):
            variable = circuit.variables[block.first + row]
            values[block.first + row] = relaxations.value(variable.kind, lane(sums, row) + variable.bias)


@inlined
def _margin(group: tuple[int, int], values: Floats) -> float:
    largest = -np.inf
    for index in range(group[0], group[1]):
        largest = max(largest, values[index])
    return largest


@kernel
def _find_open_group(circuit: Circuit, frame: Record, stack: Stack, work: Workspace) -> tuple[int, int]:
    """Refute the groups in turn, and stop at the first that stays open. Its range is empty if none does."""
    noises = first_condition(circuit)
    sizes, patience = (noises, pose(circuit, noises, stack.relaxation, work)), _patience(circuit, noises)
    first = noises
    while first < len(circuit.variables):
        group = first, group_end(circuit, first)
        steps = suggest_multipliers(circuit, sizes, group, patience, stack.relaxation.program, work)
        stack.tally[0].work += (steps + 4) * (noises + 20) ** 2 / 16
        frame.bound, frame.doubt = certify(circuit, group, work)
        if not frame.bound > 0:
            return group
        note_multipliers(circuit, group, work)
        refute_group(circuit, group[0], group[1])
        first = group[1]
    return first, first


@kernel
def _plan_split(
    circuit: Circuit, group: tuple[int, int], frame: Record, stack: Stack, work: Workspace
) -> None:
    tally = stack.tally[0]
    _evaluate(circuit, work.values)
    margin = frame.attained = _margin(group, work.values)
    other = group
    while other[1] < len(circuit.variables):
        other = other[1], group_end(circuit, other[1])
        frame.attained = min(frame.attained, _margin(other, work.values))
    # Where no other group is open, what refutes this one refutes all.
    if group[1] == len(circuit.variables) and clip_inputs(circuit, frame.bound, work):
        note_multipliers(circuit, group, work)
    # Splitting closes the gap between the bound and the margin, but not the part of it that is doubt.
    if margin - frame.bound > (4 if margin <= frame.doubt else 1.1) * frame.doubt:
        frame.split, frame.point = choose_split(circuit, first_condition(circuit), stack.relaxation, work)
    if frame.split >= 0:
        note(work.journal, SPLIT_BELOW, circuit.variables[frame.split].name, frame.point, 0)
        frame.children_left = 2
        frame.upper_first = work.values[frame.split] > relaxations.value(
            circuit.variables[frame.split].kind, frame.point
        )
    else:
        tally.stuck, tally.stuck_group = True, circuit.variables[group[0]].group
    frame.slot = work.journal.cursor[0]
    if frame.attained < tally.best or (tally.stuck and tally.best > 0):
        tally.best = frame.attained
        for index in range(circuit.inputs):
            stack.best_point[circuit.variables[index].origin] = work.values[index]


@inlined
def _copy_split(circuit: Circuit, guide: Guide, hint: int, frame: Record, work: Workspace) -> None:
    step = guide.steps[hint]
    index_names(circuit, work)
    note(work.journal, SPLIT_BELOW, step.subject, step.point, 0)
    frame.split, frame.point, frame.children_left = place_of(circuit, step.subject, work), step.point, 2
    frame.slot, frame.hints[0], frame.hints[1] = work.journal.cursor[0], hint + 1, guide.seconds[hint]
    frame.upper_first, frame.bound, frame.attained = False, -1.0, 1.0  # nothing is known of its promise


@entry_point
def dive(full: Circuit, stack: Stack, work: Workspace, budget: float, guide: Guide, hint: int) -> None:
    """Search a tightened circuit until it is refuted, a point looks unsafe, or budget or room is spent."""
    tally, depth = stack.tally[0], 1
    effort = depth * UNDECIDED_BLOCKS  # not a literal, for which Numba would compile `tighten` again
    tally.branches, tally.work, tally.best, tally.stuck = 0, 0.0, np.inf, False
    for index in range(full.inputs):
        stack.best_point[index] = full.variables[index].centre
    push(full, stack, 0, work)
    stack.frames[0].slot, stack.frames[0].hints[0] = work.journal.cursor[0], hint
    while depth:
        parent, frame = stack.frames[depth - 1], stack.frames[depth]
        work.journal.cursor[0] = child_slot(parent, parent.children_left)
        hint = child_hint(parent, parent.children_left)
        child, is_open = next_child(stack, parent), False
        tally.branches += 1
        tally.work += len(child.columns) * (len(child.blocks) + 8) + 1000
        status = tighten(child, child.weights[:0], work, effort)
        if status == OVERFLOW:
            raise OverflowError
        note_bounds(child, work.journal)
        hint = CLOSED if status == REFUTED else follow(child, guide, hint, work)
        if hint >= 0:
            _copy_split(push(child, stack, depth, work), guide, hint, frame, work)
            depth, is_open = depth + 1, True
        elif hint != CLOSED:
            small = push(child, stack, depth, work)
            group = _find_open_group(small, frame, stack, work)
            is_open = group[0] < group[1]
            if is_open:
                _plan_split(small, group, frame, stack, work)
                depth += 1
                # Errors were sized for the dive's first region. Start again when they come to matter.
                budget = 0.0 if depth > 4 and 8 * frame.doubt > -frame.bound else budget
        if not is_open:
            note(work.journal, LEAF, 0, 0.0, 0)
        while depth and stack.frames[depth - 1].children_left == 0:
            depth -= 1
        must_report = tally.stuck or tally.best <= 0 or work.stop[0]
        if depth and (must_report or tally.work > budget or not has_room(stack, depth)):
            break
    export(full, stack, depth)
