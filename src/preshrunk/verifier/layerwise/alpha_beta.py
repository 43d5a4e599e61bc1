"""Bounds with tuned slopes α and split multipliers β (β-CROWN; Wang et al., 2021), on many subproblems.

A subproblem is a lane. It gives each unstable neuron a side, or 0 where it is not split, and one number:
its α, or if it is split its β. The ascent runs in float32 and only suggests. The same pass in float64 proves.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike, NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.bundles import Bundle, Lanes, zeros
from preshrunk.problem.lowering import INPUT, RELU
from preshrunk.verifier.circuits.circuit import TINY
from preshrunk.verifier.explorer import Shared
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.enclosure import LevelBounds
from preshrunk.verifier.layerwise.kernels import (
    LOW_OFFSET,
    LOW_SLOPE,
    follow_lines,
    substitute_split,
)


@dataclass
class Multipliers:
    """Each array has a column for each subproblem."""

    rows: Indices
    aims: Lanes
    """The weights of those rows of the last level, in the sum that is bounded."""
    numbers: Lanes
    sides: NDArray[np.int8]

    def of(self, lanes: Indices, dtype: DTypeLike) -> "Multipliers":
        """A copy of some lanes, with the last repeated up to whole vectors."""
        lanes = np.pad(lanes, (0, zeros(0, len(lanes), dtype).shape[1] - len(lanes)), "edge")
        aims, numbers = (table.take(lanes, axis=1).astype(dtype) for table in (self.aims, self.numbers))
        return Multipliers(self.rows, aims, numbers, self.sides.take(lanes, axis=1))


@dataclass
class DualPass:
    """What a pass has found. The tables have a row for each input and unstable neuron."""

    bounds: Floats
    coefficients: Lanes
    slopes: Lanes
    offsets: Lanes
    """With the slopes, the lines that were used: in each row's weighted sum."""
    reached: dict[int, NDArray[np.int32]] = field(default_factory=dict)
    """By level, the rows that the sum depends on."""
    preactivations: Lanes = field(init=False)
    """At the corner that attains the bound, and with those lines for neurons. An input's is its value."""
    aimed: Lanes = field(init=False)
    """The same for the rows of the sum."""


class Lagrangian(Shared):
    """For sums of the rows of one level: by default the conditions."""

    def __init__(self, bounds: LevelBounds, last: int | None = None) -> None:
        self.bounds, self.graph = bounds, bounds.graph
        self._last = len(self.graph.levels) - 1 if last is None else last
        levels = self.graph.levels[: self._last]
        is_own = np.concatenate([bounds.is_unstable(level) | (level.kind == INPUT) for level in levels])
        self.variables = np.flatnonzero(
            is_own & (bounds.is_live[: len(is_own)] | (np.arange(len(is_own)) < levels[0].size))
        )
        self.is_relu = ~self.graph.is_smooth[self.variables] & (self.variables >= levels[0].size)
        self._places = np.full(self.graph.size, -1, np.int32)
        self._places[self.variables] = np.arange(len(self.variables))
        bias = np.concatenate([level.bias for level in levels])
        self.facts = np.column_stack(
            [each[self.variables] for each in (bounds.lower, bounds.upper, bias, bounds.slack)]
        )
        self.first_numbers = bounds.lines[self.variables, LOW_SLOPE].astype(np.float32)

    def bound(self, lanes: Multipliers, crew: Crew) -> DualPass:
        """A lower bound on each lane's weighted sum. In float64 it is proved."""
        bounds, last, (count, width) = self.bounds, self.graph.levels[self._last], lanes.numbers.shape
        start = Bundle.of(lanes.rows, width, lanes.aims.dtype)
        start.data[:] = lanes.aims
        coefficients, slopes, offsets = (zeros(count, width, lanes.aims.dtype) for _ in range(3))
        found = DualPass(np.zeros(width), coefficients, slopes, offsets)
        found.offsets[: self.graph.levels[0].size] = bounds.lines[self.graph.levels[0].span, LOW_OFFSET, None]
        found.reached[self._last] = start.rows
        totals, sizes = np.zeros((2, 1, width))
        terms = (
            lanes.aims * last.bias[lanes.rows, None]
            - np.abs(lanes.aims) * bounds.slack[last.span][lanes.rows, None]
        )
        totals[0], sizes[0] = terms.sum(axis=0), np.abs(terms).sum(axis=0)
        own = (lanes.numbers, lanes.sides, found.coefficients, found.slopes, found.offsets)
        for number, bundle in self.graph.backward(self._last, start, bounds.is_live):
            crew.check()
            level, found.reached[number] = self.graph.levels[number], bundle.rows
            lines, places = bounds.lines[level.span], self._places[level.span]
            substitute_split(level.kind == RELU, bundle, lines, places, self.facts, own, totals[0], sizes[0])
        lowest = totals[0] - bounds.rounding * sizes[0] - TINY
        found.bounds = np.where(np.isfinite(lowest), lowest, -np.inf)
        return found

    def follow(self, found: DualPass, crew: Crew) -> None:
        """Run forward along the pass's lines, which gives the bound's gradient."""
        inputs = Bundle.of(np.arange(self.graph.levels[0].size), found.offsets.shape[1], found.offsets.dtype)
        found.preactivations = np.zeros_like(found.offsets)
        found.preactivations[: len(inputs.rows)] = inputs.data[:] = found.offsets[: len(inputs.rows)]
        values, own = {0: inputs}, (found.slopes, found.offsets, found.preactivations)
        for number in sorted(set(found.reached) - {0}):
            crew.check()
            level = self.graph.levels[number]
            values[number] = sums = level.forward_on(values, found.reached[number], inputs.data)
            if number < self._last:
                follow_lines(sums, self.bounds.lines[level.span], self._places[level.span], self.facts, own)
                self.graph.forget(values, number)
        found.aimed = sums.data + level.bias[sums.rows, None]
