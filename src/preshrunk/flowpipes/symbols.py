"""Making remainders into symbols, and keeping the symbols few."""

import math

import numpy as np

from preshrunk.flowpipes.forms import add_scaled, erase, magnitude
from preshrunk.flowpipes.jit import SLOP, TINY, uncounted
from preshrunk.model.arrays import Floats

_NEGLIGIBLE = 1e-7  # a remainder, beside the rest of its form
_LEAST_LIKENESS = 0.5  # the squared cosine of the angle between symbols that are merged
_PURSUITS = 3


@uncounted
def name_remainder(row: Floats, remainder: float, used: int) -> tuple[float, int]:
    """Moves a remainder into the first free column, unless it is negligible. Gives both as they are then."""
    if remainder > _NEGLIGIBLE * magnitude(row[1:]):
        row[used] = remainder
        return 0.0, used + 1
    return remainder, used


@uncounted
def _likest(
    rows: Floats, first: int, used: int, symbol: Floats, but: int, work: Floats
) -> tuple[int, float, float]:
    """The column most nearly parallel to `symbol`, its multiple, and the squared length that is left."""
    weights, lengths, products, length = work[0], work[1], work[2], 0.0
    erase(products[first:used])
    for i in range(len(rows)):
        add_scaled(products[first:used], symbol[i] * weights[i], rows[i, first:used])
        length += symbol[i] * symbol[i] * weights[i]
    best, most = -1, _LEAST_LIKENESS * length
    for column in range(first, used):
        if products[column] ** 2 > most * lengths[column] and column != but:
            best, most = column, products[column] ** 2 / lengths[column]
    return (best, products[best] / lengths[best], length - most) if best >= 0 else (-1, 0.0, length)


@uncounted
def merge_symbols(rows: Floats, remainders: Floats, first: int, used: int, kept: int, work: Floats) -> None:
    """Leaves only the columns before `kept`. Those before `first` are not touched.

    A symbol g that is nearly a multiple a h of another is covered by (1 + |a|) h, and g - a h by the
    remainders. Successive errors are much alike, so this loses far less than boxing the smallest does.
    """
    weights, lengths, costs, symbol = work[0], work[1], work[3], work[4]
    erase(lengths)
    for i in range(len(rows)):
        width = magnitude(rows[i, first:used])
        weights[i] = 1 / width**2 if width > math.sqrt(TINY) else 0.0
        for column in range(first, used):
            lengths[column] += rows[i, column] ** 2 * weights[i] + TINY
    for column in range(first, used):
        for i in range(len(rows)):
            symbol[i] = rows[i, column]
        costs[column] = _likest(rows, first, used, symbol, column, work)[2]
    while used > kept:
        gone, least = first, np.inf
        for column in range(first, used):
            gone, least = (column, costs[column]) if costs[column] < least else (gone, least)
        for i in range(len(rows)):
            symbol[i] = rows[i, gone]
        costs[gone] = _likest(rows, first, used, symbol, gone, work)[2]
        if costs[gone] > 2 * abs(least) + SLOP * lengths[gone]:  # the one that it was like has gone
            continue
        used -= 1
        lengths[gone], costs[gone] = lengths[used], costs[used]
        for i in range(len(rows)):
            rows[i, gone] = rows[i, used]
            rows[i, used] = 0.0
        for _ in range(_PURSUITS):
            other, factor, _ = _likest(rows, first, used, symbol, -1, work)
            if other < 0:
                break
            for i in range(len(rows)):
                part = factor * rows[i, other]
                symbol[i] -= part
                rows[i, other] *= 1 + abs(factor)
                remainders[i] += SLOP * (abs(rows[i, other]) + abs(symbol[i])) + TINY * (rows[i, other] != 0)
            lengths[other] *= (1 + abs(factor)) ** 2
            costs[other] *= (1 + abs(factor)) ** 2
        for i in range(len(rows)):
            remainders[i] = (remainders[i] + abs(symbol[i])) * (1 + SLOP)
