"""Branch and bound for a claim about two runs.

It only chooses cuts: the checker's own rules close the boxes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.checker.pair_regions import take_last
from preshrunk.checker.rises import Examination, RiseChecker
from preshrunk.checker.zonotopes import TINY
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.cuts import CUT, MOST_CUTS, UNCUT
from preshrunk.model.network import Network
from preshrunk.problem.pairs import Rise

_NARROWEST = 2.0**-36  # as a share of the region
_FIRST_BATCH, _SUSPECTS = 16, 8
_STEP_WEIGHT = 2  # of a cut of δ against one of a. Tuned on global robustness of random networks


class RiseSearch:
    """It goes depth first, a batch of boxes at a time, with the worst boxes on top."""

    def __init__(self, network: Network, claim: Rise) -> None:
        self._checker = RiseChecker(network, claim)
        self._region = region = self._checker.region
        self._widths = np.maximum(region.upper - region.lower, TINY)
        self._pending = [(np.zeros(1, np.int64), region.lower[None], region.upper[None])]
        self._cuts: list[tuple[Indices, Indices, Floats, Indices]] = []
        self.boxes, self._records, self._rounds = 0, 1, 0
        self.is_stuck = False
        """Whether some box can neither be closed nor cut."""
        self.suspects: Floats | None = None
        """Pairs in the worst of the latest boxes."""

    @property
    def is_done(self) -> bool:
        return not (self._pending or self.is_stuck)

    @property
    def closed_share(self) -> float:
        is_whole = self._region.is_whole
        whole = np.maximum(self._region.upper - self._region.lower + is_whole, TINY)
        shares = (np.maximum(upper - lower + is_whole, TINY) / whole for _, lower, upper in self._pending)
        return max(1 - sum(float(each.prod(axis=1).sum()) for each in shares), 0.0)

    def cuts(self) -> NDArray[Any]:
        records = np.zeros(self._records, CUT)
        records["input"] = UNCUT
        for numbers, *fields in self._cuts:
            records["input"][numbers], records["point"][numbers], records["first_part"][numbers] = fields
        return records

    def advance(self, random: np.random.Generator) -> None:
        """Close or cut one batch."""
        numbers, lower, upper = take_last(self._pending, self._checker.boxes_at_once)
        found = self._checker.examine(lower, upper)
        self.boxes, self._rounds = self.boxes + len(numbers), self._rounds + 1
        rows = np.flatnonzero(~found.holds)
        if not len(rows):
            return
        rows = rows[np.argsort(-np.nan_to_num(found.bound.rise[rows], nan=-np.inf))]
        blame = self._blame(found, lower, upper)[rows]
        numbers, lower, upper = numbers[rows], lower[rows], upper[rows]
        is_final = (blame.max(axis=1) < 0) | (self._records + 2 * len(rows) > MOST_CUTS)
        worst = np.flatnonzero(is_final)[-_SUSPECTS:] if is_final.any() else slice(-_SUSPECTS, None)
        self.suspects = self._pairs_in(lower[worst], upper[worst], found.bound.gradient[rows][worst])
        self.is_stuck = bool(is_final.any()) or self._fails_at_a_point(lower[worst], upper[worst], random)
        axes, each = blame.argmax(axis=1), np.arange(len(rows))
        points, parts = (
            lower[each, axes] / 2 + upper[each, axes] / 2,
            self._records + np.arange(2 * len(rows)),
        )
        self._cuts.append((numbers, axes, points, parts[::2]))
        self._pending.append((parts, *self._region.halves(lower, upper, axes, points)))
        self._records += len(parts)

    def _blame(self, found: Examination, lower: Floats, upper: Floats) -> Floats:
        """For each coordinate, how much its width costs the bound.

        It is negative where no cut is possible.
        """
        claim, free, widths = self._checker.claim, self._checker.zonotopes.free, upper - lower
        size, blame = len(claim.first.lower), np.zeros((len(free), len(lower)))
        with np.errstate(all="ignore"):
            for form, stake in zip(found.forms, found.bound.stakes, strict=True):
                if stake is not None:
                    blame += np.einsum(
                        "sbn,bn->sb", np.abs(form.coefficients), stake / (form.upper - form.lower)
                    )
            blame /= blame.sum(axis=0) + TINY
            if claim.sides:
                slopes = np.abs(found.forms[-1].coefficients[:, :, 1:]).sum(axis=2)
                blame += slopes / (slopes.sum(axis=0) + TINY)
            scores = np.zeros((len(lower), size))
            scores[:, free] = blame.T
            if claim.moving is None:
                first, steps = widths[:, :size], _STEP_WEIGHT * widths[:, size:]
                scores = np.hstack([scores * first, scores * steps]) / np.tile(first + steps + TINY, 2)
        shares, is_whole = widths / self._widths, self._region.is_whole
        is_wide = np.where(
            is_whole, widths >= 1, (shares > _NARROWEST) & (widths > 4 * np.spacing(np.abs(upper)))
        )
        return np.where(
            is_wide, np.nan_to_num(scores) + 1e-3 * shares / (shares.max(axis=1, keepdims=True) + TINY), -1
        )

    def _pairs_in(self, lower: Floats, upper: Floats, gradient: Floats) -> Floats:
        first, second, steps, _ = self._region.runs(lower, upper)
        middle, moving = first[0] / 2 + first[1] / 2, self._checker.claim.moving
        if moving is None:
            return np.hstack([middle, middle + np.where(gradient > 0, *steps)])
        ends = np.hstack([middle, middle])
        ends[:, moving], ends[:, middle.shape[1] + moving] = first[0][:, moving], second[1][:, moving]
        return ends

    def _fails_at_a_point(self, lower: Floats, upper: Floats, random: np.random.Generator) -> bool:
        """Then no cuts will do. It is tried ever more seldom, and the point becomes the suspect."""
        if self._rounds > _FIRST_BATCH and self._rounds % _FIRST_BATCH:
            return False
        points = lower + random.random(lower.shape) * (upper - lower)
        points = np.where(self._region.is_whole, points.round(), points)
        found = self._checker.examine(points, points)
        if not found.holds.all():
            reach = np.where(self._region.is_whole, 0, 1e-6 * self._widths)
            failed = points[~found.holds]
            self.suspects = self._pairs_in(failed, failed + reach, found.bound.gradient[~found.holds])
        return not found.holds.all()
