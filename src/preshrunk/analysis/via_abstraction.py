"""Proving the original through a smaller network that encloses it."""

from dataclasses import replace

import numpy as np

from preshrunk.abstraction.enclosure import Merger, enclose
from preshrunk.analysis.extremes import extremes
from preshrunk.data.regions import spread_over
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.properties import box
from preshrunk.model.query import Case, Query
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.verifier.allowance import Allowance

_SHARE_OF_TIME = 0.5
_LEAST_SHARE_REMOVED = 0.2
_FIRST_BRANCHES, _MORE_BRANCHES = 200, 8


def settle_via_abstraction(
    problem: Problem, timeout: float | None, threads: int | None, seed: int, progress: Progress
) -> tuple[Verification | None, str]:
    """The verdict, if an abstraction gives one within half of the time, and a note on what happened."""
    allowance = Allowance(timeout and _SHARE_OF_TIME * timeout, None, threads, seed, progress)
    network, boxes = problem.network, list(dict.fromkeys(case.box for case in problem.query.cases))
    merger = Merger(network, spread_over(network, boxes, allowance.random))
    everything, rounds = network.hidden_neurons, 0

    def prove(errors: Network) -> tuple[Floats, Floats]:
        return extremes(errors, boxes, timeout=allowance.timeout, max_branches=0).proved

    while merger.removed > _LEAST_SHARE_REMOVED * everything and not allowance.is_spent:
        size, rounds = f"{everything - merger.removed:,} of its {everything:,}", rounds + 1
        allowance.report(f"verifying with {size} neurons")
        if not (enclosure := enclose(network, merger.twins, prove)):
            break
        found = _until_spurious(enclosure.network, problem, allowance)
        if found.verdict in (Verdict.UNSAT, Verdict.SAT):
            how = f"an abstraction with {size} hidden neurons, in round {rounds}"
            return found, f"The original was settled through {how}."
        if not found.closest or problem.replay(np.array(found.closest.inputs)):
            break  # not spurious, so no abstraction can prove the property
        merger.restore(enclosure, np.array(found.closest.inputs))
    why = (
        f"No abstraction settled it ({rounds} tried)"
        if rounds
        else "Too few neurons are alike for an abstraction"
    )
    return None, f"{why}, so the original was verified."


def _until_spurious(small: Network, problem: Problem, allowance: Allowance) -> Verification:
    """Search with ever more branches, as long as the errors leave even the worst point provably safe."""
    branches = _FIRST_BRANCHES
    while True:
        found = allowance.solve(small, problem.query, branches, problem.replay)
        if found.verdict is not Verdict.TIMED_OUT or allowance.is_spent or not found.closest:
            return found
        there = _at(np.array(found.closest.inputs), problem.query)
        if allowance.solve(small, there, _FIRST_BRANCHES).verdict is not Verdict.UNSAT:
            return found
        branches *= _MORE_BRANCHES


def _at(point: Floats, query: Query) -> Query:
    cases = [case for case in query.cases if inside(point[None], *case.box.outer).all()] or query.cases
    return replace(query, cases=tuple(Case(box(point, point), case.unsafe) for case in cases))
