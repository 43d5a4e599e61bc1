"""The planes over a first layer's hull, in the verifier and in the checker, against exact minima."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verifier_oracles import (
    LIMIT,
    cube,
    exact_outputs,
    least_by_integer_program,
    query_of,
    random_layers,
    tightened,
)

from preshrunk.checker.checking import Flaw, check_proof
from preshrunk.model.certificate import BOUNDS, COMBINE, ENTRY, LEAF, STEP, Proof
from preshrunk.model.network import Network
from preshrunk.model.query import Box
from preshrunk.verifier.bounds import convex_hull
from preshrunk.verifier.bounds.lagrangian import lagrangian_bound
from preshrunk.verifier.jit import entry_point
from preshrunk.verifier.solving import solve

INPUTS, NEURONS = 4, 9


@entry_point
def both_bounds(circuit, aims, work):
    plain = lagrangian_bound(circuit, aims, work)[0]
    return plain, convex_hull.with_hull(circuit, aims[0], plain, work)


def concave_problem(seed, scale):
    """Layers with a concave output, a box that is off centre, and the exact minimum, which is at a corner."""
    rng = np.random.default_rng(seed)
    lower = rng.normal(size=INPUTS) * scale
    upper = lower + rng.uniform(0.2, 3, INPUTS) * scale
    first = rng.normal(size=(NEURONS, INPUTS))
    biases = [-first @ rng.uniform(lower, upper), np.zeros(1)]
    weights = [first, -rng.uniform(size=(1, NEURONS)) * (rng.random(NEURONS) < rng.uniform(0.1, 1))]
    least = min(
        exact_outputs(weights, biases, x)[0] for x in itertools.product(*zip(lower, upper, strict=True))
    )
    return Network.dense(weights, biases), Box(*(tuple(map(Fraction, x)) for x in (lower, upper))), least


def accepts(network, box, bound, tilts):
    """Whether one COMBINE with these tilts shows that the output stays above the bound."""
    entries = [(INPUTS + row, tilt, 0) for row, tilt in enumerate(tilts)] + [(INPUTS + NEURONS + 1, 0, 1)]
    steps = np.array([(BOUNDS, 0, 0, 0), (COMBINE, 0, 0, len(entries)), (LEAF, 0, 0, 0)], STEP)
    try:
        check_proof(network, query_of(network, box, [[[1]]], bound), Proof(steps, np.array(entries, ENTRY)))
    except Flaw:
        return False
    return True


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**31),
    scale=st.sampled_from([1e-20, 1.0, 1e8]),
    spread=st.sampled_from([0.01, 0.2, 1]),
)
def test_no_slopes_prove_more_than_the_minimum(seed, scale, spread):
    network, box, least = concave_problem(seed, scale)
    circuit, work = tightened(network, box)
    neurons, tilts = circuit.variables[INPUTS:-2], np.random.default_rng(seed).normal(size=NEURONS) * spread
    neurons["has_plane"] = True
    work.slopes[INPUTS : INPUTS + NEURONS], work.slopes[INPUTS + NEURONS] = neurons["high_slope"] + tilts, 1
    work.betas[INPUTS + NEURONS + 1] = 1
    plain, raised = both_bounds(circuit, (INPUTS + NEURONS + 1, INPUTS + NEURONS + 2), work)
    assert plain <= raised
    assert Fraction(raised) <= least
    assert not work.coefficients.any()
    assert accepts(network, box, raised - 1e-9 * scale, tilts)
    assert not accepts(network, box, np.nextafter(float(least), np.inf), tilts)


def test_a_plane_is_exact_at_a_corner_where_no_line_is():
    """The least of x - y / 2 - relu(x + y) is -1.5, at (-1, 1) and (1, 1). The chord gives -2.5."""
    weights = [np.array([[1.0, 1], [1, 0], [0, 1]]), np.array([[-1, 1, -0.5]])]
    circuit, work = tightened(Network.dense(weights, [np.array([0.0, 1, 1]), [-0.5]]), cube(2), limit=0)
    convex_hull.choose_planes(circuit)
    work.slopes[2:6], work.betas[6] = [0.5, 1, 1, 1], 1
    plain, raised = both_bounds(circuit, (6, 7), work)
    assert (plain, raised) == pytest.approx((-2.5, -1.5))
    assert raised < -1.5


def test_a_relu_that_reads_mostly_one_input_gets_no_plane():
    network = Network.dense([[[1, 0], [1, 0.01], [1, 0.5]], [[1, 1, 1]]], [np.zeros(3), [-1]])
    circuit, _ = tightened(network, cube(2))
    convex_hull.choose_planes(circuit)
    assert circuit.variables["has_plane"][2:5].tolist() == [False, False, True]


@pytest.mark.parametrize("sizes", [(20, 24, 1), (20, 14, 8, 1)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_verdicts_match_an_integer_program_and_their_proofs_stand(sizes, seed):
    layers = random_layers(seed, sizes)
    network, least = Network.dense(*layers), least_by_integer_program(*layers)
    false, true = (query_of(network, cube(20), [[[1]]], least + gap) for gap in (1e-3, -1e-3))
    assert solve(network, false, threads=1, timeout=LIMIT).verdict == "sat"
    proof = solve(network, true, threads=1, record=True, timeout=LIMIT).proof
    check_proof(network, true, proof)
    with pytest.raises(Flaw):
        check_proof(network, false, proof)


def test_planes_make_the_tree_much_smaller(monkeypatch):
    network = Network.dense(*random_layers(0, (24, 60, 1)))
    corners = np.random.default_rng(0).choice([-1, 1], (4000, 24))
    query = query_of(network, cube(24), [[[1]]], network(corners).min() - 1)
    with_planes = solve(network, query, threads=1, timeout=LIMIT)
    monkeypatch.setattr(convex_hull, "MOST_IN_ONE_INPUT", 0.0)
    without = solve(network, query, threads=1, timeout=LIMIT)
    assert with_planes.verdict == without.verdict == "unsat"
    assert with_planes.branches < without.branches / 10
