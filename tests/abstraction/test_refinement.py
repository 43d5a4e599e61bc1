from types import SimpleNamespace

import numpy as np
import pytest
from abstraction_networks import chain, pooling, samples

from preshrunk import InputError, Network, Verdict, abstract, box, outputs_within, refine, verify
from preshrunk.abstraction.names import STRATEGIES

every_strategy = pytest.mark.parametrize("by", STRATEGIES)

# On the fitted inputs only neuron 0 wakes. At the counterexample neuron 1 is the most active, but neuron 2
# moves the output most.
SLEEPERS = Network.dense([[[1], [-9], [-1], [-0.1]], [[1, 0.01, 1, 1]]], [np.zeros(4), [0]])
AWAKE = np.linspace(0.1, 1, 20)[:, None]


@pytest.mark.parametrize(
    ("by", "kept"), [("difference", (0, 1)), ("gradient", (0, 2)), ("look-ahead", (0, 2))]
)
def test_each_strategy_restores_the_neuron_that_it_should(by, kept):
    first = abstract(SLEEPERS, inputs=AWAKE, neurons=1, method="greedy-pruning")
    refined = refine(first, [-1.0], by=by)
    assert (first.kept, refined.kept, refined.restored) == (((0,),), (kept,), 1)


def test_look_ahead_sees_an_overshoot_that_the_gradient_misses():
    network = Network.dense([[[1], [-1], [-1], [-1]], [[1, 5, -5, 1]]], [np.zeros(4), [0]])
    first = abstract(network, inputs=AWAKE, neurons=1, method="greedy-pruning")
    assert refine(first, [-1.0], by="gradient").kept == ((0, 1),)
    assert refine(first, [-1.0], by="look-ahead").kept == ((0, 3),)


@every_strategy
def test_restoring_every_channel_gives_the_original(by, tmp_path):
    network = pooling(tmp_path)
    inputs = samples(network, 4)
    first = abstract(network, inputs=inputs, reduce=0.7, method="variance")
    assert refine(first, inputs, neurons=99, by=by).network(inputs) == pytest.approx(network(inputs))


@every_strategy
@pytest.mark.parametrize("method", ["refit", "greedy-pruning", "bisimulation"])
def test_the_loop_ends_in_agreement(method, by):
    network = chain([4, 12, 12, 3], seed=2)
    hard = samples(network, 40, seed=3)
    result = abstract(
        network,
        inputs=samples(network),
        neurons=2,
        method=method,
        decision="argmax",
        agree_on=hard,
        refine_by=by,
    )
    assert np.array_equal(result.network(hard).argmax(axis=1), network(hard).argmax(axis=1))
    assert result.restored == result.network.hidden_neurons - 2 > 0
    assert result.failure is None


def test_values_agree_to_within_the_tolerance():
    network = chain([4, 20, 20, 1])
    hard = samples(network, 40, seed=3)
    result = abstract(network, inputs=samples(network), neurons=2, agree_on=hard, agree_within=0.1)
    assert np.abs(result.network(hard) - network(hard)).max() <= 0.1
    assert result.network.hidden_neurons < 40


@pytest.mark.parametrize("method", ["refit", "greedy-pruning"])
def test_the_loop_ends_in_a_proof_of_the_written_file(method, tmp_path):
    spec = outputs_within(box(-1, -0.5), outputs=1, lower=0.4)
    result = abstract(
        SLEEPERS, tmp_path / "out.onnx", inputs=AWAKE, neurons=1, method=method, properties=spec
    )
    assert result.restored == 1
    assert result.properties[0][1].verdict is verify(result.path, spec).verdict is Verdict.UNSAT


def test_a_property_that_the_original_violates_writes_nothing(tmp_path):
    spec = outputs_within(box(-1, -0.5), outputs=1, lower=0.9)
    result = abstract(SLEEPERS, tmp_path / "out.onnx", inputs=AWAKE, neurons=1, properties=[spec])
    assert "the original itself violates" in result.failure
    assert result.path is None
    assert not list(tmp_path.iterdir())


def test_running_out_of_time_writes_nothing(tmp_path):
    result = abstract(
        SLEEPERS,
        tmp_path / "out.onnx",
        inputs=AWAKE,
        neurons=1,
        agree_on=[-1.0],
        agree_within=0.01,
        timeout=1e-9,
    )
    assert "the time ran out" in result.failure
    assert not list(tmp_path.iterdir())


def test_exact_removal_has_nothing_to_restore():
    with pytest.raises(InputError, match="no neurons to restore"):
        refine(abstract(SLEEPERS, domain=box(0, 1), method="exact"), [-1.0])


def test_compiling_the_verifier_does_not_use_up_the_time(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def compile_for_a_day(*_):
        clock.now = 86_400.0

    monkeypatch.setattr("preshrunk.model.deadline.time", clock)
    monkeypatch.setattr("preshrunk.verifier.methods.BranchAndBound.prepare", compile_for_a_day)
    spec = outputs_within(box(-1, -0.5), outputs=1, lower=0.4)
    result = abstract(SLEEPERS, inputs=AWAKE, neurons=1, properties=[spec], timeout=3600)
    assert clock.now and result.restored
    assert result.failure is None
