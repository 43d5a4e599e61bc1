"""Every method gives the oracle's verdict, at thresholds just either side of the true extreme."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verifier_oracles import (
    LIMIT,
    cube,
    exact_outputs,
    least_by_enumeration,
    least_by_integer_program,
    query_of,
    random_layers,
)

import preshrunk
from preshrunk.model.network import Network
from preshrunk.model.verification import Verdict
from preshrunk.verifier.input_splitting import linear_program, simplex

METHODS = [pytest.param({}, id="default"), pytest.param({"method": preshrunk.Enumeration()}, id="enumerate")]
GAP = 1e-4


def assert_decides_at(least, layers, groups, method, radius=1):
    network = Network.dense(*layers)
    box = cube(network.input_size, radius)
    safe = preshrunk.verify(network, query_of(network, box, groups, least - GAP), timeout=LIMIT, **method)
    assert safe.verdict is Verdict.UNSAT
    query = query_of(network, box, groups, least + GAP)
    unsafe = preshrunk.verify(network, query, timeout=LIMIT, **method)
    assert unsafe.verdict is Verdict.SAT
    point = unsafe.counterexample.inputs
    assert point == tuple(np.float32(point).tolist())
    assert box.contains([Fraction(x) for x in point])
    assert query.cases[0].unsafe.holds((), exact_outputs(*layers, point))


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**31),
    inputs=st.sampled_from([1, 2, 3, 5, 20]),
    hidden=st.sampled_from([(5,), (3, 3), (2, 2, 2)]),
    shape=st.sampled_from([(1,), (3,), (1, 2)]),
)
def test_verdict_matches_enumerating_every_activation_pattern(method, seed, inputs, hidden, shape):
    layers = random_layers(seed, (inputs, *hidden, 3))
    groups = [np.random.default_rng([seed, k]).normal(size=(rows, 3)) for k, rows in enumerate(shape)]
    least = min(least_by_enumeration(*layers, group) for group in groups)
    assert_decides_at(least, layers, groups, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sizes", [(3, 9, 9, 6, 1), (6, 7, 7, 1)], ids=str)
def test_a_search_does_not_depend_on_what_its_scratch_memory_held(method, sizes, monkeypatch):
    layers = random_layers(5, sizes)
    network, outcomes = Network.dense(*layers), set()
    query = query_of(network, cube(sizes[0]), [[[1]]], least_by_integer_program(*layers) - GAP)
    for filling in (0.0, np.nan, 1e9):
        for module in (simplex, linear_program):
            monkeypatch.setattr(module, "aligned_empty", lambda *shape, x=filling: np.full(shape, x))
        found = preshrunk.verify(network, query, timeout=LIMIT, threads=1, **method)
        outcomes.add((found.verdict, found.branches, found.stars))
    ((verdict, branches, _),) = outcomes
    assert verdict is Verdict.UNSAT
    assert branches > 2


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("sizes", [(3, 9, 9, 6, 1), (8, 12, 10, 1), (20, 18, 1), (24, 8, 8, 8, 1)], ids=str)
def test_deeper_searches_match_an_integer_program(sizes, threads):
    layers = random_layers(threads, sizes)
    assert_decides_at(least_by_integer_program(*layers), layers, [[[1]]], {"threads": threads})
