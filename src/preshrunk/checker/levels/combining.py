"""The COMBINE steps of a proof by levels, many in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preshrunk.checker.bounds import TINY, Records
from preshrunk.checker.levels.kernels import ABOVE, BELOW, pass_lines, pass_multipliers
from preshrunk.checker.levels.linear import pass_rounding
from preshrunk.checker.levels.narrowing import Narrowing
from preshrunk.model.arrays import Floats
from preshrunk.problem.levels.bundles import Bundle

Cut = tuple[int, int, float]
"""A variable, the side of its bounds that a split has moved, and to where."""


class Refutation(NamedTuple):
    """A step's claim that its entries, which name variables, refute a group wherever the cuts hold."""

    step: int
    group: int
    cuts: tuple[Cut, ...]
    entries: Records


def lowest_sums(region: Narrowing, claims: Sequence[Refutation]) -> Floats:
    """For each, a lower bound on a sum of its group's conditions with weights of 0 or more."""
    graph, last = region.graph, region.graph.levels[-1]
    start = Bundle.of(np.arange(last.size), len(claims))
    bent, width = np.flatnonzero(np.concatenate(list(map(region.is_bent, graph.levels)))), start.data.shape[1]
    places = np.full(graph.size, len(bent))  # a last row takes what is said of any other variable
    places[bent] = np.arange(len(bent))
    own = np.zeros((4, len(bent) + 1, width))
    own[:2, :-1], own[2] = region.in_use[:, bent, None], np.nan
    for lane, (_, group, cuts, entries) in enumerate(claims):
        own[2:, places[entries["variable"]], lane] = entries["first"], entries["second"]
        aims = entries[entries["variable"] >= last.span.start]
        rows = aims["variable"] - last.span.start
        start.data[rows, lane] = np.where(graph.groups[rows] == group, np.maximum(aims["second"], 0), 0)
        for variable, side, point in cuts:
            ends = own[:, places[variable], lane]
            ends[side] = min(max(point, ends[BELOW]), ends[ABOVE])
    terms, sums = start.data * (last.bias - region.slack[last.span])[:, None], np.zeros((2, width))
    sums[:] = terms.sum(axis=0), np.abs(terms).sum(axis=0)
    for number, bundle in graph.backward(len(graph.levels) - 1, start, region.is_live):
        level = graph.levels[number]
        slots = np.flatnonzero(places[level.span][bundle.rows] < len(bent))
        rows, lanes = bundle.rows[slots], bundle.data[slots]
        bundle.data[slots] = 0
        pass_lines(bundle, *region.lines_of(level, False), sums[:1], sums[1:])
        tables = tuple(table[places[level.span][rows]] for table in own)
        pass_multipliers(level.kind, lanes, tables, level.bias[rows], region.slack[level.span][rows], sums)
        bundle.data[slots] = lanes
    found = (sums[0] - pass_rounding(graph) * sums[1] - TINY)[: len(claims)]
    return np.where(np.abs(found) < np.inf, found, -np.inf)
