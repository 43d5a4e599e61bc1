"""Where a loop can be at each step: proved from outside, and simulated from inside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from preshrunk.analysis.extremes import extremes
from preshrunk.data.regions import spread_over
from preshrunk.formats.runnable import network_of
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, all_of
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.horizon import Horizon
from preshrunk.problem.loop_problem import LoopProblem
from preshrunk.problem.unrolling import start_and_state, unroll
from preshrunk.verifier.verdicts.deciding import decide

# Steps that are bounded together share their work. Several groups keep late steps from blurring the rest.
_GROUPS = 4
_GAP = 1e-3  # at each end, as a share of the range
_BRANCHES_AT_THE_START = 10_000
_PROBES = 64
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
        if not np.isfinite([self.lower, self.upper]).all():
            return False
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
    boxes = list(dict.fromkeys(case.box for case in problem.stated.cases))
    steps, deadline = problem.loop.horizon.steps, Deadline(timeout)
    groups = [group.tolist() for group in np.array_split(np.arange(1, steps + 1), min(steps, _GROUPS))]
    sets = []
    for done, group in enumerate(groups):
        progress(f"Bounding the states up to step {group[-1]}", done / len(groups))
        seconds = deadline.left / (len(groups) - done)
        ends = _ends(
            unroll(problem.policy, network_of(problem.loop.step), group), boxes, seconds, threads, seed
        )
        for step, table in zip(group, ends.reshape(len(group), -1, 4), strict=True):
            sets.append(StepSet(step, *map(tuple, table.T.tolist())))
    return tuple(sets)


def _ends(network: Network, boxes: Sequence[Box], timeout: float, threads: int | None, seed: int) -> Floats:
    """A row for each output, in the order of StepSet's fields."""
    try:
        found = extremes(network, boxes, timeout=timeout, share=_GAP, threads=threads, seed=seed)
    except InputError:  # the runs diverge, which must not cost the user the verdict
        return np.tile([-np.inf, np.inf, np.nan, np.nan], (network.output_size, 1))
    return np.array(
        [(r.lower.proved, r.upper.proved, r.lower.attained, r.upper.attained) for r in found.ranges]
    )


def sample_starts(problem: LoopProblem, count: int, seed: int) -> Floats:
    """Up to that many states of the starting set, with its faces and corners well represented."""
    cases = problem.stated.cases
    regions = (Case(case.box, all_of(start_and_state(case.unsafe)[0])) for case in cases)
    start = replace(problem.stated, cases=tuple(regions))
    if not cases:
        return np.empty((0, start.input_size))
    points = spread_over(
        problem.network if problem.has_graph else _starts_of(problem),
        [case.box for case in cases],
        np.random.default_rng(seed),
    )
    inside = (point for point in points if problem.violates(start, point, point))
    return np.reshape(list(islice(inside, count)), (-1, start.input_size))


def _starts_of(problem: LoopProblem) -> Network:
    """The network that gives the starting state as it is."""
    return Network.dense([np.eye(problem.stated.input_size)], [np.zeros(problem.stated.input_size)])


def starts_unsafe(problem: LoopProblem) -> bool | None:
    """Whether the starting set meets the unsafe set. None where they come too close to tell."""
    from preshrunk.verifier.solving import solve

    found = solve(_starts_of(problem), problem.stated, threads=1, max_branches=_BRANCHES_AT_THE_START)
    return {Verdict.SAT: True, Verdict.UNSAT: False}.get(found.verdict)


def early_violation(problem: LoopProblem, deadline: Deadline, seed: int) -> Verification | None:
    """A counterexample at the first step at which a simulated run is unsafe.

    A loop that goes on to diverge is too large to bound as a whole, but its first steps are not.
    """
    from preshrunk.verifier.solving import solve

    starts = sample_starts(problem, _PROBES, seed)
    steps = (problem.trajectory(start).unsafe_step for start in starts if deadline.left)
    if (step := min(filter(None, steps), default=None)) is None:
        return None
    short = replace(problem, loop=replace(problem.loop, horizon=Horizon.of(step, "last")))
    found = decide(short, solve, deadline, seed, threads=1, max_branches=_PROBES)
    return found if found.counterexample else None
