"""The contract that every method meets, and each against its definition."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from abstraction_networks import KINDS, SIZED_METHODS, chain, pooling, residual, samples
from onnx_graphs import run
from random_graphs import RandomGraph
from scipy.optimize import linprog

from preshrunk import InputError, Network, load_network
from preshrunk.abstraction import (
    Abstractor,
    Bisimulation,
    DeepAbstract,
    GreedyAdding,
    GreedyPruning,
    LinearCombination,
    LinearProgram,
    Projection,
    Variance,
    abstract_network,
    greedy,
)
from preshrunk.abstraction.theorem import sampled_error_bound
from preshrunk.abstraction.trace import Trace
from preshrunk.formats.networks import encode_network
from preshrunk.model.decision import ARGMAX
from preshrunk.model.linear import Convolution

every_method = pytest.mark.parametrize("method", SIZED_METHODS.values(), ids=SIZED_METHODS)


@pytest.fixture(scope="module", params=KINDS)
def twinned(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("twins"))


def relative_error(network, small, inputs):
    return np.abs(small(inputs) - network(inputs)).max() / np.abs(network(inputs)).max()


def projection_error(columns, basis, weighting=None):
    rest = columns - columns[:, basis] @ np.linalg.lstsq(columns[:, basis], columns)[0]
    return np.sum(rest * (rest if weighting is None else rest @ weighting))


@every_method
def test_the_result_is_a_drop_in_file_within_its_size(method, twinned):
    inputs = samples(twinned, 12)
    small = abstract_network(twinned, inputs, neurons=twinned.hidden_neurons * 2 // 5, method=method).network
    assert twinned.hidden_neurons // 4 <= small.hidden_neurons <= twinned.hidden_neurons * 2 // 5
    assert (small.inputs, small.outputs, small.softmax) == (twinned.inputs, twinned.outputs, twinned.softmax)
    assert run(encode_network(small), small, inputs[:3]) == pytest.approx(small(inputs[:3]), abs=1e-3)


@every_method
def test_copies_can_stand_for_each_other(method, twinned):
    abstractor = Abstractor(twinned, samples(twinned, 30), method=method)
    halves = tuple(np.arange(block.units // 2) for block in abstractor.subject.blocks)
    small = abstractor.keeping(halves).network
    assert small.hidden_neurons == twinned.hidden_neurons // 2
    assert relative_error(twinned, small, samples(twinned, 20, seed=2)) < 0.02


@pytest.mark.parametrize("name", ["refit", "greedy-pruning", "greedy-adding", "deepabstract", "bisimulation"])
def test_copies_are_found(name, twinned):
    method, half = SIZED_METHODS[name], twinned.hidden_neurons // 2
    small = abstract_network(twinned, samples(twinned), neurons=half, method=method).network
    assert relative_error(twinned, small, samples(twinned, seed=2)) < 0.02


@every_method
def test_removing_nothing_changes_nothing(method):
    network = chain([4, 6, 6, 2])
    inputs = samples(network, 20)
    small = abstract_network(network, inputs, neurons=100, method=method).network
    assert np.array_equal(small(inputs), network(inputs))


@every_method
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_degenerate_layers_and_few_samples_give_finite_weights(method, rows):
    random = np.random.default_rng(0)
    first = np.vstack([np.zeros((3, 2)), np.ones((3, 2)), random.normal(size=(4, 2))])
    weights = [first, np.outer(np.arange(6), np.ones(10)), -np.ones((4, 6)), np.ones((2, 4))]
    network = Network.dense(weights, [np.arange(10) % 3 - 1, np.zeros(6), -np.ones(4), np.zeros(2)])
    abstractor = Abstractor(network, samples(network, rows), method=method, decision=ARGMAX)
    for neurons in (3, 11, 19):
        small = abstractor.within(neurons).network
        assert small.hidden_neurons == neurons
        assert all(np.abs(layer.terms[0].map.weight).max() < 1e9 for layer in small.layers)
        assert np.isfinite(small(samples(network))).all()
    with pytest.raises(InputError, match=r"leave a layer empty.*at least 3"):
        abstractor.within(2)


@every_method
def test_methods_are_values_and_repeat_themselves(method):
    with pytest.raises(FrozenInstanceError):
        method.anything = 1
    network = chain([4, 8, 8, 2])
    inputs = samples(network, 20) if method.needs_inputs else None
    files = {
        encode_network(abstract_network(network, inputs, neurons=7, method=method).network) for _ in "ab"
    }
    assert len(files) == 1
    if method.needs_inputs:
        with pytest.raises(InputError, match="needs inputs"):
            abstract_network(network, None, neurons=7, method=method)


@pytest.mark.parametrize("kind", [pooling, residual])
def test_a_convolution_stays_one(kind, tmp_path):
    network = kind(tmp_path)
    small = abstract_network(network, samples(network, 30), neurons=network.hidden_neurons // 3).network
    for before, after in zip(network.layers, small.layers, strict=True):
        if isinstance(before.terms[0].map, Convolution):
            assert all(isinstance(term.map, Convolution) for term in after.terms)
            assert np.ptp(after.bias.reshape(after.terms[0].map.output_channels, -1), axis=1).max() < 1e-12


@pytest.mark.parametrize("seed", range(120))
def test_any_graph_that_loads_can_be_abstracted(seed, tmp_path):
    graph = RandomGraph(seed)
    network = load_network(graph.g.save(tmp_path, *graph.outputs)).network
    inputs = samples(network, 20)
    for method in (None, LinearCombination()):
        abstractor = Abstractor(network, inputs, method=method)
        assert abstractor.subject.network(inputs) == pytest.approx(network(inputs))
        size = (abstractor.subject.fewest_neurons + network.hidden_neurons) // 2
        found = abstractor.within(size)
        assert found.network.hidden_neurons <= size
        expected = found.network(inputs[:2])
        close = pytest.approx(expected, abs=1e-3 * max(1, np.abs(expected).max()))
        assert run(encode_network(found.network), found.network, inputs[:2]) == close
    assert all(layer.observed <= layer.bound for layer in sampled_error_bound(found).layers)


def test_gradients_match_finite_differences(twinned):
    inputs, direction = samples(twinned, 4), np.random.default_rng(0).normal(size=(4, 3))
    trace = Trace.of(twinned, inputs)
    # Copies tie under a MaxPool only across channels, which it never compares.
    nudge = 1e-7 * np.random.default_rng(1).normal(size=trace.values[1].shape) * (trace.values[1] != 0)
    values = [inputs, trace.values[1] + nudge]
    for layer in twinned.layers[1:]:
        values.append(layer.activation.apply(layer.affine(values)))
    change = ((values[-1] - trace.values[-1]) * direction).sum(axis=1)
    assert (trace.gradients(direction)[1] * nudge).sum(axis=1) == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("units", [7, 70])
def test_greedy_orders_match_trying_every_unit(units):
    random = np.random.default_rng(units)
    columns = np.maximum(random.normal(size=(150, 20)) @ random.normal(size=(20, units)), 0)
    pruned, errors = GreedyPruning().rank(columns)
    added = GreedyAdding().rank(columns)[0][::-1].tolist()
    for step in (0, 3, units - 4, units - 2):
        left = pruned[step:].tolist()
        after = {unit: projection_error(columns, [u for u in left if u != unit]) for unit in left}
        assert pruned[step] == min(after, key=after.get)
        assert errors[step] * len(columns) == pytest.approx(after[pruned[step]], rel=1e-4)
        after = {unit: projection_error(columns, [*added[:step], unit]) for unit in added[step:]}
        assert added[step] == min(after, key=after.get)


def test_weighted_pruning_adds_up_to_the_weighted_error():
    random = np.random.default_rng(0)
    columns, weighting = random.normal(size=(40, 9)), np.cov(random.normal(size=(9, 30)))
    order, errors = greedy.prune(columns.T @ columns, weighting)
    assert errors[:5].sum() == pytest.approx(projection_error(columns, order[5:], weighting))


def test_variance_keeps_the_neurons_that_vary_most():
    network = Network.dense([np.diag([1, 5, 2, 4]), np.ones((1, 4))], [np.full(4, 9), [0]])
    found = abstract_network(network, samples(network), neurons=2, method=LinearCombination(basis=Variance()))
    assert found.kept[0].tolist() == [1, 3]


def test_coefficients_are_optimal_in_their_norms():
    columns, kept = np.random.default_rng(0).exponential(size=(30, 6)) * [1, 9, 0.1, 1, 5, 1], np.arange(3)
    basis = columns[:, kept]
    assert Projection().solve(columns, kept) == pytest.approx(np.linalg.lstsq(basis, columns)[0].T, abs=1e-3)
    found = LinearProgram().solve(columns, kept)
    for unit in range(3, 6):
        slacks = linprog(
            [0] * 3 + [1] * 60,
            A_eq=np.hstack([basis, np.eye(30), -np.eye(30)]),
            b_eq=columns[:, unit],
            bounds=[(None, None)] * 3 + [(0, None)] * 60,
        )
        assert np.abs(basis @ found[unit] - columns[:, unit]).sum() == pytest.approx(slacks.fun)


@pytest.mark.parametrize("method", [DeepAbstract(), Bisimulation()])
def test_clustering_keeps_the_middle_of_each_group(method):
    rows = np.repeat([[3.0, 0], [0, 3], [-3, -3]], 3, axis=0) + np.tile([[-0.1], [0], [0.1]], (3, 1))
    network = Network.dense([rows, [np.arange(9)]], [np.full(9, 7), [0]])
    found = abstract_network(network, samples(network), neurons=3, method=method)
    assert found.kept[0].tolist() == [1, 4, 7]
    assert found.network.layers[1].terms[0].map.weight.tolist() == [[3, 12, 21]]


@pytest.mark.parametrize("seed", range(3))
def test_the_default_beats_every_other_method(seed):
    network = chain([8, 32, 32, 4], seed)
    fit, fresh = samples(network, 500), samples(network, 1000, seed=2)
    errors = {
        name: np.std(
            abstract_network(network, fit, neurons=24, method=method).network(fresh) - network(fresh)
        )
        for name, method in SIZED_METHODS.items()
        if "-lp" not in name
    }
    assert min(errors, key=errors.get) == "refit"


def test_the_default_does_not_depend_on_the_outputs_units():
    layers = chain([3, 30, 30, 2]).layers
    weights, biases = [layer.terms[0].map.weight for layer in layers], [layer.bias for layer in layers]
    plain = Network.dense(weights, biases)
    scaled = Network.dense([*weights[:2], weights[2] * [[2**12], [2**-12]]], biases)
    first, second = (abstract_network(net, samples(plain), neurons=20).kept for net in (plain, scaled))
    assert all(map(np.array_equal, first, second))


def test_values_that_overflow_are_refused():
    network = chain([2, 4, 2])
    with pytest.raises(InputError, match="overflow"):
        abstract_network(network, samples(network) * 1e200, neurons=2)


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("data/mnist/mnist_3x100.onnx", {150: 0.985, 90: 0.962, 60: 0.925, 30: 0.78}),
        ("benchmarks/mnistfc/mnist-net_256x4.onnx", {102: 0.94}),
    ],
)
def test_agreement_on_mnist(shared, name, targets):
    network = load_network(shared / name).network
    fit, fresh = (np.load(shared / f"data/mnist/{part}.npz")["x"] for part in ("fit", "eval"))
    abstractor, wanted = Abstractor(network, fit), network(fresh).argmax(axis=1)
    for neurons, target in targets.items():
        assert np.mean(abstractor.within(neurons).network(fresh).argmax(axis=1) == wanted) >= target
