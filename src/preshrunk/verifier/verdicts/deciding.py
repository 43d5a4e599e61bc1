"""From a problem to a verdict about the user's own files."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from preshrunk.data.regions import storable
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.deadline import Deadline
from preshrunk.model.naming import input_name
from preshrunk.model.query import And, Formula, rewritten
from preshrunk.model.verification import NO_GRAPH_REASON, ROUNDING_REASON, Point, Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.wording import in_words
from preshrunk.verifier.verdicts.blind_attack import corner_suspects
from preshrunk.verifier.verdicts.discrete import solve_discrete
from preshrunk.verifier.verdicts.equations import has_equations, on_equations
from preshrunk.verifier.verdicts.in_bulk import first_in_bulk
from preshrunk.verifier.verdicts.points import distance_outside, is_counterexample, point_at, suspect_of
from preshrunk.verifier.verdicts.rounding_search import rounding_suspects

Solver = Callable[..., Verification]
"""As the verifier's `solve`."""

_OVERFLOW_REASON = "float32 may overflow in this region. The property holds wherever it does not"
_NOT_FINITE_REASON = "the property holds over the reals, but the file overflows at the closest point"
_FLOAT32_REASON = (
    "the margin is within the worst rounding of a float32 runtime. onnxruntime was not seen to violate the "
    "property, but another runtime might"
)
_RANGE_REASON = "the region reaches beyond the largest value of the network's input type"
_EXAMINED = 8
_SECONDS_TO_ATTACK = 1.0


def decide(
    problem: Problem,
    solve: Solver,
    deadline: Deadline,
    seed: int = 0,
    attack_seconds: float = 0,
    **settings: Any,
) -> Verification:
    """Solve the problem, and hold the answer against the files as they run. The settings are the solver's.

    A file that can only be run gets a short attack, and then `attack_seconds` of one that suits many inputs.
    """
    if problem.vacuous:
        return Verification(
            verdict=Verdict.UNSAT, arithmetic=problem.arithmetic, vacuous=problem.vacuous, notes=problem.notes
        )
    if not problem.has_graph:
        return as_run(problem, _attacked(problem, deadline, seed, attack_seconds), seed)
    with_equations = has_equations(problem.stated)
    found = _on_equations(problem, None, solve, deadline, seed) if with_equations else None
    in_bulk = None if with_equations else first_in_bulk(problem, solve, deadline, seed, settings)
    if in_bulk and in_bulk.verdict is not Verdict.UNKNOWN:
        return as_run(problem, in_bulk, seed)
    if not (found and (found.counterexample or found.runtime_violation)):
        reason = found and found.reason
        found = solve_discrete(
            solve,
            problem.network,
            problem.query,
            timeout=deadline.timeout,
            seed=seed,
            replay=problem.replay,
            replay_suffices=problem.replay_suffices,
            **settings,
        )
        if in_bulk:
            closest = None if found.verdict in (Verdict.SAT, Verdict.UNSAT) else in_bulk.closest
            found = replace(
                found, branches=found.branches + in_bulk.branches, closest=found.closest or closest
            )
        if with_equations and found.verdict in (Verdict.UNKNOWN, Verdict.TIMED_OUT):
            later = _on_equations(problem, suspect_of(found), solve, deadline, seed)
            if later and (later.counterexample or later.runtime_violation):
                found = replace(later, branches=found.branches)
            elif reason := reason or (later and later.reason):
                found = replace(found, verdict=Verdict.UNKNOWN, reason=reason)
    return as_run(problem, found, seed)


def as_run(problem: Problem, found: Verification, seed: int) -> Verification:
    """The solver's answer with the files' own outputs at each point, and their notes.

    A proof covers the files only once it has passed here. It is withdrawn if they may overflow, or if a
    short search finds them violating the property where the reals were not asked for.
    """
    found = replace(found, arithmetic=problem.arithmetic, notes=problem.notes + found.notes)
    if problem.files and problem.has_graph and not (found.counterexample or found.runtime_violation):
        found = _searched(problem, found, seed)
    if found.runtime_violation and problem.covers_runs and not found.counterexample:
        found = _violated_by_rounding(problem, found)
    if found.verdict is Verdict.UNSAT and problem.posed.may_overflow:
        found = replace(found, verdict=Verdict.UNKNOWN, reason=_OVERFLOW_REASON)
    if found.reason == ROUNDING_REASON and _exceeds_input_type(problem):
        found = replace(found, reason=_RANGE_REASON)
    if found.reason == ROUNDING_REASON and problem.arithmetic == "float32":
        found = replace(found, reason=_FLOAT32_REASON)
    if found.counterexample:
        found = _within_stated_bounds(problem, found)

    def rerun(point: Point | None) -> Point | None:
        return point and Point(point.inputs, tuple(problem.run(point.inputs).tolist()))

    return replace(
        found,
        counterexample=rerun(found.counterexample),
        closest=rerun(found.closest),
        runtime_violation=rerun(found.runtime_violation),
    )


