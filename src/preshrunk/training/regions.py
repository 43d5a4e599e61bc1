"""Where the properties apply, and how safe a network is there."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from preshrunk.data.scales import own_scale
from preshrunk.model.arrays import Floats, Indices, inside
from preshrunk.model.query import Query
from preshrunk.training.slack import Slack
from preshrunk.training.tuning import USUAL_MARGIN

_THIN_SHARE, _THIN_MARGIN = 0.1, 0.01
_REPAIR_MARGIN, _REPAIR_PASSES = 0.03, 6
_MOST_BANDS_TO_COMBINE = 6
_REPAIRED_AT_ONCE = 2**14


class SafetyRegions:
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
            if len(room := slack[rows][(slack[rows] > 0) & (slack[rows] < np.inf)]):
                # Outputs that saturate at a limit lie close to it in much of the region, and belong there.
                thin, median = np.quantile(room, [_THIN_SHARE, 0.5])
                margins[case] = min(USUAL_MARGIN, median / 2, max(thin, _THIN_MARGIN))
            elif (slack[rows] < np.inf).all():  # all of it is moved, and should end near the safe side's edge
                margins[case] = _REPAIR_MARGIN
        return margins

    def choose_sides(self, points: Floats, cases: Indices, logits: Floats) -> None:
        """Where a band of outputs is unsafe, close the side that is farther from the teacher's `logits`.

        A network is continuous, so it takes one side all over a region. Left alone, a student would take the
        side on which its training happens to start.
        """
        walls = [(number, rows) for number, case in enumerate(self.cases) for rows in case.walls()]
        bands = [(number, rows) for number, rows in walls if len(rows) == 2]
        margins, units = np.full(len(self.cases), _THIN_MARGIN), own_scale(logits)

        def cost(sides: Sequence[int]) -> tuple[float, float]:
            """The share that stays unsafe, and the mean squared move."""
            for (number, rows), side in zip(bands, sides, strict=True):
                self.cases[number].closed = self.cases[number].closed - set(rows) | {rows[1 - side]}
            moved = self.repaired(points, logits, margins)
            unsafe = self.measure(points, cases, moved)[0] <= 0
            return float(unsafe.mean()), float(np.square((moved - logits) / units).mean())

        def nearer(number: int, rows: Sequence[int]) -> int:
            case, own, moves = self.cases[number], cases == number, []
            for closed in reversed(rows):
                case.closed.add(closed)
                moves.append(np.square(case.measure(points[own], logits[own])[0].clip(-1e9, 0)).sum())
                case.closed.remove(closed)
            return int(np.argmin(moves))

        if bands:
            nearest = [nearer(*band) for band in bands]
            # Bands that overlap must be left together.
            others = product((0, 1), repeat=len(bands)) if len(bands) <= _MOST_BANDS_TO_COMBINE else ()
            cost(min([nearest, *others], key=cost))
        moved = self.repaired(points, logits, margins) if len(walls) > len(bands) else logits
        for number, rows in walls:
            used = set(self.cases[number].exits(points[cases == number], moved[cases == number])[1].tolist())
            if len(rows) > 2 and used & set(rows):
                self.cases[number].closed |= set(rows) - used

    def repaired(self, points: Floats, logits: Floats, margins: Floats) -> Floats:
        """The logits, with each unsafe row moved straight to the margin of the constraint that decides it."""
        logits = logits.copy()
        # Leaving one unsafe set can lead into another, but only a closed side makes that likely.
        sweeps = _REPAIR_PASSES if any(case.closed for case in self.cases) else 1
        for case, margin in list(zip(self.cases, margins, strict=True)) * sweeps:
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
