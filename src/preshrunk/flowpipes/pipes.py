"""A flowpipe as it advances, and what each part of a period does with it."""

from typing import NamedTuple

from preshrunk.flowpipes.evaluation import Tape, run_tape
from preshrunk.flowpipes.forms import (
    HIGH,
    LOW,
    ORDER,
    Registers,
    add_scaled,
    erase,
    load,
    magnitude,
)
from preshrunk.flowpipes.jit import SLOP, TINY, uncounted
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
BLAME_FOR_DOUBT = 0.02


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
def disturb(r: Registers, loop: LoopWiring, errand: Errand, step: int, tick: int, used: int) -> None:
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
def load_states(r: Registers, loop: LoopWiring, pipe: Pipe) -> None:
    for row in range(loop.states):
        load(r, loop.first_control - loop.states + row, pipe.rows[row], pipe.remainders[row])


@uncounted
def make_room(loop: LoopWiring, pipe: Pipe, rows: int, needed: int, work: Floats) -> None:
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
def charge(blame: Floats, row: int, effect: float) -> None:
    add_scaled(blame[TOTAL], effect / (blame[row, -2] + TINY), blame[row])
    erase(blame[row])


@uncounted
def part_in(rows: Floats, first: int, end: int) -> float:
    """How much of the rows' widths these columns make up."""
    total = 0.0
    for row in rows:
        total += magnitude(row[first:end]) / (magnitude(row[1:]) + TINY)
    return total


@uncounted
def look(r: Registers, tape: Tape, loop: LoopWiring, blame: Floats) -> int:
    """Holds the states' registers against the property. The row IGNORED gets the blame for any doubt."""
    erase(blame[IGNORED])
    run_tape(r, tape, loop.parts[PROPERTY], loop.parts[PROPERTY + 1], ORDER, blame[IGNORED])
    if r.facts[loop.unsafe, LOW] > 0:
        return UNSAFE
    if r.facts[loop.unsafe, HIGH] == 0:
        return GOING
    return MAY_BE_UNSAFE
