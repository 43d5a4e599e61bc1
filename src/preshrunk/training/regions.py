"""Where the properties apply, and how safe a network is there."""

from collections.abc import Iterator, Mapping

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.query import Query
from preshrunk.training.sampling import inside
from preshrunk.training.slack import Slack

USUAL_MARGIN = 0.1
"""Like every slack, in standard deviations of the teacher's outputs."""

_THIN_SHARE, _THIN_MARGIN = 0.1, 0.01
_REPAIR_PASSES = 6
_REPAIRED_AT_ONCE = 2**14


class Regions:
    """The cases of numbered queries on logits, for training. `logits` is a sample of the teacher's."""

    def __init__(self, queries: Mapping[int, Query], logits: Floats) -> None:
        self.cases = [Slack(case, logits) for query in queries.values() for case in query.cases]
        self.query_of = np.array([index for index, query in queries.items() for _ in query.cases])
        self.lower = np.array([case.lower for case in self.cases])
        self.upper = np.array([case.upper for case in self.cases])

    def sample(self, random: np.random.Generator, count: int) -> tuple[Floats, Indices]:
        """Points and their cases, with as many for each query. Many lie on faces, edges and corners."""
        chance = 1 / np.bincount(self.query_of)[self.query_of]
        cases = random.choice(len(chance), count, p=chance / chance.sum())
        where = random.random((count, self.lower.shape[1]))
        snapped = random.random(where.shape) < random.uniform(-0.5, 1, (count, 1))
        where[snapped] = where[snapped].round()
        return self.lower[cases] + where * (self.upper - self.lower)[cases], cases

    def measure(self, points: Floats, cases: Indices, logits: Floats) -> tuple[Floats, Floats]:
        """Each point's slack in its own case, and the gradient of that in the logits."""
        slack, directions = np.empty(len(points)), np.empty(logits.shape)
        for case, rows in _grouped(cases):
            slack[rows], directions[rows] = self.cases[case].measure(points[rows], logits[rows])
        return slack, directions

    def margins(self, points: Floats, cases: Indices, logits: Floats) -> Floats:
        """A margin for each case. It is small where the teacher's logits are safe with little room."""
        slack, _ = self.measure(points, cases, logits)
        margins = np.full(len(self.cases), USUAL_MARGIN)
        for case, rows in _grouped(cases):
            if len(room := slack[rows][slack[rows] > 0]):
                # Outputs that saturate at a limit lie close to it in much of the region, and belong there.
                thin, median = np.quantile(room, [_THIN_SHARE, 0.5])
                margins[case] = min(USUAL_MARGIN, median / 2, max(thin, _THIN_MARGIN))
        return margins

    def repaired(self, points: Floats, logits: Floats, margins: Floats) -> Floats:
        """The logits, with each unsafe row moved straight to the margin of the constraint that decides it."""
        logits = logits.copy()
        for case, margin in zip(self.cases, margins, strict=True):
            within = np.flatnonzero(inside(points, case.lower, case.upper))
            for rows in np.array_split(within, 1 + len(within) // _REPAIRED_AT_ONCE):
                for _ in range(_REPAIR_PASSES):
                    slack, directions = case.measure(points[rows], logits[rows])
                    unsafe = np.isfinite(slack) & (slack <= 0)
                    if not unsafe.any():
                        break
                    rows, slack, directions = rows[unsafe], slack[unsafe], directions[unsafe]
                    logits[rows] += (
                        directions * ((margin - slack) / np.square(directions).sum(axis=1))[:, None]
                    )
        return logits


def _grouped(cases: Indices) -> Iterator[tuple[int, Indices]]:
    order = np.argsort(cases, kind="stable")
    present, starts = np.unique(cases[order], return_index=True)
    return zip(present, np.split(order, starts[1:]), strict=True)
