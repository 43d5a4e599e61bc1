import json
from dataclasses import replace

import numpy as np
import pytest
from analysis_oracles import kinks, parameters, perturbed, random_network, spike
from command_files import DIFFERENCE, SUM, cli, write_chain, write_property

from preshrunk import InputError, Network, box, compare, load_network, save_network
from preshrunk.analysis.comparison.agreement import agreement
from preshrunk.analysis.comparison.difference import NeuronLinks, difference
from preshrunk.analysis.comparison.distance import distance
from preshrunk.analysis.extremes import extremes
from preshrunk.analysis.tightening import RangeTightening
from preshrunk.data.regions import Balls, ValidRange
from preshrunk.model.activations import Relu, Sigmoid, Tanh
from preshrunk.model.decision import ARGMAX
from preshrunk.verifier.allowance import Allowance


def branches(count):
    return Allowance(max_branches=count, threads=1)


def threshold(at, inputs=1):
    """Decides 0 where X_0 > at."""
    return Network.dense([[[1] + [0] * (inputs - 1), [0] * inputs]], [[0, at]])


@pytest.mark.parametrize("seed", range(6))
def test_both_figures_close_in_on_the_exact_distance(seed):
    first = random_network(seed, [1, 10, 10, 2])
    second = perturbed(first, 0.01) if seed % 2 else random_network(seed + 100, [1, 7, 2])
    points = np.concatenate([kinks(first, -2, 2), kinks(second, -2, 2)])
    exact = np.abs(first(points) - second(points)).max()
    found = compare(first, second, box(-2, 2), threads=1)
    assert found.observed - 1e-12 <= exact <= found.proved <= 1.001 * found.observed
    assert abs(found.outputs[0][found.output] - found.outputs[1][found.output]) == found.observed


@pytest.mark.parametrize("activation", [Relu(), Relu(0.1), Sigmoid(), Tanh()])
@pytest.mark.parametrize("seed", range(3))
def test_any_links_cover_the_true_difference(activation, seed):
    first, second = (random_network(seed + k, [2, 6, 6, 2], activation) for k in (0, 50))
    random = np.random.default_rng(seed)
    links = {
        k: NeuronLinks(k, np.flatnonzero(random.permutation(6) < 4), random.integers(6, size=4))
        for k in range(2)
    }
    centre = random.normal(size=2)
    region, points = box(centre - 0.05, centre + 0.05), centre + random.uniform(-0.05, 0.05, (500, 2))
    lower, upper = extremes(difference(first, second, links), [region], max_branches=30, threads=1).proved
    true = second(points) - first(points)
    assert (lower <= true).all() and (true <= upper).all() and np.isfinite(upper).all()


def test_links_prove_what_relaxing_apart_cannot():
    first = random_network(0, [40, 30, 30, 2])
    second, region = perturbed(first, 1e-5), [box(-np.ones(40), 1)]
    apart = extremes(difference(first, second, {}), region, max_branches=20, threads=1).proved[1].max()
    assert distance(first, second, region, branches(20)).proved < apart / 100


def test_links_that_start_no_better_get_no_turn():
    first = random_network(0, [2, 20, 20, 2])
    second, region, tried = perturbed(first, 0.3), [box([-1, -1], 1)], []
    linked = difference(
        first, second, {k: NeuronLinks(k, np.arange(20), np.arange(20)[::-1]) for k in range(2)}
    )
    search, allowance = (
        RangeTightening(difference(first, second, {}), region, np.zeros((1, 2)), None, [linked]),
        branches(500),
    )
    solve = allowance.solve
    allowance.solve = lambda network, *rest: tried.append(network) or solve(network, *rest)
    search.start(allowance)
    for _ in range(3):
        search.step(allowance)
    assert len(tried) == 3 and linked not in tried


def test_a_reordered_copy_is_proved_the_same():
    first = random_network(0, [8, 20, 20, 2])
    (w0, w1, w2), (b0, b1, b2) = parameters(first)
    second = Network.dense([w0[::-1], w1[:, ::-1], w2], [b0[::-1], b1, b2])
    assert distance(first, second, [box(-np.ones(8), 1)], branches(20)).proved < 1e-6


@pytest.mark.parametrize("count", [3, 20])
def test_around_inputs_every_ball_counts_and_nothing_between_them(count):
    flat, centres = Network.dense([[[0]]], [[0]]), np.linspace(0, 1, count)[:, None]
    for at, expected in ((1 - 2**-8, 1), (2**-5, 0)):
        found = compare(flat, spike(at, 2**-18), inputs=centres, epsilon=0.01, tolerance=0.01)
        assert expected - 0.01 <= found.observed <= expected <= found.proved <= expected + 0.01


@pytest.mark.parametrize("log", [False, True])
def test_softmax_is_compared_after_it_and_ignores_a_shift(log):
    plain = random_network(0, [1, 6, 3])
    weights, biases = parameters(perturbed(plain, 0.05))
    shifted = Network.dense(weights, [biases[0], biases[1] + 100])
    first, second = (replace(network, softmax=((0, 1, 2),), log_softmax=log) for network in (plain, shifted))
    grid = np.linspace(-1, 1, 4001)
    sampled, found = (
        np.abs(first(grid) - second(grid)).max(),
        distance(first, second, [box(-1, 1)], Allowance()),
    )
    assert found.observed == pytest.approx(sampled, rel=1e-3)
    assert sampled <= found.proved < 5 * sampled


