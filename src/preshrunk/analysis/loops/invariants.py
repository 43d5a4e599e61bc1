"""Guesses at a box to which all runs come back, from where simulated runs end up."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from preshrunk.analysis.loops.attack import RunSearch, spread_in
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import MAX_STEPS, InvariantBox

_SHRINKING = 3.0  # from one guess to the next
_MOST_SIZES = 14
_ROOM = (1.3, 2.5)  # of a box over the runs that it is to hold
_SNUG = (1.1, 1.02, 1.002)  # the same, over a disturbed flowpipe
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

    `floor` has the corners of a flowpipe from where a run ends up, and no box can be narrower. `constant` has
    the starting range of each state that never changes, and NaN for the others.
    """
    runs, changes = search.runs, np.isnan(constant[0])
    tail, radii = runs[len(runs) // 2 :].reshape(-1, runs.shape[2]), (floor[1] - floor[0]) / 2
    identity = np.eye(len(radii))
    shapes = [(identity, ends, _WELL_INSIDE) for ends in _boxes(runs, radii)]
    if search.dynamics.limits.size:  # the runs may then fill nearly all that is safe
        for room in _SNUG:
            ends = floor.mean(axis=0) + np.outer([-room, room], radii)
            shapes.append((identity, ends, 1.0))
        if len(radii) > 1 and changes.all():
            scales = tail.std(axis=0) + radii + 1e-300
            axes = np.linalg.eigh(np.cov((tail / scales).T))[1].T / scales
            shapes += [(axes, ends, _WELL_INSIDE) for ends in _boxes(runs @ axes.T, 0 * radii)]
    pad = 1e-9 * np.abs(constant).max(axis=0) + 1e-12
    is_whole = changes & (np.ptp(tail, axis=0) + radii == 0)  # as a last action may be
    for axes, ends, depth in shapes:
        if axes is identity:
            ends = np.where(is_whole, tail[0], np.where(changes, ends, constant + np.array([-pad, pad])))
        box = InvariantBox(tuple(map(tuple, axes.tolist())), tuple(ends[0].tolist()), tuple(ends[1].tolist()))
        entered = partial(_time_to_enter, box, changes, depth)
        if deadline.left and (returning := _return_time(search, box, entered, deadline)):
            yield Guess(box, min(2 * (entered(runs) or len(runs)) + returning, MAX_STEPS), returning)


def _boxes(places: Floats, floor: Floats) -> Iterator[Floats]:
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
            yield np.array([middle - reach[0], middle + reach[1]])


def _time_to_enter(box: InvariantBox, changes: np.ndarray, depth: float, runs: Floats) -> int | None:
    """The step by which each run has been within that `depth` of the box's radius, if each has."""
    middle, radius = np.add(box.lower, box.upper) / 2, np.subtract(box.upper, box.lower) / 2
    is_in = (np.abs(runs[1:] @ np.transpose(box.axes) - middle) <= depth * radius)[..., changes].all(axis=2)
    return int(is_in.argmax(axis=0).max()) + 1 if is_in.any(axis=0).all() else None


def _return_time(
    search: RunSearch, box: InvariantBox, entered: Callable[[Floats], int | None], deadline: Deadline
) -> int | None:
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
        if back := entered(runs):
            return 4 * back + 40
        steps *= 4
    return None
