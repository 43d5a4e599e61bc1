"""A short search for inputs at which rounding makes a file violate what holds over the reals.

A few runs show how large the rounding is beside the margin. Only where it could matter does a search follow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from preshrunk.data.climbing import climb
from preshrunk.data.regions import storable
from preshrunk.model.arrays import Floats, Indices, inside
from preshrunk.model.deadline import Deadline
from preshrunk.model.query import Formula
from preshrunk.problem.binding import Problem
from preshrunk.problem.ties import tied_inputs

_CASES = 4
_FIRST_RUNS, _SAMPLES, _CLIMBERS, _TRIES = 5, 1024, 4, 16
_MOST_VALUES = 2**21  # of inputs, among the samples
_ROUNDING_MATTERS = 100  # where the margin is under this many times the rounding that was seen,
_THIN_MARGIN = 1e-5  # or under this share of the outputs' size
_SECONDS = 0.5
_SUSPECTS = 16


def rounding_suspects(
    problem: Problem, start: Floats | None, seed: int, seconds: float = _SECONDS
) -> Iterator[Floats]:
    """Inputs at which the files seem to violate the property or overflow, the likeliest first."""
    cases, random, deadline = problem.as_read.cases, np.random.default_rng(seed), Deadline(seconds)
    if len(cases) > _CASES:
        own = (case for case in cases if start is not None and inside(start[None], *case.box.outer).all())
        cases = (*islice(own, _CASES), *(cases[index] for index in random.choice(len(cases), _CASES)))
    ties = tied_inputs(problem.as_read)
    for case in cases:
        search = RoundingSearch(problem, case.unsafe, *case.box.closed(), ties, case.box.snapped)
        yield from search.suspects(start, random, deadline)


@dataclass(frozen=True, eq=False)
class RoundingSearch:
    """Within one box. The problem only gives the files that are run."""

    problem: Problem
    unsafe: Formula
    lower: Floats
    upper: Floats
    ties: Indices | None = None
    snapped: Callable[[Floats], Floats] = np.asarray
    """Moves discrete inputs to their values."""

    def suspects(self, start: Floats | None, random: np.random.Generator, deadline: Deadline) -> Floats:
        """Values of the input type, which the caller must replay."""
        with np.errstate(all="ignore"):
            points = self._samples(_FIRST_RUNS, random)
            if start is not None:
                points[-1] = start
            points = self._placed(points)
            outputs = self.problem.outputs(points, as_run=True)
            margins = self._margins(points, outputs)
            if margins.min() > 0 and self._rounding_matters(points, outputs, margins) and deadline.left:
                points, margins = self._searched(points, random, deadline)
            suspects = points[np.argsort(margins)[: min(np.count_nonzero(margins <= 0), _SUSPECTS)]]
            return suspects.astype(self._dtype).astype(np.float64)

    @property
    def _dtype(self) -> str:
        return min(tensor.dtype for tensor in self.problem.inputs)

    def _rounding_matters(self, points: Floats, outputs: Floats, margins: Floats) -> bool:
        rounding = np.abs(outputs - self.problem.outputs(points, as_run=False)).max()
        is_far = margins.min() > max(_ROUNDING_MATTERS * rounding, _THIN_MARGIN * np.abs(outputs).max())
        return not (is_far and self.problem.has_graph)  # with no proof behind it, the search is all there is

    def _searched(
        self, first: Floats, random: np.random.Generator, deadline: Deadline
    ) -> tuple[Floats, Floats]:
        def heights(points: Floats) -> Floats:
            points = self._placed(points)
            return -self._margins(points, self.problem.outputs(points, as_run=True))[:, None]

        points, found = first, heights(first)
        count = max(min(_SAMPLES, _MOST_VALUES // len(self.lower)) // _TRIES, 1)
        for _ in range(_TRIES):
            if deadline.left > deadline.limit / 2 and found.max() < 0:
                more = self._placed(self._samples(count, random))
                points, found = np.vstack([points, more]), np.vstack([found, heights(more)])
        if found.max() >= 0:
            return points, -found[:, 0]
        best, aims = np.argsort(-found[:, 0])[:_CLIMBERS], np.zeros(_CLIMBERS, np.int64)
        limits = self.lower, self.upper
        points, reached = climb(heights, points[best], aims, limits, self._dtype, _TRIES, random, deadline)
        return self._placed(points), -reached

    def _margins(self, points: Floats, outputs: Floats) -> Floats:
        """An overflow counts as 0, so that any true violation comes before it."""
        margins = self.problem.margins(self.unsafe, points, outputs)
        return np.where(np.isfinite(outputs).all(axis=1) | (margins == np.inf), margins, 0)

    def _samples(self, count: int, random: np.random.Generator) -> Floats:
        """The centre, and then points of which ever more lie on faces and corners."""
        where = 0.5 + random.uniform(-1, 1, (count, len(self.lower))) * np.arange(count)[:, None] * (
            4 / count
        )
        where = where.clip(0, 1)
        return self.lower * (1 - where) + self.upper * where

    def _placed(self, points: Floats) -> Floats:
        points = storable(
            np.fmin(np.fmax(points, self.lower), self.upper), self.lower, self.upper, self._dtype
        )
        points = self.snapped(points)
        if self.ties is None or self.ties.max() == len(self.ties) - 1:
            return points
        return points[:, np.unique(self.ties, return_index=True)[1][self.ties]]
