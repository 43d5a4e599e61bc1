"""The loop itself: sense, act, flow for a period, and look at the property."""

from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes.controllers import ChainMemory, Chains, run_chain
from preshrunk.flowpipes.evaluation import Tape, run_tape
from preshrunk.flowpipes.forms import (
    FORK,
    HIGH,
    LOW,
    ORDER,
    Registers,
    add_scaled,
    assign,
    erase,
    load,
    magnitude,
    set_interval,
    store,
)
from preshrunk.flowpipes.integration import (
    AT_REST,
    DIRECTION,
    END_REMAINDER,
    MOVING,
    UNDEFINED,
    VectorField,
    take_step,
)
from preshrunk.flowpipes.jit import HUGE, SLOP, TINY, compiled, uncounted
from preshrunk.flowpipes.symbols import merge_symbols, name_remainder
from preshrunk.model.arrays import Floats, Indices

GOING, FORKED, MAY_BE_UNSAFE, UNBOUNDED, UNSAFE, ENTERED, NO_CONTROLLER = range(7)
SENSE, SAMPLE, FLOW, PROPERTY, INVARIANT = range(5)
"""The parts of the tape."""
USED, STEP, SUBJECT, FRESH = range(4)
"""A pipe's counters: its columns in use, its periods done, the condition that it forks on or the half tick at
which it stopped, and the first column with an error of this period's control."""
TOTAL, ACTING, FLOWING, IGNORED = range(4)
"""Rows of blame. That of acting and of flowing is added to the total by its effect on the states."""

FINEST = 24
"""A period has 2^FINEST ticks."""
_HALVINGS_TO_ENCLOSE, _HALVINGS_TO_DECIDE = 4, 5
_DOUBTS_IN_A_PERIOD = 48
_BLAME_FOR_DOUBT = 0.02


class LoopWiring(NamedTuple):
    """Where a loop's values are. The rows of a pipe are its states, held values, and next values."""

    parts: Indices
    states: int
    first_control: int
    first_disturbance: int
    first_held: int
    observed: Indices
    """The registers that the controller reads, and last the one with its number."""
    sampled: Indices
    """The registers with the held values and the next values."""
    stepped: Indices
    """The states that take those next values."""
    plant: int
    """Its number among the chains, if it is a network, and else -1."""
    plant_inputs: Indices
    unsafe: int
    inside: int
    first_symbol: int
    """The first column that is not about the starting box."""
    kept: int
    period: float


class Pipe(NamedTuple):
    """An enclosure as it advances. Forks copy it."""

    rows: Floats
    remainders: Floats
    counters: Indices
    edges: Indices
    """Comparisons of a state with a number beyond its start: the instruction, the state's place among those
    that flow, the direction away from the number, and the value while the state has gone no other way."""


class Errand(NamedTuple):
    first: int
    """The first period whose instants count, which is also the first sample that does, unless it is 0."""
    level: int
    """A period takes at least 2^level steps."""
    disturbances: Floats
    """[slice of time, disturbance, end]. A proof has one slice for all time."""
    slices: int
    """In a period. It is 0 in a proof, and else the aim is to show that the run is unsafe."""
    boxes: Floats
    """[step, state, end], which are widened to hold the states."""


@uncounted
def _disturb(r: Registers, loop: LoopWiring, errand: Errand, step: int, tick: int, used: int) -> None:
    """Gives each disturbance a fresh column, from `used` on."""
    spare = r.forms[0, 0]
    for index, ends in enumerate(
        errand.disturbances[step * errand.slices + (tick * errand.slices >> FINEST)]
    ):
        erase(spare)
        spare[0], spare[used + index] = ends[0] / 2 + ends[1] / 2, ends[1] / 2 - ends[0] / 2
        rounding = 0.0 if ends[0] == ends[1] else SLOP * (abs(ends[0]) + abs(ends[1])) + TINY
        load(r, loop.first_disturbance + index, spare, rounding)
        facts = r.facts[loop.first_disturbance + index]
        facts[LOW], facts[HIGH] = ends[0], ends[1]


@uncounted
def _load_states(r: Registers, loop: LoopWiring, pipe: Pipe) -> None:
    for row in range(loop.states):
        load(r, loop.first_control - loop.states + row, pipe.rows[row], pipe.remainders[row])


@uncounted
def _make_room(loop: LoopWiring, pipe: Pipe, rows: int, needed: int, work: Floats) -> None:
    """Names the remainders of the first rows, and leaves that many columns free."""
    if pipe.counters[USED] + rows + needed > pipe.rows.shape[1]:
        merge_symbols(
            pipe.rows[:rows], pipe.remainders, loop.first_symbol, pipe.counters[USED], loop.kept, work
        )
        pipe.counters[USED] = loop.kept
    for row in range(rows):
        named = name_remainder(pipe.rows[row], pipe.remainders[row], pipe.counters[USED])
        pipe.remainders[row], pipe.counters[USED] = named


@uncounted
def _forks(r: Registers, pipe: Pipe, registers: Indices) -> bool:
    pipe.counters[SUBJECT] = -1
    for register in registers:
        pipe.counters[SUBJECT] = max(pipe.counters[SUBJECT], int(r.facts[register, FORK]))
    return pipe.counters[SUBJECT] >= 0


@uncounted
def _charge(blame: Floats, row: int, effect: float) -> None:
    add_scaled(blame[TOTAL], effect / (blame[row, -2] + TINY), blame[row])
    erase(blame[row])


@uncounted
def _part_in(rows: Floats, first: int, end: int) -> float:
    """How much of the rows' widths these columns make up."""
    total = 0.0
    for row in rows:
        total += magnitude(row[first:end]) / (magnitude(row[1:]) + TINY)
    return total


