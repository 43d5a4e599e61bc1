"""A tensor times its own gate is bounded as one curve, and nothing else is taken for one."""

import math

import numpy as np
import pytest
from float32_runtime import encloses
from modern_graphs import normal
from onnx_graphs import Graph, run

import preshrunk
from preshrunk.checker.evidence import flaw_in, judge
from preshrunk.formats.networks import load_network
from preshrunk.model.activations import Curve, Square
from preshrunk.model.certificate import Certificate
from preshrunk.model.level_proofs import has_levels
from preshrunk.model.properties import box
from preshrunk.problem.binding import bind
from preshrunk.verifier.solving import solve


def erf_gate(g, x, shift=1.0):
    return g.Add(g.Erf(g.Div(x, math.sqrt(2))), shift)


GATED = {
    "silu of pytorch": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "silu of clip": lambda g, x: g.Mul(g.Sigmoid(g.Mul(1.702, x)), x),
    "silu of a multiple": lambda g, x: g.Mul(y := g.Mul(x, 3.0), g.Sigmoid(y)),
    "silu as an operator": lambda g, x: g.Swish(x, alpha=0.7),
    "hard_swish as an operator": lambda g, x: g.HardSwish(x),
    "hard_swish of pytorch": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    "hard_swish of keras": lambda g, x: g.Mul(g.HardSigmoid(x), x),
    "gelu halved last": lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.5),
    "gelu halved first": lambda g, x: g.Mul(g.Mul(x, 0.5), erf_gate(g, x)),
    "gelu with a halved gate": lambda g, x: g.Mul(x, g.Mul(0.5, g.Add(1.0, g.Erf(g.Mul(x, 0.7071))))),
}
LOOK_ALIKE = {
    "another's gate": lambda g, x: g.Mul(x, g.Sigmoid(g.Add(x, 0.5))),
    "a reversed gate": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, -1.0))),
    "a gate of the inverse": lambda g, x: g.Mul(x, g.Sigmoid(g.Div(2.0, x))),
    "a scale for each": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, [1.0, 2.0, 3.0]))),
    "a scale that adds an axis": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, [[[2.0]]]))),
    "a shifted hard gate": lambda g, x: g.Mul(x, g.HardSigmoid(x, beta=0.4)),
    "a falling hard gate": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=-0.2)),
    "a raised erf": lambda g, x: g.Mul(x, erf_gate(g, x, 2.0)),
    "a raised sigmoid": lambda g, x: g.Mul(x, g.Add(g.Sigmoid(x), 1.0)),
    "a quotient": lambda g, x: g.Div(g.Sigmoid(x), x),
}


def fitted_to_a_cube(path):
    file = load_network(path)
    size = file.network.input_size
    query = preshrunk.outputs_within(box([1] * size, [2] * size), outputs=file.network.output_size, upper=0)
    return file.fitted([case.box for case in query.cases])


def activations(network):
    return [layer.activation for layer in network.layers]


@pytest.mark.parametrize("name", GATED | LOOK_ALIKE)
def test_it_is_a_curve_only_where_onnxruntime_computes_that_curve(name, tmp_path):
    g = Graph(24, x=[1, 4])
    path = g.save(tmp_path, (GATED | LOOK_ALIKE)[name](g, g.Gemm("x", normal(4, 3), normal(3))))
    network, inputs = fitted_to_a_cube(path).network, normal(50, 4).astype(np.float32)
    assert network(inputs) == pytest.approx(run(path.read_bytes(), network, inputs), rel=1e-3, abs=1e-5)
    assert (Square() in activations(network)) == (name in LOOK_ALIKE)
    assert name in LOOK_ALIKE or Curve(name.split()[0]) in activations(network)


@pytest.mark.parametrize("name", GATED)
def test_the_radii_hold_every_run_and_are_small(name, tmp_path):
    g = Graph(24, x=["n", 1])
    file = fitted_to_a_cube(g.save(tmp_path, GATED[name](g, "x")))
    sizes = np.concatenate([np.linspace(0, 20, 20_001), np.geomspace(1e-30, 1e6, 2000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[:, None]
    assert encloses(file.in_float32.network, x, file.run(x))
    assert not encloses(file.in_float32.network, [[1.0]], file.run([[1.0]]) + 1e-4)


def gated_network(name, folder):
    g = Graph(24, x=[1, 4])
    return load_network(g.save(folder, g.MatMul(GATED[name](g, g.MatMul("x", normal(4, 3))), normal(3, 1))))


def limit_above_every_run(file, room):
    highest = file.run(np.random.default_rng(0).uniform(-1, 1, (20_000, 4)).clip(-0.5, 0.5)).max()
    return preshrunk.outputs_within(box([-0.5] * 4, [0.5] * 4), outputs=1, upper=float(highest + room))


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize("name", ["silu of clip", "hard_swish of pytorch", "gelu halved last"])
def test_a_close_limit_is_proved_and_its_proof_shows_no_false_one(name, arithmetic, tmp_path):
    file, proof = gated_network(name, tmp_path), tmp_path / "proof.cert"
    true, false = (limit_above_every_run(file, room) for room in (0.02, -1e-3))
    assert preshrunk.verify(file, true, certificate=proof, arithmetic=arithmetic).verdict == "unsat"
    assert preshrunk.check(file, true, proof) and not preshrunk.check(file, false, proof)
    assert preshrunk.verify(file, false, arithmetic=arithmetic).verdict == "sat"


@pytest.mark.parametrize("name", ["silu of pytorch", "hard_swish as an operator"])
def test_a_proof_about_the_product_as_in_the_first_release_still_stands(name, tmp_path):
    file = gated_network(name, tmp_path)
    problem = bind(limit_above_every_run(file, 0.1), file, arithmetic="real")
    earlier = problem.first_released()
    stored = Certificate("real", solve(earlier.network, earlier.query, threads=1, record=True).proof)
    assert flaw_in(stored, problem) and judge(stored, problem) == (None, False)


@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
def test_squeeze_and_excitation_on_many_neurons_is_proved_by_levels(gate, tmp_path):
    g, image = Graph(x=[1, 1, 32, 32]), normal(1024).astype(np.float32)
    values = g.HardSwish(g.Conv("x", normal(12, 1, 5, 5) / 5, pads=[2] * 4))
    gates = getattr(g, gate)(g.Conv(g.GlobalAveragePool(values), normal(12, 12, 1, 1)))
    pooled = g.Flatten(g.GlobalAveragePool(g.Mul(values, gates)))
    file = load_network(g.save(tmp_path, g.MatMul(pooled, normal(12, 1))))
    problem, false = (
        bind(preshrunk.outputs_within(box(image - 1e-3, image + 1e-3), outputs=1, upper=limit), file)
        for limit in (file.run(image).item() + np.array([0.01, 1e-6])).tolist()
    )
    found = solve(problem.network, problem.query, threads=1, record=True, timeout=60)
    assert found.verdict == "unsat" and has_levels(found.proof)
    assert flaw_in(Certificate("real", found.proof), problem) is None
    assert flaw_in(Certificate("real", found.proof), false)
