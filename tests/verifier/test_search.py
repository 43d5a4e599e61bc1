"""The driver: limits, repeatability, and failures."""

import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from verifier_oracles import (
    LIMIT,
    at_most,
    cube,
    least_by_integer_program,
    query_of,
    random_layers,
    random_network,
)

from preshrunk.model.activations import Sigmoid, Square
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.query import And, Box, Case, Constraint, Query, output_bound
from preshrunk.model.verification import Verdict
from preshrunk.verifier.findings import Findings
from preshrunk.verifier.input_splitting.subdomain import Subdomain
from preshrunk.verifier.neuron_splitting import tree
from preshrunk.verifier.neuron_splitting.scheduling import NeuronSplitting
from preshrunk.verifier.solving import solve
from preshrunk.verifier.witness import Witness


def hard(inputs):
    """A safe property with so thin a margin, on so large a network, that no short search ends."""
    network = random_network(0, (inputs, 80, 80, 80, 80, 1))
    closest = solve(
        network, query_of(network, cube(inputs), [[[1]]], -1.5), threads=1, max_branches=2000
    ).closest
    return network, query_of(network, cube(inputs), [[[1]]], closest.outputs[0] - 0.2)


@pytest.fixture(scope="module", params=[12, 40])
def problem(request):
    return hard(request.param)


def test_a_time_limit_ends_the_search_with_its_closest_point(problem):
    shares = []
    found = solve(*problem, timeout=0.3, threads=2, progress=lambda _, share: shares.append(share))
    assert found.verdict is Verdict.TIMED_OUT
    assert found.closest.outputs == tuple(problem[0](found.closest.inputs)[0])
    assert all(0 <= share < 1 for share in shares)


def test_one_thread_repeats_itself(problem):
    first, second = (
        replace(solve(*problem, threads=1, max_branches=600, seed=4), seconds=0) for _ in range(2)
    )
    assert first == second
    assert first.verdict is Verdict.TIMED_OUT


def test_an_exception_in_a_thread_is_raised_and_never_a_verdict(problem, monkeypatch):
    def fail(*_):
        raise FloatingPointError

    monkeypatch.setattr(Subdomain, "advance", fail)
    monkeypatch.setattr(NeuronSplitting, "advance", fail)
    with pytest.raises(FloatingPointError):
        solve(*problem, threads=2)


def test_an_interrupt_ends_every_thread(problem):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(*problem, threads=2, progress=interrupt)


@pytest.mark.parametrize("inputs", [2, 20])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_weight_that_is_not_a_number_proves_nothing(inputs, poison):
    network = random_network(0, (inputs, 4, 4, 1))
    network.layers[1].terms[0].map.weight[2, 1] = poison
    assert solve(network, query_of(network, cube(inputs), [[[1]]], -100)).verdict is Verdict.UNKNOWN


def test_a_network_too_large_to_dive_is_halved_until_it_is_not():
    """A parabola made of 1,600 kinks, of which a narrow region holds few."""
    kinks = np.linspace(-1, 1, 1600)
    network = Network.dense([np.ones((1601, 1)), [[*[1 / 1600] * 1600, -0.5]]], [[*-kinks, 2], [0]])
    least = network(np.linspace(-1, 1, 2001)).min()
    for bound, verdict in ((least + 1e-5, Verdict.SAT), (least - 1e-3, Verdict.UNSAT)):
        assert solve(network, query_of(network, cube(1), [[[1]]], bound)).verdict is verdict


def test_a_tree_with_no_memory_to_spare_still_finishes(monkeypatch):
    monkeypatch.setattr(tree, "_MOST_BYTES", -1)
    layers = random_layers(1, (20, 14, 1))
    network, least = Network.dense(*layers), least_by_integer_program(*layers)
    found = solve(network, query_of(network, cube(20), [[[1]]], least - 1e-3), threads=2)
    assert found.verdict is Verdict.UNSAT
    assert found.branches > 4


