"""Attack each case on its cone, reduce it to a small problem, and verify that."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.bulk import BulkLayer, BulkProof, Selection
from preshrunk.model.certificate import ENTRY, STEP, Proof
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.progress import log_warning, quiet
from preshrunk.model.query import Query
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.bulk.cases import NOWHERE_UNSAFE, BulkCase
from preshrunk.problem.bulk.cone import Cone
from preshrunk.verifier.bulk.attack import attack_cone
from preshrunk.verifier.bulk.selecting import selection_for
from preshrunk.verifier.forms import suits_circuits
from preshrunk.verifier.preparing import kernels_for, prepare

_NO_STEPS = Proof(np.zeros(0, STEP), np.zeros(0, ENTRY))
# What an enclosure gets where the whole network could be searched too. A cone loses nothing, and gets all.
_SHARE_OF_TIME, _MOST_BRANCHES = 0.7, 2**20
_LARGEST_CONE = 0.5  # of the network's neurons. A larger one is no easier than the whole
_FEW_CONDITIONS = 2  # with more, the zonotope may refute some and leave a small cone


class _Reduction(NamedTuple):
    selection: Selection
    small: tuple[Network, Query] | None = None
    """None where the zonotope alone refutes the case."""
    inputs: Indices | None = None
    """Those of the network that are the small one's, if that is a cone."""


def prove_in_bulk(
    problem: Problem,
    layers: Sequence[BulkLayer],
    solve: Callable[..., Verification],
    deadline: Deadline,
    seed: int,
    settings: dict[str, Any],
) -> Verification:
    """`unsat`, or else `unknown`, which says nothing. Its `suspect` came nearest to being unsafe."""
    settings.get("progress", quiet)("enclosing the network", None)
    query, random = problem.query, np.random.default_rng(seed)
    cases = deadline.run(lambda: [BulkCase(layers, query, case) for case in query.cases]) or []
    if all(
        len(case.conditions) <= _FEW_CONDITIONS and not _gains(case.cone, problem.network) for case in cases
    ):
        return Verification(verdict=Verdict.UNKNOWN)
    if not (attacks := deadline.run(lambda: [attack_cone(case, random) for case in cases])):
        return Verification(verdict=Verdict.UNKNOWN)
    point, margin = min(attacks, key=lambda attack: attack[1])
    selections: list[Selection] = []
    parts, branches = [], 0
    while (
        margin > 0 and cases and (reduction := deadline.run(lambda: _reduced(cases.pop(0), problem.network)))
    ):
        found = Verification(verdict=Verdict.UNSAT, proof=_NO_STEPS, branches=1)
        if reduction.small:
            with deadline.paused():
                prepare(log_warning, kernels_for(reduction.small[0]))
            timeout, most = deadline.timeout, settings.get("max_branches")
            if reduction.inputs is None and suits_circuits(problem.network):
                timeout, most = timeout and timeout * _SHARE_OF_TIME, most or _MOST_BRANCHES
            limits = {"timeout": timeout, "max_branches": most and max(most - branches, 1), "seed": seed}
            found = solve(*reduction.small, **settings | limits)
        branches += found.branches
        if found.verdict is not Verdict.UNSAT:
            if reduction.inputs is not None and (nearest := found.counterexample or found.closest):
                point = attacks[len(selections)][0]
                point[reduction.inputs] = nearest.inputs
            break
        selections.append(reduction.selection)
        parts += [found.proof] if isinstance(found.proof, Proof) else []
    return Verification(
        verdict=Verdict.UNSAT if len(selections) == len(query.cases) else Verdict.UNKNOWN,
        proof=BulkProof(tuple(selections), tuple(parts)) if len(parts) == len(query.cases) else None,
        suspect=tuple(point.tolist()),
        branches=branches,
        seconds=deadline.seconds,
    )


def _reduced(bulk: BulkCase, whole: Network) -> _Reduction | None:
    selection = selection_for(bulk)
    if not bulk.may_keep(selection):
        return None
    if bulk.unsafe(selection.conditions) == NOWHERE_UNSAFE:
        return _Reduction(selection)
    cone = bulk.cone_of(selection.conditions)
    small = bulk.reduced(selection) if _gains(cone, whole) else None
    return small and _Reduction(selection, small, None if cone.has_attention else cone.inputs)


def _gains(cone: Cone, whole: Network) -> bool:
    return cone.has_attention or cone.neurons <= _LARGEST_CONE * whole.hidden_neurons
