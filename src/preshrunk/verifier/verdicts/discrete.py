"""Inputs that take only some values: solve over the reals, and cut out each counterexample that lies between
them.
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from preshrunk.data.sampling import uniform
from preshrunk.model.arrays import Floats, in_chunks, round_up
from preshrunk.model.certificate import Proof
from preshrunk.model.cuts import CUT, UNCUT, DiscreteProof
from preshrunk.model.deadline import Deadline
from preshrunk.model.grid import Grid
from preshrunk.model.margins import margins_of
from preshrunk.model.network import Network
from preshrunk.model.query import Box, Case, Query
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.discrete import parts_of

_SAMPLES, _ROUNDINGS = 2048, 64
_MOST_VALUES = 2**19  # of inputs, among the samples


def solve_discrete(
    solve: Callable[..., Verification],
    network: Network,
    query: Query,
    *,
    timeout: float | None,
    **settings: Any,
) -> Verification:
    """As the solver, which takes every input for a real number."""
    if not any(case.box.discrete for case in query.cases):
        return solve(network, query, timeout=timeout, **settings)
    deadline, random = Deadline(timeout), np.random.default_rng(settings["seed"])
    most, branches = settings.pop("max_branches", None), 0

    def solved(case: Case) -> Verification:
        nonlocal branches
        relaxed = {"replay": None, "replay_suffices": False} if _open_inputs(case.box) else {}
        limits = {"timeout": deadline.timeout} | ({"max_branches": max(most - branches, 1)} if most else {})
        found = solve(network, replace(query, cases=(case,)), **settings | relaxed | limits)
        branches += max(found.branches, 1)
        return replace(found, branches=branches, seconds=deadline.seconds)

    cuts, proofs = [(UNCUT, 0.0, 0)] * len(query.cases), {}
    pending, unsettled = list(enumerate(query.cases))[::-1], None
    while pending:
        number, case = pending.pop()
        found, box = solved(case), case.box
        if found.verdict is Verdict.UNSAT:
            proofs[number] = found.proof
            continue
        if not _open_inputs(box):
            if found.verdict is not Verdict.UNKNOWN or found.runtime_violation:
                return found
            unsettled = found
            continue
        near = found.counterexample.inputs if found.counterexample else found.suspect
        point = np.mean(box.outer, axis=0) if near is None else np.array(near)
        pinned = _likely_violation(network, case, point, number < len(query.cases), random)
        if pinned and ((found := solved(pinned)).counterexample or found.runtime_violation):
            return found
        if not deadline.left or (most and branches >= most):
            return Verification(verdict=Verdict.TIMED_OUT, branches=branches, seconds=deadline.seconds)
        index, limit = _cut_for(box, point)
        cuts[number], parts = (index, limit, len(cuts)), parts_of(case, index, limit)
        assert parts
        pending += [(len(cuts) + side, part) for side, part in enumerate(parts)]
        cuts += [(UNCUT, 0.0, 0)] * 2
    found = replace(unsettled or found, branches=branches, proof=None)
    parts_proofs = [proof for _, proof in sorted(proofs.items()) if isinstance(proof, Proof)]
    if unsettled or len(parts_proofs) < len(proofs):
        return found
    joined = Proof(
        *(np.concatenate([getattr(each, table) for each in parts_proofs]) for table in ("steps", "entries"))
    )
    return replace(
        found, proof=DiscreteProof(np.array(cuts, CUT), joined) if len(cuts) > len(query.cases) else joined
    )


def _open_inputs(box: Box) -> list[Grid]:
    return [grid for grid in box.discrete if box.lower[grid.index] < box.upper[grid.index]]


def _likely_violation(
    network: Network, case: Case, point: Floats, is_whole_case: bool, random: np.random.Generator
) -> Case | None:
    """The case with its discrete inputs held at values near the point that seem unsafe, if there are any."""
    box, indices = case.box, [grid.index for grid in case.box.discrete]
    points = np.tile(point, (_ROUNDINGS, 1))
    points[1:, indices] += random.uniform(-0.5, 0.5, (_ROUNDINGS - 1, len(indices)))
    if is_whole_case:
        points = np.vstack([points, uniform([box])(random, min(_SAMPLES, _MOST_VALUES // len(point)) + 1)])
    points = box.snapped(points)
    with np.errstate(all="ignore"):
        margins = margins_of(case.unsafe, points, in_chunks(network.logits, points))
    if not margins.min() <= 0:
        return None
    lower, upper = list(box.lower), list(box.upper)
    for grid in box.discrete:
        value = grid.meant_by(Fraction(points[margins.argmin(), grid.index]))
        assert value is not None
        lower[grid.index] = upper[grid.index] = value
    return Case(replace(box, lower=tuple(lower), upper=tuple(upper)), case.unsafe)


def _cut_for(box: Box, point: Floats) -> tuple[int, float]:
    """The input that lies furthest from any of its values, or else the widest, and a point between two
    values.
    """
    snapped = box.snapped(point)

    def urgency(grid: Grid) -> tuple[float, int]:
        positions = grid.positions(box.lower[grid.index], box.upper[grid.index])
        return abs(point[grid.index] - snapped[grid.index]), positions.stop - positions.start

    grid = max(_open_inputs(box), key=urgency)
    positions = grid.positions(box.lower[grid.index], box.upper[grid.index])
    below = grid.positions(box.lower[grid.index], Fraction(point[grid.index])).stop - 1
    if not urgency(grid)[0]:
        below = (positions[0] + positions[-1]) // 2
    below = min(max(below, positions[0]), positions[-1] - 1)
    return grid.index, round_up(grid.value(below))
