"""A query in floats, for sampling: its region, and how near each point comes to a violation."""

from dataclasses import dataclass
from operator import lt

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import And, Coefficients, Constraint, Formula, Query
from preshrunk.model.verification import Point
from preshrunk.training.sampling import in_chunks, inside, uniform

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

    def __init__(self, network: Network, query: Query) -> None:
        self._network = network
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
        return Particles(points, in_chunks(self._scores, points))

    def point(self, inputs: Floats) -> Point:
        return Point(tuple(inputs.tolist()), tuple(self._network(inputs)[0].tolist()))

    def owners(self, points: Floats) -> Indices:
        """The first box that holds each point."""
        owners = np.zeros(len(points), np.int64)
        for index in reversed(range(len(self.lower)) if len(self.lower) > 1 else ()):
            owners[inside(points, self.lower[index], self.upper[index])] = index
        return owners

    def _scores(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            outputs = self._network(points)
        if not np.isfinite(outputs).all():
            raise InputError("the network's outputs overflow in the property's region.")
        scores = np.full(len(points), np.inf)
        for case, lower, upper in zip(self._cases, self.lower, self.upper, strict=True):
            if len(rows := np.flatnonzero(inside(points, lower, upper))):
                scores[rows] = np.minimum(scores[rows], _score(case.unsafe, points[rows], outputs[rows]))
        return scores


def _score(formula: Formula, points: Floats, outputs: Floats) -> Floats:
    """At most 0 where the formula holds, and infinite where the inputs alone rule it out."""
    if not isinstance(formula, Constraint):
        pick, neutral = (np.max, -np.inf) if isinstance(formula, And) else (np.min, np.inf)
        parts = [_score(part, points, outputs) for part in formula.parts]
        return pick([np.full(len(points), neutral), *parts], axis=0)
    excess = _total(formula.inputs, points) + _total(formula.outputs, outputs) - float(formula.bound)
    if formula.strict:
        excess[excess == 0] = _SMALLEST
    return excess if formula.outputs else np.where(excess <= 0, -np.inf, np.inf)


def _total(terms: Coefficients, values: Floats) -> Floats:
    return values[:, [index for index, _ in terms]] @ np.array([float(weight) for _, weight in terms])
