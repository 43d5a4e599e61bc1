"""The try in bulk, held against the file as it runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from preshrunk.data.regions import storable
from preshrunk.model.deadline import Deadline
from preshrunk.model.query import constraints_of
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.bulk.reading import layers_in_bulk
from preshrunk.verifier.bulk.suiting import suits_bulk
from preshrunk.verifier.verdicts.points import distance_outside, is_counterexample, point_at, suspect_of


def first_in_bulk(
    problem: Problem,
    solve: Callable[..., Verification],
    deadline: Deadline,
    seed: int,
    settings: dict[str, Any],
) -> Verification | None:
    """The first try, for a network with products that is too large to search whole with ease.

    An `unknown` says nothing but for its closest point.
    """
    suits = suits_bulk(problem.network, problem.query)
    if not (suits and (layers := deadline.run(lambda: layers_in_bulk(problem)))):
        return None
    from preshrunk.verifier.bulk.proving import prove_in_bulk

    found = prove_in_bulk(problem, layers, solve, deadline, seed, settings)
    if found.verdict is Verdict.UNKNOWN and (suspect := suspect_of(found)) is not None:
        box = min((case.box for case in problem.stated.cases), key=lambda box: distance_outside(box, suspect))
        point = storable(box.snapped(suspect), *box.closed(), problem.network.dtype)
        point = point.astype(problem.network.dtype).astype(np.float64)
        if problem.replay(point) and (problem.replay_suffices or is_counterexample(problem, point, solve)):
            return replace(found, verdict=Verdict.SAT, counterexample=point_at(point))
        is_plain = all(each.outputs for case in problem.query.cases for each in constraints_of(case.unsafe))
        return replace(found, closest=point_at(point) if is_plain else None)
    return found
