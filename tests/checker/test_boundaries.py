"""Networks of small integers, whose extremes lie exactly on the bounds, against exact values on a grid.

Every value on the grid is a multiple of a small power of two, so float64 computes it exactly.
"""

import itertools
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from verifier_oracles import LIMIT

from preshrunk.checker.checking import Flaw, check_proof, holds_at
from preshrunk.model.activations import Clip, Relu
from preshrunk.model.network import Network
from preshrunk.model.query import And, Box, Case, Constraint, Or, Query
from preshrunk.verifier.solving import solve

GRID = np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=2)))
TIE = And(tuple(Constraint(((0, Fraction(s)), (1, Fraction(-s))), (), Fraction(0)) for s in (1, -1)))


def exact(values):
    return [Fraction(value) for value in values]


def integer_network(rng):
    sizes = (2, 3, 3, 2)
    weights = [
        np.reshape(rng.choices([-2, -1, 0, 0.5, 1], k=a * b), (b, a)) for a, b in itertools.pairwise(sizes)
    ]
    biases = [rng.choices([-1, 0, 0, 1], k=size) for size in sizes[1:]]
    return Network.dense(
        weights, biases, rng.choice([Relu(), Relu(0.25), Relu(-1), Clip(-np.ones(3), np.ones(3))])
    )


def touching_case(rng, network):
    """Each strict condition has, for its bound, the least value on the grid's part of the box."""
    ends = [sorted(rng.choices([-1, -0.5, 0, 1], k=2)) for _ in range(2)]
    lower, upper = zip(*map(exact, ends), strict=True)
    opened = (frozenset(i for i in range(2) if lower[i] < upper[i] and rng.random() < 0.2) for _ in range(2))
    points = GRID[[Box(lower, upper).contains(exact(x)) for x in GRID]]

    def condition():
        row = rng.choices([-1, 1, 2], k=2)
        return Constraint((), tuple(enumerate(exact(row))), Fraction((network(points) @ row).min()), True)

    unsafe = rng.choice([And, Or])((condition(), rng.choice([And, Or])((condition(), condition()))))
    return Case(Box(lower, upper, *opened), And((unsafe, TIE)) if rng.random() < 0.3 else unsafe)


def loosened(formula):
    if isinstance(formula, Constraint):
        return replace(formula, strict=False)
    return type(formula)(tuple(map(loosened, formula.parts)))


def cases_met(network, query, points):
    pairs = [(exact(x), exact(y)) for x, y in zip(points, network(points), strict=True)]
    return [
        case for case in query.cases for x, y in pairs if case.box.contains(x) and case.unsafe.holds(x, y)
    ]


def test_verdicts_and_certificates_on_the_boundary():
    rng, forgeries, violations = random.Random(0), 0, 0
    for _ in range(150):
        network = integer_network(rng)
        strict = Query(2, 2, tuple(touching_case(rng, network) for _ in range(rng.choice([1, 2]))))
        loose = replace(strict, cases=tuple(Case(case.box, loosened(case.unsafe)) for case in strict.cases))
        answers = [
            solve(network, q, threads=1, record=True, max_branches=300, timeout=LIMIT)
            for q in (strict, loose)
        ]
        for query, found in zip((strict, loose), answers, strict=True):
            if found.verdict == "unsat":
                assert not cases_met(network, query, GRID)
                check_proof(network, query, found.proof)
            elif found.verdict == "sat":
                point, violations = np.array(found.counterexample.inputs), violations + 1
                assert any(
                    holds_at(network, c.unsafe, tuple(exact(point)))
                    for c in query.cases
                    if c.box.contains(exact(point))
                )
        if answers[0].proof and cases_met(network, loose, GRID):
            forgeries += 1
            with pytest.raises(Flaw):
                check_proof(network, loose, answers[0].proof)
    assert min(forgeries, violations) > 20