def test_a_counterexample_on_an_equality_of_inputs_is_confirmed_on_a_smooth_network():
    network = random_network(0, (2, 4, 1), Sigmoid())
    on_line = [Constraint(((0, Fraction(s)), (1, Fraction(s))), (), Fraction(2 * s)) for s in (1, -1)]
    case = Case(cube(2), And((*on_line, at_most([1], 100))))
    assert solve(network, Query(2, 1, (case,)), timeout=LIMIT).counterexample.inputs == (1, 1)


def test_a_search_that_only_meets_dead_ends_says_so():
    findings, near_miss = Findings(cases=1), Witness(None, np.zeros(1), (), False, False, False)
    while not findings.are_final:
        findings.record(near_miss)
        assert findings.dead_ends < 20_000
    assert findings.dead_ends > 1000
    assert "rounding" in findings.reason


def test_more_threads_add_few_branches():
    network = random_network(0, (4, 60, 60, 60, 1))
    least = network(np.random.default_rng(0).uniform(-1, 1, (20000, 4))).min()
    query = query_of(network, cube(4), [[[1]]], least - 0.2)
    one, four = (solve(network, query, threads=threads, timeout=LIMIT) for threads in (1, 4))
    assert one.verdict is four.verdict is Verdict.UNSAT
    assert 100 < one.branches / 2 < four.branches < 2 * one.branches


@pytest.mark.parametrize("unit", [2.0**-30, 1.0, 2.0**20])
@pytest.mark.parametrize("seed", range(6))
def test_the_units_of_a_layer_do_not_matter(seed, unit):
    """Whole numbers also make ties, and neurons that their splits squeeze to a point."""
    weights, biases = (
        [np.round(4 * part) for part in parts] for parts in random_layers(seed, (20, 10, 8, 1))
    )
    least = least_by_integer_program(weights, biases)
    scaled = [weights[0] * unit, weights[1] / unit, *weights[2:]], [biases[0] * unit, *biases[1:]]
    network = Network.dense(*scaled)
    query = query_of(network, cube(20), [[[1]]], least - 0.05)
    assert solve(network, query, threads=1, max_branches=20_000).verdict is Verdict.UNSAT


def test_preparing_loads_every_kernel_so_that_none_compiles_on_the_clock():
    code = """
import gc, numba, preshrunk.verifier.preparing
preshrunk.verifier.preparing.prepare(lambda news: None)
kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)]
ours = [each for each in kernels if each.__module__.startswith("preshrunk.")]
print(len(ours), *(each.__name__ for each in ours if not each.signatures))
"""
    count, *unloaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert int(count) > 5
    assert set(unloaded) <= {"_answer"}  # the rules past ReLU wait for a network that needs them


def test_a_linear_condition_that_barely_holds_does_not_choose_the_splits():
    """The program's bound rests on y0 alone, which no split improves. Only y1 can be refuted."""
    squares = Layer((Term(0, Dense(np.array([[0, 1, 0], [0, 1, 0], [0, 0, 1.0]]))),), np.zeros(3), Square())
    on_inputs, on_squares = np.diag([1.0, 0, 0]), np.array([[0, 0, 0], [1, -1, 0], [0, 0, 1.0]])
    outputs = Layer((Term(0, Dense(on_inputs)), Term(1, Dense(on_squares))), np.zeros(3))
    network = Network((squares, outputs), (Tensor("x", (3,)),), (Tensor("y", (3,)),))
    limits = (0, Fraction(-999, 1000)), (1, Fraction(-1, 10)), (2, Fraction(2))
    unsafe = And(tuple(output_bound(index, limit, upper=True) for index, limit in limits))
    query = Query(3, 3, (Case(Box((Fraction(-1),) * 3, (Fraction(1),) * 3), unsafe),))
    assert solve(network, query, threads=1, max_branches=200).verdict is Verdict.UNSAT
