"""Closing the gap between the attained and the proved ends of the outputs' ranges.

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

from preshrunk.model.arrays import Floats, Indices, in_chunks
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Box, Case, Constraint, Formula, Query, any_of
from preshrunk.model.verification import Verdict, Verification
from preshrunk.verifier.allowance import Allowance

DEFAULT_TOLERANCE = 1e-4
"""As a share of the attained range."""

LAST_GAP = 0.99
"""The narrowest gap that is asked for, in tolerances, so that rounding cannot leave it just outside."""

_LARGEST = 1e99  # the verifier bounds nothing larger
_CLOSEST = 1e-9  # as a share of the outputs' size: rounding keeps a proof from coming much closer
_STAND_INS_LEAD = 0.5  # the most that its first gap may be, as a share of the network's own
_FIRST_BRANCHES = 64
_GENTLEST_STEP, _FIRST_STEP, _BOLDEST_STEP = 1.25, 4.0, 1e6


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
        self._provers = [Pace(each) for each in (*stand_ins, network)]

    @property
    def levels(self) -> Floats:
        """What each end's gap is measured from."""
        return np.maximum(self.attained, self.floor)

    @property
    def has_converged(self) -> bool:
        return self.gap_of(self.proved) <= 1

    @property
    def can_improve(self) -> bool:
        return not self.has_converged and bool(self._provers)

    @property
    def pace(self) -> "Pace":
        """That of the network through which the next proof should be cheapest."""
        return min(self._provers, key=lambda each: each.branches * each.seconds_per_branch)

    def start(self, allowance: Allowance) -> None:
        """The first proof, with no search. A stand-in costs more, and stays only if it is well ahead here."""
        excesses = [self._first_excess(pace.network, allowance) for pace in self._provers]
        self.proved = np.nextafter(self.levels + np.min(excesses, axis=0), np.inf)
        ahead = [excess.max() < _STAND_INS_LEAD * excesses[-1].max() for excess in excesses[:-1]]
        self._provers = list(compress(self._provers, [*ahead, True]))

    def step(self, allowance: Allowance) -> Verification:
        """One call to the verifier on all the boxes, about the ends with the widest gaps."""
        pace, worst = self.pace, min(self.gap_of(self.proved), _LARGEST / self._units.max())
        found = self.narrow(
            pace.network, self.boxes, self.proved, worst / pace.step, allowance, pace.branches
        )
        if not pace.learn(found):
            self._provers.remove(pace)
        return found

    def narrow(
        self,
        network: Network,
        boxes: Sequence[Box],
        proved: Floats,
        gap: float,
        allowance: Allowance,
        branches: float,
    ) -> Verification:
        """Tries to lower `proved`, which holds the ends on these boxes, to within `gap` tolerances."""
        thresholds = self.levels + self._units * max(gap, LAST_GAP)
        asked = np.flatnonzero(thresholds < proved)
        unsafe = _passing(thresholds, asked)
        query = Query(network.input_size, network.output_size, tuple(Case(box, unsafe) for box in boxes))
        found = allowance.solve(network, query, branches)
        if found.verdict is Verdict.UNSAT:
            proved[asked] = thresholds[asked]
        if point := found.counterexample or found.closest:
            self._meet(np.array([point.inputs]))
        return found

    def gap_of(self, proved: Floats) -> float:
        """The widest gap between one of these ends and the attained one, in tolerances."""
        with np.errstate(over="ignore"):
            return float(np.max((proved - self.levels) / self._units))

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
class Pace:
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


def _passing(thresholds: Floats, asked: Indices) -> Formula:
    """Unsafe: one of the `asked` ends reaches its threshold."""
    size = len(thresholds) // 2
    return any_of(
        [
            Constraint((), ((end % size, Fraction(-1 if end < size else 1)),), -Fraction(thresholds[end]))
            for end in asked.tolist()
        ]
    )
