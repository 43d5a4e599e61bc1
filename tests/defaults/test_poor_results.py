"""A poor result never looks like a good one."""

import numpy as np
import onnxruntime
import pytest
from command_files import write_chain, write_property
from onnx_graphs import Graph

import preshrunk

SQUARE = preshrunk.box([-1, -1], [1, 1])


def outputs_of(path, rows):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: rows.astype(np.float32)})[0]


def shrink(net, *specs, **options):
    settings = {"domain": SQUARE, "hidden": [8], "distance_timeout": 0, "training_steps": 400} | options
    return preshrunk.shrink(net, list(specs), net.parent / "out", **settings)


def test_probabilities_stay_probabilities(tmp_path):
    random, graph = np.random.default_rng(0), Graph(x=["n", 2])
    hidden = graph.Relu(graph.MatMul("x", random.normal(size=(2, 20))))
    chance = graph.Sigmoid(graph.MatMul(hidden, 5 * random.normal(size=(20, 1))))
    net = graph.save(tmp_path, graph.Concat(graph.Sub(1.0, chance), chance, axis=1))
    in_range = write_property(tmp_path / "p.vnnlib", "(or (< Y_1 0) (> Y_1 1))", [(-1, 1)] * 2)
    assert shrink(net, in_range, decision="argmax").outcome == "proved"
    outputs = outputs_of(tmp_path / "out/model.onnx", random.uniform(-30, 30, (5000, 2)))
    assert (outputs.min(), outputs.max()) == pytest.approx((0, 1), abs=0.01)
    assert ((outputs >= 0) & (outputs <= 1)).all()
    assert outputs.sum(axis=1) == pytest.approx(1, abs=1e-6)


def test_a_repair_goes_to_the_nearest_safe_side_and_says_how_far(tmp_path):
    """The output is 100 (x + 1). In the region it is near 150, and 0 to 156 is forbidden."""
    net = write_chain(tmp_path / "net.onnx", [[[1, 0], [0, 1]], [[100, 0]]], [[1, 1], [0]])
    spec = write_property(tmp_path / "p.vnnlib", "(and (>= Y_0 0) (<= Y_0 156))", [(0.49, 0.51), (0, 0.1)], 1)
    result = shrink(net, spec)
    rows = np.random.default_rng(0).uniform([0.49, 0], [0.51, 0.1], (2000, 2))
    after = outputs_of(tmp_path / "out/model.onnx", rows)
    assert 156 < after.min() <= after.max() < 175
    change = result.properties[0].largest_change.size
    assert change == pytest.approx(np.abs(after - outputs_of(net, rows)).max(), rel=0.1)
    assert f"{change:.3g}" in result.summary


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_holds_a_needle_that_the_margin_does_not_lead_to(tmp_path, seed):
    """A slope leads to a tiny violating corner. Far from it, a needle violates 10,000 times as much."""
    graph = Graph(x=["n", 2])
    ones = [[1.0], [1.0]]
    needle = graph.Relu(
        graph.Sub(4.0, graph.Mul(graph.MatMul(graph.Abs(graph.Sub("x", 0.25)), ones), 2000.0))
    )
    net = graph.save(tmp_path, graph.Max(needle, graph.Add(graph.MatMul("x", ones), 2e-5)))
    found = preshrunk.estimate(net, write_property(tmp_path / "p.vnnlib", "(>= Y_0 2)", outputs=1), seed=seed)
    assert found.low <= 2 * 0.001**2 <= found.high
