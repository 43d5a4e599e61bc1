"""Judges the evidence about a loop by following its flowpipes afresh.

A certificate holds only choices: where to cut, how short the steps are, a box to come back to, or a run. No
number that the search computed is believed.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from preshrunk.flowpipes.controllers import Chains
from preshrunk.flowpipes.following import Follower, StartCell
from preshrunk.flowpipes.programs import chains_of
from preshrunk.formats.loop_certificate import LoopCertificate
from preshrunk.model.certificate import Certificate
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import Covering, Tree, UnsafeRun
from preshrunk.model.progress import Progress
from preshrunk.model.threads import available_cores
from preshrunk.problem.binding import Problem
from preshrunk.problem.flow import FlowProblem
from preshrunk.problem.loop_problem import LoopProblem

_CELLS_AT_ONCE = 64


class _Rejected(Exception):
    pass


def flaw_in_loop(certificate: Certificate, problem: Problem, progress: Progress) -> str | None:
    """Why the certificate does not show its claim, or None if it does."""
    if not isinstance(problem, LoopProblem):
        return "it is about a closed loop"
    if not isinstance(certificate, LoopCertificate):
        return "it is about a network, or a loop that is unrolled into one, and this loop is not"
    if (evidence := certificate.evidence) is None:
        return None if problem.vacuous else "it calls the property vacuous, which cannot be shown"
    problem = FlowProblem.like(problem)
    try:
        chains = chains_of(problem)
        if evidence.run:
            _check_run(evidence.run, problem, chains)
        elif len(evidence.coverings) != len(problem.hazards):
            raise _Rejected(
                f"it has {len(evidence.coverings)} case(s), and the property {len(problem.hazards)}"
            )
        for case, covering in enumerate(() if evidence.run else evidence.coverings):
            _check_covering(covering, problem, chains, case, progress)
    except _Rejected as flaw:
        return str(flaw)
    return None


def _check_run(run: UnsafeRun, problem: FlowProblem, chains: Chains) -> None:
    horizon, count = problem.loop.horizon, problem.loop.dynamics.limits.shape[1]
    slices = len(run.disturbances[0]) if run.disturbances else 1
    fits = run.case < len(problem.hazards) and len(run.start) == problem.stated.input_size
    fits &= len(run.disturbances) == run.steps * bool(count)
    fits &= slices in [2**level for level in range(run.level + 1)] and (
        problem.loop.is_continuous or run.level == 0
    )
    if not fits or any([len(values) for values in each] != [count] * slices for each in run.disturbances):
        raise _Rejected("its run does not fit the plant")
    if run.steps > horizon.last and not horizon.forever:
        raise _Rejected(f"its run has {run.steps} steps, and the window ends at step {horizon.last}")
    fate = Follower(problem, chains, problem.hazards[run.case]).shows_unsafe(run, Deadline(None))
    if not fate.is_shown:
        raise _Rejected("its run cannot be shown to be unsafe")
    if problem.rerun(run, fate.instant)[1] is None:
        raise _Rejected("its run is not unsafe when the controller's file is run")


def _check_covering(
    covering: Covering, problem: FlowProblem, chains: Chains, case: int, progress: Progress
) -> None:
    """With an invariant: each run enters it, and each run from it returns, so by induction all are safe."""
    horizon, hazard, invariant = problem.loop.horizon, problem.hazards[case], covering.invariant
    if horizon.forever and not invariant:
        raise _Rejected(f"it is about {covering.steps} steps, and not about all time")
    if invariant:
        if len(invariant.lower) != problem.stated.input_size:
            raise _Rejected("its invariant set does not fit the plant")
        try:
            returning = Follower(problem, chains, hazard, invariant, from_invariant=True)
        except (ZeroDivisionError, OverflowError):
            raise _Rejected("the axes of its invariant set are not independent") from None
        _check_cells(returning, invariant.tree, covering.steps, "the invariant set", progress)
    steps = covering.steps if invariant else horizon.last
    _check_cells(Follower(problem, chains, hazard, invariant), covering.tree, steps, "the start", progress)


def _check_cells(follower: Follower, tree: Tree, steps: int, origin: str, progress: Progress) -> None:
    cells, done, total = _cells(follower, tree), 0, (len(tree) + 1) // 2
    with ThreadPoolExecutor(available_cores()) as pool:
        while batch := list(islice(cells, _CELLS_AT_ONCE)):
            progress(f"Checking the runs from {origin}", done / total)
            for fate in pool.map(lambda cell: follower.follow(cell, steps, Deadline(None)), batch):
                done += 1
                if not fate.is_shown:
                    raise _Rejected(
                        f"the runs from cell {done} of {origin} are not shown safe near step {fate.step + 1}"
                    )


def _cells(follower: Follower, tree: Tree) -> Iterator[StartCell]:
    """They cover the box, since each cut leaves both halves, and the tree must account for all."""
    waiting = [follower.whole]
    for node in tree:
        if not waiting or (node >= 0 and node not in follower.free):
            raise _Rejected("its cells do not fit the box")
        cell = waiting.pop()
        if node < 0:
            yield cell._replace(level=-1 - node)
        else:
            waiting += follower.halves(cell, node)[::-1]
    if waiting:
        raise _Rejected("its cells do not cover the box")
