"""The radii of the float32 import against float32 runs."""

import numpy as np
import onnxruntime
import pytest
from float32_runtime import Runtime, encloses, enclosure
from onnx_graphs import Graph, is_exact, run, session
from random_graphs import RandomGraph

from preshrunk.formats.networks import load_network
from preshrunk.model.arithmetic import (
    LIBRARY_ERROR,
    LOG_SOFTMAX_ERROR,
    SOFTMAX_ABSOLUTE_ERROR,
    SOFTMAX_RELATIVE_ERROR,
)
from preshrunk.model.errors import InputError

ROUNDOFF = 2.0**-24


def imported(graph, folder, *outputs):
    return load_network(graph.save(folder, *outputs)).in_float32.network


def optimised(content, inputs):
    """With every fusion that onnxruntime has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(content, options)
    return np.array([np.concatenate([y.ravel() for y in session.run(None, {"x": x})]) for x in inputs])


@pytest.mark.parametrize("seed", range(100))
def test_radii_cover_onnxruntime_on_every_family_of_operators(seed, tmp_path):
    random = RandomGraph(seed)
    path = random.g.save(tmp_path, random.g.Identity(random.tensors[-1][0]))
    network = load_network(path).in_float32.network
    scales = np.array([1e-40, 1e-3, 1, 1, 1, 1e3, 1e9])[:, None]
    inputs = (random.normal(len(scales), network.input_size) * scales).astype(np.float32)
    assert encloses(network, inputs, run(path.read_bytes(), network, inputs))
    shaped = inputs.reshape(-1, *network.inputs[0].fixed_shape)
    assert encloses(network, inputs, optimised(path.read_bytes(), shaped))


@pytest.mark.parametrize("seed", range(40))
def test_radii_cover_every_order_fusion_and_flushing(seed, tmp_path):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 9))
    exponents = [[0], [-12, 0, 12], [-135, -70, -60, 0, 20]][seed % 3]

    def numbers(*shape):
        values = rng.choice([0, 1, -0.5, *rng.normal(size=9)], shape) * 2.0 ** rng.choice(exponents, shape)
        return values.astype(np.float32)

    weight, bias, scale, shift = numbers(3, size), numbers(3), numbers(3), numbers(3)
    g = Graph(x=[1, size])
    output = g.Add(g.Mul(g.Add(g.MatMul("x", weight.T), bias), scale), shift)
    network = imported(g, tmp_path, g.LeakyRelu(output, alpha=0.3))
    for run_seed in range(25):
        runtime, x = Runtime([seed, run_seed]), numbers(size)
        folded = [[runtime.dot([w], [s]) for w in row] for row, s in zip(weight, scale, strict=True)]
        for z in (
            runtime.gemm(np.diag(scale), runtime.gemm(weight, x, bias), shift),
            runtime.gemm(folded, x, runtime.gemm(np.diag(scale), bias, shift)),
        ):
            y = [value if value >= 0 else runtime.dot([value], [0.3]) for value in z]
            assert encloses(network, x[None], np.array([y]))


def test_radii_are_sharp_on_the_worst_sum(tmp_path):
    """Added to 1 one by one, each of the small terms is lost whole."""
    g, x = Graph(x=[1, 65]), np.array([[1] + [ROUNDOFF] * 64])
    low, _ = enclosure(imported(g, tmp_path, g.MatMul("x", np.ones((65, 1)))), x)
    assert np.cumsum(x, dtype=np.float32)[-1] == 1
    assert 1 - ROUNDOFF / 100 < low.item() <= 1


def test_moving_comparing_and_negating_are_exact(tmp_path):
    g = Graph(x=[1, 4])
    swapped = g.MatMul(g.Relu(g.Neg("x")), np.eye(4)[::-1])
    kept = g.Add(g.Mul(g.Max(swapped, g.Abs("x")), [1.0, 0.0, -1.0, 1.0]), [0.0])
    assert is_exact(imported(g, tmp_path, g.Concat(g.Clip(kept, -0.1, 0.7), "x", [[0.3]], axis=1)))


def test_a_power_of_two_can_only_underflow(tmp_path):
    g = Graph(x=[1])
    (layer,) = imported(g, tmp_path, g.Div(g.Mul("x", [8.0]), [32.0])).layers
    assert 0 < layer.terms[0].map.radius.item() < 1e-34


def test_terms_that_cancel_keep_their_rounding(tmp_path):
    g = Graph(x=[1])
    network = imported(g, tmp_path, g.Relu(g.Sub(g.Add("x", [1e8]), [1e8])))
    assert encloses(network, [[1.0]], np.array([[0.0]]))


@pytest.mark.parametrize("operator", ["Add", "Sum", "MatMul"])
def test_computed_constants_are_rounded_too(operator, tmp_path):
    g = Graph(x=[1])
    if operator == "MatMul":
        lost = g.MatMul([[1e8, 1.0, -1e8]], [1.0, 1.0, 1.0])
    else:
        lost = g.Add(g.Add([1e8], [1.0]), [-1e8]) if operator == "Add" else g.Sum([1e8], [1.0], [-1e8])
    network = imported(g, tmp_path, g.Mul("x", lost))
    assert encloses(network, [[1.0], [1.0]], np.array([[0.0], [1.0]]))


def test_a_constant_that_overflows_is_refused(tmp_path):
    g = Graph(x=[1])
    file = load_network(g.save(tmp_path, g.Min("x", g.Mul([1e30], [1e30]))))
    with pytest.raises(InputError, match=r"Mul node .* may overflow"):
        _ = file.in_float32


@pytest.mark.parametrize("operator", ["Sigmoid", "Tanh", "Sin", "Cos"])
def test_onnxruntime_meets_what_is_assumed_of_its_library(operator, tmp_path):
    g = Graph(x=["n", 1])
    file = load_network(g.save(tmp_path, getattr(g, operator)("x")))
    x = np.concatenate([np.linspace(-20, 20, 200_001), np.geomspace(1e-40, 1e4, 2000)]).astype(np.float32)
    assert np.abs(file.run(x) - file.network(x)).max() <= LIBRARY_ERROR
    assert encloses(file.in_float32.network, x[:, None], file.run(x))


def test_onnxruntime_meets_what_is_assumed_of_its_softmax(tmp_path):
    g, rng = Graph(x=["n", 5]), np.random.default_rng(0)
    file = load_network(g.save(tmp_path, g.Softmax("x")))
    x = (rng.normal(size=(50_000, 5)) * rng.choice([0.1, 3, 40, 1e4], (50_000, 1))).astype(np.float32)
    found, exact = file.run(x), file.network(x)
    assert (np.abs(found - exact) <= SOFTMAX_RELATIVE_ERROR * exact + SOFTMAX_ABSOLUTE_ERROR).all()
    assert ((found >= 0) & (found <= 1)).all()


def test_onnxruntime_meets_what_is_assumed_of_its_log_softmax():
    g, rng = Graph(x=["n", 5]), np.random.default_rng(0)
    x = rng.normal(size=(50_000, 5)) * rng.choice([0.1, 3, 40, 1e4], (50_000, 1)) + rng.choice(
        [0, 1e5], (50_000, 1)
    )
    x = x.astype(np.float32)
    (found,) = session(g.model(g.LogSoftmax("x")).SerializeToString()).run(None, {"x": x})
    behind, top = x.astype(float) - x.max(axis=1, keepdims=True), found.max(axis=1, keepdims=True)
    assert (np.abs(found - (behind + top)) <= LOG_SOFTMAX_ERROR * np.abs(behind + top)).all()
    assert ((top <= 0) & (top >= -1 - np.log(5))).all()


def test_radii_cover_products_of_variables(tmp_path):
    g = Graph(x=["n", 2])
    shifted = g.Add("x", [0.1, -3.0])
    path = g.save(tmp_path, g.Mul("x", shifted), g.Mul("x", "x"), g.Pow(shifted, 2.0))
    file, rng = load_network(path), np.random.default_rng(0)
    x = (rng.normal(size=(2000, 2)) * rng.choice([1e-25, 1, 1e6], (2000, 1))).astype(np.float32)
    assert encloses(file.in_float32.network, x, file.run(x))
