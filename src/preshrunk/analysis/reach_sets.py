"""Where a loop can be at each step: proved from outside, and simulated from inside."""

import time
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from preshrunk.analysis.binding import network_of
from preshrunk.analysis.extremes import extremes
from preshrunk.analysis.points import spread_over
from preshrunk.analysis.reach import LoopProblem
from preshrunk.model.arrays import Floats
from preshrunk.model.loop import start_and_state, unroll
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Case, all_of

# Steps that are bounded together share their work. Several groups keep late steps from blurring the rest.
_GROUPS = 4
_ROUNDING = 1e-7


@dataclass(frozen=True)
class StepSet:
    """Every state at `step` lies between `lower` and `upper`, which are infinite where nothing was proved."""

    step: int
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    attained_lower: tuple[float, ...]
    attained_upper: tuple[float, ...]
    """How far runs from the starting boxes were seen to go."""

    @property
    def is_tight(self) -> bool:
        """Whether each proved range is at most 1% wider than the attained one, rounding apart."""
        seen = np.subtract(self.attained_upper, self.attained_lower)
        rounding = _ROUNDING * np.abs([1, *self.attained_lower, *self.attained_upper]).max()
        return bool((np.subtract(self.upper, self.lower) <= 1.01 * seen + rounding).all())


def proved_sets(
    problem: LoopProblem,
    timeout: float,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> tuple[StepSet, ...]:
    """A box for each step from 1 on. Each is proved from the start, so no step inherits another's slack."""
    controller, plant = map(network_of, problem.sources)
    boxes = list(dict.fromkeys(case.box for case in problem.stated.cases))
    steps, deadline = problem.loop.horizon.steps, time.monotonic() + timeout
    groups = [group.tolist() for group in np.array_split(np.arange(1, steps + 1), min(steps, _GROUPS))]
    sets = []
    for done, group in enumerate(groups):
        progress(f"Bounding the states up to step {group[-1]}", done / len(groups))
        share = max(0.0, deadline - time.monotonic()) / (len(groups) - done)
        found = extremes(unroll(controller, plant, group), boxes, timeout=share, threads=threads, seed=seed)
        ends = [(r.lower.proved, r.upper.proved, r.lower.attained, r.upper.attained) for r in found.ranges]
        for step, table in zip(group, np.reshape(ends, (len(group), -1, 4)), strict=True):
            sets.append(StepSet(step, *map(tuple, table.T.tolist())))
    return tuple(sets)


def sample_starts(problem: LoopProblem, count: int, seed: int) -> Floats:
    """Up to that many states of the starting set, with its faces and corners well represented."""
    cases = problem.stated.cases
    regions = (Case(case.box, all_of(start_and_state(case.unsafe)[0])) for case in cases)
    start = replace(problem.stated, cases=tuple(regions))
    if not cases:
        return np.empty((0, start.input_size))
    points = spread_over(problem.network, [case.box for case in cases], np.random.default_rng(seed))
    inside = (point for point in points if problem.violates(start, point, point))
    return np.reshape(list(islice(inside, count)), (-1, start.input_size))
