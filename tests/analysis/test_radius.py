import json
from fractions import Fraction

import numpy as np
import pytest
from analysis_oracles import random_network
from command_files import cli, run_file, write_chain
from hypothesis import given
from hypothesis import strategies as st

from preshrunk import InputError, Network, box, radius
from preshrunk.analysis.robustness import robustness
from preshrunk.data.regions import ValidRange
from preshrunk.formats.samples import Samples

LEAD = ([[[1, 1], [0, 0]]], [[0, 1]])
"""Output 0 wins where X_0 + X_1 > 1."""


@pytest.mark.parametrize("decision", ["argmax", "argmin"])
def test_radii_bracket_those_of_a_linear_classifier(decision):
    network = random_network(0, [5, 4])
    inputs, weight = np.random.default_rng(0).normal(size=(4, 5)), network.layers[0].terms[0].map.weight
    found = radius(network, inputs, decision=decision)
    for point, each in zip(inputs, found.radii, strict=True):
        scores = network(point)[0] * (1 if decision == "argmax" else -1)
        best = scores.argmax()
        exact = min(
            (scores[best] - scores[j]) / np.abs(weight[best] - weight[j]).sum() for j in range(4) if j != best
        )
        assert each.label == best
        assert 0.989 * each.broken <= each.proved < exact <= each.broken * (1 + 1e-12)
        assert np.abs(each.counterexample - point).max() == pytest.approx(each.broken)


def test_moves_keep_to_the_valid_range():
    network, point = Network.dense(*LEAD), [0.9, 0.7]
    assert radius(network, point).radii[0].broken == pytest.approx(0.3, rel=0.011)
    for limits in ({"valid_range": ([0.8, 0], 1)}, {"domain": box([0.8, 0], 1)}):
        each = radius(network, point, **limits).radii[0]
        assert each.proved < 0.5 <= each.broken < 0.51 and each.counterexample[0] >= 0.8
    everywhere = radius(network, point, valid_range=(0.6, 1)).radii[0]
    assert everywhere.broken is None and everywhere.proved == pytest.approx(0.3)


def test_only_plain_images_get_a_range_by_default():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 100))
    assert ValidRange.of((pixels / 255).astype(np.float32).astype(float)).limits == [0, 1]
    assert ValidRange.of(pixels.astype(float)).limits == [0, 255]
    for other in (np.random.default_rng(0).random((3, 100)), pixels[:, :5] / 255, pixels / 255 - 0.5):
        assert ValidRange.of(other).limits == [-np.inf, np.inf]


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.floats(0, 1))
def test_the_quick_box_holds_the_exact_one(centre, epsilon, room):
    valid, point = ValidRange(centre - room, centre + room), np.array([centre])
    (lower, upper), exact = valid.outer(point, epsilon), valid.around(point, epsilon)
    assert Fraction(lower[0]) <= exact.lower[0] and exact.upper[0] <= Fraction(upper[0])


def test_a_tie_at_the_very_edge_is_not_proved():
    """In floats 0.8 - 0.3 is above 0.5, but the decimals give exactly 0.5."""
    assert radius(Network.dense(*LEAD), [0.8, 0.8], epsilon=0.3).radii[0].proved is None


def test_rounding_to_float32_does_not_take_an_input_out_of_range():
    found = radius(Network.dense(*LEAD), np.float32([0.1, 0.1]), valid_range=(0, 0.1), epsilon=1)
    assert found.proved_share == 1


def test_share_counts_misclassified_inputs_as_broken():
    samples = Samples(np.array([[1, 1], [0.6, 0.6], [0, 0], [0, 0], [0.5, 0.5]]), np.array([0, 0, 1, 0, 0]))
    found = robustness(Network.dense(*LEAD), samples, 0.25, max_branches_each=10, threads=1)
    assert [each.proved for each in found.radii] == [0.25, None, 0.25, None, None]
    assert found.radii[3].broken == 0
    assert (found.proved_share, found.broken_share, found.accuracy) == (0.4, 0.6, 0.8)


def test_inputs_that_get_no_time_are_unsettled():
    found = radius(Network.dense(*LEAD), [[1, 1]] * 3, epsilon=0.1, timeout=1e-9)
    assert found.proved_share == found.broken_share == 0


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ([[2, 0]], {"valid_range": (0, 1)}, "value 0 of input 0 is 2"),
        ([[0, 0]], {"valid_range": (1, 0)}, "empty"),
        ([[0, 0]], {"valid_range": ([0, 0, 0], 1)}, "1 or 2 numbers"),
        ([[0, 0]], {"epsilon": float("nan")}, "epsilon"),
        (Samples(np.zeros((1, 2)), np.array([2])), {}, "labels"),
    ],
)
def test_bad_input(inputs, settings, message):
    with pytest.raises(InputError, match=message):
        radius(Network.dense(*LEAD), inputs, **settings)


def test_command_replays_counterexamples_on_the_file(tmp_path):
    net, inputs = write_chain(tmp_path / "net.onnx", *LEAD, softmax=True), tmp_path / "inputs.npz"
    np.savez(inputs, x=np.float32([[1, 1], [0.75, 0.5], [0, 0]]), y=[0, 0, 0])
    arguments = ("radius", net, "--inputs", inputs, "--valid-range", "0,1")
    record = json.loads(cli(*arguments, "--epsilon", 0.25, "--first", 2, "--json").stdout)
    assert (record["proved_share"], record["valid_range"]) == (0.5, [0, 1])
    ours, rival = run_file(net, record["radii"][1]["counterexample"])
    assert rival >= ours
    assert "taken for 1" in cli(*arguments).stdout
    assert "66.7%" in cli(*arguments, "--epsilon", 0.25).stdout
