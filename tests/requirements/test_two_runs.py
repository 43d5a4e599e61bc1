"""Properties of two runs, against enumeration and against networks whose answers are known."""

from dataclasses import replace
from itertools import product

import numpy as np
import onnxruntime
import pytest
from command_files import cli, write_chain
from onnx_graphs import Graph

import preshrunk
from preshrunk.checker.rises import RiseChecker
from preshrunk.formats.certificate import encode_certificate, read_certificate
from preshrunk.model.activations import Clip, Curve, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.cuts import UNCUT
from preshrunk.problem.pairs import violations_of

SQUARE = {"a": {"range": [-1, 1]}, "b": {"range": [-1, 1]}}


def asking(text, inputs=SQUARE, outputs=("y",), **more):
    return preshrunk.requirements(inputs=inputs, outputs=outputs, require={"it": text}, **more)


def decided(network, spec, folder, **options):
    """The answer, whose certificate must stand."""
    answer = preshrunk.verify(network, spec, certificate=folder / "it.cert", timeout=30, **options)
    if answer.verdict in ("sat", "unsat"):
        checked = preshrunk.check(network, spec, folder / "it.cert")
        assert checked.stands and checked.claim == answer.verdict, checked.flaw
        assert checked.slack == answer.slack
    return answer


def random_layers(random, sizes):
    shapes = list(zip(sizes[1:], sizes, strict=False))
    weights = [random.normal(size=shape).astype(np.float32) / shape[1] ** 0.5 for shape in shapes]
    return weights, [random.normal(size=shape[0]).astype(np.float32) / 2 for shape in shapes]


def run(path, points):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.float32(points)})[0].astype(float)


def two_copies(path, conditions, dtype="real"):
    text = "(vnnlib-version <2.0>)\n"
    for name, relation, x, y in (("f", "", "A", "P"), ("g", "(equal-to f)", "B", "Q")):
        text += f"(declare-network {name} {relation} (declare-input {x} {dtype} [1,2])"
        text += f"(declare-output {y} {dtype} [1,1]))\n"
        text += "".join(f"(assert (<= -1.0 {x}[0,{i}] 1.0))\n" for i in range(2))
    path.write_text(text + "".join(f"(assert {each})\n" for each in conditions))
    return path


ACTIVATIONS = [
    Relu(),
    Relu(0.1),
    Relu(-1),
    Clip(-np.ones(5), np.ones(5) / 2),
    Sigmoid(),
    Tanh(),
    Sin(),
    Square(),
]
ACTIVATIONS += [Curve("gelu"), Curve("softplus"), Curve("exp")]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_a_bound_is_below_every_rise_in_its_box(tmp_path, activation, seed):
    random = np.random.default_rng(seed)
    network = preshrunk.Network.dense(*random_layers(random, (2, 5, 5, 1)), activation)
    steps = [f"(<= -0.3 (- B[0,{i}] A[0,{i}]) 0.3)" for i in range(2)]
    query = preshrunk.read_query(two_copies(tmp_path / "q.vnnlib", [*steps, "(> (- P[0,0] Q[0,0]) 0.01)"]))
    (violation,) = violations_of(query)
    for claim in (violation.rise, replace(violation.arguments[0][0], least=-1)):
        checker = RiseChecker(network, claim)
        region = checker.region
        centres = random.uniform(0.6 * region.lower, 0.6 * region.upper, (40, len(region.lower)))
        reach = (region.upper - region.lower) * 10 ** random.uniform(-4, -1, centres.shape)
        found = checker.examine(centres - reach, centres + reach)
        for _ in range(50):
            points = centres + reach * random.uniform(-2, 2, centres.shape).clip(-1, 1)
            first = points[:, :2]
            if claim.moving is None:
                rises = (network(first + points[:, 2:]) - network(first))[:, 0]
            else:
                step = (centres + reach - first) * [1, 0]
                slopes = (network(first + step) - network(first))[:, 0] / np.maximum(step[:, 0], 1e-9)
                rises = np.where(step[:, 0] > 1e-6, slopes, np.inf)
            assert (found.bound.rise <= rises + 1e-9).all()
            assert (rises[found.holds] >= float(claim.least) - 1e-9).all()
        assert np.median(rises - found.bound.rise) < 0.3 or claim.moving is not None


