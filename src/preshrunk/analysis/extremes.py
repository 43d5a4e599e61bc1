"""How far each output goes on a union of boxes: attained from inside, and proved from outside.

The verifier is asked whether any output passes a threshold a gap beyond its best attained value. `unsat`
proves those thresholds, and the gap shrinks. A counterexample raises an attained value. Nothing else is ever
taken for a proof.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from preshrunk.analysis.allowance import Allowance
from preshrunk.analysis.regions import spread_over
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, Constraint, Query, any_of
from preshrunk.model.verification import Verdict
from preshrunk.training.sampling import in_chunks

DEFAULT_TOLERANCE = 1e-4
"""As a share of the attained range."""

_LARGEST, _CLOSEST = 1e99, 1e-9
_FIRST_BRANCHES = 64
_GENTLEST_STEP, _BOLDEST_STEP = 1.25, 64.0


@dataclass(frozen=True)
class Extreme:
    """One end of an output's range."""

    proved: float
    """The output never passes this. It is infinite where nothing was proved."""
    attained: float
    inputs: tuple[float, ...]
    """Where the output is `attained`."""


@dataclass(frozen=True)
class Range:
    lower: Extreme
    upper: Extreme


@dataclass(frozen=True)
class Extremes:
    ranges: tuple[Range, ...]
    converged: bool
    """Whether every gap is within the tolerance."""
    branches: int

    @property
    def proved(self) -> tuple[Floats, Floats]:
        """The lower and the upper corner of a box that holds every output."""
        return np.array([r.lower.proved for r in self.ranges]), np.array(
            [r.upper.proved for r in self.ranges]
        )


def extremes(
    network: Network,
    boxes: Sequence[Box],
    *,
    timeout: float | None = None,
    max_branches: int | None = None,
    tolerance: float | None = None,
    share: float = DEFAULT_TOLERANCE,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> Extremes:
    """The range of each logit, tightened until every gap is within `tolerance` or a limit is reached.

    `tolerance` is in the outputs' units, and by default is that `share` of each attained range. With one
    thread, `max_branches` gives the same result on every run. It does not stop the search before there is a
    finite bound.
    """
    allowance = Allowance(timeout, max_branches, threads, seed)
    points = spread_over(network, boxes, np.random.default_rng(seed))
    search = Tightening(network, boxes, points, tolerance, share=share)
    while search.can_improve and not allowance.is_spent(count_branches=search.is_bounded):
        progress(
            f"tightening: the widest gap is {np.max(search.proved - search.levels):.3g}", allowance.share
        )
        search.step(allowance)
    return Extremes(search.ranges(), search.worst_gap <= 1, allowance.branches)


class Tightening:
    """Every end is kept as a maximum: first that of each output, then that of each negated output.

    A proof may also go through one of the `stand_ins`: networks whose radii cover all that `network` does.
    """

    def __init__(
        self,
        network: Network,
        boxes: Sequence[Box],
        points: Floats,
        tolerance: float | None,
        stand_ins: Sequence[Network] = (),
        share: float = DEFAULT_TOLERANCE,
    ) -> None:
        self._network, self.boxes, self._tolerance, self._share = network, boxes, tolerance, share
        self.attained = np.full(2 * network.output_size, -math.inf)
        self.proved = -self.attained
        self.inputs = np.zeros((len(self.attained), network.input_size))
        self.floor = -math.inf
        """No end needs a proof that comes closer than to this value."""
        self._meet(points)
        # With many inputs, first bounds are loose and a failed attempt is slow, so the first gap is wide.
        self._provers = [_Prover(each, network.input_size / 4) for each in (*stand_ins, network)]

    @property
    def levels(self) -> Floats:
        """What each end's gap is measured from."""
        return np.maximum(self.attained, self.floor)

    @property
    def worst_gap(self) -> float:
        """In multiples of the tolerance."""
        return float(np.max((self.proved - self.levels) / self._units))

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.proved).all())

    @property
    def can_improve(self) -> bool:
        return self.worst_gap > 1 and bool(self._provers)

    def step(self, allowance: Allowance) -> None:
        """One call to the verifier, about the ends with the widest gaps."""
        prover, worst = min(self._provers, key=lambda each: each.branches), self.worst_gap
        first = prover.first_share * max(float(np.max(self._widths / self._units)), 1)
        thresholds = self.levels + self._units * max(worst / prover.step if self.is_bounded else first, 0.99)
        asked = np.flatnonzero(thresholds < self.proved)
        if not len(asked) or np.abs(thresholds).max() >= _LARGEST:
            self._provers.remove(prover)
            return
        found = allowance.solve(prover.network, _passing(self.boxes, thresholds, asked), prover.branches)
        if found.verdict is Verdict.UNSAT:
            self.proved[asked] = thresholds[asked]
        if point := found.counterexample or found.closest:
            self._meet(np.array([point.inputs]))
        if not prover.learn(found.verdict, found.branches, self.is_bounded):
            self._provers.remove(prover)

    def ranges(self) -> tuple[Range, ...]:
        def end(index: int, sign: int) -> Extreme:
            proved, attained = (sign * float(values[index]) + 0.0 for values in (self.proved, self.attained))
            return Extreme(proved, attained, tuple(self.inputs[index].tolist()))

        size = self._network.output_size
        return tuple(Range(end(size + output, -1), end(output, 1)) for output in range(size))

    def _meet(self, points: Floats) -> None:
        with np.errstate(all="ignore"):
            logits = in_chunks(self._network.logits, points)
        if not (np.abs(logits) < _LARGEST).all():
            raise InputError(f"the network's outputs pass {_LARGEST:g} on these inputs. Check their scale.")
        values = np.hstack([logits, -logits])
        better = values.max(axis=0) > self.attained
        self.attained[better] = values.max(axis=0)[better]
        self.inputs[better] = points[values.argmax(axis=0)[better]]

    @property
    def _widths(self) -> Floats:
        """An output that has looked constant takes the widest range, or its gap would hold up all others."""
        widths = self.levels + np.roll(self.levels, self._network.output_size)
        return np.where(widths > _CLOSEST * np.abs(self.levels), widths, widths.max())

    @property
    def _units(self) -> Floats:
        """The gap that each end may keep. Rounding keeps any proof from coming much closer than the least."""
        least = np.full_like(self.attained, _CLOSEST * (np.abs(self.levels).max() or 1))
        return np.maximum(least, self._share * self._widths if self._tolerance is None else self._tolerance)


