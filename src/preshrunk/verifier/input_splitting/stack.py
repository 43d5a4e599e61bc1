"""The stack of condensed circuits along a dive's path, and the open regions that it stands for."""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.verifier.bounds.condensing import condense
from preshrunk.verifier.circuits.circuit import LIMITS, Circuit, Record, Records, empty_circuit
from preshrunk.verifier.circuits.simd import LANES
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.input_splitting.linear_program import Relaxation, new_relaxation
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.recording.journal import NOWHERE, second_slot

_DEPTH = 48
_ROOMY_ENTRIES = 2**19

FRAME = np.dtype(
    [
        ("inputs", "i8"),
        ("variables", "i8", 2),  # start and stop in the stack's memory; the current child's copy follows them
        ("blocks", "i8", 2),
        ("entries", "i8", 2),
        ("slot", "i8"),  # in the journal: of the lower child, or of the only one
        ("hints", "i8", 2),  # in the guide: of that child, and of the upper one
        ("split", "i8"),  # the variable, or -1 for one child that is the whole region
        ("point", "f8"),
        ("upper_first", "?"),
        ("children_left", "i8"),
        ("bound", "f8"),
        ("doubt", "f8"),
        ("attained", "f8"),
        ("is_far", "?"),  # from a proof: its children are not worth tightening
    ],
    align=True,
)
TALLY = np.dtype(
    [
        ("branches", "i8"),
        ("work", "f8"),
        ("best", "f8"),  # the margin at `best_point`
        ("regions", "i8"),
        ("stuck", "?"),  # the last region cannot be split to any use, because of this group
        ("stuck_group", "i8"),
    ],
    align=True,
)
REGION = np.dtype([("slot", "i8"), ("hint", "i8"), ("depth", "i8"), ("bound", "f8"), ("attained", "f8")])


class Stack(NamedTuple):
    frames: Records
    memory: Circuit
    relaxation: Relaxation
    tally: Records  # one record
    best_point: Floats
    # The regions that a dive leaves open, as limits on the variables of the full circuit.
    regions: Records
    limits: Records


