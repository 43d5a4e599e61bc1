"""Where two networks take the same decision: a proved share of the region, and samples of the rest."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from preshrunk.analysis.comparison.difference import both
from preshrunk.data.fidelity import Estimate
from preshrunk.data.original import work_of
from preshrunk.data.regions import Balls, Region, samples_of, spread_over
from preshrunk.formats.runnable import Runnable, model_of, run_on
from preshrunk.model.arrays import Floats, round_down
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.query import Box, Case, Constraint, Query, any_of
from preshrunk.model.verification import Verdict
from preshrunk.verifier.allowance import Allowance

_SAMPLES_IN_A_PART = 48
_FEWEST_BRANCHES, _MOST_BRANCHES = 500, 6000  # for one part
_FIRST_CREDIT, _CREDIT_FOR_A_PROOF = 2, 3
_SMALLEST_PART = Fraction(1, 2**24)  # of the region


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """Where the first network was seen to decide `first`, and the second `second`."""

    first: int
    second: int
    sampled_share: float
    example: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    """With `lower`, the box around all such inputs that were seen."""


@dataclass(frozen=True, kw_only=True)
class Agreement:
    decision: Decision
    proved: float
    """The decisions are the same on at least this share of the region."""
    sampled: Estimate
    disagreements: tuple[Disagreement, ...]
    """The most frequent come first."""


def agreement(
    ours: Runnable, theirs: Runnable, region: Region, decision: Decision, allowance: Allowance
) -> Agreement:
    """Cut the region into parts, and add up those on which both networks are proved to take one decision.

    Boxes count by their volume, and balls all alike.
    """
    first, second = model_of(ours), model_of(theirs)
    proved, found = Fraction(0), list[Floats]()
    if isinstance(first, Network) and isinstance(second, Network) and decision.is_plain:
        cutting = _Cutting(both(first, second), decision, allowance)
        cutting.run(_shares(region))
        proved, found = cutting.proved, cutting.found
    points = samples_of(max(first, second, key=work_of), region, allowance.random)
    seen = np.vstack([points, *found])
    pairs = np.column_stack([decision.of(run_on(source, seen)) for source in (ours, theirs)])
    agree = pairs[:, 0] == pairs[:, 1]
    disagreements = [
        _disagreement(pair, seen, (pairs == pair).all(axis=1), len(points))
        for pair in np.unique(pairs[~agree], axis=0).tolist()
    ]
    return Agreement(
        decision=decision,
        proved=round_down(proved),
        sampled=Estimate.share(agree[: len(points)]),
        disagreements=tuple(sorted(disagreements, key=lambda item: -item.sampled_share)),
    )


def _disagreement(pair: Sequence[int], seen: Floats, where: np.ndarray, sampled: int) -> Disagreement:
    """The first `sampled` of the inputs that were `seen` are the uniform ones."""
    return Disagreement(
        first=pair[0],
        second=pair[1],
        sampled_share=float(where[:sampled].mean()),
        example=tuple(seen[where][-1].tolist()),
        lower=tuple(seen[where].min(axis=0).tolist()),
        upper=tuple(seen[where].max(axis=0).tolist()),
    )


class _Cutting:
    """The parts that are still open, the most rewarding first. `joint` gives both networks' logits."""

    def __init__(self, joint: Network, decision: Decision, allowance: Allowance) -> None:
        self._joint, self._decision, self._allowance = joint, decision, allowance
        self._open: list[tuple[float, int, Box, Fraction]] = []
        self._order = itertools.count()
        # For each size of part, the failures that it may still cost. Without any, parts are cut untried.
        self._credit: dict[int, int] = defaultdict(lambda: _FIRST_CREDIT)
        self.proved = Fraction(0)
        self.found: list[Floats] = []
        """The verifier's counterexamples."""

    def run(self, wholes: Iterator[tuple[Box, Fraction]]) -> None:
        """Proves agreement box by box. Each of the region's boxes gets a try before any half of one."""
        while not self._allowance.is_spent and ((whole := next(wholes, None)) or self._open):
            self._allowance.report(f"agreement is proved on {float(self.proved):.1%}")
            self._settle(*(whole or heapq.heappop(self._open)[2:]), is_whole=whole is not None)

    def _settle(self, box: Box, share: Fraction, is_whole: bool) -> None:
        points = spread_over(self._joint, [box], self._allowance.random, _SAMPLES_IN_A_PART)
        scores = self._decision.sign * self._joint.logits(points).reshape(len(points), 2, -1)
        choice = int(np.bincount(scores.argmax(axis=2).ravel()).argmax())
        margins = (scores[:, :, choice] - np.delete(scores, choice, axis=2).max(axis=2)).min(axis=1)
        hope = float((scores[:, 0].argmax(axis=1) == scores[:, 1].argmax(axis=1)).mean())
        size = share.denominator.bit_length() - share.numerator.bit_length()
        if margins.min() > 0 and (is_whole or self._credit[size] > 0):
            # The verifier cuts better than samples do, so it gets larger parts once the work proves long.
            branches = 0 if is_whole else min(self._allowance.branches // 2, _MOST_BRANCHES)
            query = self._losing(box, choice)
            found = self._allowance.solve(self._joint, query, max(branches, _FEWEST_BRANCHES))
            if found.verdict is Verdict.UNSAT:
                self.proved += share
                self._credit[size] += _CREDIT_FOR_A_PROOF
                return
            if found.counterexample:
                self.found.append(np.array(found.counterexample.inputs))
            else:
                self._credit[size] -= 1
                hope /= 4  # hard to prove, so other parts of this size pay sooner
        else:
            self._allowance.branches += 1
        if share > _SMALLEST_PART and (axis := _best_axis(box, points, margins)) is not None:
            for half in _cut(box, axis, (box.lower[axis] + box.upper[axis]) / 2):
                heapq.heappush(self._open, (-hope * share, next(self._order), half, share / 2))

    def _losing(self, box: Box, choice: int) -> Query:
        """Unsafe: in either network, a rival scores at least as well as `choice`."""
        size, sign = self._joint.output_size // 2, Fraction(self._decision.sign)
        losses = [
            Constraint((), tuple(sorted([(at + choice, sign), (at + rival, -sign)])), Fraction(0))
            for at in (0, size)
            for rival in range(size)
            if rival != choice
        ]
        return Query(len(box.lower), 2 * size, (Case(box, any_of(losses)),))


def _best_axis(box: Box, points: Floats, margins: Floats) -> int | None:
    """The input along which the margin varies most, as far as a parabola shows. None for a single point."""
    lower, upper = box.outer
    free = np.flatnonzero(np.nextafter(lower, np.inf) < upper)
    if not len(free):
        return None
    where = 2 * (points - lower)[:, free] / (upper - lower)[free] - 1
    ranks = margins.argsort().argsort()
    shapes = np.stack([where, np.square(where)])
    effects = np.abs((ranks - ranks.mean()) @ (shapes - shapes.mean(axis=1, keepdims=True)))
    return int(free[effects.sum(axis=0).argmax()])


def _cut(box: Box, axis: int, at: Fraction) -> tuple[Box, Box]:
    def moved(corner: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        return (*corner[:axis], at, *corner[axis + 1 :])

    return Box(box.lower, moved(box.upper)), Box(moved(box.lower), box.upper)


def _shares(region: Region) -> Iterator[tuple[Box, Fraction]]:
    """Parts that share faces only, with their shares. A box that pins more inputs than others has none."""
    if isinstance(region, Balls):
        return ((ball, Fraction(1, len(region))) for ball in region)
    most = max(len(_widths(box)) for box in region)
    parts: list[Box] = []
    for box in region:
        rest = [Box(box.lower, box.upper)] if len(_widths(box)) == most else []
        for earlier in parts:
            rest = [piece for part in rest for piece in _without(part, earlier)]
        parts += rest
    volumes = [math.prod(_widths(part), start=Fraction(1)) for part in parts]
    total = sum(volumes)
    return ((part, volume / total) for part, volume in zip(parts, volumes, strict=True))


def _widths(box: Box) -> list[Fraction]:
    return [high - low for low, high in zip(box.lower, box.upper, strict=True) if low < high]


def _without(box: Box, other: Box) -> Iterator[Box]:
    for low, high, other_low, other_high in zip(box.lower, box.upper, other.lower, other.upper, strict=True):
        if not (max(low, other_low) < min(high, other_high) or low == high == other_low == other_high):
            yield box
            return
    for axis, (low, high) in enumerate(zip(other.lower, other.upper, strict=True)):
        if box.lower[axis] < low:
            outside, box = _cut(box, axis, low)
            yield outside
        if high < box.upper[axis]:
            box, outside = _cut(box, axis, high)
            yield outside
