"""Equations, and outputs that an activation keeps in range, have no margin. They still get answers."""

from fractions import Fraction

import numpy as np
import pytest
from command_files import SUM, run_file, write_chain, write_property
from onnx_graphs import Graph

import preshrunk


def answer(net, unsafe, box=((0.1, 0.9), (0.1, 0.9)), outputs=2, **options):
    return preshrunk.verify(net, write_property(net.parent / "p.vnnlib", unsafe, box, outputs), **options)


def test_a_counterexample_meets_an_equation_exactly(tmp_path):
    net = write_chain(tmp_path / "net.onnx", *SUM)
    x = answer(net, "(and (= (+ X_0 (* 3 X_1)) 2) (>= Y_1 0.6))").counterexample.inputs
    assert Fraction(x[0]) + 3 * Fraction(x[1]) == 2
    assert run_file(net, x)[1] >= 0.6
    assert run_file(net, answer(net, "(= Y_0 0.75)").counterexample.inputs)[0] == 0.75
    assert answer(net, "(and (= (+ X_0 X_1) 1) (>= Y_0 1.1))").verdict == "unsat"


@pytest.mark.parametrize("equation", ["(= (+ X_0 X_1) 0.6)", "(= Y_0 0.6)"])
def test_an_equation_that_no_float_meets_is_named_as_the_cause(tmp_path, equation):
    found = answer(write_chain(tmp_path / "net.onnx", *SUM), equation)
    assert found.verdict == "unknown"
    assert "violated over the reals, but no floating-point numbers meet the equation" in found.reason


@pytest.mark.parametrize(
    ("ending", "least", "most", "arithmetic"),
    [
        (lambda g, z: g.Tanh(z), -1, 1, "real"),
        (lambda g, z: g.Mul(g.Tanh(z), 3.0), -3, 3, "real"),
        (lambda g, z: g.Sigmoid(z), 0, 1, "real"),
        (lambda g, z: g.Clip(z, -0.5, 4.0), -0.5, 4, "float32"),
        (lambda g, z: g.Clip(g.Tanh(z), -1.0, 1.0), -1, 1, "float32"),
    ],
)
def test_a_saturated_output_stays_in_range(tmp_path, ending, least, most, arithmetic):
    graph = Graph(x=["n", 2])
    net = graph.save(tmp_path, ending(graph, graph.MatMul("x", [[90.0], [-90.0]])))
    unsafe, certificate = f"(or (< Y_0 {least}) (> Y_0 {most}))", tmp_path / "p.cert"
    assert answer(net, unsafe, outputs=1, arithmetic=arithmetic, certificate=certificate).verdict == "unsat"
    assert preshrunk.check(net, tmp_path / "p.vnnlib", certificate)
    assert answer(net, f"(> Y_0 {most - 0.001})", outputs=1, arithmetic=arithmetic).verdict == "sat"


def test_bounds_beyond_float32_give_no_proof_and_no_traceback(tmp_path):
    found = answer(write_chain(tmp_path / "net.onnx", *SUM), "(>= Y_0 1e50)", [(0, 1e60)] * 2)
    assert found.verdict == "unknown"
    assert "input type" in found.reason


def test_the_closest_point_lies_in_the_region(tmp_path):
    found = answer(
        write_chain(tmp_path / "net.onnx", *SUM), "(and (<= X_0 X_1) (> (* 2 Y_1) Y_0))", arithmetic="real"
    )
    assert found.verdict != "sat"
    assert found.closest is None or found.closest.inputs[0] <= found.closest.inputs[1]


@pytest.mark.parametrize("seed", range(3))
def test_a_proof_about_a_neuron_squeezed_around_zero_checks(tmp_path, seed):
    """Two copies of a neuron cancel, so their difference is undecided, and as narrow as rounding."""
    random = np.random.default_rng(seed)
    first = random.normal(size=(3, 2))
    weights = [np.vstack([first, first[:1]]), [[1, 0, 0, -1], [0, 1, 1, 0]], [[1e3, 1]]]
    net = write_chain(tmp_path / "net.onnx", weights, [[3, 0, 0, 3], [0, 0], [0]])
    most = max(run_file(net, corner)[0] for corner in ([0, 0], [0, 1], [1, 0], [1, 1]))
    found = answer(net, f"(>= Y_0 {most + 0.01})", [(0, 1)] * 2, 1, certificate=tmp_path / "p.cert")
    assert found.verdict == "unsat"
    assert preshrunk.check(net, tmp_path / "p.vnnlib", tmp_path / "p.cert")
