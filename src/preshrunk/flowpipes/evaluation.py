"""Runs a tape of equations on Taylor models. A condition is an interval within [0, 1]."""

import math
from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes.curves import KINKS, fit_curve, fit_kinks
from preshrunk.flowpipes.forms import (
    DEGREE,
    FORK,
    HIGH,
    LOW,
    REMAINDER,
    SIZE,
    SPREAD,
    Registers,
    add,
    clear,
    multiply,
    set_interval,
    settle,
)
from preshrunk.flowpipes.jit import SLOP, TINY, uncounted
from preshrunk.model.arrays import Floats, Indices

NUMBER, TRUTH, AND, OR, NOT, AT_MOST_ZERO, BELOW_ZERO, SELECT, LARGER, ADD, SUBTRACT, TIMES, CURVE, ABS = (
    range(14)
)
CENTRED, SQUARED, SCRATCH = range(3)
"""The first registers are for work within an instruction."""

_LARGEST_WHOLE = 2.0**52


class Tape(NamedTuple):
    """Instructions, each an operation, the register that it sets, three operands and one more number.

    That last is the kind of a curve, or the instruction that gave the condition of a SELECT.
    """

    code: Indices
    numbers: Floats
    """For each instruction that sets a constant, its two ends."""
    assumed: Indices
    """For each instruction that gives a condition: 0 or 1 if a fork has assumed its value, and else -1."""


@uncounted
def _outward(r: Registers, out: int, a: int, b: int, low: float, high: float) -> None:
    """Settles a sum or a product, given its ends as they were rounded. Whole numbers stay exact."""
    x, y = r.facts[a, LOW], r.facts[b, LOW]
    is_exact = x == r.facts[a, HIGH] and y == r.facts[b, HIGH] and x == np.floor(x) and y == np.floor(y)
    pad = 0.0 if is_exact and abs(low) < _LARGEST_WHOLE else SLOP
    settle(r, out, low - pad * abs(low), high + pad * abs(high))


@uncounted
def _times(x: float, y: float) -> float:
    """A product that underflow cannot turn into zero."""
    return x * y if abs(x * y) > TINY or x == 0 or y == 0 else math.copysign(TINY, x * y)


@uncounted
def _product(r: Registers, out: int, a: int, b: int, order: int) -> None:
    x, y, low, high = r.facts[a], r.facts[b], np.inf, -np.inf
    for corner in (
        _times(x[LOW], y[LOW]),
        _times(x[LOW], y[HIGH]),
        _times(x[HIGH], y[LOW]),
        _times(x[HIGH], y[HIGH]),
    ):
        low, high = min(low, corner), max(high, corner)
    low, high = 0.0 if low == TINY else low, 0.0 if high == -TINY else high
    multiply(r, out, a, b, order)
    _outward(r, out, a, b, max(low, 0.0) if a == b else low, high)


@uncounted
def _compose(r: Registers, out: int, a: int, kind: int, leak: float, order: int) -> None:
    """A function of a register: a parabola in the register's distance from its constant term."""
    origin, low, high = r.forms[a, 0, 0], r.facts[a, LOW], r.facts[a, HIGH]
    clear(r, CENTRED, r.facts[a, DEGREE])
    add(r, CENTRED, 1.0, a)
    r.forms[CENTRED, 0, 0] = 0.0
    settle(r, CENTRED, -np.inf, np.inf)
    multiply(r, SQUARED, CENTRED, CENTRED, order)
    r.facts[SQUARED, SIZE] = 2 * r.facts[CENTRED, SIZE] ** 2
    if kind == KINKS:
        fit = fit_kinks(leak, 0.0, np.inf, low, high, origin, r.facts[SQUARED, REMAINDER])
    else:
        fit = fit_curve(kind, low, high, origin, r.facts[SQUARED, REMAINDER])
    clear(r, out, r.facts[SQUARED, DEGREE])
    add(r, out, fit[1], CENTRED)
    if fit[2] != 0:
        add(r, out, fit[2], SQUARED)
    r.forms[out, 0, 0] += fit[0]
    r.facts[out, REMAINDER] += fit[3] + SLOP * (abs(fit[0]) + fit[3])
    settle(r, out, fit[4], fit[5])


@uncounted
def _combine(r: Registers, out: int, first: float, a: int, second: float, b: int) -> None:
    clear(r, out, max(r.facts[a, DEGREE], r.facts[b, DEGREE]))
    add(r, out, first, a)
    add(r, out, second, b)


@uncounted
def _copy(r: Registers, out: int, a: int) -> None:
    clear(r, out, r.facts[a, DEGREE])
    add(r, out, 1.0, a)
    settle(r, out, r.facts[a, LOW], r.facts[a, HIGH])


@uncounted
def _either(r: Registers, out: int, a: int, b: int) -> None:
    """Holds both registers, even if the value jumps between them. SCRATCH gets half their difference."""
    _combine(r, SCRATCH, 0.5, a, -0.5, b)
    settle(r, SCRATCH, -np.inf, np.inf)
    _combine(r, out, 0.5, a, 0.5, b)
    r.facts[out, REMAINDER] += max(-r.facts[SCRATCH, LOW], r.facts[SCRATCH, HIGH])
    settle(r, out, min(r.facts[a, LOW], r.facts[b, LOW]), max(r.facts[a, HIGH], r.facts[b, HIGH]))


