"""Spending a time limit well on ranges that will not close within it.

A proof on the whole region is all or nothing, so the last and longest one is usually lost. A sweep cuts the
region into cells, learns what each costs, and proves them one by one to the narrowest gap that the time left
affords. If it falls behind, it asks for less of the remaining cells, and what is proved stays proved.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.tightening import LAST_GAP, RangeTightening
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.query import Box
from preshrunk.model.verification import Verdict, Verification
from preshrunk.verifier.allowance import Allowance
from preshrunk.verifier.tuning import MOST_INPUTS_FOR_HALVING

# Shares of the time left. They were set on ACAS Xu's whole domain, with limits of 5 to 100 s.
_LONG_PROOF = 1 / 150  # one such proof on the whole region starts a sweep
_SURVEY = 1 / 16  # the first visit to all cells, which measures them
_CELL, _PATIENCE = 1 / 40, 1 / 6  # what one cell should take, and when it is given up and halved
# The last cell's gap is everyone's. So plans leave out a share of the whole limit, or half of what is left.
_RESERVE, _LEAST_PLANNED = 0.05, 0.5

_SHORTEST = 0.05  # seconds: on less, a call to the verifier is mostly set-up
_LONGEST = 0.08  # times the root of the limit: in a long sweep, smaller cells make early guesses cheaper
_FEWEST_BRANCHES = 200  # but not below this work, where most of a cell's cost is its first bound
_LEAST_TIME = 3.0  # seconds: in less, a sweep gains less than its survey costs
_EXPONENTS = np.linspace(0.1, 4, 391)  # a proof's time goes as the gap to minus some such power
_FIRST_EXPONENT, _FIRST_WEIGHT = 1.3, 2.0  # the weight is in proofs on the whole region
_AIMS, _SHORT_STEP, _PROBES = 256, 1.25, 16


def tighten(search: RangeTightening, allowance: Allowance) -> Iterator[None]:
    """Narrows the gaps until they close or the allowance is spent. It pauses after each attempt."""
    can_sweep = all(len(_sides(box)) <= MOST_INPUTS_FOR_HALVING for box in search.boxes)
    while search.can_improve and not allowance.is_spent:
        found = search.step(allowance)
        yield
        is_long = allowance.left > _LEAST_TIME and found.seconds > max(
            _LONG_PROOF * allowance.left, _SHORTEST
        )
        if can_sweep and is_long and found.verdict is Verdict.UNSAT and search.can_improve:
            yield from _Sweep(search, allowance, found).run()
            return


@dataclass(eq=False)
class _Cell:
    box: Box
    proved: Floats
    gap: float
    seconds: float
    """What a proof of `gap` takes."""


class _Sweep:
    def __init__(self, search: RangeTightening, allowance: Allowance, last: Verification) -> None:
        self._search, self._allowance, self._pace = search, allowance, search.pace
        gap, share = search.gap_of(search.proved), last.seconds / len(search.boxes)
        self._cells = [_Cell(box, search.proved.copy(), gap, share) for box in search.boxes]
        self._branches, self._seconds = last.branches, last.seconds
        self._exponent, self._is_stuck = _FIRST_EXPONENT, False
        # The time that each exponent would have forecast for the proofs so far, less the time they took.
        self._surplus = _FIRST_WEIGHT * last.seconds * (_EXPONENTS - _FIRST_EXPONENT)

    def run(self) -> Iterator[None]:
        self._cut(self._aim(self._planned))
        aim = self._aim(_SURVEY)
        for cell in list(self._cells):
            if self._can_go_on and self._is_above(cell, aim):
                self._prove(cell, aim)
                yield
        while self._can_go_on:
            self._cut(aim := self._aim(self._planned))
            # Drawn by cost, the cells that are done are a fair sample of the work, and cheap ones end it.
            waiting = [cell for cell in self._cells if self._is_above(cell, aim)]
            costs = np.array([self._forecast(cell, aim) for cell in waiting]) + _SHORTEST / len(waiting)
            cell = waiting[self._allowance.random.choice(len(waiting), p=costs / costs.sum())]
            gap, seconds = cell.gap, cell.seconds
            if self._prove(cell, aim) and aim < gap:
                self._learn(seconds, gap / aim, cell.seconds)
            yield

    @property
    def _can_go_on(self) -> bool:
        return not (self._is_stuck or self._search.has_converged or self._allowance.is_spent)

    @property
    def _planned(self) -> float:
        """The share of the time left that the cells may be expected to take."""
        return max(
            1 - _RESERVE * self._allowance.limit / max(self._allowance.left, _SHORTEST), _LEAST_PLANNED
        )

    def _learn(self, before: float, narrowing: float, after: float) -> None:
        self._surplus += before * narrowing**_EXPONENTS - after
        self._exponent = float(_EXPONENTS[np.abs(self._surplus).argmin()])

    def _is_above(self, cell: _Cell, aim: float) -> bool:
        return self._search.gap_of(cell.proved) > aim * (1 + 1e-3)

    def _forecast(self, cell: _Cell, aim: float) -> float:
        return cell.seconds * (cell.gap / aim) ** self._exponent

    def _aim(self, share: float) -> float:
        """The narrowest gap to which that share of the time left should take all cells.

        Where it affords none, a short step is tried, since the forecasts may be wrong.
        """
        proved = np.array([self._search.gap_of(cell.proved) for cell in self._cells])
        aims = np.union1d(np.geomspace(LAST_GAP, proved.max(), _AIMS), proved[proved > LAST_GAP])
        is_above = proved[:, None] > aims * (1 + 1e-3)
        gaps, seconds = np.array([(cell.gap, cell.seconds) for cell in self._cells]).T
        costs = seconds @ (is_above * (gaps[:, None] / aims) ** self._exponent)
        affordable = aims[is_above.any(axis=0) & (costs <= share * self._allowance.left)]
        return float(affordable[0] if len(affordable) else max(proved.max() / _SHORT_STEP, LAST_GAP))

    def _prove(self, cell: _Cell, aim: float) -> bool:
        """Whether the cell's cost at this gap is now known."""
        search, patience = self._search, max(_PATIENCE * self._allowance.left, 4 * _SHORTEST)
        branches = patience * self._branches / self._seconds
        found = search.narrow(self._pace.network, [cell.box], cell.proved, aim, self._allowance, branches)
        self._branches, self._seconds = self._branches + found.branches, self._seconds + found.seconds
        search.proved = np.max([each.proved for each in self._cells], axis=0)
        self._is_stuck = found.verdict is Verdict.UNKNOWN
        if found.verdict is Verdict.UNSAT:
            cell.gap, cell.seconds = aim, found.seconds
        elif found.verdict is Verdict.TIMED_OUT:
            cell.gap, cell.seconds = aim, 2 * max(found.seconds, self._forecast(cell, aim))
            self._halve(cell)
        return found.verdict is Verdict.UNSAT

    def _cut(self, aim: float) -> None:
        """Halves the cells that would take too large a part of the time."""
        limit = self._allowance.limit
        small = max(_LONGEST * math.sqrt(limit), _FEWEST_BRANCHES * self._seconds / (self._branches or 1))
        longest = max(min(_CELL * limit, small), _SHORTEST)
        for cell in self._cells:  # which grows
            while self._is_above(cell, aim) and self._forecast(cell, aim) > longest:
                if not self._halve(cell):
                    break

    def _halve(self, cell: _Cell) -> bool:
        """False if it is too small."""
        if not (sides := _sides(cell.box)):
            return False
        side = _liveliest(self._pace.network, cell.box, sides, self._allowance.random)
        cell.box, other = _halves(cell.box, side)
        cell.seconds /= 2
        self._cells.append(_Cell(other, cell.proved.copy(), cell.gap, cell.seconds))
        return True


def _sides(box: Box) -> list[int]:
    """Those that are wide enough to halve."""
    lower, upper = box.outer
    return np.flatnonzero(upper - lower > 4 * np.spacing(np.maximum(abs(lower), abs(upper)))).tolist()


def _liveliest(network: Network, box: Box, sides: list[int], random: np.random.Generator) -> int:
    """The side along which the neurons vary most. Each neuron shares one vote among the sides."""
    starts, ends = random.uniform(*box.outer, (2, _PROBES, network.input_size))
    moved = [np.where(np.arange(network.input_size) == side, ends, starts) for side in sides]
    values = np.hstack(network.values(np.vstack([starts, *moved]))).reshape(len(sides) + 1, _PROBES, -1)
    changes = np.abs(values[1:] - values[0]).sum(axis=1)
    totals = changes.sum(axis=0)
    return sides[(changes[:, totals > 0] / totals[totals > 0]).sum(axis=1).argmax()]


def _halves(box: Box, side: int) -> tuple[Box, Box]:
    lower, upper = box.outer
    middle = np.where(np.arange(len(lower)) == side, (lower + upper) / 2, np.nan)
    return box.within(lower, np.fmin(upper, middle)), box.within(np.fmax(lower, middle), upper)