@pytest.mark.parametrize("seed", range(12))
def test_verdicts_on_a_grid_are_those_of_enumeration(tmp_path, seed):
    random = np.random.default_rng(seed)
    weights, biases = random_layers(random, (3, 6, 4, 2))
    weights[0][:, 0] *= 10 ** -random.uniform(0, 2)  # so that a decision may ignore it
    net = write_chain(tmp_path / "net.onnx", weights, biases, softmax=seed % 2)
    axes = [[0, 1], [-1.5, -0.25, 0.1, 2], list(range(-3, 4))]
    inputs = {
        "s": {"range": [0, 1], "integer": True},
        "v": {"values": axes[1]},
        "n": {"range": [-3.5, 3], "integer": True},
    }
    outputs = run(net, list(product(*axes))).reshape(2, 4, 7, 2)
    y, level = outputs[..., 0], float(np.quantile(outputs[..., 0], 0.3)) + 1e-3
    steepest = np.abs(np.diff(y, axis=1) / np.diff(axes[1])[:, None]).max()
    falls = {
        "increasing(y, n)": -np.diff(y, axis=2).min(),
        "decreasing(y - z, s)": np.diff(y - outputs[..., 1], axis=0).max(),
        "if v >= 0 and n != 1 then decreasing(y, s)": np.diff(y[:, 2:, [0, 1, 2, 3, 5, 6]], axis=0).max(),
        "ignores(decision, s)": np.diff(outputs.argmax(axis=3), axis=0).any() - 0.5,
        f"ignores(y > {level}, s)": np.diff(y > level, axis=0).any() - 0.5,
        f"lipschitz(y, v) <= {1.02 * steepest + 1e-4:.9f}": -1,
        f"lipschitz(y, v) <= {0.9 * steepest:.9f}": 0.025 * steepest,
    }
    for text, fall in falls.items():
        answer = decided(net, asking(text, inputs, ["y", "z"], decision="argmax"), tmp_path)
        if fall > 1e-4:
            assert answer.verdict == "sat", text
            pair = np.reshape(answer.counterexample.inputs, (2, 3))
            assert np.count_nonzero(pair[0] != pair[1]) == 1
            assert all(
                np.float32(x) in np.float32(axis) for row in pair for x, axis in zip(row, axes, strict=True)
            )
        elif fall < -1e-6:
            assert answer.verdict == "unsat", text


def test_an_order_is_proved_where_weights_cancel_exactly(tmp_path):
    ramp = write_chain(tmp_path / "ramp.onnx", [[[1, 0.5], [1, 0.5]], [[3, -3]]], [[0.25, -0.25], [0]])
    for text, verdict in {
        "increasing(y, a)": "unsat",
        "lipschitz(y, a) <= 3": "unsat",
        "decreasing(y, b)": "sat",
    }.items():
        assert decided(ramp, asking(text), tmp_path).verdict == verdict
    assert decided(ramp, asking("lipschitz(y, a) <= 2.99"), tmp_path).verdict == "sat"


def test_a_narrow_dip_is_found_and_one_within_rounding_is_no_counterexample(tmp_path):
    def dipping(depth):
        weights = [[[1, 0], [1, 0], [1, 0]], [[1, -1 - depth, 1 + depth]]]
        return write_chain(tmp_path / "dip.onnx", weights, [[2, -0.3, -0.3001], [0]])

    found = decided(dipping(4), asking("increasing(y, a)"), tmp_path)
    assert (
        found.verdict == "sat"
        and np.diff(run(tmp_path / "dip.onnx", np.reshape(found.counterexample.inputs, (2, 2)))[:, 0]) < 0
    )
    shallow = decided(dipping(1e-4), asking("increasing(y, a)"), tmp_path)
    assert shallow.verdict == "unknown" and "rounding" in shallow.reason


@pytest.mark.parametrize("arithmetic", [None, "float32"])
def test_the_slack_covers_the_falls_that_rounding_causes(tmp_path, arithmetic):
    net = write_chain(tmp_path / "net.onnx", [[[0.7, 0], [0.699, 0]], [[1, -1]]], [[30, 20], [0]])
    answer = decided(net, asking("increasing(y, a)"), tmp_path, arithmetic=arithmetic)
    line = np.column_stack([np.linspace(0, 1e-3, 5000), np.zeros(5000)])
    worst = -np.diff(run(net, line)[:, 0]).min()
    assert answer.verdict == "unsat" and 0 < worst <= answer.slack < 200 * worst


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax"])
def test_a_probability_among_three_rises_by_the_signs(tmp_path, ending):
    g = Graph(x=[1, 2])
    logits = g.Gemm(g.Relu(g.Gemm("x", [[1.0, 2.0], [1.0, -1.0]])), [[1.0, -1.0, 0.0], [0.5, 0.0, -2.0]])
    net = g.save(tmp_path, getattr(g, ending)(logits))
    for text, verdict in {"increasing(p, a)": "unsat", "increasing(q, a)": "sat"}.items():
        assert decided(net, asking(text, outputs=["p", "q", "r"]), tmp_path).verdict == verdict


@pytest.mark.parametrize("dtype", ["real", "float32"])
def test_global_robustness_is_decided_on_both_sides_of_its_constant(tmp_path, dtype):
    net = write_chain(tmp_path / "net.onnx", *random_layers(np.random.default_rng(3), (2, 8, 8, 1)))
    axis = np.linspace(-1, 1, 401)
    y = run(net, list(product(axis, axis))).reshape(401, 401)
    most = max(
        np.abs(y[i:, j:] - y[: 401 - i, : 401 - j]).max()
        for y in (y, y[::-1])
        for i, j in product(range(0, 11, 2), repeat=2)
    )
    steps = [f"(<= -0.05 (- B[0,{i}] A[0,{i}]) 0.05)" for i in range(2)]
    for factor, verdict in ((0.97, "sat"), (1.05, "unsat")):
        query = two_copies(
            tmp_path / "q.vnnlib", [*steps, f"(> (- P[0,0] Q[0,0]) {factor * most:.6f})"], dtype
        )
        answer = decided(net, query, tmp_path)
        assert answer.verdict == verdict
    assert (answer.slack is None) == (dtype == "float32")  # which has the margin for a proof of every run


