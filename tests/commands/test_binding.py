import math
from dataclasses import replace
from decimal import Context
from fractions import Fraction

import numpy as np
import pytest
from command_files import DIFFERENCE, property_text, write_chain
from hypothesis import given
from hypothesis import strategies as st

from preshrunk import InputError, Network, load_network, verify
from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.model.query import Box, Case, Constraint, Query
from preshrunk.problem.binding import bind
from preshrunk.problem.side_by_side import side_by_side
from preshrunk.problem.softmax import on_logits


def query(*arguments, **keywords):
    return parse_query(property_text(*arguments, **keywords), "test")


def test_replay_has_no_tolerance(net):
    point = np.array([0.75, 0.25])
    assert bind(query("(>= Y_0 0.5)"), load_network(net)).replay(point)
    assert not bind(query("(> Y_0 0.5)"), load_network(net)).replay(point)
    assert not bind(query("(>= Y_0 0.50000000000000000000001)"), load_network(net)).replay(point)


def test_replay_pairs_each_condition_with_its_own_box(net):
    unsafe = "(or (and (<= X_0 0.25) (>= Y_0 0.5)) (and (>= X_0 0.75) (>= Y_0 0.9)))"
    problem = bind(query(unsafe), load_network(net))
    assert problem.replay(np.array([0.25, 0.75]))
    assert not problem.replay(np.array([0.75, 0.25]))


def test_replay_admits_only_the_nearest_value_to_a_pinned_input(net):
    problem = bind(query("(>= Y_0 0.5)", box=((0.1, 0.1), (0, 1))), load_network(net))
    nearest = np.float32(0.1)
    assert problem.replay(np.array([nearest, 1.0]))
    assert not problem.replay(np.array([np.nextafter(nearest, np.float32(0)), 1.0]))


def test_an_overflow_is_no_violation(tmp_path):
    file = load_network(write_chain(tmp_path / "net.onnx", [[[1e10]]], [[0]]))
    problem = bind(query("(>= Y_0 1)", box=((0, 1e30),), outputs=1), file)
    assert problem.replay(np.array([1.0]))
    assert not problem.replay(np.array([2.0**99]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"box": [(0, 1)] * 3}, "inputs is 3 in this property, but 2"), ({"outputs": 1}, "outputs is 1 in")],
)
def test_sizes_must_fit(keywords, message):
    with pytest.raises(InputError, match=f"p.vnnlib: .*{message}"):
        bind(query("(>= Y_0 1)", **keywords), Network.dense(*DIFFERENCE), place="p.vnnlib")


@given(st.lists(st.lists(st.integers(1, 4), min_size=2, max_size=4), min_size=2, max_size=3), st.booleans())
def test_networks_side_by_side_compute_what_each_does(all_widths, softmax):
    random = np.random.default_rng(0)
    networks = []
    for widths in all_widths:
        weights = [random.normal(size=shape) for shape in zip(widths[1:], widths, strict=False)]
        network = Network.dense(weights, [random.normal(size=width) for width in widths[1:]])
        networks.append(replace(network, softmax=(tuple(range(widths[-1])),) if softmax else ()))
    inputs = [random.normal(size=(5, network.input_size)) for network in networks]
    separately = np.hstack([network(own) for network, own in zip(networks, inputs, strict=True)])
    np.testing.assert_allclose(side_by_side(networks)(np.hstack(inputs)), separately, atol=1e-12)


def restated(constraint, group):
    box = Box((Fraction(0),), (Fraction(1),))
    network = replace(Network.dense([np.ones((4, 1))], [np.zeros(4)]), softmax=(group,))
    return on_logits(Query(1, 4, (Case(box, constraint),)), network).cases[0].unsafe


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("strict", [False, True])
def test_a_softmax_condition_is_restated_exactly_or_refused(size, strict):
    """Only equal logits lie on a boundary, and for those the probabilities below are exact."""
    points = [[Fraction(z) - 1 for z in logits] for logits in np.ndindex(*[3] * size)]
    handled = 0
    for weights in np.ndindex(*[4] * size):
        outputs = tuple((j, Fraction(weight - 1)) for j, weight in enumerate(weights) if weight != 1)
        for bound in map(Fraction, (-1, 0, 0.25, 0.5, 1, 2)):
            constraint = Constraint((), outputs, bound, strict)
            try:
                formula = restated(constraint, tuple(range(size)))
            except InputError:
                continue
            handled += 1
            for logits in points:
                powers = [Fraction(math.exp(z)) for z in logits]
                probabilities = [power / sum(powers) for power in powers]
                assert formula.holds([], logits) == constraint.holds([], probabilities)
    assert handled >= 24


@given(st.fractions(0, 1, max_denominator=1000).filter(lambda p: 0 < p < 1))
def test_a_softmax_threshold_is_rounded_towards_unsafe(threshold):
    bound = restated(Constraint((), ((0, Fraction(1)),), threshold), (0, 1)).bound
    precise = Context(prec=300)
    odds = Fraction(precise.exp(precise.divide(bound.numerator, bound.denominator)))
    assert 0 <= odds / (1 + odds) - threshold < 1e-90


@pytest.mark.parametrize(
    ("inputs", "outputs", "bound"),
    [({}, {0: 1}, 0.9), ({}, {0: 1, 1: -1}, 0.1), ({}, {0: 1, 3: -1}, 0), ({0: 1}, {0: 1, 1: -1}, 0)],
)
def test_other_softmax_conditions_have_no_form_on_the_logits(inputs, outputs, bound):
    sides = [tuple((i, Fraction(c)) for i, c in side.items()) for side in (inputs, outputs)]
    with pytest.raises(InputError, match="Softmax"):
        restated(Constraint(*sides, Fraction(bound)), (0, 1, 2))


def test_only_differences_of_a_log_softmax_are_read_on_the_logits():
    """The logits are X_0, X_1 and 0, and every output is negative."""
    network = replace(Network.dense([np.eye(3, 2)], [np.zeros(3)]), softmax=((0, 1, 2),), log_softmax=True)
    for lead, verdict in ((0.99, "sat"), (1.01, "unsat")):
        assert verify(network, query(f"(>= (- Y_0 Y_2) {lead})", outputs=3)).verdict == verdict
    assert verify(network, query("(>= Y_0 -0.1)", outputs=3)).verdict == "unsat"
    assert side_by_side([network, replace(network, softmax=(), log_softmax=False)]).log_softmax
    with pytest.raises(InputError, match="Export them alike"):
        side_by_side([network, replace(network, log_softmax=False)])
