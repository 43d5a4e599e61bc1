"""How far each output goes on a union of boxes: attained from inside, and proved from outside.

One pass of the verifier's bounds gives the first proof. Then it is asked whether any output passes a
threshold a gap beyond its best attained value. `unsat` proves those thresholds, and the gap shrinks. A
counterexample raises an attained value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress

import numpy as np

from preshrunk.data.climbing import peaks
from preshrunk.data.regions import spread_over
from preshrunk.formats.runnable import Runnable, run_on
from preshrunk.model.arrays import Floats, Indices, in_chunks
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, Constraint, Formula, Query, any_of
from preshrunk.model.verification import Verdict, Verification
from preshrunk.verifier.allowance import Allowance

DEFAULT_TOLERANCE = 1e-4
"""As a share of the attained range."""

_LARGEST = 1e99  # the verifier bounds nothing larger
_CLOSEST = 1e-9  # as a share of the outputs' size: rounding keeps a proof from coming much closer
_ROUNDING, _UNDERFLOW = 1e-11, 1e-300  # far more than working out a Softmax's limits loses
_LAST_GAP = 0.99  # of the tolerance, so that rounding cannot leave it just outside
_STAND_INS_LEAD = 0.5  # the most that its first gap may be, as a share of the network's own
_FIRST_BRANCHES = 64
_OUTPUTS_RUN, _MOST_OUTPUTS_TO_CLIMB = 16, 256
_GENTLEST_STEP, _FIRST_STEP, _BOLDEST_STEP = 1.25, 4.0, 1e6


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
        lower, upper = np.array([(each.lower.proved, each.upper.proved) for each in self.ranges]).T
        return lower, upper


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

    `tolerance` is in the outputs' units, and by default is that `share` of each attained range.
    """
    allowance = Allowance(timeout, max_branches, threads, seed, progress)
    search = RangeTightening(
        network, boxes, spread_over(network, boxes, allowance.random), tolerance, share=share
    )
    search.start(allowance)
    while search.can_improve and not allowance.is_spent:
        allowance.report(f"tightening: the widest gap is {np.max(search.proved - search.levels):.3g}")
        search.step(allowance)
    return Extremes(search.ranges(), search.has_converged, allowance.branches)


class RangeTightening:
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
        self._provers = [_Pace(each) for each in (*stand_ins, network)]

    @property
    def levels(self) -> Floats:
        """What each end's gap is measured from."""
        return np.maximum(self.attained, self.floor)

    @property
    def has_converged(self) -> bool:
        return self._worst_gap <= 1

    @property
    def can_improve(self) -> bool:
        return not self.has_converged and bool(self._provers)

    def start(self, allowance: Allowance) -> None:
        """The first proof, with no search. A stand-in costs more, and stays only if it is well ahead here."""
        excesses = [self._first_excess(prover.network, allowance) for prover in self._provers]
        self.proved = np.nextafter(self.levels + np.min(excesses, axis=0), np.inf)
        ahead = [excess.max() < _STAND_INS_LEAD * excesses[-1].max() for excess in excesses[:-1]]
        self._provers = list(compress(self._provers, [*ahead, True]))

    def step(self, allowance: Allowance) -> None:
        """One call to the verifier, about the ends with the widest gaps."""
        prover = min(self._provers, key=lambda each: each.branches * each.seconds_per_branch)
        worst = min(self._worst_gap, _LARGEST / self._units.max())
        thresholds = self.levels + self._units * max(worst / prover.step, _LAST_GAP)
        asked = np.flatnonzero(thresholds < self.proved)
        unsafe, network = _passing(thresholds, asked), prover.network
        query = Query(network.input_size, network.output_size, tuple(Case(box, unsafe) for box in self.boxes))
        found = allowance.solve(network, query, prover.branches)
        if found.verdict is Verdict.UNSAT:
            self.proved[asked] = thresholds[asked]
        if point := found.counterexample or found.closest:
            self._meet(np.array([point.inputs]))
        if not prover.learn(found):
            self._provers.remove(prover)

    def ranges(self) -> tuple[Range, ...]:
        def end(index: int, sign: int) -> Extreme:
            proved, attained = (sign * float(values[index]) + 0.0 for values in (self.proved, self.attained))
            return Extreme(proved, attained, tuple(self.inputs[index].tolist()))

        size = self._network.output_size
        return tuple(Range(end(size + output, -1), end(output, 1)) for output in range(size))

    def _first_excess(self, network: Network, deadline: Deadline) -> Floats:
        """How far one pass of bounds leaves each end beyond its level."""
        from preshrunk.verifier.one_pass import OnePass

        one_pass, excess = OnePass(network), np.zeros_like(self.attained)
        unsafe = _passing(self.levels, np.arange(len(excess)))
        for box in self.boxes:
            excess = np.maximum(excess, -one_pass.margins(unsafe, *box.outer, deadline))
        return excess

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
    def _worst_gap(self) -> float:
        """The widest gap between a proved and an attained end, in multiples of the tolerance."""
        with np.errstate(over="ignore"):
            return float(np.max((self.proved - self.levels) / self._units))

    @property
    def _widths(self) -> Floats:
        """An output that has looked constant takes the widest range, or its gap would hold up all others."""
        widths = self.levels + np.roll(self.levels, self._network.output_size)
        return np.where(widths > _CLOSEST * np.abs(self.levels), widths, widths.max())

    @property
    def _units(self) -> Floats:
        """The gap that each end may keep."""
        least = np.full_like(self.attained, _CLOSEST * (np.abs(self.levels).max() or 1))
        return np.maximum(least, self._share * self._widths if self._tolerance is None else self._tolerance)