@dataclass(eq=False)
class _Prover:
    """How boldly to shrink the gap, and with how many branches: a few times those of the last proof."""

    network: Network
    first_share: float
    """Of the attained range: the gap to ask for while nothing is proved."""
    step: float = 4.0
    branches: int = _FIRST_BRANCHES

    def learn(self, verdict: Verdict, branches: int, is_bounded: bool) -> bool:
        """Whether another attempt can be of use."""
        if verdict is Verdict.SAT:
            return True
        if verdict is Verdict.UNSAT:
            if 4 * branches <= self.branches:
                self.step = min(self.step**1.5, _BOLDEST_STEP)
            self.branches = max(self.branches, 8 * branches)
        elif not is_bounded:
            self.first_share, self.step = max(64 * self.first_share, self.first_share**2), 16
        elif verdict is Verdict.UNKNOWN and self.step == _GENTLEST_STEP:
            return False
        else:
            self.step = max(math.sqrt(self.step), _GENTLEST_STEP)
            self.branches = 2 * max(self.branches, branches)
        return True


def after_softmax(network: Network, ranges: Sequence[Range]) -> tuple[Range, ...]:
    """Ranges of the outputs, from those of the logits. A probability's gap does not close with theirs."""
    points = np.array([end.inputs for each in ranges for end in (each.lower, each.upper)])
    outputs, result = network(points), list(ranges)
    proved = np.array([(each.lower.proved, each.upper.proved) for each in ranges])
    for group in network.softmax:
        for output in group:
            rivals, ends = [rival for rival in group if rival != output], []
            for side, sign in enumerate((-1, 1)):
                # A probability rises with its own logit, and falls with every rival's.
                with np.errstate(over="ignore"):
                    odds = np.exp(proved[rivals, 1 - side] - proved[output, side]).sum()
                limit = float(np.clip((1 + sign * 1e-11) / (1 + odds) + sign * 1e-300, 0, 1))
                best = (sign * outputs[:, output]).argmax()
                ends.append(Extreme(limit, float(outputs[best, output]), tuple(points[best].tolist())))
            result[output] = Range(*ends)
    return tuple(result)


def _passing(boxes: Sequence[Box], thresholds: Floats, asked: np.ndarray) -> Query:
    """Unsafe: one of the `asked` ends reaches its threshold."""
    size = len(thresholds) // 2
    unsafe = any_of(
        [
            Constraint((), ((end % size, Fraction(-1 if end < size else 1)),), -Fraction(thresholds[end]))
            for end in asked.tolist()
        ]
    )
    return Query(len(boxes[0].lower), size, tuple(Case(box, unsafe) for box in boxes))
