"""Properties that no network can meet together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.query import And, Box, Case, Query, negation
from preshrunk.model.verification import Verification
from preshrunk.problem.vacuity import why_vacuous

_MOST_OVERLAPS_TRIED = 200

ExactPoint = tuple[Fraction, ...]


@dataclass(frozen=True)
class Contradiction:
    """An input at which every possible output violates one of `properties`, as shown in exact arithmetic."""

    properties: tuple[str, ...]
    inputs: tuple[float, ...]


class Contradictions:
    """Looks for one at chosen points. Finding none proves nothing."""

    def __init__(self, queries: Mapping[str, Query]) -> None:
        self._names, self._queries = list(queries), list(queries.values())
        self._cases = [(index, case) for index, query in enumerate(self._queries) for case in query.cases]
        shape = (len(self._cases), self._queries[0].input_size if queries else 0)
        self._lower = np.reshape([case.box.outer[0] for _, case in self._cases], shape)
        self._upper = np.reshape([case.box.outer[1] for _, case in self._cases], shape)

    def where_regions_overlap(self) -> Contradiction | None:
        return next(filter(None, map(self._at, dict.fromkeys(self._overlaps()))), None)

    def at_counterexamples(self, verifications: Sequence[Verification]) -> Contradiction | None:
        points = (found.counterexample.inputs for found in verifications if found.counterexample)
        return next(filter(None, map(self._at, points)), None)

    def _at(self, inputs: Sequence[float | Fraction]) -> Contradiction | None:
        point, rounded = tuple(Fraction(x) for x in inputs), np.array(inputs, np.float64)
        here = [self._cases[row] for row in self._meeting(rounded, rounded)]
        here = [(index, case) for index, case in here if case.box.contains(point)]
        if not (here and self._no_safe_output(point, here)):
            return None
        for spared in sorted({index for index, _ in here}):
            rest = [(index, case) for index, case in here if index != spared]
            here = rest if self._no_safe_output(point, rest) else here
        names = (self._names[index] for index in sorted({index for index, _ in here}))
        return Contradiction(tuple(names), tuple(rounded.tolist()))

    def _no_safe_output(self, point: ExactPoint, cases: Sequence[tuple[int, Case]]) -> bool:
        safe = Case(Box(point, point), And(tuple(negation(case.unsafe) for _, case in cases)))
        outputs = self._queries[0].output_size
        return why_vacuous(Query(len(point), outputs, (safe,))) is not None

    def _overlaps(self) -> Iterator[ExactPoint]:
        """For some of the regions, the middle of what each shares with as many others as it can."""
        for _, first in self._cases[:: 1 + len(self._cases) // _MOST_OVERLAPS_TRIED]:
            lower, upper = first.box.lower, first.box.upper
            for row in self._meeting(*first.box.outer)[:_MOST_OVERLAPS_TRIED]:
                box = self._cases[row][1].box
                low, high = tuple(map(max, lower, box.lower)), tuple(map(min, upper, box.upper))
                if all(a <= b for a, b in zip(low, high, strict=True)):
                    lower, upper = low, high
            yield tuple((low + high) / 2 for low, high in zip(lower, upper, strict=True))

    def _meeting(self, lower: Floats, upper: Floats) -> list[int]:
        return np.flatnonzero(((self._lower <= upper) & (self._upper >= lower)).all(axis=1)).tolist()
