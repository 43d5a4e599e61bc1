"""Bounds on every level in turn: intervals, a zonotope if one is asked for, and then back-substitution."""

from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats, Indices
from preshrunk.model.level_proofs import FULL_REACH, reaches_up_to
from preshrunk.problem.levels.bundles import Mask
from preshrunk.problem.levels.graph import Level, LevelGraph
from preshrunk.problem.lowering import CONDITION, IDENTITY, RELU, SQUARE
from preshrunk.verifier.circuits.circuit import TINY
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.crown import BackSubstitution
from preshrunk.verifier.layerwise.enclosure import LevelBounds
from preshrunk.verifier.layerwise.tuning import MOST_INPUTS_FOR_SYMBOLS, SYMBOLS_PER_LEVEL
from preshrunk.verifier.layerwise.zonotope import Zonotope
from preshrunk.verifier.tuning import FEW_INPUTS

_GRAIN = 2.0**-10
_VALUES_A_GATE = 16


@dataclass(frozen=True)
class Thoroughness:
    reach: int = 0
    """How many levels of neurons back-substitution may pass, for a neuron. A condition passes all."""
    symbols: int | None = None
    """With a zonotope: the most neurons of a level that get a symbol."""


class Propagation:
    """One pass, which starts from bounds that are known, such as those of a larger region."""

    def __init__(self, bounds: LevelBounds, is_open: Mask, thoroughness: Thoroughness, crew: Crew) -> None:
        self.bounds, self.thoroughness, self._is_open, self._crew = bounds, thoroughness, is_open, crew
        self.listed: list[Indices] = []
        """The variables whose bounds a proof must state."""
        self._middle, self._radius, self._extent = np.zeros((3, bounds.graph.size))
        self._gatings = _gatings(bounds.graph)
        self._finish(inputs := bounds.graph.levels[0])
        bounds.lines[inputs.span] = bounds.lines_of(inputs, are_flat=True)
        self.zonotope = None if thoroughness.symbols is None else Zonotope(bounds, thoroughness.symbols, crew)
        for number in range(1, len(bounds.graph.levels)):
            crew.check()
            self._bound(number)

    def _bound(self, number: int) -> None:
        bounds, level = self.bounds, self.bounds.graph.levels[number]
        span = level.span
        image = bounds.image(
            level, self._middle, self._radius, self._extent, wanted := self._may_be_on(level)
        )
        # A ReLU that was known to be off keeps its bounds. A row that nothing needs is taken to be zero.
        radius = np.where(wanted | ~bounds.graph.is_needed[span], image.radius, np.inf)
        bounds.narrow(level, image.centre - radius, image.centre + radius)
        bounds.slack[span] = image.error + bounds.rounding * image.size
        if self.zonotope and number < self.zonotope.end:
            self.zonotope.enter(number, self._may_be_on(level))
        if level.kind == CONDITION:
            listed = self._refute_conditions(number)
        else:
            listed = self._tighten(number, image.centre) | bounds.is_unstable(level)
        self.listed.append(variables := span.start + np.flatnonzero(listed))
        bounds.lower[variables], bounds.upper[variables] = _coarse(
            level.kind, bounds.lower[variables], bounds.upper[variables]
        )
        self._finish(level)
        if self.zonotope and number < self.zonotope.end:
            self.zonotope.leave(number)

    def _may_be_on(self, level: Level) -> Mask:
        needed = self.bounds.graph.is_needed[level.span]
        return needed & (self.bounds.upper[level.span] > 0) if level.kind == RELU else needed

    def _finish(self, level: Level) -> None:
        self.bounds.relax(level)
        least, most = self.bounds.least[level.span], self.bounds.most[level.span]
        self._extent[level.span] = extent = np.maximum(-least, most) + TINY
        self._middle[level.span] = (least + most) / 2
        self._radius[level.span] = (most - least) / 2 + 4 * UNIT_ROUNDOFF * extent

    def _tighten(self, number: int, centres: Floats) -> Mask:
        """The side that could prove a neuron stable goes first, and a short reach before a long one."""
        bounds, level = self.bounds, self.bounds.graph.levels[number]
        is_exact = all(source == 0 for source, _ in level.terms)
        is_gate = level.kind == IDENTITY and number in self._gatings.values()
        pays = self.thoroughness.reach > 0 and not (is_exact or number in self._gatings)
        tried = (bounds.graph.is_needed[level.span] if is_gate else bounds.is_loose(level)) & pays
        rows, upper = np.flatnonzero(tried), bounds.upper[level.span]
        reaches = reaches_up_to(self.thoroughness.reach) if len(rows) else []
        for reach in reaches if level.kind == RELU else reaches[-1:]:  # only a ReLU can become stable
            crown, signs = (
                BackSubstitution(bounds, number, reach, self._crew),
                np.where(centres[rows] > 0, 1.0, -1.0),
            )
            crown.tighten(rows, signs)
            is_last = crown.is_full or reach == self.thoroughness.reach
            is_left = bounds.is_unstable(level)[rows] & (not is_last)
            other = ~is_left & ((upper[rows] > 0) | (level.kind != RELU))
            crown.tighten(rows[other], -signs[other])
            rows = rows[is_left]
        return tried

    def _refute_conditions(self, number: int) -> Mask:
        bounds, groups = self.bounds, self.bounds.graph.groups
        rows = np.flatnonzero((self._is_open & ~bounds.refuted())[groups])
        BackSubstitution(bounds, number, FULL_REACH, self._crew).tighten(rows, np.ones(len(rows)))
        return self._is_open[groups] & (bounds.lower[bounds.graph.levels[number].span] > 0)


