import numpy as np
import pytest
from abstraction_networks import KINDS, chain
from hypothesis import given, settings
from hypothesis import strategies as st

from preshrunk import Network, abstract, box
from preshrunk.abstraction import ExactRemoval
from preshrunk.abstraction.exact import StableNeurons
from preshrunk.model.activations import Relu

SQUARE = box([-1, -1], [1, 1])


def assert_same(network, small, domain):
    lower, upper = domain.outer
    shares = np.random.default_rng(7).uniform(-0.3, 1.3, (2000, len(lower))).clip(0, 1)
    inputs = lower + shares * (upper - lower)
    assert np.abs(small(inputs) - network(inputs)).max() < 1e-9


@settings(max_examples=30)
@given(
    widths=st.lists(st.integers(1, 9), min_size=3, max_size=5),
    leak=st.sampled_from([0, 0, 0.1, -1]),
    radius=st.sampled_from([0.01, 0.2, 1]),
    seed=st.integers(0, 1000),
)
def test_the_function_on_the_domain_stays(widths, leak, radius, seed):
    network = chain(widths, seed, Relu(leak))
    domain = box(np.full(widths[0], 0.5 - radius), 0.5 + radius)
    small, stable = ExactRemoval().apply(network, [domain])
    assert_same(network, small, domain)
    assert small.hidden_neurons <= network.hidden_neurons - stable.constant


@pytest.mark.parametrize("kind", KINDS)
def test_it_stays_on_graphs(kind, tmp_path):
    network = kind(tmp_path)
    domain = box(np.full(network.input_size, -0.01), 0.01)
    small, stable = ExactRemoval(max_branches=50).apply(network, [domain])
    assert_same(network, small, domain)
    assert small.hidden_neurons < network.hidden_neurons or not stable.constant


def test_off_neurons_are_dropped_and_on_neurons_merged():
    rows = [[1, 1], [1, -1], [1, 0], [0, 1], [2, 3], [1, 2], [-1, 3]]
    outgoing = np.random.default_rng(0).normal(size=(4, 7))
    network = Network.dense([rows, outgoing], [[-3, 0, 5, 5, 9, 9, 9], np.zeros(4)])
    result = abstract(network, domain=SQUARE, method="exact")
    assert result.stable == StableNeurons(constant=1, linear=5, unsettled=0)
    assert result.network.hidden_neurons == 3
    assert_same(network, result.network, SQUARE)


def test_on_neurons_with_one_reader_are_merged():
    network = Network.dense([np.eye(4), [[1, 2, 3, 4]]], [[0, 2, 2, 2], [0]])
    domain = box(np.full(4, -1), 1)
    small, _ = ExactRemoval().apply(network, [domain])
    assert small.hidden_neurons == 2
    assert_same(network, small, domain)


def test_a_neuron_that_samples_never_wake_is_kept():
    network = Network.dense([[[1, 1], [1, -1]], [[1e9, 1]]], [[-1.99999, 0], [0]])
    small, stable = ExactRemoval().apply(network, [SQUARE])
    assert (small.hidden_neurons, stable.constant) == (2, 0)


def test_every_box_of_the_domain_counts():
    network = Network.dense([[[1, 0], [0, 1]], [[1, 1]]], [[-2, 0], [0]])
    assert ExactRemoval().apply(network, [SQUARE])[0].hidden_neurons == 1
    assert ExactRemoval().apply(network, [SQUARE, box([1, 0], [2.000001, 1e-9])])[0].hidden_neurons == 2


def test_what_is_not_proved_in_time_stays():
    network = Network.dense([[[1, 0], [0, 1]], [[1, 1]]], [[-2, 0], [0]])
    small, stable = ExactRemoval().apply(network, [SQUARE], timeout=1e-9)
    assert (small.hidden_neurons, stable.unsettled) == (2, 1)
