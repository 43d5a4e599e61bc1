import numpy as np
import pytest
from analysis_oracles import kinks, parameters, perturbed, random_network, spike
from command_files import DIFFERENCE, cli, write_property

from preshrunk import Network, Verdict, box, outputs_within, save_network, verify
from preshrunk.abstraction.enclosure import Twins, enclose
from preshrunk.analysis.extremes import extremes
from preshrunk.model.activations import Relu, Sigmoid, Tanh


def doubled(network, noise):
    """Each hidden neuron has a copy, three times as large, and then every weight is disturbed."""
    weights, biases = parameters(network)
    for k in range(len(weights) - 1):
        weights[k], biases[k] = np.vstack([weights[k], 3 * weights[k]]), np.hstack([biases[k], 3 * biases[k]])
        weights[k + 1] = np.hstack([weights[k + 1] / 2, weights[k + 1] / 6])
    return perturbed(Network.dense(weights, biases), noise)


@pytest.mark.parametrize("activation", [Relu(), Relu(0.1), Relu(2), Sigmoid(), Tanh()])
@pytest.mark.parametrize("seed", range(3))
def test_any_twins_enclose_the_original(activation, seed):
    network, random = random_network(seed, [2, 4, 4, 2], activation), np.random.default_rng(seed)
    factors = np.array([1, 1, 1, random.uniform(0.5, 2) if isinstance(activation, Relu) else 1])
    twins = {k: Twins(np.array([0, 1, 2, random.integers(3)]), factors) for k in range(2)}
    small = enclose(
        network, twins, lambda errors: extremes(errors, [box([-1, -1], 1)], max_branches=0).proved
    )
    assert small.network.hidden_neurons == 6
    for point in ([-1, -1], [-1, 1], [1, -1], [1, 1]):
        lower, upper = extremes(small.network, [box(point, point)], max_branches=0).proved
        assert (
            (lower <= network(point)).all() and (network(point) <= upper).all() and np.isfinite(upper).all()
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("margin", [-0.01, 1e-4, 1])
def test_the_verdict_is_the_originals(seed, margin):
    network = doubled(random_network(seed, [1, 10, 10, 1]), 1e-3)
    exact = network(kinks(network, -1, 1))
    query = outputs_within(box(-1, 1), outputs=1, upper=exact.max() + margin * np.ptp(exact))
    answer = verify(network, query, via_abstraction=True, threads=1)
    assert answer.verdict is (Verdict.UNSAT if margin > 0 else Verdict.SAT)
    assert margin < 1 or "through an abstraction" in answer.notes[-1]


def test_a_spurious_counterexample_restores_the_twin_that_is_to_blame():
    """The errors of neuron 1 hide the margin. The exact copies of neuron 2 stay merged."""
    weights = [[[1], [1], [-1], [-1], [-1], [-1]], [[100, -100, 1, 1, 1, 1]]]
    network = Network.dense(weights, [[0, 0.005, 2, 2, 2, 2], [0]])
    answer = verify(network, outputs_within(box(0.5, 1), outputs=1, upper=5.6), via_abstraction=True)
    assert answer.verdict is Verdict.UNSAT and "3 of its 6 hidden neurons, in round 2" in answer.notes[-1]


def test_twins_that_differ_only_between_the_samples_still_count():
    (first, last), (biases, _) = parameters(spike(0.375, 2**-16))
    weights = [[[1], *first], [[1, 0, 0, 0]] * 3 + [[1, *last[0]]], [[-1, 0, 0, 1]]]
    network = Network.dense(weights, [[0, *biases], np.zeros(4), [0]])
    answer = verify(network, outputs_within(box(0, 1), outputs=1, upper=0.5), via_abstraction=True)
    assert answer.verdict is Verdict.SAT and answer.counterexample.outputs[0] > 0.5
    assert "Too few" not in answer.notes[-1]


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize(("unsafe", "verdict"), [("(>= Y_0 1.1)", "unsat"), ("(>= Y_0 0.9)", "sat")])
def test_command(tmp_path, unsafe, verdict, arithmetic):
    net, spec = tmp_path / "net.onnx", write_property(tmp_path / "p.vnnlib", unsafe)
    save_network(doubled(Network.dense(*DIFFERENCE), 0), net)
    result = cli("verify", net, spec, "--via-abstraction", "--arithmetic", arithmetic)
    assert result.stdout.split()[0] == verdict and "through an abstraction" in result.stderr