def _gatings(graph: LevelGraph) -> dict[int, int]:
    """The squares that multiply many curves by a few gates, as in squeeze-and-excitation, and their gates.

    One value hardly moves its gate. So once both are tight, intervals do about as well as CROWN.
    """
    gates = {}
    for number, level in enumerate(graph.levels):
        if level.kind == SQUARE and len(level.terms) == level.fan_in == 2:
            few, many = sorted((source for source, _ in level.terms), key=lambda n: graph.levels[n].size)
            if graph.levels[many].kind > RELU and graph.levels[few].size * _VALUES_A_GATE <= level.size:
                gates[number] = few
    return gates


def ladder_for(free_inputs: int) -> tuple[Thoroughness, ...]:
    """The passes to try on a region, the cheapest first."""
    if free_inputs > MOST_INPUTS_FOR_SYMBOLS:
        return Thoroughness(), Thoroughness(FULL_REACH)
    forward = Thoroughness(0, SYMBOLS_PER_LEVEL)
    return (forward,) if free_inputs <= FEW_INPUTS else (forward, Thoroughness(FULL_REACH, SYMBOLS_PER_LEVEL))


def propagate(
    graph: LevelGraph, lower: Floats, upper: Floats, is_open: Mask, thoroughness: Thoroughness, crew: Crew
) -> Propagation:
    """Raises OverflowError where the values grow too large to bound."""
    return Propagation(LevelBounds(graph, lower, upper), is_open, thoroughness, crew)


def _coarse(kind: int, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Outwards by about a thousandth of the width, but not across zero.

    The checker then has room for its own rounding, draws the very same lines, and they compress well.
    """
    width = upper - lower + TINY
    if kind > RELU:  # it may be a divisor, so its distance from 0 matters
        width = np.clip(np.minimum(np.abs(lower), np.abs(upper)), _GRAIN**4 * width, width)
    grid = np.ldexp(_GRAIN, np.frexp(width)[1] - 1)
    low = np.fmin(np.floor(lower / grid - 2**-6) * grid, lower)
    high = np.fmax(np.ceil(upper / grid + 2**-6) * grid, upper)
    return np.where((lower >= 0) & (low <= 0), lower / 2, low), np.where(
        (upper <= 0) & (high >= 0), upper / 2, high
    )