def test_a_strict_order_needs_a_strict_rise(tmp_path):
    conditions = ["(< A[0,0] B[0,0])", "(== A[0,1] B[0,1])", "(>= P[0,0] Q[0,0])"]
    query = two_copies(tmp_path / "q.vnnlib", conditions)
    for bias, verdict in ((2, "unsat"), (0, "sat")):
        net = write_chain(tmp_path / "net.onnx", [[[1, 0]], [[1]]], [[bias], [0]])
        assert decided(net, query, tmp_path).verdict == verdict


def test_a_proof_with_any_box_left_out_or_for_other_weights_is_rejected(tmp_path):
    weights, biases = [[[1, 1], [1, 1], [1, -1]], [[2, -1, 0.5]]], [[0.5, -0.25, 0], [0]]
    net, spec = write_chain(tmp_path / "net.onnx", weights, biases), asking("increasing(y, a)")
    assert decided(net, spec, tmp_path).verdict == "unsat"
    certificate = read_certificate(path := tmp_path / "it.cert")
    (cuts,) = certificate.proof.cuts
    assert len(cuts) > 1
    steeper = write_chain(tmp_path / "other.onnx", [weights[0], [[2, -2.1, 0.5]]], biases)
    assert not preshrunk.check(steeper, spec, path)
    assert not preshrunk.check(net, asking("decreasing(y, a)"), path)
    for field, value in (
        ("input", UNCUT),
        ("input", 7),
        ("point", 5.0),
        ("first_part", 0),
        ("first_part", 10**6),
    ):
        forged = cuts.copy()
        forged[field][0] = value
        path.write_bytes(
            encode_certificate(replace(certificate, proof=replace(certificate.proof, cuts=(forged,))))
        )
        assert cli("check", net, write_toml(tmp_path), path).exit_code == 1, (field, value)
    path.write_bytes(encode_certificate(certificate))
    assert cli("check", net, write_toml(tmp_path), path).exit_code == 0


def write_toml(folder):
    text = "[inputs]\na = {range = [-1, 1]}\nb = {range = [-1, 1]}\n[outputs]\ny = {}\n"
    text += '[require]\nit = "increasing(y, a)"'
    (folder / "r.toml").write_text(text)
    return folder / "r.toml"


def test_a_student_is_made_monotone_blind_and_smooth(tmp_path):
    def original(x):
        return 2 * x[:, 0] + 0.25 * np.sin(9 * x[:, 0]) + 0.02 * x[:, 2] + np.abs(x[:, 1]) * 1.02

    inputs = {
        "load": {"range": [0, 2], "unit": "$k$N"},
        "skew": {"range": [-1, 1]},
        "lot": {"values": [0, 1, 3]},
    }
    require = {
        "rises": "increasing(y, load)",
        "blind": "ignores(y, lot)",
        "smooth": "lipschitz(y, skew) <= 1",
        "low": "y <= 6",
    }
    spec = preshrunk.requirements(inputs=inputs, outputs={"y": {"unit": "<MPa>"}}, require=require)
    asked = []
    result = preshrunk.shrink(
        lambda x: asked.append(x[:, 2]) or original(x),
        spec,
        out := tmp_path / "out",
        hidden=[10],
        training_steps=1500,
        calls=30_000,
        threads=1,
    )
    assert result.outcome == "proved" and result.fidelity.worst_error < 0.2
    assert [item.before for item in result.properties] == ["violated"] * 3 + ["no violation found"]
    assert np.isin(max(asked, key=len), [0, 1, 3]).all()
    grid = np.array(list(product(np.linspace(0, 2, 60), np.linspace(-1, 1, 41), [0, 1, 3])))
    session = onnxruntime.InferenceSession(result.path)
    y = session.run(None, {session.get_inputs()[0].name: np.float32(grid)})[0].reshape(60, 41, 3)
    assert np.diff(y, axis=0).min() > -1e-5 and not np.diff(y, axis=2).any()
    assert np.abs(np.diff(y, axis=1)).max() <= 0.05 + 1e-5
    for name in require:
        for shipped in ("model.onnx", "model.c"):
            assert preshrunk.check(out / shipped, spec, out / f"certificates/{name}.cert").requirement == name
        assert preshrunk.check(result.path, spec, out / f"certificates/{name}.cert")
    page = (out / "report.html").read_text()
    assert "lipschitz(y, skew) &lt;= 1" in page and "&lt;MPa&gt;" in page and "one of 0, 1, 3" in page
    assert "X_0" not in page and "Y_0" not in page
