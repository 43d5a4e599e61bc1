import json
import math
from dataclasses import replace

import numpy as np
import pytest
from command_files import DIFFERENCE, SUM, cli, property_text, write_chain, write_property, write_standard
from scipy.stats import binom

from preshrunk import InputError, Network, box, estimate, outputs_within
from preshrunk.analysis import estimation
from preshrunk.formats.vnnlib.reader import parse_query


def corner(inputs, side):
    """The sum of the inputs is below `side` on a simplex of the unit cube, whose volume is known."""
    query = outputs_within(box(np.zeros(inputs), 1), outputs=1, lower=side)
    return Network.dense([np.ones((1, inputs))], [[0]]), query, side**inputs / math.factorial(inputs)


def share_of(unsafe, network=None):
    query = parse_query(property_text(unsafe), "test")
    return estimate(network or Network.dense(*SUM), query, samples=20_000, confidence=0.999)


def assert_covers(results, truth, confidence):
    """It fails one time in 1,000 for an interval that covers exactly as often as it says."""
    assert sum(r.low <= truth <= r.high for r in results) >= binom.ppf(0.001, len(results), confidence)


def test_the_sampling_interval_covers():
    network, query, truth = corner(2, 0.8)
    results = [estimate(network, query, samples=1000, confidence=0.9, seed=seed) for seed in range(300)]
    assert_covers(results, truth, 0.9)
    assert max(r.high - r.low for r in results) < 0.06


def test_the_splitting_interval_covers(monkeypatch):
    monkeypatch.setattr(estimation, "_RUNS", 8)
    monkeypatch.setattr(estimation, "_MOVES", 4)
    network, query, truth = corner(3, 0.05)
    results = [estimate(network, query, samples=100, confidence=0.9, seed=seed) for seed in range(40)]
    assert {r.method for r in results} == {"splitting"}
    assert_covers(results, truth, 0.9)
    assert np.mean([r.share for r in results]) == pytest.approx(truth, rel=0.1)


def test_a_share_far_below_any_sample():
    network, query, truth = corner(6, 0.02)
    found = estimate(network, query, samples=1000, confidence=0.999)
    assert found.violations == 0 and truth / 3 < found.low <= truth <= found.high
    assert found.share < 3 * truth < 1e-12
    assert (
        sum(found.example.inputs) == pytest.approx(found.example.outputs[0])
        and found.example.outputs[0] < 0.02
    )


@pytest.mark.parametrize(
    ("unsafe", "truth"),
    [
        ("(or (>= Y_1 0.5) (>= Y_1 0.75))", 0.5),
        ("(or (and (<= X_0 0.6) (>= Y_1 0.5)) (and (>= X_0 0.4) (<= X_0 0.8) (>= Y_1 0.55)))", 0.3 / 0.8),
        ("(and (<= (+ X_0 X_1) 1) (>= Y_1 0.5))", 0.25),
        ("(and (<= (+ X_0 X_1) 1) (>= Y_1 0.999))", 1e-6),
        ("(or (and (<= X_0 0.25) (<= Y_0 0.001)) (and (>= X_0 0.75) (>= Y_0 1.998)))", 5e-6),
        ("(and (== X_0 X_1) (>= Y_0 1.5))", 0.25),
        ("(and (== X_1 0) (>= Y_0 0.9))", 0.1),
    ],
)
def test_overlaps_count_once_and_input_constraints_shape_the_region(unsafe, truth):
    found = share_of(unsafe)
    assert 0.6 * truth < found.low <= truth <= found.high
    assert found.share < 1.6 * truth


def test_strictness_matters_on_a_plateau():
    network = Network.dense(*DIFFERENCE)
    assert share_of("(<= Y_1 0)", network).share == pytest.approx(0.5, abs=0.02)
    none = share_of("(< Y_1 0)", network)
    assert (none.share, none.low, none.example) == (0, 0, None)
    assert none.high == pytest.approx(1 - 0.0005 ** (1 / 20_000))


def test_any_condition_on_a_softmax_can_be_sampled():
    network = replace(Network.dense([[[1, 0], [0, 0], [0, 0]]], [[0, 0, 0]]), softmax=((0, 1, 2),))
    found = estimate(network, outputs_within(box([0, 0], 1), outputs=3, upper=0.5), samples=20_000)
    assert found.share == pytest.approx(1 - math.log(2), abs=0.015)


def test_two_networks_with_tied_inputs(tmp_path):
    spec = write_standard(tmp_path / "two.vnnlib", "(>= (- Q[0,0] P[0,0]) 1.0)", second="")
    found = estimate({"f": Network.dense(*DIFFERENCE), "g": Network.dense(*SUM)}, spec, samples=20_000)
    assert found.share == pytest.approx(0.25, abs=0.015)
    assert found.example.inputs[:2] == found.example.inputs[2:]
    files = {"f": write_chain(tmp_path / "f.onnx", *DIFFERENCE), "g": write_chain(tmp_path / "g.onnx", *SUM)}
    named = [f"--network={name}={path}" for name, path in files.items()]
    assert (
        json.loads(cli("estimate", spec, *named, "--samples", 20_000, "--json").stdout)["share"]
        == found.share
    )


@pytest.mark.parametrize(
    ("unsafe", "message"), [("(and (== (+ X_0 X_1) 1) (>= Y_0 0))", "no volume"), ("(>= X_0 2)", "no region")]
)
def test_a_region_that_cannot_be_sampled_is_refused(unsafe, message):
    with pytest.raises(InputError, match=message):
        share_of(unsafe)


@pytest.mark.parametrize(("unsafe", "violated"), [("(>= Y_0 0.5)", True), ("(>= Y_0 1.5)", False)])
def test_command_never_claims_a_proof(tmp_path, unsafe, violated):
    net, spec = write_chain(tmp_path / "net.onnx", *DIFFERENCE), write_property(tmp_path / "p.vnnlib", unsafe)
    text, record = (cli("estimate", net, spec, "--samples", 2000, *more).output for more in ([], ["--json"]))
    assert (json.loads(record)["low"] > 0.2) == violated
    assert not any(word in text + record for word in ("prove", "holds", "unsat"))