def test_probabilities_are_observed_to_differ_at_least_as_much_as_on_samples():
    """They differ most along thin borders between decisions, where the logits' difference is ordinary."""
    weights, biases = parameters(random_network(3, [4, 20, 3]))
    steep = Network.dense([weights[0], 40 * weights[1]], biases)
    first, second = (replace(net, softmax=((0, 1, 2),)) for net in (steep, perturbed(steep, 0.01)))
    points = np.random.default_rng(0).uniform(-1, 1, (100_000, 4))
    found = distance(first, second, [box(-np.ones(4), 1)], branches(10))
    assert np.abs(first(points) - second(points)).max() <= found.observed <= found.proved


@pytest.mark.parametrize(
    ("region", "truth"),
    [
        ([box([0, 0], [1, 1])], 0.9),
        ([box([0, 0], [1, 1]), box([0.2, 0.5], [2, 1]), box([0.35, 7], [0.35, 8])], 1.4 / 1.5),
        (Balls(np.array([[0.3, 0], [5, 5]]), 0.2, ValidRange(-9, 9)), 0.875),
    ],
)
def test_proved_agreement_approaches_the_truth_from_below(region, truth):
    found = agreement(threshold(0.3, 2), threshold(0.4, 2), region, ARGMAX, branches(80))
    assert truth - 0.01 < found.proved <= truth
    (only,) = found.disagreements
    assert (only.first, only.second) == (0, 1)
    assert 0.3 <= only.lower[0] <= only.example[0] <= only.upper[0] <= 0.4


def test_agreement_is_not_proved_where_samples_miss_a_difference():
    (first, last), (biases, _) = parameters(spike(0.375, 2**-20))
    peak = Network.dense([first, [last[0], [0, 0, 0]]], [biases, [0, 0.5]])
    found = agreement(peak, threshold(2), [box(0, 1)], ARGMAX, branches(200))
    assert found.sampled.value == 1 and 0.99 < found.proved <= 1 - 2**-20
    assert found.disagreements[0].example[0] == pytest.approx(0.375, abs=2**-20)


@pytest.mark.parametrize(
    ("second", "settings", "message"),
    [
        (threshold(0, 2), {"domain": box(0, 1)}, "second has 2 inputs"),
        (replace(threshold(0), softmax=((0, 1),)), {"domain": box(0, 1)}, "Softmax"),
        (threshold(0), {}, "say where"),
        (threshold(0), {"domain": box(0, 1), "inputs": [[0]]}, "--epsilon"),
    ],
)
def test_bad_input(second, settings, message):
    with pytest.raises(InputError, match=message):
        compare(threshold(0), second, **settings)


def test_a_decision_across_two_softmaxes_is_refused():
    """The largest logit is then not the largest output."""
    network = replace(random_network(0, [1, 4]), softmax=((0, 1), (2, 3)))
    with pytest.raises(InputError, match="different Softmaxes"):
        compare(network, network, box(0, 1), decision="argmax")


def test_command(tmp_path):
    a, b = write_chain(tmp_path / "a.onnx", *DIFFERENCE), write_chain(tmp_path / "b.onnx", *SUM)
    arguments = ("compare", a, b, "--domain", write_property(tmp_path / "domain.vnnlib", "(<= X_0 1)"))
    record = json.loads(cli(*arguments, "--json").stdout)
    assert record["observed"] == 2 <= record["proved"] < 2.001
    assert record["inputs"] == [1, 1] and record["agreement"] is None
    assert "proved    at least" in cli(*arguments, "--decision", "argmax", "--timeout", 0.2).stdout


@pytest.mark.parametrize("region", ["--domain", "--inputs"])
def test_abstract_reports_the_distance_of_its_file(tmp_path, region):
    net, out, points = tmp_path / "net.onnx", tmp_path / "out.onnx", tmp_path / "points.npy"
    save_network(random_network(0, [1, 12, 12, 2]), net)
    np.save(points, np.linspace(0, 1, 50)[:, None])
    given = (
        points if region == "--inputs" else write_property(tmp_path / "d.vnnlib", "(<= X_0 1)", box=[(0, 1)])
    )
    arguments = ("abstract", net, "-o", out, region, given, "--neurons", 4, "--method", "variance")
    found = json.loads(cli(*arguments, "--distance-timeout", 60, "--json").stdout)["distance"]
    first, second = load_network(net).network, load_network(out).network
    corners = np.concatenate([kinks(first, 0, 1), kinks(second, 0, 1)])
    assert found["observed"] - 1e-12 <= np.abs(first(corners) - second(corners)).max() <= found["proved"]
    assert found["proved"] < 1.001 * found["observed"]
    assert "anywhere in" in cli(*arguments).stdout
    assert "anywhere in" not in cli(*arguments, "--distance-timeout", 0).stdout