def new_stack(full: Circuit, inputs: int, rows: int) -> Stack:
    """Room for dives whose first condensed circuit has at most these inputs and rows."""
    size, blocks = inputs + rows, rows // LANES + int(full.blocks["level"][-1]) + 2
    entries = max(2 * size * blocks, min(size * blocks * _DEPTH // 4, _ROOMY_ENTRIES))
    return Stack(
        np.zeros(_DEPTH, FRAME),
        empty_circuit(2 * size * _DEPTH, blocks * _DEPTH, entries),
        new_relaxation(inputs, rows),
        np.zeros(1, TALLY),
        np.zeros(full.inputs),
        np.zeros(_DEPTH + 2, REGION),
        np.empty((_DEPTH + 2, len(full.variables)), LIMITS),
    )


@inlined
def _circuit_of(stack: Stack, frame: Record, of_child: bool) -> Circuit:
    memory, (first, last), (start, stop) = stack.memory, frame.variables, frame.entries
    shift = last - first if of_child else 0
    return Circuit(
        frame.inputs,
        memory.variables[first + shift : last + shift],
        memory.blocks[frame.blocks[0] : frame.blocks[1]],
        memory.columns[start:stop],
        memory.weights[start:stop],
    )


@inlined
def _copy_variables(source: Circuit, target: Circuit) -> None:
    for index in range(len(source.variables)):
        target.variables[index] = source.variables[index]


@inlined
def _open_frame(stack: Stack, depth: int) -> Record:
    """The frame at `depth`, with no split yet, and with its circuit starting past the frames below."""
    frame = stack.frames[depth]
    frame.variables[0] = frame.blocks[0] = frame.entries[0] = 0
    if depth:
        below = stack.frames[depth - 1]
        frame.variables[0] = 2 * below.variables[1] - below.variables[0]
        frame.blocks[0], frame.entries[0] = below.blocks[1], below.entries[1]
    frame.split, frame.children_left, frame.attained, frame.is_far = -1, 1, np.inf, False
    frame.hints[0] = frame.hints[1] = NOWHERE
    return frame


@kernel
def push(circuit: Circuit, stack: Stack, depth: int, work: Workspace) -> Circuit:
    """Condense a tightened circuit into the frame at `depth`."""
    memory, frame = stack.memory, _open_frame(stack, depth)
    variables, blocks, entries = frame.variables[0], frame.blocks[0], frame.entries[0]
    free = Circuit(
        0,
        memory.variables[variables:],
        memory.blocks[blocks:],
        memory.columns[entries:],
        memory.weights[entries:],
    )
    small = condense(circuit, work, free)
    assert small.inputs >= 0
    frame.inputs, frame.variables[1] = small.inputs, variables + len(small.variables)
    frame.blocks[1], frame.entries[1] = blocks + len(small.blocks), entries + len(small.columns)
    return small


@kernel
def push_unfolded(child: Circuit, stack: Stack, depth: int) -> Circuit:
    """Put the child of the frame below into the frame at `depth` as it is. The two share their rows."""
    frame, below = _open_frame(stack, depth), stack.frames[depth - 1]
    frame.inputs, frame.variables[1] = child.inputs, frame.variables[0] + len(child.variables)
    for end in range(2):
        frame.blocks[end], frame.entries[end] = below.blocks[end], below.entries[end]
    twin = _circuit_of(stack, frame, False)
    _copy_variables(child, twin)
    return twin


@inlined
def has_room(stack: Stack, depth: int) -> bool:
    frame = stack.frames[depth - 1]
    most = (frame.variables[1] - frame.variables[0]) * (frame.blocks[1] - frame.blocks[0])
    return depth < _DEPTH and frame.entries[1] + most <= len(stack.memory.columns)


@inlined
def _is_upper_child(frame: Record, children_left: int) -> bool:
    return frame.split >= 0 and frame.upper_first == (children_left == 2)


@inlined
def child_slot(frame: Record, children_left: int) -> int:
    return second_slot(frame.slot) if _is_upper_child(frame, children_left) else frame.slot


@inlined
def child_hint(frame: Record, children_left: int) -> int:
    return frame.hints[int(_is_upper_child(frame, children_left))]


@inlined
def _apply_split(frame: Record, children_left: int, limits: Record) -> None:
    if _is_upper_child(frame, children_left):
        limits.lower = frame.point
    else:
        limits.upper = frame.point
    limits.imposed = frame.split >= frame.inputs


@inlined
def next_child(stack: Stack, frame: Record) -> Circuit:
    child = _circuit_of(stack, frame, True)
    _copy_variables(_circuit_of(stack, frame, False), child)
    if frame.split >= 0:
        _apply_split(frame, frame.children_left, child.variables[frame.split])
    frame.children_left -= 1
    return child


@inlined
def _copy_limits(variables: Records, limits: Records) -> None:
    for index in range(len(variables)):
        source, target = variables[index], limits[variables[index].origin]
        target.lower, target.upper, target.imposed = source.lower, source.upper, source.imposed


@kernel
def export(full: Circuit, stack: Stack, depth: int) -> None:
    """List the children that the frames have left, the deepest last."""
    limits, count = stack.limits, 0
    _copy_limits(full.variables, limits[-1])
    for level in range(depth):
        frame = stack.frames[level]
        variables = _circuit_of(stack, frame, False).variables
        _copy_limits(variables, limits[-1])
        for children_left in range(1, frame.children_left + 1):
            for index in range(limits.shape[1]):
                limits[count, index] = limits[-1, index]
            if frame.split >= 0:
                _apply_split(frame, children_left, limits[count, variables[frame.split].origin])
            region = stack.regions[count]
            region.depth, region.attained = level if frame.split >= 0 else level - 1, frame.attained
            region.bound, region.slot = frame.bound, child_slot(frame, children_left)
            region.hint = child_hint(frame, children_left)
            count += 1
        if level + 1 < depth:
            _copy_limits(_circuit_of(stack, frame, True).variables, limits[-1])
    stack.tally[0].regions = count
