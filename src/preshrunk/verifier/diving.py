"""Depth-first branch and bound on condensed circuits, for a budget of work."""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.verifier import relaxations
from preshrunk.verifier.bounds import OPEN, REFUTED, UNDECIDED_BLOCKS, tighten
from preshrunk.verifier.branching import choose_split
from preshrunk.verifier.circuit import (
    BLOCK,
    LIMITS,
    VARIABLE,
    Circuit,
    Record,
    Records,
    first_condition,
    group_end,
    refute_group,
)
from preshrunk.verifier.condensing import condense
from preshrunk.verifier.duality import certify, widen_to_unrefuted
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.linear_program import Relaxation, pose, suggest_multipliers
from preshrunk.verifier.passes import block_product
from preshrunk.verifier.simd import LANES, aligned_zeros, lane
from preshrunk.verifier.workspace import Workspace

DEPTH = 48
_FEW_NEURONS = 8
FRAME = np.dtype(
    [
        ("inputs", "i8"),
        ("variables", "i8", 2),  # start and stop in the stack's arrays; a working copy follows the variables
        ("blocks", "i8", 2),
        ("entries", "i8", 2),
        ("split", "i8"),  # the variable, or -1 for one child that is the whole region
        ("point", "f8"),
        ("upper_first", "?"),
        ("children_left", "i8"),
        ("bound", "f8"),
        ("attained", "f8"),
        ("doubt", "f8"),
    ],
    align=True,
)
TALLY = np.dtype(
    [
        ("branches", "i8"),
        ("steps", "i8"),
        ("size", "i8"),
        ("programs", "i8"),
        ("work", "f8"),
        ("best", "f8"),
        ("regions", "i8"),
        ("stuck_group", "i8"),
        ("stuck", "?"),
    ],
    align=True,
)
REGION = np.dtype([("depth", "i8"), ("bound", "f8"), ("attained", "f8")])


class Stack(NamedTuple):
    frames: Records
    memory: Circuit
    tally: Records  # one record
    best_point: Floats
    # The regions that a dive leaves open, as limits on the variables of the full circuit.
    regions: Records
    limits: Records


def new_stack(circuit: Circuit, kept: int) -> Stack:
    blocks = kept // LANES + int(circuit.blocks["level"][-1]) + 2
    entries = blocks * kept * DEPTH // 4
    memory = Circuit(
        0,
        np.empty(2 * kept * DEPTH, VARIABLE),
        np.empty(blocks * DEPTH, BLOCK),
        np.empty(entries, np.uint32),
        aligned_zeros(entries, LANES),
    )
    return Stack(
        np.zeros(DEPTH, FRAME),
        memory,
        np.zeros(1, TALLY),
        np.zeros(circuit.inputs),
        np.zeros(DEPTH + 2, REGION),
        np.empty((DEPTH + 2, len(circuit.variables)), LIMITS),
    )


@inlined
def _circuit_of(stack: Stack, frame: Record, working_copy: bool) -> Circuit:
    memory, (first, last), (start, stop) = stack.memory, frame.variables, frame.entries
    shift = last - first if working_copy else 0
    return Circuit(
        frame.inputs,
        memory.variables[first + shift : last + shift],
        memory.blocks[frame.blocks[0] : frame.blocks[1]],
        memory.columns[start:stop],
        memory.weights[start:stop],
    )


@kernel
def _push(circuit: Circuit, stack: Stack, depth: int, work: Workspace) -> Circuit:
    memory, frame = stack.memory, stack.frames[depth]
    variables = blocks = entries = 0
    if depth:
        below = stack.frames[depth - 1]
        variables, blocks, entries = (
            2 * below.variables[1] - below.variables[0],
            below.blocks[1],
            below.entries[1],
        )
    free = Circuit(
        0,
        memory.variables[variables:],
        memory.blocks[blocks:],
        memory.columns[entries:],
        memory.weights[entries:],
    )
    small = condense(circuit, work, free)
    frame.inputs = small.inputs
    frame.variables[0], frame.variables[1] = variables, variables + len(small.variables)
    frame.blocks[0], frame.blocks[1] = blocks, blocks + len(small.blocks)
    frame.entries[0], frame.entries[1] = entries, entries + len(small.columns)
    frame.split, frame.children_left, frame.bound, frame.attained = -1, 1, -np.inf, np.inf
    return small


@inlined
def _has_room(stack: Stack, depth: int) -> bool:
    frame = stack.frames[depth - 1]
    most = (frame.variables[1] - frame.variables[0]) * (frame.blocks[1] - frame.blocks[0])
    return depth < DEPTH and frame.entries[1] + most <= len(stack.memory.columns)


@inlined
def _apply_split(frame: Record, children_left: int, limits: Record) -> None:
    if frame.upper_first == (children_left == 2):
        limits.lower = frame.point
    else:
        limits.upper = frame.point
    limits.imposed = frame.split >= frame.inputs


@inlined
def _next_child(stack: Stack, frame: Record) -> Circuit:
    parent, child = _circuit_of(stack, frame, False), _circuit_of(stack, frame, True)
    for index in range(len(parent.variables)):
        child.variables[index] = parent.variables[index]
    if frame.split >= 0:
        _apply_split(frame, frame.children_left, child.variables[frame.split])
    frame.children_left -= 1
    return child


