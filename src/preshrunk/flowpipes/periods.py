"""The loop itself: sense, act, flow for a period, and look at the property."""

import numpy as np

from preshrunk.flowpipes.controllers import ChainMemory, Chains, run_chain
from preshrunk.flowpipes.evaluation import Tape, run_tape
from preshrunk.flowpipes.flowing import flow
from preshrunk.flowpipes.forms import (
    FORK,
    HIGH,
    LOW,
    Registers,
    add_scaled,
    assign,
    load,
    set_interval,
    store,
)
from preshrunk.flowpipes.integration import (
    VectorField,
)
from preshrunk.flowpipes.jit import HUGE, compiled, uncounted
from preshrunk.flowpipes.pipes import (
    ACTING,
    BLAME_FOR_DOUBT,
    ENTERED,
    FLOW,
    FORKED,
    FRESH,
    GOING,
    IGNORED,
    INVARIANT,
    MAY_BE_UNSAFE,
    NO_CONTROLLER,
    PROPERTY,
    SAMPLE,
    SENSE,
    STEP,
    SUBJECT,
    TOTAL,
    UNBOUNDED,
    UNSAFE,
    USED,
    Errand,
    LoopWiring,
    Pipe,
    charge,
    disturb,
    load_states,
    look,
    make_room,
    part_in,
)
from preshrunk.flowpipes.symbols import name_remainder
from preshrunk.model.arrays import Floats, Indices


@uncounted
def _forks(r: Registers, pipe: Pipe, registers: Indices) -> bool:
    pipe.counters[SUBJECT] = -1
    for register in registers:
        pipe.counters[SUBJECT] = max(pipe.counters[SUBJECT], int(r.facts[register, FORK]))
    return pipe.counters[SUBJECT] >= 0


@compiled
def begin(
    r: Registers, tape: Tape, loop: LoopWiring, pipe: Pipe, starts: Floats, at_once: bool, blame: Floats
) -> bool:
    """Sets X to the pipe's states, or to any `starts` given.

    True if that alone rules out anything unsafe, or with `at_once` if the start itself is safe.
    """
    first = loop.first_control - 2 * loop.states
    for row in range(loop.states):
        load(r, first + row, pipe.rows[row], pipe.remainders[row])
        if len(starts):
            set_interval(r, first + row, starts[row, 0], starts[row, 1])
        set_interval(r, first + loop.states + row, -np.inf, np.inf)
    if at_once:
        load_states(r, loop, pipe)
    run_tape(r, tape, loop.parts[PROPERTY], loop.parts[PROPERTY + 1], 0, blame[IGNORED])
    return r.facts[loop.unsafe, HIGH] == 0


@uncounted
def _act(
    r: Registers, tape: Tape, loop: LoopWiring, chains: Chains, memory: ChainMemory, pipe: Pipe, blame: Floats
) -> int:
    """From the state to the rows of held and next values. Only those rows change if it forks."""
    used, spare = pipe.counters[FRESH], r.forms[0, 0]
    run_tape(r, tape, loop.parts[SENSE], loop.parts[SENSE + 1], 0, blame)
    if _forks(r, pipe, loop.observed):
        return FORKED
    which, choices = r.facts[loop.observed[-1], LOW], len(chains.largest) - (loop.plant >= 0)
    if not (which == r.facts[loop.observed[-1], HIGH] and which == np.floor(which) and 0 <= which < choices):
        return NO_CONTROLLER
    if not run_chain(r, chains, memory, int(which), loop.observed[:-1], loop.first_control, used, blame):
        return UNBOUNDED
    for control in range(loop.first_control, loop.first_disturbance):
        remainder, used = name_remainder(spare, store(r, control, spare), used)
        load(r, control, spare, remainder)
    run_tape(r, tape, loop.parts[SAMPLE], loop.parts[SAMPLE + 1], 0, blame)
    if loop.plant >= 0:  # noqa: SIM102
        if not run_chain(r, chains, memory, loop.plant, loop.plant_inputs, loop.first_held, used, blame):
            return UNBOUNDED
    if _forks(r, pipe, loop.sampled):
        return FORKED
    for instruction in range(loop.parts[FLOW]):
        tape.assumed[instruction] = -1
    for index in range(len(loop.sampled)):
        row = pipe.rows[loop.states + index]
        remainder, used = name_remainder(row, store(r, loop.sampled[index], row), used)
        pipe.remainders[loop.states + index] = remainder
    pipe.counters[USED] = used
    return GOING


@uncounted
def _arrive(r: Registers, tape: Tape, loop: LoopWiring, pipe: Pipe, errand: Errand, blame: Floats) -> int:
    """At the end of a period."""
    for index in range(len(loop.stepped)):
        row = len(pipe.rows) - len(loop.stepped) + index
        assign(pipe.rows[loop.stepped[index]], pipe.rows[row])
        pipe.remainders[loop.stepped[index]] = pipe.remainders[row]
    load_states(r, loop, pipe)
    states = r.facts[loop.first_control - loop.states : loop.first_control]
    for facts in states:
        if facts[HIGH] == np.inf:
            return UNBOUNDED
    pipe.counters[STEP] += 1
    if pipe.counters[STEP] < len(errand.boxes):
        box = errand.boxes[pipe.counters[STEP]]
        for row in range(loop.states):
            box[row, 0], box[row, 1] = min(box[row, 0], states[row, LOW]), max(box[row, 1], states[row, HIGH])
    outcome = look(r, tape, loop, blame) if pipe.counters[STEP] >= errand.first else GOING
    if outcome == UNSAFE or (outcome != GOING and not errand.slices):
        pipe.counters[SUBJECT] = 0
        return outcome
    run_tape(r, tape, loop.parts[INVARIANT], loop.parts[INVARIANT + 1], 0, blame[IGNORED])
    return ENTERED if r.facts[loop.inside, LOW] > 0 else GOING


@compiled
def advance(
    r: Registers,
    tape: Tape,
    loop: LoopWiring,
    field: VectorField,
    chains: Chains,
    memory: ChainMemory,
    pipe: Pipe,
    errand: Errand,
    last: int,
    work: Floats,
    blame: Floats,
) -> int:
    """Runs up to the sample `last`, and says what stopped it."""
    disturbances, outcome = errand.disturbances.shape[1], GOING
    needed = 2 * disturbances + loop.first_disturbance - loop.first_control + len(loop.sampled)
    while outcome == GOING and pipe.counters[STEP] < last:
        make_room(loop, pipe, loop.states, needed, work)
        load_states(r, loop, pipe)
        disturb(r, loop, errand, pipe.counters[STEP], 0, pipe.counters[USED])
        pipe.counters[FRESH], effect = pipe.counters[USED] + disturbances, BLAME_FOR_DOUBT
        outcome = _act(r, tape, loop, chains, memory, pipe, blame[ACTING])
        if outcome == GOING and len(field.states):
            outcome, effect = flow(r, tape, loop, field, pipe, errand, work, blame)
        elif outcome == GOING:
            effect = part_in(pipe.rows[loop.states :], pipe.counters[FRESH], pipe.counters[USED])
        charge(blame, ACTING, effect if effect < HUGE else 1.0)
        if outcome == GOING:
            outcome = _arrive(r, tape, loop, pipe, errand, blame)
    if outcome == MAY_BE_UNSAFE:
        add_scaled(blame[TOTAL], BLAME_FOR_DOUBT, blame[IGNORED])
    return outcome
