"""Arithmetic on Taylor models (Makino and Berz, 2003) whose remainders become symbols, as in zonotopes.

A form is a row of coefficients, and each column but the first is a function with values in [-1, 1]:

    0            the constant 1
    1 to n       the position in the starting box, one symbol for each side
    then         their products two by two, where a square stands as 2 x² - 1
    the rest     errors that were made on the way, and disturbances

A register has a form for each power of time, which runs from -1 to 1 over a step. At each instant of each
run, its true value is within its remainder of that polynomial, and also between its two ends.
"""

from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes.jit import HUGE, SLOP, TINY, summing, uncounted
from preshrunk.model.arrays import Floats

ORDER = 4
"""The highest power of time."""

REMAINDER, LOW, HIGH, DEGREE, SIZE, SPREAD, FORK, LINEAR = range(8)
"""A register's facts. DEGREE is -1 for a constant. SIZE is the sum of all magnitudes, and SPREAD that without
the constant. For each power of time, LINEAR + k and OTHER + k are those of the starting symbols and the rest.
"""
OTHER = LINEAR + ORDER + 1
FACTS = OTHER + ORDER + 1


class Registers(NamedTuple):
    forms: Floats
    """[register, power of time, column]"""
    facts: Floats
    curved: int
    """How many starting symbols have columns for their products: all, or none."""


@summing
def add_scaled(total: Floats, factor: float, row: Floats) -> None:
    for column in range(len(row)):
        total[column] += factor * row[column]


@summing
def scale(row: Floats, factor: float) -> None:
    for column in range(len(row)):
        row[column] *= factor


@summing
def assign(target: Floats, row: Floats) -> None:
    for column in range(len(row)):
        target[column] = row[column]


@summing
def erase(row: Floats) -> None:
    for column in range(len(row)):
        row[column] = 0.0


@summing
def magnitude(row: Floats) -> float:
    total = 0.0
    for column in range(len(row)):
        total += abs(row[column])
    return total


@uncounted
def norms(row: Floats, curved: int) -> tuple[float, float]:
    """Bounds on the part in the starting symbols, and on all else but the constant."""
    total, linear = magnitude(row), 0.0
    for symbol in range(1, curved + 1):
        linear += abs(row[symbol])
    return linear, total - abs(row[0]) - linear + SLOP / 2 * total


@uncounted
def slack(row: Floats, curved: int) -> tuple[float, float]:
    """What the sum of magnitudes overstates at each end: a symbol and its square do not peak together."""
    below, above, column = 0.0, 0.0, curved + 1
    for symbol in range(1, curved + 1):
        slope, bend = abs(row[symbol]), abs(row[column])
        gain = 2 * bend if slope >= 4 * bend else slope - slope * (slope / (8 * bend))
        below, above = (below + gain, above) if row[column] > 0 else (below, above + gain)
        column += curved + 1 - symbol
    return below, above


@uncounted
def add_products(total: Floats, factor: float, a: Floats, b: Floats, curved: int) -> None:
    """Adds the product of two forms' parts in the starting symbols."""
    column = curved + 1
    for i in range(1, curved + 1):
        first, second = factor * a[i], factor * b[i]
        total[0] += first * b[i] / 2
        total[column] += first * b[i] / 2
        for j in range(i + 1, curved + 1):
            total[column + j - i] += first * b[j] + second * a[j]
        column += curved + 1 - i


@uncounted
def clear(r: Registers, out: int, degree: float) -> None:
    r.facts[out, REMAINDER], r.facts[out, DEGREE], r.forms[out, 0, 0] = 0.0, degree, 0.0
    for power in range(int(degree) + 1):
        erase(r.forms[out, power])


@uncounted
def add(r: Registers, out: int, factor: float, a: int) -> None:
    """Adds a multiple of a register to one that was cleared to at least its degree."""
    if r.facts[a, DEGREE] < 0:
        r.forms[out, 0, 0] += factor * r.forms[a, 0, 0]
    for power in range(int(r.facts[a, DEGREE]) + 1):
        add_scaled(r.forms[out, power], factor, r.forms[a, power])
    r.facts[out, REMAINDER] += abs(factor) * (r.facts[a, REMAINDER] + SLOP * r.facts[a, SIZE]) + TINY


