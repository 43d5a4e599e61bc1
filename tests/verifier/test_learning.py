"""The search that learns, against trying every assignment."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from verifier_oracles import LIMIT

from preshrunk.checker.checking import Flaw, check_proof
from preshrunk.model.certificate import EXACT
from preshrunk.model.network import Network
from preshrunk.model.query import And, Box, Case, Query, output_bound
from preshrunk.verifier.learning.clauses import ClauseSolver
from preshrunk.verifier.solving import solve

VARIABLES = 12
ASSIGNMENTS = np.array(list(np.ndindex(*[2] * VARIABLES)))
QUERY = Query(
    VARIABLES,
    2,
    (
        Case(
            Box((Fraction(0),) * VARIABLES, (Fraction(1),) * VARIABLES),
            And((output_bound(0, Fraction(0), upper=True), output_bound(1, Fraction(0), upper=True))),
        ),
    ),
)


def formula(seed):
    """A row for each clause, with +1 or -1 for each of its three variables."""
    random = np.random.default_rng(seed)
    return random.permuted(np.pad(random.choice([-1, 1], (60, 3)), ((0, 0), (0, VARIABLES - 3))), axis=1)


def meet(clauses, assignments):
    return ((2 * assignments[:, None] - 1) * clauses > 0).any(axis=2).all(axis=1)


def as_network(clauses):
    """One output is how far the clauses fall short, and the other how far the inputs are from 0 or 1."""
    one, count = np.eye(VARIABLES), len(clauses)
    first, bias = (
        np.vstack([-clauses, one, 2 * one]),
        [*(1 - (clauses < 0).sum(axis=1)), *0 * one[0], *0 * one[0] - 1],
    )
    last = np.repeat([[1, 0, 0], [0, 1, -1]], [count, VARIABLES, VARIABLES], axis=1)
    return Network.dense([first, last], [bias, np.zeros(2)])


def test_clauses_that_arrive_one_by_one_are_met_until_they_cannot_be():
    for seed in range(40):
        clauses, solver = formula(seed), ClauseSolver(lambda clause: None)
        solver.phases.update({variable: variable for variable in range(1, VARIABLES + 1)})
        for count, clause in enumerate(clauses, 1):
            solver.add(((np.arange(VARIABLES) + 1) * clause)[clause != 0].tolist())
            while (literals := solver.solve()) is None and not solver.is_refuted:
                pass
            if solver.is_refuted:
                assert not meet(clauses[:count], ASSIGNMENTS).any()
                break
            assert meet(clauses[:count], np.array([sorted(literals, key=abs)]) > 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_formula_as_a_network_is_settled_and_its_lemmas_are_checked(seed):
    clauses = formula(seed)
    found = solve(as_network(clauses), QUERY, threads=1, record=True, timeout=LIMIT)
    assert found.verdict == ("sat" if meet(clauses, ASSIGNMENTS).any() else "unsat")
    if found.verdict == "sat":
        return
    steps = found.proof.steps
    assert np.count_nonzero(steps["kind"] == EXACT) > 10
    check_proof(as_network(clauses), QUERY, found.proof)

    turned = np.where(clauses.max(axis=1, keepdims=True) < 0.5, -clauses, clauses)  # all ones meet these
    with pytest.raises(Flaw):
        check_proof(as_network(turned), QUERY, found.proof)
    bare = found.proof.entries.copy()
    bare["second"][np.repeat(steps["kind"] == EXACT, steps["count"])] = 0
    with pytest.raises(Flaw, match="lemma"):
        check_proof(as_network(clauses), QUERY, replace(found.proof, entries=bare))
