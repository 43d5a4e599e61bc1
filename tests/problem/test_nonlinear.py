"""Properties with products, powers and abs, and conditions on the values of a Softmax."""

from fractions import Fraction

import numpy as np
import pytest
from onnx_graphs import Graph, session

import preshrunk
from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.formats.vnnlib.writer import format_query
from preshrunk.model.nonlinear import with_terms

BOX = "".join(f"(declare-const X_{i} Real)(assert (<= -1 X_{i} 1))" for i in range(2))
OUTPUTS = "".join(f"(declare-const Y_{j} Real)" for j in range(3))
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 301)] * 2), axis=2).reshape(-1, 2).astype(np.float32)


def classifier(folder, ending="Identity"):
    """A file, and its inputs and outputs on the grid."""
    random, g = np.random.default_rng(3), Graph(x=["n", 2])
    hidden = g.Relu(g.Gemm("x", random.normal(size=(2, 6)), random.normal(size=6)))
    path = g.save(folder, getattr(g, ending)(g.Gemm(hidden, random.normal(size=(6, 3)) / 2)))
    return path, GRID.T.astype(float), session(path.read_bytes()).run(None, {"x": GRID})[0].T.astype(float)


QUANTITIES = {
    "product": ("Identity", "", "(* Y_0 (- X_1 Y_2 0.1) 3)", lambda x, y: 3 * y[0] * (x[1] - y[2] - 0.1)),
    "power": ("Identity", "", "(- (^ (+ X_0 Y_1) 3) (abs Y_0))", lambda x, y: (x[0] + y[1]) ** 3 - abs(y[0])),
    "disc": (
        "Identity",
        "(assert (<= (+ (* X_0 X_0) (pow X_1 2)) 0.5))",
        "Y_0",
        lambda x, y: np.where(np.hypot(*x) ** 2 <= 0.5, y[0], -np.inf),
    ),
    "diamond": (
        "Identity",
        "(assert (<= (+ (abs X_0) (abs X_1)) 0.5))",
        "Y_1",
        lambda x, y: np.where(abs(x).sum(axis=0) <= 0.5, y[1], -np.inf),
    ),
    "probabilities": ("Softmax", "", "(- Y_0 (* 2 Y_1) X_0)", lambda x, y: y[0] - 2 * y[1] - x[0]),
    "product of probabilities": ("Softmax", "", "(* Y_0 Y_2)", lambda x, y: y[0] * y[2]),
    "logarithm": ("LogSoftmax", "", "Y_1", lambda x, y: y[1]),
}


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize("name", QUANTITIES)
def test_the_verdict_turns_at_the_greatest_value_on_a_grid(name, arithmetic, tmp_path):
    ending, region, term, quantity = QUANTITIES[name]
    (net, x, y), certificate = classifier(tmp_path, ending), tmp_path / "proof.cert"
    for verdict, shift in (("sat", -0.02), ("unsat", 0.02)):
        query = parse_query(f"{BOX}{region}{OUTPUTS}(assert (>= {term} {quantity(x, y).max() + shift}))")
        answer = preshrunk.verify(net, query, certificate=certificate, arithmetic=arithmetic, threads=1)
        assert answer.verdict == verdict
        assert preshrunk.check(net, query, certificate, arithmetic=arithmetic)
        if point := answer.counterexample:
            assert quantity(np.array(point.inputs), np.array(point.outputs)) >= quantity(x, y).max() + shift


def test_a_written_property_means_the_same():
    query = parse_query(f"{BOX}{OUTPUTS}(assert (< (* (+ (/ X_0 3) 1) (abs (- Y_0 (^ Y_2 2)))) Y_1))")
    copy, points = (
        parse_query(format_query(query)),
        np.random.default_rng(0).integers(-9, 9, (200, 5)).tolist(),
    )
    for point in points:
        x, y = [Fraction(each, 9) for each in point[:2]], list(map(Fraction, point[2:]))
        meant = (x[0] / 3 + 1) * abs(y[0] - y[2] ** 2) < y[1]
        for each in (query, copy):
            assert each.cases[0].unsafe.holds(x, with_terms(each.nonlinear, x, y, Fraction)) == meant


def test_a_degree_past_the_limit_and_an_estimate_are_refused(tmp_path):
    with pytest.raises(preshrunk.InputError, match="limit of 64"):
        parse_query(f"{BOX}{OUTPUTS}(assert (< (^ (^ Y_0 9) 9) 1))")
    with pytest.raises(preshrunk.InputError, match="needs a linear property"):
        preshrunk.estimate(classifier(tmp_path)[0], parse_query(f"{BOX}{OUTPUTS}(assert (< (abs Y_0) 1))"))


def test_a_requirement_with_products_is_verified_and_kept_by_shrinking(tmp_path):
    net, x, y = classifier(tmp_path)
    is_near, spec = np.hypot(*x) <= 0.9, tmp_path / "needs.toml"
    limit = float(np.quantile((y[0] * y[1])[is_near], 0.9).round(3))
    spec.write_text(
        "version = 1\n[inputs]\na = { range = [-1, 1] }\nb = { range = [-1, 1] }\n[outputs]\nu = {}\nv = {}\n"
        f'w = {{}}\n[require]\npower = "if a^2 + b^2 <= 0.81 then u * v <= {limit}"\n'
    )
    assert preshrunk.verify(net, spec, threads=1).verdict == "sat"
    result = preshrunk.shrink(net, spec, tmp_path / "out", hidden=[5], training_steps=600, decision="values")
    assert result.outcome == "proved"
    new = session(result.path.read_bytes()).run(None, {"x": GRID})[0].T
    assert (new[0] * new[1])[is_near].max() <= limit


def test_a_file_that_only_runs_is_attacked_and_never_proved(tmp_path):
    """Only a few of the 2^60 corners are unsafe, and a step hides the way to them."""
    g, signs = Graph(x=[1, 60]), np.random.default_rng(0).choice([-1.0, 1.0], (60, 1))
    net, certificate = g.save(tmp_path, g.MatMul(g.Sign(g.Asinh("x")), signs)), tmp_path / "found.cert"
    box = "".join(f"(declare-const X_{i} Real)(assert (<= -1 X_{i} 1))" for i in range(60))
    unsafe, safe = (parse_query(f"{box}(declare-const Y_0 Real)(assert (>= Y_0 {top}))") for top in (58, 61))
    answer = preshrunk.verify(net, unsafe, certificate=certificate)
    assert np.sign(answer.counterexample.inputs) @ signs >= 58
    assert preshrunk.check(net, unsafe, certificate)
    answer = preshrunk.verify(net, safe, timeout=0.5)
    assert answer.verdict == "unknown"
    assert "unsupported operators: Asinh" in answer.notes[-1]
    order = preshrunk.requirements(
        inputs={"x": {"range": [-1, 1], "size": 60}}, outputs=["y"], require={"up": "increasing(y, x[0])"}
    )
    with pytest.raises(preshrunk.InputError, match="needs the network's layers"):
        preshrunk.verify(net, order)
