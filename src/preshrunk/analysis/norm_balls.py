"""Robustness within a ball in the L1 or the L2 norm."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.data.regions import storable
from preshrunk.model.arrays import Floats
from preshrunk.model.nonlinear import NonlinearTerms
from preshrunk.model.query import And, Box, Case, Constraint, Query
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem, bind
from preshrunk.verifier.allowance import Allowance
from preshrunk.verifier.tuning import FEW_INPUTS

_INSIDE = 1 - 1e-4  # leaves the attack's point room to be rounded to the input's type


@np.errstate(all="ignore")
def settle_ball(
    in_box: Problem, centre: Floats, radius: float, norm: int, allowance: Allowance, branches: float
) -> Verification:
    """`in_box` is the same claim on the ball's bounding box. Only with few inputs is the search complete."""
    from preshrunk.verifier.norms.balls import NormBall
    from preshrunk.verifier.norms.search import BallSearch

    (case,), source = in_box.query.cases, in_box.sources[0]
    (lower, upper), search = case.box.outer, BallSearch(in_box.network, case)
    ball = NormBall(centre, radius, norm, np.minimum(lower, centre), np.maximum(upper, centre))
    point = search.nearest_to_unsafe(replace(ball, radius=_INSIDE * radius), allowance)
    point = storable(point.clip(lower, upper), lower, upper, in_box.network.dtype).astype(
        in_box.network.dtype
    )
    if distance(point, centre, norm) <= radius and in_box.replay(point.astype(np.float64)):
        corner = tuple(map(Fraction, point.tolist()))
        there = replace(in_box.stated, cases=(Case(Box(corner, corner), in_box.stated.cases[0].unsafe),))
        if (found := allowance.decide(bind(there, source, arithmetic=in_box.asked))).counterexample:
            return found
    if not in_box.posed.may_overflow and search.is_safe(ball, allowance):
        return Verification(verdict=Verdict.UNSAT)
    if np.count_nonzero(lower < upper) > FEW_INPUTS:
        return Verification(verdict=Verdict.UNKNOWN)
    return allowance.decide(
        bind(_on_ball(in_box.stated, centre, radius, norm), source, arithmetic=in_box.asked), branches
    )


def distance(point: Floats, centre: Floats, norm: float) -> float:
    return float(np.linalg.norm(np.asarray(point, np.float64) - centre, norm))


def _on_ball(query: Query, centre: Floats, radius: float, norm: int) -> Query:
    terms = NonlinearTerms(query.output_size)
    for index, value in enumerate(centre.tolist()):
        move = {index: Fraction(1), None: -Fraction(value)}
        _ = terms.absolute(move) if norm == 1 else terms.product(move, move)
    total = tuple((query.output_size + index, Fraction(1)) for index in range(len(centre)))
    is_inside, (case,) = Constraint((), total, Fraction(radius) ** norm), query.cases
    return replace(query, cases=(Case(case.box, And((is_inside, case.unsafe))),), nonlinear=terms.found)
