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
from preshrunk.analysis.points import spread_over
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, Constraint, Query, any_of
from preshrunk.model.verification import Verdict
from preshrunk.training.sampling import in_chunks

DEFAULT_TOLERANCE = 1e-4
"""As a share of the attained range."""

_LARGEST = 1e99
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
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    magnitude_only: bool = False,
) -> Extremes:
    """The range of each logit, tightened until every gap is within `tolerance` or a limit is reached.

    `tolerance` is in the outputs' units. `max_branches` gives the same result on every run with one thread, and
    yields until there is a finite bound. With `magnitude_only`, only the largest |output| is tightened.
    """
    allowance = Allowance(timeout, max_branches, threads, seed)
    ends = _Ends(network, tolerance, magnitude_only)
    ends.meet(spread_over(network, boxes, np.random.default_rng(seed)))
    pace = _Pace(first_gap=float(np.max(ends.widths / ends.units)) / 4)
    while (worst := ends.worst_gap) > 1 and not allowance.is_spent(count_branches=worst < math.inf):
        gap = pace.next_gap(worst)
        thresholds = ends.levels + gap * ends.units
        asked = np.flatnonzero((thresholds < ends.proved) & (np.abs(thresholds) < _LARGEST))
        if not len(asked):
            break
        progress(f"tightening: the widest gap is {np.max(ends.proved - ends.levels):.3g}", allowance.share)
        found = allowance.solve(network, _passing(boxes, thresholds, asked), pace.branches)
        if found.verdict is Verdict.UNSAT:
            ends.proved[asked] = thresholds[asked]
        if point := found.counterexample or found.closest:
            ends.meet(np.array([point.inputs]))
        if not pace.learn(found.verdict, found.branches, worst):
            break
    return Extremes(ends.ranges(), ends.worst_gap <= 1, allowance.branches)


class _Ends:
    """Every end is kept as a maximum: first that of each output, then that of each negated output."""

    def __init__(self, network: Network, tolerance: float | None, magnitude_only: bool) -> None:
        self._network, self._tolerance, self._magnitude_only = network, tolerance, magnitude_only
        self.attained = np.full(2 * network.output_size, -math.inf)
        self.proved = -self.attained
        self._inputs = np.zeros((len(self.attained), network.input_size))

    def meet(self, points: Floats) -> None:
        logits = in_chunks(self._network.logits, points)
        values = np.nan_to_num(np.hstack([logits, -logits]), nan=-_LARGEST).clip(-_LARGEST, _LARGEST)
        better = values.max(axis=0) > self.attained
        self.attained[better] = values.max(axis=0)[better]
        self._inputs[better] = points[values.argmax(axis=0)[better]]

    @property
    def levels(self) -> Floats:
        """What each end's gap is measured from."""
        return np.full_like(self.attained, self.attained.max()) if self._magnitude_only else self.attained

    @property
    def widths(self) -> Floats:
        return self.levels + np.roll(self.levels, self._network.output_size)

    @property
    def units(self) -> Floats:
        """The gap that each end may keep. No proof comes closer than the rounding of the largest values."""
        wanted = DEFAULT_TOLERANCE * self.widths if self._tolerance is None else self._tolerance
        return np.maximum(wanted, np.full_like(self.attained, 1e-9 * (np.abs(self.attained).max() or 1)))

    @property
    def worst_gap(self) -> float:
        return float(np.max((self.proved - self.levels) / self.units))

    def ranges(self) -> tuple[Range, ...]:
        def end(index: int, sign: int) -> Extreme:
            proved, attained = (sign * float(values[index]) + 0.0 for values in (self.proved, self.attained))
            return Extreme(proved, attained, tuple(self._inputs[index].tolist()))

        size = self._network.output_size
        return tuple(Range(end(size + output, -1), end(output, 1)) for output in range(size))


@dataclass
class _Pace:
    """Which gap to ask for next, and with how many branches. A failed attempt costs little more than a proof."""

    first_gap: float
    step: float = 4.0
    branches: int = _FIRST_BRANCHES

    def next_gap(self, worst: float) -> float:
        return max(self.first_gap if worst == math.inf else worst / self.step, 0.99)

    def learn(self, verdict: Verdict, branches: int, worst: float) -> bool:
        """Whether another attempt can be of use."""
        if verdict is Verdict.SAT:
            return True
        if verdict is Verdict.UNSAT:
            if 4 * branches <= self.branches:
                self.step = min(self.step**1.5, _BOLDEST_STEP)
            self.branches = max(self.branches, 4 * branches)
        elif worst == math.inf:
            self.first_gap = max(self.first_gap, 1) * 32
        elif verdict is Verdict.UNKNOWN and self.step == _GENTLEST_STEP:
            return False
        else:
            self.step = max(math.sqrt(self.step), _GENTLEST_STEP)
            self.branches = 2 * max(self.branches, branches)
        return True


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
