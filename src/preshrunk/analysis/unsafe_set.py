"""A query in floats, for sampling: its region, and how near each point comes to a violation."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import lt

import numpy as np

from preshrunk.data.sampling import uniform
from preshrunk.formats.runnable import Runnable, model_of, names_of, network_of
from preshrunk.model.arrays import Floats, Indices, in_chunks, inside
from preshrunk.model.errors import InputError
from preshrunk.model.margins import margins_of
from preshrunk.model.query import Query
from preshrunk.model.verification import Point
from preshrunk.problem.binding import Problem
from preshrunk.problem.fit import check_fit, check_units
from preshrunk.problem.side_by_side import side_by_side
from preshrunk.problem.softmax import on_logits
from preshrunk.problem.ties import merge_tied_inputs, merged_query, tied_inputs

Run = Callable[[Floats], Floats]

_SMALLEST = float(np.finfo(np.float64).tiny)


@dataclass(frozen=True, eq=False)
class Particles:
    points: Floats
    scores: Floats
    """At most 0 where the property is violated, and infinite outside the region."""

    def __getitem__(self, which: np.ndarray) -> "Particles":
        return Particles(self.points[which], self.scores[which])

    def __len__(self) -> int:
        return len(self.scores)


class UnsafeSet:
    """The region is where some case's conditions on inputs allow a violation. Overlaps count once."""

    def __init__(self, run: Run, query: Query, merged: Indices, guide: tuple[Run, Query] | None) -> None:
        """`guide` is the same query on logits, whose margins keep their slope where a Softmax is flat.

        The queries have tied inputs `merged`, and `run` has not.
        """
        self._run, self._query, self._merged = lambda points: run(points[:, merged]), query, merged
        self._guide = guide
        self.is_discrete = any(case.box.discrete for case in query.cases)
        """Then small moves would leave the region, and only `draw` samples it."""
        # Boxes that pin more inputs come first, so that they own their points.
        self._cases = sorted(
            query.cases, key=lambda case: np.count_nonzero(list(map(lt, case.box.lower, case.box.upper)))
        )
        self.lower, self.upper = np.array([case.box.outer for case in self._cases]).swapaxes(0, 1)
        self._sample = uniform(list(dict.fromkeys(case.box for case in self._cases)))

    def draw(self, random: np.random.Generator, tries: int) -> Particles:
        """Uniform on the region: those of that many points of the boxes that lie in it."""
        drawn = self.at(self._sample(random, tries))
        return drawn[drawn.scores < np.inf]

    def at(self, points: Floats) -> Particles:
        particles = Particles(points, self._scores(self._run, self._query, points))
        if self._guide:
            guiding = self._scores(*self._guide, points)
            scores = np.where(particles.scores <= 0, np.minimum(guiding, 0), np.maximum(guiding, _SMALLEST))
            return Particles(points, np.where(particles.scores < np.inf, scores, np.inf))
        return particles

    def point(self, inputs: Floats) -> Point:
        return Point(tuple(inputs[self._merged].tolist()), tuple(self._run(inputs[None])[0].tolist()))

    def owners(self, points: Floats) -> Indices:
        """The first box that holds each point."""
        owners = np.zeros(len(points), np.int64)
        for index in reversed(range(len(self.lower)) if len(self.lower) > 1 else ()):
            owners[inside(points, self.lower[index], self.upper[index])] = index
        return owners

    def _scores(self, run: Run, query: Query, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            outputs = run(points)
        if not np.isfinite(outputs).all():
            raise InputError("the network's outputs overflow in the property's region.")
        scores = np.full(len(points), np.inf)
        for case in query.cases:
            if len(rows := np.flatnonzero(inside(points, *case.box.outer))):
                scores[rows] = np.minimum(scores[rows], margins_of(case.unsafe, points[rows], outputs[rows]))
        return scores


def unsafe_set(stated: Query, sources: Sequence[Runnable]) -> UnsafeSet:
    """The property's region and violations, with the files as they run."""
    stated.require_linear("an estimate")
    problem = Problem(stated, tuple(sources))
    check_fit(stated, list(map(model_of, sources)), names_of(*sources))
    check_units(sources[0], [case.box for case in stated.cases] if len(sources) == 1 else [])
    query, guide = merged_query(stated, merged := tied_inputs(stated)), None
    if not query.cases:
        raise InputError("no input meets the property's conditions, so there is no region to sample.")
    if problem.has_graph and any(model_of(source).softmax for source in sources):
        joined = merge_tied_inputs(side_by_side(list(map(network_of, sources))), stated)[0]
        with suppress(InputError):  # not every condition can be stated on logits
            guide = partial(in_chunks, joined.logits), on_logits(query, joined)
    return UnsafeSet(partial(problem.outputs, as_run=True), query, merged, guide)
