import numpy as np
import pytest
from abstraction_networks import KINDS, SIZED_METHODS, chain, samples
from hypothesis import given
from hypothesis import strategies as st

from preshrunk import Network
from preshrunk.abstraction import Abstractor, Bisimulation, LinearCombination, abstract_network
from preshrunk.abstraction.theorem import sampled_error_bound
from preshrunk.model.activations import Relu, Sigmoid, Tanh

REPLACING = [method for name, method in SIZED_METHODS.items() if name != "refit"]


def output_error(network, found, inputs):
    return np.abs(found.network.logits(inputs) - network.logits(inputs)).sum(axis=1).max()


@given(
    widths=st.lists(st.integers(1, 7), min_size=3, max_size=6),
    activation=st.sampled_from([Relu(), Relu(-1), Relu(2.5), Sigmoid(), Tanh()]),
    method=st.sampled_from(REPLACING),
    scale=st.sampled_from([0.05, 1, 4]),
    rows=st.integers(1, 20),
    share=st.floats(0, 1),
    seed=st.integers(0, 1000),
)
def test_the_bound_is_never_below_the_error(widths, activation, method, scale, rows, share, seed):
    layers = chain(widths, seed).layers
    weights = [scale * layer.terms[0].map.weight for layer in layers]
    network = Network.dense(weights, [layer.bias for layer in layers], activation)
    inputs, size = samples(network, rows, seed), max(round(share * network.hidden_neurons), len(widths) - 2)
    found = abstract_network(network, inputs, neurons=size, method=method)
    theorem = sampled_error_bound(found)
    assert theorem.layers[-1].observed == pytest.approx(output_error(network, found, inputs))
    assert all(layer.observed <= layer.bound for layer in theorem.layers)


@pytest.mark.parametrize("kind", KINDS)
def test_it_holds_on_graphs(kind, tmp_path):
    network = kind(tmp_path)
    inputs = samples(network, 30)
    found = abstract_network(network, inputs, neurons=network.hidden_neurons // 3, method=LinearCombination())
    theorem = sampled_error_bound(found)
    assert 0 < output_error(network, found, inputs) <= theorem.layers[-1].bound
    assert all(layer.observed <= layer.bound for layer in theorem.layers)


def test_it_is_the_posters_formula():
    network = chain([3, 8, 8, 8, 2])
    found = abstract_network(network, samples(network), neurons=12, method=LinearCombination())
    t = sampled_error_bound(found)
    assert t.weight_norm == max(np.linalg.norm(layer.terms[0].map.weight, 1) for layer in network.layers)
    assert (t.a, t.b) == (t.weight_norm + t.eta, t.weight_norm * t.epsilon)
    assert t.layers[-1].bound == pytest.approx(t.b * (1 - t.a**3) / (1 - t.a))
    assert "sampled inputs only" in t.scope


def test_a_is_one_and_epsilon_sums_over_the_replaced_neurons():
    """Four neurons are each replaced with an error of 1, and the output adds them up."""
    first = [[0.0]] + [[0.25]] * 4
    network = Network.dense([first, [[1.0] * 5], [[1.0]]], [np.zeros(5), [0], [0]])
    abstractor = Abstractor(network, np.array([[4.0]]), method=LinearCombination())
    theorem = sampled_error_bound(abstractor.keeping((np.array([0]), np.array([0]))))
    assert theorem.a == 1
    assert theorem.epsilon == pytest.approx(4)
    assert [layer.observed for layer in theorem.layers] == [0, 4, 4]
    assert [layer.bound for layer in theorem.layers] == pytest.approx([0, 4, 8], abs=1e-9)


def test_it_says_nothing_of_other_inputs():
    network = Network.dense([[[1], [-1]], [[1, 1]]], [[0, 0], [0]])
    found = abstract_network(network, np.array([[1.0], [2.0]]), neurons=1, method=LinearCombination())
    assert sampled_error_bound(found).layers[-1].bound < 1e-9
    assert output_error(network, found, [[-1]]) == 1


def test_there_is_none_after_a_refit_or_without_inputs():
    network = chain([3, 8, 2])
    assert sampled_error_bound(abstract_network(network, samples(network), neurons=4)) is None
    assert sampled_error_bound(abstract_network(network, None, neurons=4, method=Bisimulation())) is None
