"""Depth-first branch and bound on condensed circuits, for a budget of work."""

import numpy as np

from preshrunk.model.certificate import LEAF
from preshrunk.verifier.bounds.propagation import OPEN, OVERFLOW, REFUTED, UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.circuits.circuit import Circuit, Record
from preshrunk.verifier.circuits.passes import WIDTH
from preshrunk.verifier.circuits.workspace import Workspace, turn_is_over
from preshrunk.verifier.input_splitting.following import CLOSED, follow, leads_to_split
from preshrunk.verifier.input_splitting.planning import census, plan_split, set_split
from preshrunk.verifier.input_splitting.stack import (
    Stack,
    child_hint,
    child_slot,
    export,
    has_room,
    next_child,
    push,
    push_unfolded,
)
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.recording.guide import Guide, index_names, place_of
from preshrunk.verifier.recording.journal import NOWHERE, note
from preshrunk.verifier.recording.steps import note_bounds
from preshrunk.verifier.tuning import MOST_VARIABLES_FOR_A_PROGRAM, WORTH_CONDENSING


@inlined
def _copy_split(circuit: Circuit, guide: Guide, hint: int, frame: Record, work: Workspace) -> None:
    step = guide.steps[hint]
    index_names(circuit, work)
    set_split(circuit, (place_of(circuit, step.subject, work), step.point), frame, work)
    frame.hints[0], frame.hints[1] = hint + 1, guide.seconds[hint]
    frame.bound, frame.doubt, frame.attained = -1.0, 0.0, 1.0  # nothing is known
    frame.upper_first, frame.is_far = False, True


@inlined
def _bound(child: Circuit, work: Workspace) -> int:
    status = propagate_bounds(child, child.weights[:0], work, UNSTABLE_ROWS)
    if status == OVERFLOW:
        raise OverflowError
    note_bounds(child, work.journal)
    return status


@kernel
def _visit(stack: Stack, depth: int, guide: Guide, work: Workspace) -> bool:
    """Bound the next child of the frame below. True if it stays open, and is now the frame at `depth`."""
    parent, frame, tally = stack.frames[depth - 1], stack.frames[depth], stack.tally[0]
    work.journal.cursor[0] = child_slot(parent, parent.children_left)
    hint = child_hint(parent, parent.children_left)
    child = next_child(stack, parent)
    tally.branches += 1
    is_spared = parent.is_far and (hint == NOWHERE or leads_to_split(guide, hint))
    tally.work += len(child.columns) * (8 if is_spared else len(child.blocks) + 8) + 1000
    status = OPEN if is_spared else _bound(child, work)
    hint = CLOSED if status == REFUTED else follow(child, guide, hint, work)
    if hint == CLOSED:
        return False
    kept, imposed, _ = census(child)
    is_large = kept > MOST_VARIABLES_FOR_A_PROGRAM and not imposed and child.inputs <= WIDTH
    if (is_large or hint != NOWHERE) and kept > WORTH_CONDENSING * len(child.variables):
        circuit = push_unfolded(child, stack, depth)
    else:
        circuit = push(child, stack, depth, work)
    if hint != NOWHERE:
        _copy_split(circuit, guide, hint, frame, work)
    elif not plan_split(circuit, is_large, frame, stack, work):
        return False
    frame.is_far &= not is_spared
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
        must_report = tally.stuck or tally.best <= 0 or turn_is_over(tally.work, budget, work)
        if depth and (must_report or not has_room(stack, depth)):
            break
    export(full, stack, depth)