@uncounted
def _look(r: Registers, tape: Tape, loop: LoopWiring, blame: Floats) -> int:
    """Holds the states' registers against the property. The row IGNORED gets the blame for any doubt."""
    erase(blame[IGNORED])
    run_tape(r, tape, loop.parts[PROPERTY], loop.parts[PROPERTY + 1], ORDER, blame[IGNORED])
    if r.facts[loop.unsafe, LOW] > 0:
        return UNSAFE
    if r.facts[loop.unsafe, HIGH] == 0:
        return GOING
    return MAY_BE_UNSAFE


@uncounted
def _flow(
    r: Registers,
    tape: Tape,
    loop: LoopWiring,
    field: VectorField,
    pipe: Pipe,
    errand: Errand,
    work: Floats,
    blame: Floats,
) -> tuple[int, float]:
    """Through one period. It also gives the share of the states' widths that the control's errors added."""
    step, tick, level, streak = pipe.counters[STEP], 0, errand.level, 0
    disturbances, counts = errand.disturbances.shape[1], pipe.counters[STEP] >= errand.first
    effect, at_rest, doubts = 0.0, 0.0, 0
    while tick < 1 << FINEST:
        used, length, outcome = pipe.counters[USED], loop.period / (1 << level), GOING
        _load_states(r, loop, pipe)
        for held in range(len(loop.sampled) - len(loop.stepped)):
            load(
                r, loop.first_held + held, pipe.rows[loop.states + held], pipe.remainders[loop.states + held]
            )
        _disturb(r, loop, errand, step, tick, used)
        if not take_step(r, tape, field, pipe.rows, pipe.remainders, used, length, blame[FLOWING:]):
            outcome = UNBOUNDED
        elif counts:
            for edge in pipe.edges:
                tape.assumed[edge[0]] = edge[3] if field.findings[edge[1], DIRECTION] == edge[2] else -1
            outcome = _look(r, tape, loop, blame)
        most = errand.level + (_HALVINGS_TO_ENCLOSE if outcome == UNBOUNDED else _HALVINGS_TO_DECIDE)
        if errand.slices and outcome == MAY_BE_UNSAFE:  # a run may graze the unsafe set, and be in it later
            most, doubts = FINEST, doubts + 1
            outcome = outcome if doubts <= _DOUBTS_IN_A_PERIOD and level < errand.level + 12 else GOING
        if outcome != GOING:
            if outcome == UNSAFE or level >= min(most, FINEST):
                pipe.counters[SUBJECT] = 2 * tick + (1 << FINEST - level)
                is_defined = outcome == UNBOUNDED and not field.findings[0, UNDEFINED]
                blame[TOTAL, -1] += _BLAME_FOR_DOUBT * is_defined
                _charge(blame, FLOWING, at_rest + (outcome == UNBOUNDED and not is_defined))
                return outcome, effect
            level, streak = level + 1, 0
            continue
        for edge in pipe.edges:
            edge[3] = tape.assumed[edge[0]] = edge[3] if field.findings[edge[1], DIRECTION] == edge[2] else -1
        for index, row in enumerate(field.states):
            assign(pipe.rows[row], field.paths[index, ORDER + 2])
            found = field.findings[index]
            pipe.remainders[row] = found[END_REMAINDER]
            width = magnitude(pipe.rows[row, 1:]) + found[END_REMAINDER]
            at_rest += found[AT_REST] / width
            blame[TOTAL, -1] += max(found[MOVING] - found[AT_REST], 0.0) / width
        effect = (
            effect if tick else _part_in(pipe.rows[: loop.states], pipe.counters[FRESH], used) * (1 << level)
        )
        pipe.counters[USED] += disturbances
        _make_room(loop, pipe, len(pipe.rows), disturbances, work)
        tick, streak = tick + (1 << FINEST - level), streak + 1
        if level > errand.level and streak > 1 and tick % (2 << FINEST - level) == 0:
            level, streak = level - 1, 0
    _charge(blame, FLOWING, at_rest)
    return GOING, effect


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
        _load_states(r, loop, pipe)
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
    _load_states(r, loop, pipe)
    states = r.facts[loop.first_control - loop.states : loop.first_control]
    for facts in states:
        if facts[HIGH] == np.inf:
            return UNBOUNDED
    pipe.counters[STEP] += 1
    if pipe.counters[STEP] < len(errand.boxes):
        box = errand.boxes[pipe.counters[STEP]]
        for row in range(loop.states):
            box[row, 0], box[row, 1] = min(box[row, 0], states[row, LOW]), max(box[row, 1], states[row, HIGH])
    outcome = _look(r, tape, loop, blame) if pipe.counters[STEP] >= errand.first else GOING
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
        _make_room(loop, pipe, loop.states, needed, work)
        _load_states(r, loop, pipe)
        _disturb(r, loop, errand, pipe.counters[STEP], 0, pipe.counters[USED])
        pipe.counters[FRESH], effect = pipe.counters[USED] + disturbances, _BLAME_FOR_DOUBT
        outcome = _act(r, tape, loop, chains, memory, pipe, blame[ACTING])
        if outcome == GOING and len(field.states):
            outcome, effect = _flow(r, tape, loop, field, pipe, errand, work, blame)
        elif outcome == GOING:
            effect = _part_in(pipe.rows[loop.states :], pipe.counters[FRESH], pipe.counters[USED])
        _charge(blame, ACTING, effect if effect < HUGE else 1.0)
        if outcome == GOING:
            outcome = _arrive(r, tape, loop, pipe, errand, blame)
    if outcome == MAY_BE_UNSAFE:
        add_scaled(blame[TOTAL], _BLAME_FOR_DOUBT, blame[IGNORED])
    return outcome