@uncounted
def _blame(r: Registers, a: int, weight: float, blame: Floats) -> None:
    """Shares a weight among the starting symbols by their part in a register.

    The last entry is time's, and the one before it has the whole weight, of which other symbols take a part.
    """
    if r.facts[a, DEGREE] >= 0 and 0 < r.facts[a, SPREAD] < np.inf and weight < np.inf:
        for symbol in range(len(blame) - 2):
            blame[symbol] += weight * abs(r.forms[a, 0, symbol + 1]) / r.facts[a, SPREAD]
        blame[-2] += weight
        blame[-1] += weight * abs(r.forms[a, 1, 0]) / r.facts[a, SPREAD] if r.facts[a, DEGREE] > 0 else 0.0


@uncounted
def _condition(r: Registers, operation: int, a: int, b: int) -> tuple[bool, bool]:
    """Whether it surely holds, and whether it may."""
    x, y = r.facts[a], r.facts[b]
    if operation == AND:
        return x[LOW] > 0 and y[LOW] > 0, x[HIGH] > 0 and y[HIGH] > 0
    if operation == OR:
        return x[LOW] > 0 or y[LOW] > 0, x[HIGH] > 0 or y[HIGH] > 0
    if operation == NOT:
        return x[HIGH] == 0, x[LOW] == 0
    if operation == AT_MOST_ZERO:
        return x[HIGH] <= 0, not x[LOW] > 0
    return x[HIGH] < 0, not x[LOW] >= 0


@uncounted
def run_tape(r: Registers, tape: Tape, start: int, end: int, order: int, blame: Floats) -> None:
    """An undefined value, as at a pole, has an infinite remainder, and no condition on it is decided.

    A result's FORK names an undecided condition that it depends on. `blame` is advice on where to split.
    """
    facts = r.facts
    for at in range(start, end):
        line = tape.code[at]
        operation, out, a, b, c = line[0], line[1], line[2], line[3], line[4]
        fork = max(facts[a, FORK], facts[b, FORK])
        if operation == NUMBER:
            set_interval(r, out, tape.numbers[at, 0], tape.numbers[at, 1])
            fork = -1.0
        elif operation == TRUTH:
            facts[out, LOW], facts[out, HIGH], fork = tape.numbers[at, 0], tape.numbers[at, 1], -1.0
        elif operation <= BELOW_ZERO:
            surely, maybe = _condition(r, operation, a, b)
            if surely != maybe and operation >= AT_MOST_ZERO:
                _blame(r, a, 1.0, blame)
            if surely != maybe and tape.assumed[at] >= 0:
                surely = maybe = tape.assumed[at] > 0
            facts[out, LOW], facts[out, HIGH] = surely, maybe
            fork = -1.0 if surely == maybe else fork
        elif operation == SELECT and facts[c, LOW] == facts[c, HIGH]:
            a = a if facts[c, LOW] > 0 else b
            _copy(r, out, a)
            fork = facts[a, FORK]
        elif operation == SELECT:
            _either(r, out, a, b)
            if facts[SCRATCH, LOW] > 0 or facts[SCRATCH, HIGH] < 0 or not facts[out, SIZE] < np.inf:
                # Only a jump is worth a fork. Branches that meet, as in a dead zone, are close to each other.
                fork = facts[c, FORK] if facts[c, FORK] >= 0 else float(line[5])
        elif not facts[a, SIZE] + facts[b, SIZE] < np.inf:
            set_interval(r, out, -np.inf, np.inf)
        elif operation == ADD:
            _combine(r, out, 1.0, a, 1.0, b)
            _outward(r, out, a, b, facts[a, LOW] + facts[b, LOW], facts[a, HIGH] + facts[b, HIGH])
        elif operation == SUBTRACT:
            _combine(r, out, 1.0, a, -1.0, b)
            _outward(r, out, a, b, facts[a, LOW] - facts[b, HIGH], facts[a, HIGH] - facts[b, LOW])
        elif operation == LARGER and (facts[c, LOW] >= 0 or facts[c, HIGH] <= 0):  # c is a - b
            _copy(r, out, a if facts[c, LOW] >= 0 else b)
        else:
            if operation == TIMES:
                _product(r, out, a, b, order)
            elif operation == LARGER:
                _compose(r, SCRATCH, c, KINKS, 0.0, order)
                _combine(r, out, 1.0, SCRATCH, 1.0, b)
                settle(r, out, max(facts[a, LOW], facts[b, LOW]), max(facts[a, HIGH], facts[b, HIGH]))
                a = b = c
            else:
                _compose(r, out, a, KINKS if operation == ABS else line[5], -1.0, order)
            if min(facts[a, DEGREE], facts[b, DEGREE]) >= 0:
                share = facts[out, REMAINDER] / facts[out, SPREAD] if facts[out, SPREAD] < np.inf else 1.0
                _blame(r, a, share, blame)
                _blame(r, b, share, blame)
        facts[out, FORK] = fork