@inlined
def _evaluate(circuit: Circuit, group: tuple[int, int], values: Floats) -> float:
    """The group's largest condition at the inputs in `values`."""
    for index in range(len(circuit.blocks)):
        block = circuit.blocks[index]
        sums = block_product(circuit, block, values)
        for row in range(block.rows):
            variable = circuit.variables[block.first + row]
            values[block.first + row] = relaxations.value(variable.kind, lane(sums, row) + variable.bias)
    largest = -np.inf
    for index in range(group[0], group[1]):
        largest = max(largest, values[index])
    return largest


@inlined
def _keep_point(circuit: Circuit, attained: float, stack: Stack, work: Workspace) -> None:
    stack.tally[0].best = attained
    for index in range(circuit.inputs):
        stack.best_point[circuit.variables[index].origin] = work.values[index]


@kernel
def _examine(circuit: Circuit, frame: Record, stack: Stack, relaxation: Relaxation, work: Workspace) -> bool:
    """Refute the groups in turn. At the first that stays open, choose the frame's split, and say so."""
    tally, noises = stack.tally[0], first_condition(circuit)
    sizes = noises, pose(circuit, noises, relaxation, work)
    patience = work.knobs[16]
    for index in range(circuit.inputs, noises):
        patience += work.knobs[17] * circuit.variables[index].imposed
    if noises - circuit.inputs <= _FEW_NEURONS:
        patience = np.inf
    group = noises, noises
    while group[1] < len(circuit.variables):
        group = group[1], group_end(circuit, group[1])
        steps = suggest_multipliers(circuit, sizes, group, patience, relaxation.program, work)
        tally.steps += steps
        tally.programs += 1
        tally.size += noises
        tally.work += (steps + 4) * (noises + 20) ** 2 / 16
        bound, doubt = certify(circuit, group, work)
        if bound > 0:
            refute_group(circuit, group[0], group[1])
            continue
        attained = _evaluate(circuit, group, work.values)
        frame.bound, frame.attained, frame.doubt = bound, attained, doubt
        _clip(circuit, bound, group[1] == len(circuit.variables), work)
        if attained - bound > (4 if attained <= doubt else 1.1) * doubt:
            frame.split, frame.point = choose_split(circuit, noises, relaxation, work)
        if frame.split >= 0:
            kind = circuit.variables[frame.split].kind
            frame.children_left = 2
            frame.upper_first = work.values[frame.split] > relaxations.value(kind, frame.point)
        else:
            tally.stuck, tally.stuck_group = True, circuit.variables[group[0]].group
        if attained < tally.best or (tally.stuck and tally.best > 0):
            _keep_point(circuit, attained, stack, work)
        for index in range(circuit.inputs):
            circuit.variables[index].lower, circuit.variables[index].upper = (
                work.box[0, index],
                work.box[1, index],
            )
        return True
    return False


@inlined
def _clip(circuit: Circuit, bound: float, is_last_group: bool, work: Workspace) -> None:
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        work.box[0, index], work.box[1, index] = (
            (np.inf, -np.inf) if is_last_group else (variable.lower, variable.upper)
        )
    widen_to_unrefuted(circuit, bound, work)


@inlined
def _copy_limits(variables: Records, limits: Records) -> None:
    for index in range(len(variables)):
        source, target = variables[index], limits[variables[index].origin]
        target.lower, target.upper, target.imposed = source.lower, source.upper, source.imposed


@kernel
def _export(full: Circuit, stack: Stack, depth: int) -> None:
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
            region.depth = level if frame.split >= 0 else max(level - 1, 0)
            region.bound, region.attained = frame.bound, frame.attained
            count += 1
        if level + 1 < depth:
            _copy_limits(_circuit_of(stack, frame, True).variables, limits[-1])
    stack.tally[0].regions = count


@entry_point
def dive(full: Circuit, stack: Stack, relaxation: Relaxation, work: Workspace, budget: float) -> None:
    """Search a tightened circuit until it is refuted, a point looks unsafe, or the budget or room is spent.

    If `tally.stuck`, the last open region cannot be split to any use.
    """
    tally, no_radii = stack.tally[0], full.weights[:0]
    tally.branches, tally.work, tally.best, tally.stuck = 0, 0.0, np.inf, False
    for index in range(full.inputs):
        stack.best_point[index] = full.variables[index].centre
    _push(full, stack, np.int64(0), work)
    depth = 1
    while depth:
        child = _next_child(stack, stack.frames[depth - 1])
        tally.branches += 1
        tally.work += len(child.columns) * (len(child.blocks) + 8) + 1000
        status = tighten(child, no_radii, work, np.int64(UNDECIDED_BLOCKS))
        if status != REFUTED:
            small, frame = _push(child, stack, depth, work), stack.frames[depth]
            if status != OPEN:
                tally.stuck, tally.stuck_group = True, -1
            if tally.stuck or _examine(small, frame, stack, relaxation, work):
                depth += 1
                # Errors were sized for the region that the dive began in. Start again when they come to matter.
                budget = 0.0 if depth > 4 and 8 * frame.doubt > -frame.bound else budget
        while depth and stack.frames[depth - 1].children_left == 0:
            depth -= 1
        if depth and (
            tally.stuck
            or tally.best <= 0
            or tally.work > budget
            or work.stop[0]
            or not _has_room(stack, depth)
        ):
            break
    _export(full, stack, depth)