def _attacked(problem: Problem, deadline: Deadline, seed: int, seconds: float) -> Verification:
    """All that can be done with a black box."""
    quick = rounding_suspects(problem, None, seed, min(deadline.left, _SECONDS_TO_ATTACK))
    for inputs in chain(quick, corner_suspects(problem, seed, Deadline(min(deadline.left, seconds)))):
        if problem.replay(inputs):
            return Verification(
                verdict=Verdict.SAT, counterexample=point_at(inputs), seconds=deadline.seconds
            )
    return Verification(verdict=Verdict.UNKNOWN, reason=NO_GRAPH_REASON, seconds=deadline.seconds)


def _exceeds_input_type(problem: Problem) -> bool:
    largest = min(float(np.finfo(tensor.dtype).max) for tensor in problem.inputs)
    return any(np.abs(case.box.outer).max() > largest for case in problem.stated.cases)


def _searched(problem: Problem, found: Verification, seed: int) -> Verification:
    for inputs in rounding_suspects(problem, suspect_of(found), seed):
        if problem.replay(inputs):
            return replace(found, runtime_violation=point_at(inputs))
        if (
            found.verdict is Verdict.UNSAT
            and problem.covers_runs
            and not np.isfinite(problem.run(inputs)).all()
        ):
            reason = _OVERFLOW_REASON if problem.posed.may_overflow else _NOT_FINITE_REASON
            found = replace(
                found, verdict=Verdict.UNKNOWN, reason=reason, closest=point_at(inputs), proof=None
            )
    return found


def _violated_by_rounding(problem: Problem, found: Verification) -> Verification:
    """A counterexample that the files give when they are run is one in float32, whatever was asked."""
    sat = replace(found, verdict=Verdict.SAT, arithmetic="float32", reason=None, closest=None, proof=None)
    if problem.arithmetic == "float32":
        return replace(sat, counterexample=found.runtime_violation, runtime_violation=None)
    reals = "holds" if found.verdict is Verdict.UNSAT else "is not shown to be violated at this input"
    note = (
        f"Rounding is the cause: the file violates the property when it is run, though over the reals it "
        f"{reals}. --arithmetic real asks about the reals alone."
    )
    return replace(sat, counterexample=found.runtime_violation, notes=(*found.notes, note))


def _within_stated_bounds(problem: Problem, found: Verification) -> Verification:
    """A counterexample leaves its bounds for their nearest float32 only if it must, and then says so."""
    assert found.counterexample
    inputs = np.array(found.counterexample.inputs)
    boxes = [case.box for case in problem.stated.cases]
    gaps = [distance_outside(box, inputs) for box in boxes]
    nearest, exact = boxes[int(np.argmin(gaps))], list(map(Fraction, inputs.tolist()))
    if min(gaps) < 0 or any(box.contains(exact) for box, gap in zip(boxes, gaps, strict=True) if gap <= 0):
        return found
    inward = storable(inputs, *nearest.closed(), "float32").astype(np.float32).astype(np.float64)
    if problem.replay_suffices and problem.replay(inward):
        found, exact = replace(found, counterexample=point_at(inward)), list(map(Fraction, inward.tolist()))
    outside = [i for i, x in enumerate(exact) if not all(b.holds(exact, ()) for b in nearest.bounds_on(i))]
    if not outside:
        return found
    more = f" and {len(outside) - 5} more" if len(outside) > 5 else ""
    names = ", ".join(input_name(problem.stated, index) for index in outside[:5]) + more
    note = (
        f"The network's input type cannot hold a bound of {names}. The counterexample takes the nearest "
        "value that it can, as the file would be given."
    )
    return replace(found, notes=(*found.notes, note))


def _on_equations(
    problem: Problem, start: Floats | None, solve: Solver, deadline: Deadline, seed: int
) -> Verification | None:
    """A counterexample, or else the reason why there is none though the property is violated."""
    reals, reason = replace(problem, arithmetic="real"), None
    for found in on_equations(reals, start, seed, deadline):
        unsafe = [inputs for inputs in _likeliest(problem, found.candidates) if problem.replay(inputs)]
        for inputs in unsafe:
            if problem.replay_suffices or is_counterexample(reals, inputs, solve):
                return Verification(verdict=Verdict.SAT, counterexample=point_at(inputs))
        if unsafe and problem.covers_runs:
            return Verification(verdict=Verdict.UNKNOWN, runtime_violation=point_at(unsafe[0]))
        if found.impossible:
            equation = in_words(And((found.impossible,)), problem.stated).replace("<=", "=")
            none = f"no floating-point numbers meet the equation {equation}"
        else:
            none = "no floating-point input was found that meets its equations exactly"
        if found.is_violated:
            reason = f"the property is violated over the reals, but {none}"
        reason = reason or (none if start is not None else None)
    return Verification(verdict=Verdict.UNKNOWN, reason=reason) if reason else None


def _likeliest(problem: Problem, points: Floats) -> Floats:
    """Those at which the files come nearest to the conditions on outputs. The coarsest come first."""
    if not len(points):
        return points
    outputs = problem.outputs(points, as_run=True)
    margins = [
        np.where(
            inside(points, *case.box.outer),
            problem.margins(_on_outputs(case.unsafe), points, outputs),
            np.inf,
        )
        for case in problem.as_read.cases
    ]
    return points[np.argsort(np.min(margins, axis=0).clip(0), kind="stable")[:_EXAMINED]]


def _on_outputs(unsafe: Formula) -> Formula:
    return rewritten(unsafe, lambda constraint: constraint if constraint.outputs else And(()))
