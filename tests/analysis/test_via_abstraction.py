import numpy as np
import pytest
from analysis_oracles import kinks, parameters, random_network, spike
from command_files import DIFFERENCE, cli, write_chain, write_property

from preshrunk import Network, Verdict, box, outputs_within, verify
from preshrunk.abstraction.enclosure import Removal, enclose
from preshrunk.analysis.extremes import extremes


@pytest.mark.parametrize("seed", range(4))
def test_any_coefficients_enclose_the_original(seed):
    network, region, random = random_network(seed, [1, 8, 8, 2]), [box(-1, 1)], np.random.default_rng(seed)
    removals = {
        k: Removal(np.sort(random.permutation(8)[:3]), random.normal(size=(8, 3)) / 4) for k in range(2)
    }
    small = enclose(network, removals, lambda errors: extremes(errors, region, threads=1).proved)
    lower, upper = extremes(small, region, max_branches=30, threads=1).proved
    exact = network(kinks(network, -1, 1))
    assert small.hidden_neurons == 6
    assert (lower <= exact).all() and (exact <= upper).all() and np.isfinite(upper).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("margin", [-0.01, 0.01, 1])
def test_the_verdict_is_the_originals(seed, margin):
    network = random_network(seed, [1, 20, 20, 1])
    exact = network(kinks(network, -1, 1))
    query = outputs_within(box(-1, 1), outputs=1, upper=exact.max() + margin * np.ptp(exact))
    answer = verify(network, query, via_abstraction=True, threads=1)
    assert answer.verdict is (Verdict.UNSAT if margin > 0 else Verdict.SAT)
    assert margin < 1 or "through an abstraction" in answer.notes[-1]


def test_neurons_that_are_silent_on_the_samples_still_count():
    (first, last), (biases, _) = parameters(spike(1 - 2**-15, 2**-16))
    network = Network.dense([[[1], *first], [[0.1, *last[0]]]], [[0, *biases], [0]])
    answer = verify(network, outputs_within(box(0, 1), outputs=1, upper=0.5), via_abstraction=True)
    assert answer.verdict is Verdict.SAT and answer.counterexample.outputs[0] > 0.5


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize(("unsafe", "verdict"), [("(>= Y_0 1.1)", "unsat"), ("(>= Y_0 0.9)", "sat")])
def test_command(tmp_path, unsafe, verdict, arithmetic):
    net, spec = write_chain(tmp_path / "net.onnx", *DIFFERENCE), write_property(tmp_path / "p.vnnlib", unsafe)
    result = cli("verify", net, spec, "--via-abstraction", "--arithmetic", arithmetic)
    assert result.stdout.split()[0] == verdict and "abstraction" in result.stderr
