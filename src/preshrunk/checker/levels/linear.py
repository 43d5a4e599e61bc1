"""Bounds on a level's weighted sums: a step forward from ranges, and a walk back along lines."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from preshrunk.checker.bounds import TINY
from preshrunk.checker.levels.kernels import pass_lines
from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats, Indices
from preshrunk.problem.levels.bundles import BLOCK, Bundle, Mask
from preshrunk.problem.levels.graph import Level, LevelGraph
from preshrunk.problem.lowering import RELU

_BYTES_AT_ONCE = 2**21

Lines = tuple[Floats, Floats]
"""Slopes and offsets, [row, side]. Each value is between its two lines, in its row's weighted sum."""


class ValueBalls(NamedTuple):
    """For every variable: a centre, a radius about it, and a limit on every number that stands for it."""

    centres: Floats
    radii: Floats
    sizes: Floats


class Step(NamedTuple):
    """A level's z is within `inherited + own` of `centres`. Of `own`, all but `error` is rounding."""

    centres: Floats
    inherited: Floats
    own: Floats
    error: Floats
    size: Floats


def pass_rounding(graph: LevelGraph) -> float:
    """Exceeds the relative error of any sum in a pass: none has more than two terms for each variable."""
    return 3 * (graph.size + 16) * UNIT_ROUNDOFF


def step_forward(graph: LevelGraph, level: Level, values: ValueBalls, is_live: Mask, wanted: Mask) -> Step:
    """A value that is not live is 0. The step is exact only for a linear row or a ReLU that is 0 as well."""
    centres, inherited, size, error = np.zeros((4, level.size))
    _, rows, data = graph.times(level, [values.centres], is_live, wanted, "weight")
    centres[rows] = data[:, 0]
    _, rows, data = graph.times(level, [values.radii, values.sizes], is_live, wanted, "magnitude")
    inherited[rows], size[rows] = data[:, 0], data[:, 1] + TINY
    if level.has_radii:
        _, rows, data = graph.times(level, [values.sizes], is_live, wanted, "radius")
        error[rows] = data[:, 0] + TINY
    bias = np.where(wanted, level.bias, 0)
    error += np.where(wanted, level.error, 0)
    size += error + np.abs(bias) + np.where((bias != 0) | (level.kind > RELU), TINY, 0)
    return Step(
        centres + bias, inherited, error + 1.01 * (level.fan_in + 16) * UNIT_ROUNDOFF * size, error, size
    )


def walk_back(
    graph: LevelGraph, number: int, reach: int, is_live: Mask, lines_of: Callable[[Level, bool], Lines]
) -> Callable[[Indices, Floats], Floats]:
    """A function from rows and signs to lower bounds on the signed weighted sums, short of the rows' slack.

    `lines_of` must give flat lines for a level at which the walk ends.
    """
    ends, lines_of = graph.ends(number, reach), cache(lines_of)

    def lowest(rows: Indices, signs: Floats) -> Floats:
        found, first, count = np.empty(len(rows)), 0, BLOCK
        while first < len(rows):
            start, widest = Bundle.diagonal(rows[first : first + count], signs[first : first + count]), 1
            sums, sizes = np.zeros((2, start.blocks, start.data.shape[1]))
            for earlier, bundle in graph.backward(number, start, is_live, ends):
                pass_lines(bundle, *lines_of(graph.levels[earlier], earlier in ends), sums, sizes)
                widest = max(widest, bundle.data.nbytes // start.blocks + graph.levels[earlier].size)
            own = found[first : first + count]
            own[:] = (sums - pass_rounding(graph) * sizes - TINY).ravel()[: len(own)]
            first, count = first + count, BLOCK * max(_BYTES_AT_ONCE // widest, 1)
        return np.where(np.abs(found) < np.inf, found, -np.inf)

    return lowest