@dataclass(eq=False)
class _Pace:
    """Sets the next proof's aim: by what factor to shrink the gap, and with how many branches."""

    network: Network
    step: float = _FIRST_STEP
    branches: int = _FIRST_BRANCHES
    seconds_per_branch: float = 0.0

    def learn(self, found: Verification) -> bool:
        """Whether another attempt can be of use."""
        self.seconds_per_branch = found.seconds / max(found.branches, _FIRST_BRANCHES)
        if found.verdict is Verdict.UNSAT:
            if 4 * found.branches <= self.branches:
                self.step = min(self.step**1.5, _BOLDEST_STEP)
            self.branches = max(self.branches, 8 * found.branches)
        elif found.verdict is Verdict.UNKNOWN and self.step == _GENTLEST_STEP:
            return False
        elif found.verdict is not Verdict.SAT:
            self.step = max(math.sqrt(self.step), _GENTLEST_STEP)
            self.branches = 2 * max(self.branches, found.branches)
        return True


def of_outputs(
    network: Network, boxes: Sequence[Box], logits: Sequence[Range], random: np.random.Generator
) -> tuple[Range, ...]:
    """Ranges after any Softmax, from those of the logits, with a last search for what is attained."""

    def signed(points: Floats) -> Floats:
        outputs = network(points)
        return np.stack([-outputs, outputs], axis=2).reshape(len(points), -1)

    starts = np.array([end.inputs for each in logits for end in (each.lower, each.upper)])
    points = (
        peaks(signed, network, boxes, starts, random) if len(logits) <= _MOST_OUTPUTS_TO_CLIMB else starts
    )
    distinct, which = np.unique(points, axis=0, return_inverse=True)
    outputs = in_chunks(network, distinct)[which.ravel(), np.arange(len(points)) // 2]
    proved = _after_softmax(network, np.array([(each.lower.proved, each.upper.proved) for each in logits]))
    ends = [
        Extreme(limit, float(outputs[end]), tuple(points[end].tolist()))
        for end, limit in enumerate(proved.ravel().tolist())
    ]
    return tuple(map(Range, ends[::2], ends[1::2]))


def rounding_notes(source: Runnable, ranges: Sequence[Range]) -> tuple[str, ...]:
    """A warning if the file, run where the ends are attained, goes well past a range that is proved."""
    points = np.array([end.inputs for each in ranges[:_OUTPUTS_RUN] for end in (each.lower, each.upper)])
    lower, upper = np.array([(each.lower.proved, each.upper.proved) for each in ranges]).T
    outputs, room = run_on(source, points), DEFAULT_TOLERANCE * np.maximum(np.abs(lower), np.abs(upper))
    return tuple(
        f"WARNING: rounding takes output {output} to {outputs[row, output]:.6g} when the file is run."
        for row, output in np.argwhere((outputs < lower - room) | (outputs > upper + room))[:1]
    )


def _after_softmax(network: Network, logits: Floats) -> Floats:
    """A probability rises with its own logit, and falls with every rival's. Rows are (lower, upper)."""
    limits, outward = logits.copy(), np.array([-1, 1])
    for group in network.softmax:
        rivals = logits[list(group), ::-1]
        for place, output in enumerate(group):
            leads = np.delete(rivals, place, axis=0) - logits[output]
            log = -np.logaddexp.reduce(leads, axis=0, initial=0)
            log = np.minimum(log * (1 - outward * _ROUNDING) + outward * _ROUNDING, 0)
            limits[output] = log if network.log_softmax else (np.exp(log) + outward * _UNDERFLOW).clip(0, 1)
    return limits


def _passing(thresholds: Floats, asked: Indices) -> Formula:
    """Unsafe: one of the `asked` ends reaches its threshold."""
    size = len(thresholds) // 2
    return any_of(
        [
            Constraint((), ((end % size, Fraction(-1 if end < size else 1)),), -Fraction(thresholds[end]))
            for end in asked.tolist()
        ]
    )
