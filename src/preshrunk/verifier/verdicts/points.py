"""The points that a verdict names."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.query import Box, Case, at_inputs
from preshrunk.model.verification import Point, Verdict, Verification
from preshrunk.problem.binding import Problem

_BRANCHES_AT_A_POINT = 8


def point_at(inputs: Floats) -> Point:
    """Its outputs are filled in last."""
    return Point(tuple(inputs.tolist()), ())


def suspect_of(found: Verification) -> Floats | None:
    return None if found.suspect is None else np.array(found.suspect)


def distance_outside(box: Box, inputs: Floats) -> float:
    """It is negative inside."""
    return float(np.maximum(box.outer[0] - inputs, inputs - box.outer[1]).max())


def is_counterexample(reals: Problem, inputs: Floats, solve: Callable[..., Verification]) -> bool:
    """Whether the property is violated there over the reals."""
    exact = list(map(Fraction, inputs.tolist()))
    points = ((reals.as_stated(case.box, exact), case) for case in reals.query.cases)
    cases = tuple(
        Case(Box(at, at), at_inputs(case.unsafe, at)) for at, case in points if case.box.contains(at)
    )
    query = replace(reals.query, cases=cases)
    return solve(reals.network, query, threads=1, max_branches=_BRANCHES_AT_A_POINT).verdict is Verdict.SAT
