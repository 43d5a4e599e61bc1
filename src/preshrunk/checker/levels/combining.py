"""The COMBINE steps of a proof by levels, many in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preshrunk.checker.bounds import TINY, Records
from preshrunk.checker.levels.kernels import ABOVE, BELOW, pass_lines, pass_multipliers
from preshrunk.checker.levels.linear import pass_rounding
from preshrunk.checker.levels.narrowing import BoundsStep
from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.bundles import Bundle
from preshrunk.problem.lowering import CONDITION

Cut = tuple[int, int, float]
"""A variable, the side of its bounds that a split has moved, and to where."""


class Claim(NamedTuple):
    """A step's claim: that a sum of one level's z exceeds `floor` wherever the cuts hold."""

    step: int
    rows: Indices
    weights: Floats
    floor: float
    cuts: tuple[Cut, ...]
    entries: Records
    """By variable, the slopes and the β that are to show it."""


def lowest_sums(region: BoundsStep, number: int, claims: Sequence[Claim]) -> Floats:
    """A lower bound on each claim's sum, which is over rows of this level."""
    graph, last, bent = region.graph, region.graph.levels[number], region.bent
    # Every condition is a start, so that what a β reaches does not depend on the other claims.
    aimed = np.arange(last.size) if last.kind == CONDITION else np.unique([claim.rows for claim in claims])
    start = Bundle.of(aimed, len(claims))
    width = start.data.shape[1]
    places = np.full(graph.size, len(bent))  # a last row takes what is said of any other variable
    places[bent] = np.arange(len(bent))
    own = np.zeros((4, len(bent) + 1, width))
    own[:2, :-1], own[2] = region.in_use[:, bent, None], np.nan
    for lane, (_, summed, weights, _, cuts, entries) in enumerate(claims):
        own[2:, places[entries["variable"]], lane] = entries["first"], entries["second"]
        start.data[np.searchsorted(aimed, summed), lane] = weights
        for variable, side, point in cuts:
            ends = own[:, places[variable], lane]
            ends[side] = min(max(point, ends[BELOW]), ends[ABOVE])
    terms = start.data * last.bias[aimed, None] - np.abs(start.data) * region.slack[last.span][aimed, None]
    sums = np.zeros((2, width))
    sums[:] = terms.sum(axis=0), np.abs(terms).sum(axis=0)
    for earlier, bundle in graph.backward(number, start, region.is_live):
        level = graph.levels[earlier]
        slots = np.flatnonzero(places[level.span][bundle.rows] < len(bent))
        rows, lanes = bundle.rows[slots], bundle.data[slots]
        bundle.data[slots] = 0
        pass_lines(bundle, *region.lines_of(level, False), sums[:1], sums[1:])
        tables = tuple(table[places[level.span][rows]] for table in own)
        pass_multipliers(level.kind, lanes, tables, level.bias[rows], region.slack[level.span][rows], sums)
        bundle.data[slots] = lanes
    found = (sums[0] - pass_rounding(graph) * sums[1] - TINY)[: len(claims)]
    return np.where(np.abs(found) < np.inf, found, -np.inf)
