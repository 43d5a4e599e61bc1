"""An attack on a file that can only be run, for many inputs: random search among the box's corners.

It moves runs of neighbouring inputs to one side together, in ever shorter runs, and keeps what helps, as the
Square Attack does on images (Andriushchenko et al., 2020). It needs no gradient, so steps do not stop it.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from preshrunk.data.regions import storable
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.query import Case
from preshrunk.problem.binding import Problem
from preshrunk.problem.ties import tied_inputs

_TRIES = 16
_FIRST_ROUNDS = 40  # each later start gets twice as many
_FIRST_SHARE = 0.2  # of the free inputs, in one move


def corner_suspects(problem: Problem, seed: int, deadline: Deadline) -> Iterator[Floats]:
    """Inputs at which the files seem to violate the property, until the time is up."""
    random, cases, ties = np.random.default_rng(seed), problem.as_read.cases, tied_inputs(problem.as_read)
    leaders, dtype = np.unique(ties, return_index=True)[1][ties], min(t.dtype for t in problem.inputs)
    for start in count():
        if not deadline.left:
            return
        case = cases[start % len(cases)]
        lower, upper = case.box.closed()
        ends = case.box.snapped(storable(np.array([lower, upper]), lower, upper, dtype))
        rounds = _FIRST_ROUNDS << min(start // len(cases), 8)
        yield from _descent(
            problem, case, ends.astype(dtype).astype(np.float64), leaders, rounds, random, deadline
        )


@np.errstate(all="ignore")
def _descent(
    problem: Problem,
    case: Case,
    ends: Floats,
    leaders: np.ndarray,
    rounds: int,
    random: np.random.Generator,
    deadline: Deadline,
) -> list[Floats]:
    free = np.flatnonzero(ends[0] < ends[1])
    best, least = random.random(len(free)) < 0.5, np.inf
    for done in range(rounds):
        length = int(_FIRST_SHARE * len(free) * (_FIRST_SHARE * len(free) + 1) ** (-done / rounds)) + 1
        offsets = (np.arange(len(free)) - random.integers(len(free) + 1, size=(_TRIES, 1))) % max(
            len(free), 1
        )
        sides = np.where(offsets < length, random.random((_TRIES, 1)) < 0.5, best)
        points = np.tile(ends[0], (_TRIES, 1))
        points[:, free] = np.where(sides, ends[1, free], ends[0, free])
        points = points[:, leaders]
        margins = np.nan_to_num(
            problem.margins(case.unsafe, points, problem.outputs(points, True)), nan=np.inf
        )
        if margins.min() <= 0 or not deadline.left:
            return list(points[margins <= 0])
        if margins.min() <= least:  # a tie moves too, to cross the plateaus of steps
            best, least = sides[margins.argmin()], margins.min()
    return []
