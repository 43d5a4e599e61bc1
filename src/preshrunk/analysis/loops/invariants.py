"""Guesses at a box to which all runs come back, from where simulated runs end up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from preshrunk.analysis.loops.attack import RunSearch, spread_in
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import MAX_STEPS, InvariantBox

_SHRINKING = 3.0  # from one guess to the next
_MOST_SIZES = 14
_ROOM = (1.3, 2.5)  # of a box over the runs that it is to hold
_WELL_INSIDE = 0.9
_SCREENED_RUNS, _LONGEST_RETURN = 64, 2000


class Guess(NamedTuple):
    box: InvariantBox
    entering: int
    """Periods that are ample for the simulated runs to get there."""
    returning: int
    """And for those from the box to come back."""


def guesses(search: RunSearch, floor: Floats, constant: Floats, deadline: Deadline) -> Iterator[Guess]:
    """Boxes around the search's last runs that stand up to simulation, from large to small.

    `floor` is the radius of a flowpipe where the runs end up, which no box can be within. `constant` has the
    starting range of each state that never changes, and NaN for the others.
    """
    runs, size = search.runs, search.runs.shape[2]
    frames = [np.eye(size)]
    if search.dynamics.limits.size and size > 1 and np.isnan(constant).all():
        tail = runs[len(runs) // 2 :].reshape(-1, size)
        scales = tail.std(axis=0) + floor
        frames.append(np.linalg.eigh(np.cov((tail / scales).T))[1].T / scales)
    for number, axes in enumerate(frames):
        for lower, upper in _boxes(runs @ axes.T, floor * (number == 0)):
            pad = 1e-9 * np.abs(constant).max(axis=0) + 1e-12
            lower, upper = np.where(np.isnan(constant), [lower, upper], constant + np.array([-pad, pad]))
            is_whole = np.ptp(runs[len(runs) // 2 :], axis=(0, 1)) + floor == 0  # as a last action may be
            lower, upper = np.where(is_whole & np.isnan(pad) & (number == 0), runs[-1, 0], [lower, upper])
            box = InvariantBox(tuple(map(tuple, axes.tolist())), tuple(lower.tolist()), tuple(upper.tolist()))
            if not deadline.left:
                return
            if returning := _return_time(search, box, np.isnan(pad), deadline):
                entering = _time_to_enter(runs, box, np.isnan(pad))
                yield Guess(box, min(2 * (entering or len(runs)) + returning, MAX_STEPS), returning)


def _boxes(places: Floats, floor: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Around all that the runs do from ever later steps on."""
    lowest = np.minimum.accumulate(places.min(axis=1)[::-1])[::-1]
    highest = np.maximum.accumulate(places.max(axis=1)[::-1])[::-1]
    late = 3 * len(places) // 4
    middle = (lowest[late] + highest[late]) / 2
    radii = np.maximum(np.maximum(highest - middle, middle - lowest)[: late + 1], floor)
    sizes = (radii / (radii[0] + 1e-300)).mean(axis=1)
    steps = np.searchsorted(-sizes, -sizes[0] / _SHRINKING ** np.arange(_MOST_SIZES)).clip(max=late)
    for step in dict.fromkeys(steps.tolist()):
        for room in _ROOM if step == steps[-1] else _ROOM[:1]:
            reach = np.maximum([middle - lowest[step], highest[step] - middle], floor)
            reach = room * np.maximum(reach, reach.max(axis=0) / 4)
            yield middle - reach[0], middle + reach[1]


def _time_to_enter(runs: Floats, box: InvariantBox, changes: np.ndarray) -> int | None:
    """The step by which each run has been well inside, if each has."""
    middle, radius = np.add(box.lower, box.upper) / 2, np.subtract(box.upper, box.lower) / 2
    is_in = (np.abs(runs[1:] @ np.transpose(box.axes) - middle) <= _WELL_INSIDE * radius)[..., changes].all(
        axis=2
    )
    return int(is_in.argmax(axis=0).max()) + 1 if is_in.any(axis=0).all() else None


def _return_time(search: RunSearch, box: InvariantBox, changes: np.ndarray, deadline: Deadline) -> int | None:
    """Ample periods for runs from the box to come back, or None if one does not, or is unsafe."""
    random, steps = np.random.default_rng(0), 16
    places = spread_in(np.array(box.lower), np.array(box.upper), _SCREENED_RUNS, random)
    starts, origins = (
        np.linalg.solve(box.axes, places.T).T.astype(np.float64),
        np.resize(search.runs[0], places.shape),
    )
    while steps <= 4 * min(len(search.runs), _LONGEST_RETURN):
        gusts = search.dynamics.gusts(random, len(starts), steps)
        runs, margins = search.simulate(starts, steps, gusts, deadline, 0, origins)
        if (margins <= 0).any():
            return None
        if back := _time_to_enter(runs, box, changes):
            return 4 * back + 40
        steps *= 4
    return None
