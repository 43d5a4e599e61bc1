"""One validated step of a differential equation, by Picard's iteration on Taylor models."""

from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes.evaluation import Tape, run_tape
from preshrunk.flowpipes.forms import (
    DEGREE,
    HIGH,
    LOW,
    ORDER,
    REMAINDER,
    SIZE,
    Registers,
    add_scaled,
    assign,
    erase,
    magnitude,
    settle,
    store,
)
from preshrunk.flowpipes.jit import HUGE, SLOP, TINY, uncounted
from preshrunk.model.arrays import Floats, Indices

END_REMAINDER, DIRECTION, AT_REST, MOVING, UNDEFINED, _MISS, _GUESS = range(7)
"""What a step finds for each state: the remainder at its end; 1 or -1 if it rose or fell throughout; and the
remainder that it would add if the state stood still, and as it moves. For the first state also whether a
derivative is undefined even at the step's start."""
FINDINGS = 7

_ROOM = 1.25  # of a guessed remainder over the last one
_TIGHT = 3e-4  # a guess, beside the state's width
_FEWEST_PASSES, _PASSES_TO_TIGHTEN, _MOST_PASSES = 2, 7, 10


class VectorField(NamedTuple):
    """The part of a tape that gives the derivatives, and memory for a step."""

    start: int
    end: int
    states: Indices
    """The rows of the states that flow."""
    first_state: int
    """The register of row 0."""
    slopes: Indices
    paths: Floats
    """[state, power of time, column]. The entries after the powers are the step's end, and a spare form."""
    findings: Floats


@uncounted
def _integrate(
    r: Registers, field: VectorField, index: int, row: Floats, remainder: float, used: int, length: float
) -> None:
    """Picard's operator for one state: its start plus the integral of its slope, up to each instant.

    The columns from `used` on are disturbances, which may vary within the step. Only the mean of one over
    the whole step is again a symbol, so they are kept in the step's end, and are a remainder elsewhere.
    """
    slope, state = field.slopes[index], field.first_state + field.states[index]
    path, found, facts = field.paths[index], field.findings[index], r.facts[field.slopes[index]]
    end, term = path[ORDER + 2], path[ORDER + 3]
    degree, varying, unkept = max(int(facts[DEGREE]), 0), 0.0, 0.0
    assign(path[0], row)
    assign(end, row)
    for power in range(ORDER + 1):
        erase(path[power + 1])
        if power > degree:
            continue
        if power:
            assign(term, r.forms[slope, power])
        else:
            store(r, slope, term)
            add_scaled(end[used:], length, term[used:])
        varying += magnitude(term[used:])
        unkept += magnitude(term[used:]) / (power + 1) if power else 0.0
        erase(term[used:])
        weight = length / (2 * power + 2)
        add_scaled(path[power + 1], weight, term)
        add_scaled(path[0], -weight if power % 2 else weight, term)
        add_scaled(end, 0.0 if power % 2 else 2 * weight, term)
    rounding = 2 * SLOP * (magnitude(row) + remainder + length * facts[SIZE]) + TINY
    change, top = 0.0, magnitude(path[ORDER + 1]) + SLOP * r.facts[state, SIZE]
    for power in range(ORDER + 1):
        assign(term, path[power])
        if power <= max(r.facts[state, DEGREE], 0):
            add_scaled(term, -1.0, r.forms[state, power])
        change += magnitude(term)
    unavoidable = remainder + length * (facts[REMAINDER] + varying) + top + rounding
    found[END_REMAINDER] = remainder + length * (facts[REMAINDER] + unkept) + rounding
    found[DIRECTION] = 1.0 if facts[LOW] > 0 else -1.0 if facts[HIGH] < 0 else 0.0
    found[MOVING], found[_MISS] = length * facts[REMAINDER], unavoidable + change
    found[_GUESS] = _ROOM * unavoidable + change / 2


@uncounted
def take_step(
    r: Registers,
    tape: Tape,
    field: VectorField,
    rows: Floats,
    remainders: Floats,
    used: int,
    length: float,
    blame: Floats,
) -> bool:
    """From registers that hold the step's start to ones that hold all of it. False if it is too long.

    Say that Picard's operator maps a tube around a polynomial strictly into itself. A solution that left the
    tube would, at the first instant that it did, lie in the tube's image, and so inside. So none leaves.
    """
    for number in range(_MOST_PASSES + len(field.states)):
        run_tape(r, tape, field.start, field.end, min(number, ORDER), blame[min(number, 1)])
        is_inside, is_tight = number >= _FEWEST_PASSES, True
        for index, row in enumerate(field.states):
            _integrate(r, field, index, rows[row], remainders[row], used, length)
            found, guessed = field.findings[index], r.facts[field.first_state + row, REMAINDER]
            found[AT_REST] = found[AT_REST] if number else found[MOVING]
            field.findings[0, UNDEFINED] = number == 0 and not found[_MISS] < HUGE
            if not found[_MISS] < HUGE:
                return False
            is_inside = is_inside and found[_MISS] < guessed
            width = magnitude(field.paths[index, ORDER + 2, 1:])
            is_tight = is_tight and guessed <= 2 * found[_GUESS] + _TIGHT * width
        is_done = is_inside and (is_tight or number >= _PASSES_TO_TIGHTEN)
        for index, row in enumerate(field.states):
            state = field.first_state + row
            r.facts[state, REMAINDER] = field.findings[index, _MISS if is_done else _GUESS]
            if not is_done:
                r.facts[state, DEGREE] = min(number + 1, ORDER)
                for power in range(min(number + 1, ORDER) + 1):
                    assign(r.forms[state, power], field.paths[index, power])
            settle(r, state, -np.inf, np.inf)
        if is_done:
            return True
    return False
