"""Smooth layers, attention, recurrence, logic and indexing, against onnxruntime."""

from fractions import Fraction

import numpy as np
import pytest
from float32_runtime import encloses
from modern_graphs import GRAPHS, SHAPE, normal
from onnx_graphs import Graph, run

import preshrunk
from preshrunk.formats.networks import load_network, save_network
from preshrunk.model.properties import box
from preshrunk.model.query import Box


@pytest.mark.parametrize("name", GRAPHS)
def test_it_is_read_written_and_enclosed_as_onnxruntime_runs_it(name, tmp_path):
    g = Graph(23, x=SHAPE)
    path = g.save(tmp_path, GRAPHS[name](g))
    file, inputs = load_network(path), normal(6, 24).astype(np.float32)
    expected = run(path.read_bytes(), file.network, inputs)
    close = pytest.approx(expected, abs=2e-5 * max(1, float(np.abs(expected).max())))
    assert file.notes == ()
    assert file.network(inputs) == close
    assert encloses(file.in_float32.network, inputs, expected)

    fitted = file.fitted([Box((Fraction(-1),) * 24, tuple(Fraction(k - 9, 10) for k in range(24)))])
    assert fitted.network(inputs) == close
    if name != "finite mask":  # float32 cannot hold that sum
        save_network(file.network, tmp_path / "copy.onnx")
        assert load_network(tmp_path / "copy.onnx").run(inputs) == pytest.approx(expected, abs=1e-3, rel=1e-3)


def test_a_large_broadcast_is_a_layer_except_for_the_certificates_of_the_first_release(tmp_path):
    g = Graph(x=[1, 100])
    knots = g.Relu(g.Sub(g.Unsqueeze(g.MatMul("x", normal(100, 100)), [2]), normal(30)))
    file = load_network(g.save(tmp_path, g.MatMul(knots, normal(30))))
    earlier = file.as_first_released().network
    assert earlier.layers[0].terms[0].map.weight.shape == (3000, 100)
    assert file.network.multiply_adds < earlier.multiply_adds / 10
    assert file.network(normal(2, 100)) == pytest.approx(earlier(normal(2, 100)))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_loose_limit_is_proved_and_checked_and_one_that_a_run_passes_is_not(name, tmp_path):
    g, centre, certificate = Graph(23, x=SHAPE), normal(24).astype(np.float32), tmp_path / "proof.cert"
    result = g.Flatten(GRAPHS[name](g), axis=0)
    size = load_network(g.save(tmp_path, result)).network.output_size
    file = load_network(g.save(tmp_path, g.MatMul(result, normal(size, 1))))
    sampled, region = file.run(centre + 0.009 * np.sign(normal(200, 24))), box(centre - 0.01, centre + 0.01)
    for limit, verdict in (
        (sampled.max() - 1e-4, "sat"),
        (sampled.max() + 2 * np.ptp(sampled) + 0.1, "unsat"),
    ):
        query = preshrunk.outputs_within(region, outputs=1, upper=float(limit))
        arithmetic = "real" if len(name) % 2 else "float32"
        answer = preshrunk.verify(
            file, query, certificate=certificate, arithmetic=arithmetic, threads=1, timeout=60
        )
        assert answer.verdict == verdict
        assert preshrunk.check(file, query, certificate)


EVERY_SIZE = np.concatenate([np.linspace(0, 20, 50_001)[1:], np.geomspace(1e-30, 80, 5000)])


@pytest.mark.parametrize(
    "name",
    [
        "Exp",
        "Log",
        "Sqrt",
        "Reciprocal",
        "Tan",
        "Atan",
        "Erf",
        "Softplus",
        "Elu",
        "Gelu",
        "gelu by tanh",
        "Mish",
    ],
)
def test_onnxruntime_meets_what_is_assumed_of_each_function(name, tmp_path):
    g = Graph(23, x=["n", 1])
    file = load_network(g.save(tmp_path, getattr(g, name)("x") if name.istitle() else GRAPHS[name](g)))
    x = np.concatenate([EVERY_SIZE, EVERY_SIZE if name in ("Log", "Sqrt") else -EVERY_SIZE])[:, None]
    x = x[np.abs(x[:, 0]) > 1e-11 * (name in ("Log", "Sqrt", "Reciprocal"))].astype(np.float32)
    assert encloses(file.in_float32.network, x, file.run(x))


@pytest.mark.parametrize("name", ["layer norm", "instance norm", "softmax inside"])
def test_far_from_zero_onnxruntime_stays_within_the_radii(name, tmp_path):
    g = Graph(23, x=SHAPE)
    file, x = load_network(g.save(tmp_path, GRAPHS[name](g))), (normal(300, 24) * 8 + 30).astype(np.float32)
    assert encloses(file.in_float32.network, x, file.run(x))
