"""How far two networks' outputs can differ: observed by attack, and proved."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from preshrunk.analysis.comparison.difference import choose_links, difference
from preshrunk.analysis.sweeping import tighten
from preshrunk.analysis.tightening import RangeTightening
from preshrunk.data.climbing import peaks
from preshrunk.data.original import work_of
from preshrunk.data.regions import Balls, Region, samples_of, spread_over
from preshrunk.formats.runnable import Runnable, model_of, run_on
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Signature
from preshrunk.model.query import Box
from preshrunk.model.readable import Readable
from preshrunk.verifier.allowance import Allowance

_RUNS = 1024  # of samples, which show where the files' rounding differs


@dataclass(frozen=True, kw_only=True)
class Distance(Readable):
    """The largest absolute difference of any output, after any Softmax."""

    observed: float
    """Between the files as they run. Their rounding can take it past `proved`."""
    proved: float
    """Over the reals. It is infinite where the time ran out before any proof."""
    inputs: tuple[float, ...]
    """Where the difference is `observed`."""
    output: int
    converged: bool
    """Whether the gap, before any Softmax, came within the tolerance."""
    branches: int


def require_comparable(first: Signature, second: Signature) -> None:
    sizes = [f"{n.input_size} inputs and {n.output_size} outputs" for n in (first, second)]
    if sizes[0] != sizes[1]:
        raise InputError(f"the first network has {sizes[0]}, but the second has {sizes[1]}.")
    if not (isinstance(first, Network) and isinstance(second, Network)):
        return
    if first.softmax != second.softmax or (first.softmax and first.log_softmax != second.log_softmax):
        raise InputError("the networks do not end in the same Softmax. Export both with it, or both without.")


def distance(
    ours: Runnable,
    theirs: Runnable,
    region: Region,
    allowance: Allowance,
    tolerance: float | None = None,
    known: Floats | None = None,
) -> Distance:
    """The largest difference, observed and proved. `known` are inputs in the region to start from."""
    first, second = model_of(ours), model_of(theirs)
    require_comparable(first, second)
    if not (isinstance(first, Network) and isinstance(second, Network)):
        points = _climbed(ours, theirs, region, allowance.random, known)
        return _observed(ours, theirs, points, proved=math.inf, converged=False, branches=0)
    samples = samples_of(first, region, allowance.random, _RUNS)
    pair = _Pair(first, second, allowance, tolerance)
    if isinstance(region, Balls):
        proved, converged = _around_inputs(pair, region, allowance)
    else:
        if known is not None:
            pair.observe(known, region)
        search = pair.search(region)
        for _ in tighten(search, allowance):
            pair.take_in(search)
        proved, converged = float(search.proved.max()), search.has_converged
    if first.softmax or not converged:
        pair.climb()
    points = np.vstack([pair.worst_point, samples, *([] if known is None else [known])])
    proved = _after_softmax(first, proved)
    return _observed(ours, theirs, points, proved=proved, converged=converged, branches=allowance.branches)


def _gaps(ours: Runnable, theirs: Runnable, points: Floats) -> Floats:
    return np.abs(run_on(theirs, points) - run_on(ours, points))


def _observed(ours: Runnable, theirs: Runnable, points: Floats, **proof: Any) -> Distance:
    """The distance at the worst of these points, beside what is known of the proof."""
    worst = points[[_gaps(ours, theirs, points).max(axis=1).argmax()]]
    gaps = _gaps(ours, theirs, worst)[0]
    return Distance(
        observed=float(gaps.max()), inputs=tuple(worst[0].tolist()), output=int(gaps.argmax()), **proof
    )


def _climbed(
    ours: Runnable, theirs: Runnable, region: Region, random: np.random.Generator, known: Floats | None
) -> Floats:
    """The point at which two models were seen to differ most, by running them alone."""

    def heights(points: Floats) -> Floats:
        return _gaps(ours, theirs, points).max(axis=1, keepdims=True)

    dearer = max(model_of(ours), model_of(theirs), key=work_of)
    starts = np.vstack([samples_of(dearer, region, random), *([] if known is None else [known])])
    if isinstance(region, Balls):
        start = starts[heights(starts).argmax()]
        nearest = np.abs(region.centres - start).max(axis=1).argmin()
        return peaks(heights, dearer, [region[int(nearest)]], start[None], random)
    return peaks(heights, dearer, region, starts, random)


class _Pair:
    """Two networks, and the largest difference seen so far in any box."""

    def __init__(
        self, first: Network, second: Network, allowance: Allowance, tolerance: float | None
    ) -> None:
        self._first, self._second, self._allowance, self._tolerance = first, second, allowance, tolerance
        self._difference = difference(first, second, {})
        self.worst_point, self._worst_gap = np.zeros(first.input_size), -math.inf
        self._worst_boxes: Sequence[Box] = ()
        self.floor = 0.0
        """The largest difference of logits."""

    def gaps(self, points: Floats) -> Floats:
        return in_chunks(lambda rows: np.abs(self._second(rows) - self._first(rows)).max(axis=1), points)

    def ceiling(self, hull: Box) -> float:
        """A first bound in a box that holds more than the region, so that its points do not count."""
        return float(self._started([hull]).proved.max())

    def search(self, boxes: Sequence[Box]) -> RangeTightening:
        self.take_in(search := self._started(boxes))
        return search

    def take_in(self, search: RangeTightening) -> None:
        self.observe(search.inputs, search.boxes)
        search.floor = self.floor = max(self.floor, float(search.attained.max()))
        self._allowance.report(f"logits differ by {self.floor:.3g} to {search.proved.max():.3g}")

    def observe(self, points: Floats, boxes: Sequence[Box]) -> None:
        gaps = self.gaps(points)
        if gaps.max() > self._worst_gap:
            self.worst_point, self._worst_gap, self._worst_boxes = points[gaps.argmax()], gaps.max(), boxes

    def climb(self) -> None:
        boxes, start, random = self._worst_boxes, self.worst_point[None], self._allowance.random
        self.observe(
            peaks(lambda points: self.gaps(points)[:, None], self._first, boxes, start, random), boxes
        )

    def _started(self, boxes: Sequence[Box]) -> RangeTightening:
        points = spread_over(self._first, boxes, self._allowance.random)
        links = choose_links(self._first, self._second, points)
        stand_ins = [difference(self._first, self._second, links)] if links else []
        search = RangeTightening(self._difference, boxes, points, self._tolerance, stand_ins)
        search.start(self._allowance)
        return search


def _around_inputs(pair: _Pair, balls: Balls, allowance: Allowance) -> tuple[float, bool]:
    """Always tighten the ball with the loosest bound. Each starts with the bound of their hull."""
    order = np.argsort(-pair.gaps(balls.centres), kind="stable").tolist()
    ceiling = pair.ceiling(balls.hull) if len(balls) > 1 else math.inf
    searches = {order[0]: pair.search([balls[order[0]]])}
    pair.observe(balls.centres[order[:1]], searches[order[0]].boxes)
    waiting, settled, converged = [(-ceiling, rank, index) for rank, index in enumerate(order)], 0.0, True
    while waiting and not allowance.is_spent:
        _, rank, index = heapq.heappop(waiting)
        if search := searches.pop(index, None):
            search.floor = pair.floor
            if search.can_improve:
                search.step(allowance)
                pair.take_in(search)
        else:
            search = pair.search([balls[index]])
        bound = min(float(search.proved.max()), ceiling)
        if search.can_improve:
            searches[index] = search
            heapq.heappush(waiting, (-bound, rank, index))
        else:
            settled, converged = max(settled, bound), converged and search.has_converged
    return max(settled, -waiting[0][0] if waiting else 0), converged and not waiting


def _after_softmax(network: Network, bound: float) -> float:
    """Logits that move by up to d change any odds by up to e^2d, and so a probability by tanh(d/2)."""
    if network.softmax and network.log_softmax:
        return 2 * bound
    if sum(map(len, network.softmax)) < network.output_size:
        return bound
    return min(math.tanh(bound / 2) * (1 + 1e-12), 1.0)