@uncounted
def settle(r: Registers, out: int, low: float, high: float) -> None:
    """Works out the facts of a new value, which is also known to lie between `low` and `high`."""
    facts, forms = r.facts[out], r.forms[out]
    if low == high:
        facts[REMAINDER], facts[DEGREE], forms[0, 0] = 0.0, -1.0, low
    spread, (below, above) = facts[REMAINDER], (0.0, 0.0)
    for power in range(int(facts[DEGREE]) + 1):
        facts[LINEAR + power], facts[OTHER + power] = norms(forms[power], r.curved)
        spread += facts[LINEAR + power] + facts[OTHER + power] + (abs(forms[power, 0]) if power else 0.0)
    if facts[DEGREE] >= 0:
        below, above = slack(forms[0], r.curved)
    facts[SPREAD], facts[SIZE] = spread, spread + abs(forms[0, 0])
    if facts[SIZE] < HUGE:
        spread += SLOP * facts[SIZE] if spread else 0.0
        facts[LOW] = max(low, forms[0, 0] - spread + below)
        facts[HIGH] = min(high, forms[0, 0] + spread - above)
    else:
        facts[REMAINDER], facts[DEGREE], forms[0, 0] = np.inf, -1.0, 0.0
        facts[LOW], facts[HIGH], facts[SIZE], facts[SPREAD] = -np.inf, np.inf, np.inf, np.inf


@uncounted
def set_interval(r: Registers, out: int, low: float, high: float) -> None:
    r.facts[out, DEGREE], r.forms[out, 0, 0] = -1.0, low / 2 + high / 2
    r.facts[out, REMAINDER] = high / 2 - low / 2 + SLOP * (abs(low) + abs(high)) + TINY
    settle(r, out, low, high)


@uncounted
def load(r: Registers, out: int, row: Floats, remainder: float) -> None:
    """Sets a register to a form that does not depend on time."""
    assign(r.forms[out, 0], row)
    r.facts[out, DEGREE] = 0.0 if magnitude(row[1:]) != 0 else -1.0
    r.facts[out, REMAINDER], r.facts[out, FORK] = remainder, -1.0
    settle(r, out, -np.inf, np.inf)


@uncounted
def store(r: Registers, a: int, row: Floats) -> float:
    """Copies out a register that does not depend on time, and gives its remainder."""
    if r.facts[a, DEGREE] < 0:
        erase(row)
        row[0] = r.forms[a, 0, 0]
    else:
        assign(row, r.forms[a, 0])
    return r.facts[a, REMAINDER]


@uncounted
def multiply(r: Registers, out: int, a: int, b: int, order: int) -> None:
    """The product, with powers of time above `order` in the remainder. It is still to be settled."""
    if r.facts[a, DEGREE] < 0:
        a, b = b, a
    x, y, error = r.facts[a], r.facts[b], 0.0
    if y[DEGREE] < 0:
        clear(r, out, x[DEGREE])
        add(r, out, r.forms[b, 0, 0], a)
        r.facts[out, REMAINDER] += y[REMAINDER] * max(-x[LOW], x[HIGH]) * (1 + SLOP)
        return
    clear(r, out, min(x[DEGREE] + y[DEGREE], float(order)))
    for i in range(int(x[DEGREE]) + 1):
        for j in range(i if a == b else 0, int(y[DEGREE]) + 1):
            first, second, twice = r.forms[a, i], r.forms[b, j], 2.0 if a == b and i < j else 1.0
            la, na, lb, nb = x[LINEAR + i], x[OTHER + i], y[LINEAR + j], y[OTHER + j]
            if i + j > order:
                error += twice * (abs(first[0]) + la + na) * (abs(second[0]) + lb + nb)
                continue
            total = r.forms[out, i + j]
            constant = total[0] + twice * first[0] * second[0]
            add_scaled(total, twice * first[0], second)
            add_scaled(total, twice * second[0], first)
            sure = na * nb / 2 if a == b and i == j else 0.0  # a square is never negative
            total[0] = constant + sure
            add_products(total, twice, first, second, r.curved)
            error += twice * (la * nb + na * lb + na * nb) - sure
    error += x[REMAINDER] * max(-y[LOW], y[HIGH]) + y[REMAINDER] * (max(-x[LOW], x[HIGH]) + x[REMAINDER])
    r.facts[out, REMAINDER] = error + 4 * SLOP * x[SIZE] * y[SIZE] + TINY
