"""Where two networks take the same decision: a proved share of the region, and samples of the rest."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from preshrunk.analysis.allowance import Allowance
from preshrunk.analysis.comparison.difference import both
from preshrunk.analysis.fidelity import Estimate
from preshrunk.analysis.regions import Balls, Region, spread_over
from preshrunk.model.arrays import Floats, round_down
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, Constraint, Query, any_of
from preshrunk.model.verification import Verdict
from preshrunk.training.sampling import in_chunks, uniform

_SAMPLES, _SAMPLED_VALUES, _SAMPLES_IN_A_PART = 2**15, 2**22, 48
_FEWEST_BRANCHES, _MOST_BRANCHES = 500, 6000
_FIRST_CREDIT, _CREDIT_FOR_A_PROOF = 2, 3
_SMALLEST_PART = Fraction(1, 2**24)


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
    first: Network,
    second: Network,
    region: Region,
    decision: Decision,
    *,
    timeout: float | None = None,
    max_branches: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> Agreement:
    """Cut the region into parts, and add up those on which both networks are proved to take one decision.

    Boxes count by their volume, and balls all alike.
    """
    allowance = Allowance(timeout, max_branches, threads, seed)
    cutting = _Cutting(both(first, second), decision, np.random.default_rng(seed))
    draw = region.sample if isinstance(region, Balls) else uniform(region)
    points = draw(cutting.random, min(_SAMPLES, _SAMPLED_VALUES // first.input_size + 1))
    if isinstance(region, Balls):
        parts: Iterator[tuple[Box, Fraction]] = ((ball, Fraction(1, len(region))) for ball in region)
    else:
        parts = _by_volume(region)
    while not allowance.is_spent() and (part := (whole := next(parts, None)) or cutting.next_part()):
        progress(f"agreement is proved on {float(cutting.proved):.1%}", allowance.share)
        cutting.settle(*part, allowance, is_whole=whole is not None)

    seen = np.vstack([points, *cutting.found])
    ours, theirs = (decision.of(in_chunks(network.logits, seen)) for network in (first, second))
    disagreements = [
        Disagreement(
            first=a,
            second=b,
            sampled_share=float((where := (ours == a) & (theirs == b))[: len(points)].mean()),
            example=tuple(seen[where][-1].tolist()),
            lower=tuple(seen[where].min(axis=0).tolist()),
            upper=tuple(seen[where].max(axis=0).tolist()),
        )
        for a, b in np.unique(np.column_stack([ours, theirs])[ours != theirs], axis=0).tolist()
    ]
    return Agreement(
        decision=decision,
        proved=round_down(cutting.proved),
        sampled=Estimate.share((ours == theirs)[: len(points)]),
        disagreements=tuple(sorted(disagreements, key=lambda item: -item.sampled_share)),
    )


class _Cutting:
    """The parts that are still open, the most rewarding first. `joint` gives both networks' logits."""

    def __init__(self, joint: Network, decision: Decision, random: np.random.Generator) -> None:
        self._joint, self._decision, self.random = joint, decision, random
        self._open: list[tuple[float, int, Box, Fraction]] = []
        self._order = itertools.count()
        # For each size of part, the failures that it may still cost. Without any, parts are cut untried.
        self._credit: dict[int, int] = defaultdict(lambda: _FIRST_CREDIT)
        self.proved = Fraction(0)
        self.found: list[Floats] = []
        """The verifier's counterexamples."""

    def next_part(self) -> tuple[Box, Fraction] | None:
        return heapq.heappop(self._open)[2:] if self._open else None

    def settle(self, box: Box, share: Fraction, allowance: Allowance, is_whole: bool) -> None:
        points = spread_over(self._joint, [box], self.random, _SAMPLES_IN_A_PART)
        scores = self._decision.sign * self._joint.logits(points).reshape(len(points), 2, -1)
        choice = int(np.bincount(scores.argmax(axis=2).ravel()).argmax())
        margins = (scores[:, :, choice] - np.delete(scores, choice, axis=2).max(axis=2)).min(axis=1)
        hope = float((scores[:, 0].argmax(axis=1) == scores[:, 1].argmax(axis=1)).mean())
        size = share.denominator.bit_length() - share.numerator.bit_length()
        if margins.min() > 0 and (is_whole or self._credit[size] > 0):
            # The verifier cuts better than samples do, so it gets larger parts once the work proves long.
            branches = 0 if is_whole else min(allowance.branches // 2, _MOST_BRANCHES)
            found = allowance.solve(self._joint, self._losing(box, choice), max(branches, _FEWEST_BRANCHES))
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
            allowance.branches += 1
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


def _by_volume(boxes: Sequence[Box]) -> Iterator[tuple[Box, Fraction]]:
    """Parts that share faces only, with their shares. A box that pins more inputs than others has none."""
    most = max(len(_widths(box)) for box in boxes)
    parts: list[Box] = []
    for box in boxes:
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
