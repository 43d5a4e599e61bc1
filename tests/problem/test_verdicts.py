"""Verdicts in float32, above all where they differ from those over the reals."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from command_files import DIFFERENCE, cli, property_text, write_chain, write_property, write_standard
from hypothesis import given
from hypothesis import strategies as st
from onnx_graphs import Graph, session

import preshrunk
from preshrunk.formats.networks import load_network, save_network
from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.model.network import Network, Tensor
from preshrunk.model.query import And, Box, Case, Query
from preshrunk.problem.float32 import with_float32_inputs
from preshrunk.problem.softmax import on_logits


def answer(network, unsafe, box, outputs=1, arithmetic="float32"):
    query = parse_query(property_text(unsafe, box, outputs), "p")
    return preshrunk.verify(network, query, arithmetic=arithmetic, threads=1, timeout=60)


def one_input(folder, build):
    g = Graph(x=[1, 1])
    return g.save(folder, build(g))


UNSAFE_IN_FLOAT32 = {
    "absorption": (lambda g: g.Sub(g.Add("x", [1e8]), [1e8]), (1, 2), "(<= Y_0 0.5)"),
    "absorption across a Relu": (lambda g: g.Sub(g.Relu(g.Add("x", [1e8])), [1e8]), (1, 2), "(<= Y_0 0.5)"),
    "rounding up": (lambda g: g.Mul("x", [0.1]), (0, 3), "(>= Y_0 0.30000001)"),
    "leak": (lambda g: g.LeakyRelu("x", alpha=0.1), (-3, 0), "(<= Y_0 -0.30000001)"),
    "underflow": (lambda g: g.Mul(g.Mul(g.Mul("x", [1e-30]), [1e-17]), [1e30]), (1, 2), "(<= Y_0 1e-18)"),
    "saturation": (lambda g: g.Tanh("x"), (9.5, 10), "(>= Y_0 0.999999999)"),
}


@pytest.mark.parametrize("name", UNSAFE_IN_FLOAT32)
def test_safe_over_the_reals_and_unsafe_in_float32(name, tmp_path):
    build, bounds, unsafe = UNSAFE_IN_FLOAT32[name]
    path = one_input(tmp_path, build)
    real, rounded = (answer(path, unsafe, [bounds], arithmetic=a) for a in ("real", "float32"))
    assert (real.verdict, real.arithmetic) == ("unsat", "real")
    assert (rounded.verdict, rounded.arithmetic) == ("sat", "float32")
    (x,), (y,) = rounded.counterexample.inputs, rounded.counterexample.outputs
    assert bounds[0] <= x <= bounds[1]
    assert y == load_network(path).run([x]).item()


def test_a_violation_in_another_order_of_summation_stops_the_proof(tmp_path):
    """Whichever order onnxruntime takes, one that adds the 1 last gives 1, and any other gives 0."""
    g = Graph(x=[1, 3])
    path, box = g.save(tmp_path, g.MatMul("x", np.ones((3, 1)))), [(1e8, 1e8), (-1e8, -1e8), (1, 1)]
    assert answer(path, "(<= Y_0 0.5)", box, arithmetic="real").verdict == "unsat"
    assert answer(path, "(<= Y_0 0.5)", box).verdict in ("sat", "unknown")
    assert answer(path, "(<= Y_0 -100)", box).verdict == "unsat"


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Mul(g.Mul("x", [1e20]), [1e-20]),
        lambda g: g.Mul(g.Relu(g.Mul("x", [1e20])), [1e-20]),
        lambda g: g.Mul(g.Mul("x", [2.0**70]), [0.0]),
    ],
)
def test_overflow_on_the_way_stops_the_proof(build, tmp_path):
    path = one_input(tmp_path, build)
    assert not np.isfinite(load_network(path).run([1e19])).any()
    found = answer(path, "(>= Y_0 1e25)", [(0, 1e19)])
    assert found.verdict == "unknown"
    assert "overflow" in found.reason
    assert answer(path, "(>= Y_0 1e25)", [(0, 1e19)], arithmetic="real").verdict == "unsat"
    assert answer(path, "(>= Y_0 1e25)", [(0, 1e10)]).verdict == "unsat"


def test_a_flushed_output_stops_the_proof_only_where_it_matters(tmp_path):
    path = one_input(tmp_path, lambda g: g.Relu("x"))
    assert answer(path, "(< Y_0 0)", [(-1, 1)]).verdict == "unsat"
    assert answer(path, "(> Y_0 1)", [(-1, 1)]).verdict == "unsat"
    assert answer(path, "(<= Y_0 0)", [(1e-30, 1)]).verdict == "unsat"
    assert answer(path, "(<= Y_0 0)", [(1e-40, 1)]).verdict == "unknown"


def test_a_box_includes_the_float32_nearest_to_each_bound_and_no_more(tmp_path):
    path = one_input(tmp_path, lambda g: g.Identity("x"))
    assert answer(path, "(> Y_0 0.1)", [(0, 0.1)]).counterexample.inputs == (float(np.float32(0.1)),)
    assert answer(path, "(>= Y_0 0.100000002)", [(0, 0.1)]).verdict == "unsat"


def test_bounds_that_hold_no_float32_take_the_nearest(tmp_path):
    path = one_input(tmp_path, lambda g: g.Identity("x"))
    pinned = answer(path, "(>= Y_0 0.1000000001)", [(0.1, 0.1)])
    assert pinned.counterexample.inputs == (float(np.float32(0.1)),)
    assert "cannot hold a bound of X_0" in pinned.notes[0]
    assert answer(path, "(>= Y_0 0)", [(0.1, 0.1000000001)]).verdict == "sat"
    assert answer(path, "(>= Y_0 1)", [(0.1, 0.1000000001)]).verdict == "unsat"


ends = st.builds(
    lambda value, nudge: Fraction(value) + nudge * Fraction(1, 10**60),
    st.floats(-(2.0**100), 2.0**100, width=32) | st.floats(-4, 4),
    st.integers(-1, 1),
)


@given(ends, ends, st.booleans(), st.booleans())
def test_a_box_takes_the_nearest_float32_of_each_bound(a, b, open_lower, open_upper):
    box = Box((min(a, b),), (max(a, b),), frozenset([0] * open_lower), frozenset([0] * open_upper))
    query, tensors = Query(1, 1, (Case(box, And(())),)), [Tensor("x", (1,))]
    rounded = [np.float32(float(end)) for end in (a, b)]
    near = [
        x if to is None else np.nextafter(x, np.float32(to))
        for x in rounded
        for to in (-np.inf, None, np.inf)
    ]
    inside = [x for x in map(Fraction, map(float, near)) if box.contains([x])]
    nearest = [Fraction(float(x)) for x in rounded]
    for inward, kept in ((True, inside), (False, inside + [x for x in nearest if x not in (a, b)])):
        lower, upper = min(kept or nearest), max(kept or nearest)
        found = with_float32_inputs(query, tensors, inward).cases[0].box
        assert found.lower[0] <= lower and upper <= found.upper[0]
        assert not inside or found == Box((lower,), (upper,))


@pytest.mark.parametrize(
    ("logits", "unsafe", "verdict"),
    [
        ([120, 0, -10], "(>= Y_2 Y_1)", "sat"),
        ([20, 0, -10], "(>= Y_2 Y_1)", "unsat"),
        ([1e-9, 0, -1], "(>= Y_1 Y_0)", "sat"),
        ([1e-3, 0, -1], "(>= Y_1 Y_0)", "unsat"),
        ([120, 0, -10], "(or (>= Y_1 Y_0) (>= Y_2 Y_0))", "unsat"),
        ([120, 0, -10], "(<= Y_2 0)", "sat"),
        ([30, 0, -10], "(>= Y_0 1)", "sat"),
        ([120, 0, -10], "(or (< Y_2 0) (> Y_0 1))", "unsat"),
        ([1, 0], "(>= Y_0 0.732)", "unsat"),
    ],
)
def test_softmax_ties_and_underflows(logits, unsafe, verdict, tmp_path):
    path = write_chain(tmp_path / "n.onnx", [np.array(logits)[:, None]], [[0] * len(logits)], softmax=True)
    assert answer(path, unsafe, [(1, 1.001)], len(logits), "real").verdict == "unsat"
    assert answer(path, unsafe, [(1, 1.001)], len(logits)).verdict == verdict


@pytest.mark.parametrize(
    ("operator", "unsafe"),
    [
        *(
            ("Softmax", u)
            for u in ("(>= Y_0 Y_1)", "(> Y_2 Y_0)", "(>= Y_0 (* 2 Y_1))", "(<= Y_1 0)", "(>= Y_0 1)")
        ),
        *(("LogSoftmax", u) for u in ("(>= Y_0 Y_1)", "(>= (- Y_2 Y_0) 17)", "(>= (* 2 Y_0) (+ Y_1 Y_2))")),
    ],
)
def test_every_unsafe_softmax_is_unsafe_on_the_logits(operator, unsafe):
    g, rng = Graph(x=["n", 3]), np.random.default_rng(0)
    logits = rng.choice([0, np.log(2), 17, 88, -104, 1e9], (600, 3)) + rng.choice([0, 3e-8, -1e-7], (600, 3))
    logits = logits.astype(np.float32)
    (outputs,) = session(g.model(getattr(g, operator)("x")).SerializeToString()).run(None, {"x": logits})
    network = Network.dense([np.eye(3)], [np.zeros(3)])
    network = replace(network, softmax=((0, 1, 2),), log_softmax=operator == "LogSoftmax")
    query = parse_query(property_text(unsafe, [(0, 1)], 3), "p")
    restated = on_logits(query, network, "float32").cases[0].unsafe
    exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    pairs = zip(exact(logits), exact(outputs), strict=True)
    violating = [z for z, y in pairs if query.cases[0].unsafe.holds([], y)]
    assert violating
    assert all(restated.holds([], z) for z in violating)


def test_a_network_or_nnet_file_is_proved_as_its_onnx_export(tmp_path):
    network = Network.dense([[[1.0]]], [[1e-9]])
    save_network(network, tmp_path / "n.nnet")
    for source in (network, tmp_path / "n.nnet"):
        assert answer(source, "(<= Y_0 1)", [(1, 2)], arithmetic="real").verdict == "unsat"
        assert answer(source, "(<= Y_0 1)", [(1, 2)]).verdict == "sat"
        assert answer(source, "(<= Y_0 0.999)", [(1, 2)]).verdict == "unsat"


@pytest.mark.parametrize(
    ("dtype", "options", "arithmetic"),
    [
        ("float32", [], "float32"),
        ("float32", ["--arithmetic=real"], "real"),
        ("real", [], "real"),
        ("real", ["--arithmetic=float32"], "float32"),
    ],
)
def test_the_declared_type_is_the_default(dtype, options, arithmetic, tmp_path):
    net = write_chain(tmp_path / "n.onnx", *DIFFERENCE)
    result = cli(
        "verify", net, write_standard(tmp_path / "p", "(>= P[0,0] 1.001)", dtype), "--json", *options
    )
    record = json.loads(result.stdout)
    assert (record["verdict"], record["arithmetic"]) == ("unsat", arithmetic)
    assert f"property holds ({arithmetic} arithmetic" in result.stderr


def test_a_batch_does_not_take_a_real_proof_for_a_float32_one(tmp_path):
    build, bounds, unsafe = UNSAFE_IN_FLOAT32["rounding up"]
    one_input(tmp_path, build)
    write_property(tmp_path / "p.vnnlib", unsafe, [bounds], 1)
    (tmp_path / "list.csv").write_text("model.onnx,p.vnnlib\n")
    for arithmetic, verdict in (("real", "unsat"), ("float32", "sat")):
        (row,) = preshrunk.batch(tmp_path / "list.csv", tmp_path / "out.csv", arithmetic=arithmetic).rows
        assert (row.verdict, row.details["arithmetic"]) == (verdict, arithmetic)


def test_an_unknown_arithmetic_is_refused():
    with pytest.raises(preshrunk.InputError, match="real, float32, int16 or int8, not 'float16'"):
        answer(Network.dense([[[1.0]]], [[0.0]]), "(<= Y_0 1)", [(1, 2)], arithmetic="float16")
