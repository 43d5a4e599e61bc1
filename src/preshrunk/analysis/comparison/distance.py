"""How far two networks' outputs can differ: observed by attack, and proved."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.allowance import Allowance
from preshrunk.analysis.comparison.difference import choose_links, difference
from preshrunk.analysis.extremes import Tightening
from preshrunk.analysis.regions import Balls, Region, spread_over, storable
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box
from preshrunk.model.readable import Readable
from preshrunk.training.sampling import in_chunks

_CLIMBS = 24
_FEW_BALLS, _STEPS_ON_THE_HULL = 16, 6


@dataclass(frozen=True, kw_only=True)
class Distance(Readable):
    """The largest absolute difference of any output, over the reals and after any Softmax."""

    observed: float
    proved: float
    """It is infinite where the time ran out before any proof."""
    inputs: tuple[float, ...]
    """Where the difference is `observed`."""
    output: int
    converged: bool
    """Whether the search ended because the gap was within the tolerance."""
    branches: int


def require_comparable(first: Network, second: Network) -> None:
    sizes = [f"{n.input_size} inputs and {n.output_size} outputs" for n in (first, second)]
    if sizes[0] != sizes[1]:
        raise InputError(f"the first network has {sizes[0]}, but the second has {sizes[1]}.")
    if first.softmax != second.softmax:
        raise InputError("the networks do not end in the same Softmax. Export both with it, or both without.")


def distance(
    first: Network,
    second: Network,
    region: Region,
    *,
    timeout: float | None = None,
    max_branches: int | None = None,
    tolerance: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    known: Floats | None = None,
) -> Distance:
    """Both figures under a limit. The limits and the tolerance are those of `extremes`.

    `known` are inputs that lie in the region's boxes, for `observed` to start from.
    """
    require_comparable(first, second)
    allowance = Allowance(timeout, max_branches, threads, seed)
    pair = _Pair(first, second, tolerance, np.random.default_rng(seed))
    if isinstance(region, Balls):
        proved, converged = _around_inputs(pair, region, allowance, progress)
    else:
        if known is not None:
            pair.observe(known, region)
        search = pair.search(region)
        while search.can_improve and not allowance.is_spent(count_branches=search.is_bounded):
            pair.step(search, allowance, progress)
        proved, converged = float(search.proved.max()), search.worst_gap <= 1
    if first.softmax:
        pair.climb()
        proved = _after_softmax(proved, is_all_softmax=sum(map(len, first.softmax)) == first.output_size)
    gaps = np.abs(second(pair.worst_point) - first(pair.worst_point))[0]
    return Distance(
        observed=float(gaps.max()),
        proved=proved,
        inputs=tuple(pair.worst_point.tolist()),
        output=int(gaps.argmax()),
        converged=converged,
        branches=allowance.branches,
    )


class _Pair:
    """Two networks, and the largest difference seen so far in any box."""

    def __init__(
        self, first: Network, second: Network, tolerance: float | None, random: np.random.Generator
    ) -> None:
        self._first, self._second, self._tolerance, self._random = first, second, tolerance, random
        self._difference = difference(first, second, {})
        self.worst_point, self._worst_gap = np.zeros(first.input_size), -math.inf
        self._worst_region: Sequence[Box] = ()
        self.floor = 0.0
        """The largest difference of logits."""

    def gaps(self, points: Floats) -> Floats:
        return in_chunks(lambda rows: np.abs(self._second(rows) - self._first(rows)).max(axis=1), points)

    def search(self, boxes: Sequence[Box], counts: bool = True) -> Tightening:
        """With `counts` false, the boxes hold more than the region, and their points are not observed."""
        points = spread_over(self._first, boxes, self._random)
        links = choose_links(self._first, self._second, points)
        stand_ins = [difference(self._first, self._second, links)] if links else []
        search = Tightening(self._difference, boxes, points, self._tolerance, stand_ins)
        if counts:
            self.observe(points, boxes)
        search.floor = max(self.floor, search.attained.max())
        return search

    def step(self, search: Tightening, allowance: Allowance, progress: Progress) -> None:
        progress(f"logits differ by {self.floor:.3g} to {search.proved.max():.3g}", allowance.share)
        search.step(allowance)
        self.observe(search.inputs, search.boxes)
        search.floor = self.floor

    def observe(self, points: Floats, boxes: Sequence[Box]) -> None:
        gaps = self.gaps(points)
        self.floor = max(self.floor, float(np.abs(in_chunks(self._difference.logits, points)).max()))
        if gaps.max() > self._worst_gap:
            self.worst_point, self._worst_gap, self._worst_region = points[gaps.argmax()], gaps.max(), boxes

    def climb(self) -> None:
        """Search near the worst point. The verifier's attack sees logits, whose worst lies elsewhere."""
        for reach in np.geomspace(0.5, 1e-3, _CLIMBS):
            point, boxes = self.worst_point, self._worst_region
            box = next(b for b in boxes if ((b.outer[0] <= point) & (point <= b.outer[1])).all())
            moved = point + reach * (spread_over(self._first, [box], self._random) - point)
            self.observe(storable(moved, *box.outer, self._first.dtype), boxes)


def _around_inputs(pair: _Pair, balls: Balls, allowance: Allowance, progress: Progress) -> tuple[float, bool]:
    """Always tighten the ball with the loosest bound. Of many, each starts with the bound of their hull."""
    order = np.argsort(-pair.gaps(balls.centres), kind="stable").tolist()
    searches = {order[0]: pair.search([balls[order[0]]])}
    ceiling = math.inf
    if len(balls) > _FEW_BALLS:
        hull = pair.search([balls.hull], counts=False)
        for _ in range(_STEPS_ON_THE_HULL):
            if hull.can_improve and not allowance.is_spent(count_branches=hull.is_bounded):
                hull.step(allowance)
        ceiling = float(hull.proved.max())
    waiting, settled, converged = [(-ceiling, rank, index) for rank, index in enumerate(order)], 0.0, True
    while waiting and not allowance.is_spent(count_branches=waiting[0][0] > -math.inf):
        _, rank, index = heapq.heappop(waiting)
        search = searches.pop(index, None) or pair.search([balls[index]])
        search.floor = pair.floor
        if search.can_improve:
            pair.step(search, allowance, progress)
        bound = min(float(search.proved.max()), ceiling)
        if search.can_improve:
            searches[index] = search
            heapq.heappush(waiting, (-bound, rank, index))
        else:
            settled, converged = max(settled, bound), converged and search.worst_gap <= 1
    return max(settled, -waiting[0][0] if waiting else 0), converged and not waiting


def _after_softmax(bound: float, is_all_softmax: bool) -> float:
    """Logits that move by up to d change any odds by up to e^2d, and so a probability by tanh(d/2)."""
    return min(math.tanh(bound / 2) * (1 + 1e-12), 1.0) if is_all_softmax else bound
