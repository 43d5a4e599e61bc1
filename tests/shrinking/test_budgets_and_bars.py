"""Sizes in parameters, decisions with heads or a threshold, and saying when a student is not good enough."""

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph

import preshrunk
from preshrunk.data.fidelity import Exceedance, compare_outputs
from preshrunk.data.original import Original
from preshrunk.model.decision import Decision
from preshrunk.shrinking.bars import Bars

SQUARE = preshrunk.box([-1, -1], [1, 1])
POINTS = np.random.default_rng(5).uniform(-1, 1, (4000, 2))


def wavy(x):
    return np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1])


def shrink(original, folder, outputs=1, **options):
    loose = preshrunk.outputs_within(SQUARE, outputs=outputs, upper=1e3)
    settings = {"domain": SQUARE, "training_steps": 400, "distance_timeout": 0, "calls": 40_000} | options
    return preshrunk.shrink(original, loose, folder / "out", **settings)


def test_parameters_are_a_size(tmp_path):
    result = shrink(lambda x: np.abs(x).sum(axis=1), tmp_path, parameters=90)
    stored = sum(np.prod(tensor.dims) for tensor in onnx.load(result.path).graph.initializer)
    assert 70 <= stored <= 90
    assert f"{stored} parameters" in result.summary
    with pytest.raises(preshrunk.InputError, match="one hidden neuron has 5"):
        shrink(wavy, tmp_path, parameters=4)


def test_a_network_with_products_is_counted_as_its_file_has_it(tmp_path):
    random, g = np.random.default_rng(0), Graph(x=[1, 4])
    hidden = "x"
    for reads in (4, 16):
        z = g.Gemm(hidden, random.normal(size=(reads, 16)))
        hidden = g.Mul(z, g.Sigmoid(z))
    size = preshrunk.load_network(g.save(tmp_path, g.Gemm(hidden, random.normal(size=(16, 1))))).size
    assert (size.hidden_neurons, size.parameters, size.multiply_adds) == (32, 336, 336)


@pytest.mark.parametrize(
    ("options", "outcome", "words"),
    [
        ({}, "no-replacement", "NO REPLACEMENT: its RMS error is"),
        ({"max_error": 0.5}, "error-missed", "ERROR TOO LARGE"),
        ({"max_error": 1.5}, "proved", "The small network"),
    ],
)
def test_a_poor_student_is_written_and_said_to_be_poor(tmp_path, options, outcome, words):
    result = shrink(wavy, tmp_path, hidden=[2], **options)
    assert (result.outcome, result.outcome.is_success) == (outcome, outcome == "proved")
    assert result.summary.startswith(words)
    assert (tmp_path / "out/model.onnx").exists()


def test_an_error_alone_finds_a_size(tmp_path):
    result = shrink(lambda x: x[:, 0] ** 2, tmp_path, max_error=0.2, training_steps=800)
    assert result.outcome == "proved"
    assert result.network.hidden_neurons <= 8
    assert np.std(result.network(POINTS).ravel() - POINTS[:, 0] ** 2) <= 0.2 * np.std(POINTS[:, 0] ** 2)


def test_the_default_bars():
    wanted = np.column_stack([POINTS[:, 0], np.full(len(POINTS), 0.9)])
    lost = compare_outputs(wanted, wanted + np.array([0, 0.07]), Decision("argmax"))
    assert lost.agreement.value > 0.95
    assert Bars().judge({"rows": lost})[0] == "no-replacement"
    assert Bars(min_agreement=0.95).judge({"rows": lost}) == (None, None)
    assert Bars(min_agreement=0.99).judge({"rows": lost})[0] == "agreement-missed"
    assert "TOO FEW ROWS" in Bars().judge({"rows": compare_outputs(wanted[:5], wanted[:5], None)})[1]


def test_what_a_disagreement_costs():
    wanted, got = np.array([[3.0, 1], [0, 1], [5, 4.5]]), np.array([[0.0, 1], [0, 1], [0, 1]])
    regret = compare_outputs(wanted, got, Decision("argmax")).regret
    assert (regret.mean, regret.largest, regret.usual_lead) == (1.25, 2, 1)


@pytest.mark.parametrize("size", [None, 0.9])
def test_the_bound_on_large_errors_holds_as_often_as_it_says(size):
    bounds = [Exceedance.of(errors, size) for errors in np.random.default_rng(0).random((1000, 300))]
    assert 0.935 <= np.mean([1 - bound.size <= bound.share for bound in bounds]) <= 0.985


def test_each_head_has_its_own_decision(tmp_path):
    def policy(x):
        return np.column_stack([x[:, 0], -x[:, 0], x[:, 1] + 9, 9 - x[:, 1], np.full(len(x), 9.5)])

    result = shrink(policy, tmp_path, 5, decision="argmax:2,3", hidden=[8], training_steps=800)
    wanted, got = policy(POINTS), result.network(POINTS)
    same = [wanted[:, head].argmax(axis=1) == got[:, head].argmax(axis=1) for head in (slice(2), slice(2, 5))]
    assert result.fidelity.agreement.value == pytest.approx(np.all(same, axis=0).mean(), abs=0.01)
    assert [kept.recall.value > 0.9 for kept in result.fidelity.recalls] == [True] * 5


def test_a_sigmoid_is_decided_at_a_half_unless_told_otherwise(tmp_path):
    g = Graph(x=["n", 2])
    original = Original(preshrunk.load_network(g.save(tmp_path, g.Sigmoid(g.MatMul("x", [[1.0], [1.0]])))))
    assert [original.decision(asked) for asked in (None, "threshold:0.9", "values")] == [
        "threshold:0.5",
        "threshold:0.9",
        None,
    ]
    assert Decision("threshold:0.5").of(np.array([[0.4], [0.5], [0.6]])).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "text", ["argmax:2,2", "argmax:1,4", "threshold:0.5", "threshold:nan", "best", "argmax:"]
)
def test_a_decision_that_does_not_fit_is_an_error(text):
    with pytest.raises(preshrunk.InputError):
        Decision(text).check(5)
