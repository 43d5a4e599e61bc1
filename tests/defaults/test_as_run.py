"""What counts is the file as a default onnxruntime session runs it. That session is the oracle here."""

import numpy as np
import onnxruntime
import pytest
from command_files import cli, run_file, write_chain, write_property
from loop_files import write_plant
from onnx_graphs import Graph

import preshrunk


def one_input(folder, build):
    graph = Graph(x=["n", 1])
    return graph.save(folder, build(graph))


def absorbing(graph):
    """x over the reals, and 0 in float32 for |x| < 8."""
    return graph.Sub(graph.Add("x", 3e8), 3e8)


def saturating(graph):
    """The second output leads over the reals. In float32 both are 1."""
    return graph.Sigmoid(graph.Gemm("x", [[9.5, 12.0]]))


def typed(folder, lower, upper, unsafe, dtype="float32"):
    (folder / "typed.vnnlib").write_text(
        f"(vnnlib-version <2.0>) (declare-network f (declare-input X {dtype} [1,1]) "
        f"(declare-output Y {dtype} [1,1])) (assert (>= X[0,0] {lower})) (assert (<= X[0,0] {upper})) "
        f"(assert {unsafe})"
    )
    return folder / "typed.vnnlib"


@pytest.mark.parametrize(
    ("build", "unsafe", "outputs", "violates"),
    [
        (absorbing, "(<= Y_0 1)", 1, lambda y: y[0] <= 1),
        (saturating, "(>= Y_0 Y_1)", 2, lambda y: y[0] >= y[1]),
        (lambda g: g.Softmax(g.Gemm("x", [[150.0, 2.0, 1.0]])), "(<= Y_1 Y_2)", 3, lambda y: y[1] <= y[2]),
    ],
)
def test_a_violation_by_rounding_is_sat_unless_the_reals_were_asked_for(
    tmp_path, build, unsafe, outputs, violates
):
    net, spec = one_input(tmp_path, build), write_property(tmp_path / "p.vnnlib", unsafe, [(2, 2.2)], outputs)
    found = preshrunk.verify(net, spec, certificate=tmp_path / "p.cert")
    assert found.verdict == "sat"
    assert violates(run_file(net, found.counterexample.inputs))
    assert "rounding" in found.summary
    assert preshrunk.check(net, spec, tmp_path / "p.cert").claim == "sat"
    assert preshrunk.check(net, spec, tmp_path / "p.cert")
    assert preshrunk.verify(net, spec, arithmetic="real").verdict == "unsat"

    (tmp_path / "list.csv").write_text("model.onnx,p.vnnlib,100\n")
    assert preshrunk.batch(tmp_path / "list.csv", tmp_path / "out.csv").rows[0].verdict == "sat"


def test_a_declaration_of_reals_asks_for_the_reals(tmp_path):
    spec = typed(tmp_path, 2.0, 4.0, "(<= Y[0,0] 1.0)", "real")
    assert preshrunk.verify(one_input(tmp_path, absorbing), spec).verdict == "unsat"


def test_radius_does_not_call_robust_what_rounding_breaks(tmp_path):
    net = one_input(tmp_path, saturating)
    assert run_file(net, [2.2]) == [1, 1]
    as_run, reals = (
        preshrunk.radius(net, [[1.2]], epsilon=1.0, decision="argmax", arithmetic=arithmetic).radii[0]
        for arithmetic in (None, "real")
    )
    assert reals.proved >= 1
    assert as_run.broken <= 1
    assert as_run.by_rounding


def test_a_loop_is_proved_with_the_rounding_of_what_the_controller_reads(tmp_path):
    """It steers x to 2^24 in one step, but float32 steps by 2 there."""
    net = write_chain(tmp_path / "c.onnx", [[[-1]]], [[2**24]])
    plant = write_plant(tmp_path, 'states = ["x"]\ncontrols = ["u"]\n[next]\nx = "x + u"\n')

    def verdict(limit, **options):
        spec = write_property(tmp_path / "p.vnnlib", f"(>= Y_0 {2**24 + limit})", [(2**24, 2**24 + 40)], 1)
        return preshrunk.reach(net, spec, plant=plant, steps=1, sets_timeout=0, **options)

    (start,) = verdict(0.5).counterexample.inputs
    assert start + run_file(net, [start])[0] >= 2**24 + 0.5
    assert verdict(0.5, arithmetic="real").verdict == "unsat"
    assert (verdict(64).verdict, verdict(64).arithmetic) == ("unsat", "float32")


@pytest.mark.parametrize("number", ["0.3", "0.6", "0.9", "0.01"])
@pytest.mark.parametrize(("relation", "expected"), [(">=", "sat"), (">", "unsat")])
def test_a_number_in_a_float32_query_is_a_float32(tmp_path, number, relation, expected):
    net = one_input(tmp_path, lambda g: g.Clip("x", -5.0, float(number)))
    assert (
        preshrunk.verify(net, typed(tmp_path, -1.0, 1.0, f"({relation} Y[0,0] {number})")).verdict == expected
    )


@pytest.mark.parametrize("number", ["0.3", "0.6", "0.9"])
def test_a_float32_box_has_the_nearest_float32_as_its_corner(tmp_path, number):
    net = one_input(tmp_path, lambda g: g.Relu("x"))
    found = preshrunk.verify(net, typed(tmp_path, 0.0, number, f"(>= Y[0,0] {number})"))
    assert found.counterexample.inputs == (float(np.float32(number)),)


def test_a_pinned_input_is_its_own_number_over_the_reals(tmp_path):
    net = one_input(tmp_path, lambda g: g.Identity("x"))
    spec = write_property(tmp_path / "p.vnnlib", "(> Y_0 0.3)", [(0.3, 0.3)], 1)
    assert preshrunk.verify(net, spec, arithmetic="real").verdict == "unsat"
    assert preshrunk.verify(net, spec, certificate=tmp_path / "p.cert").verdict == "sat"
    assert not preshrunk.check(net, spec, tmp_path / "p.cert", arithmetic="real")


def test_a_file_is_run_with_the_default_optimisations(tmp_path):
    """The optimiser folds the normalisation into the kernel, which changes the last digits."""
    random, graph = np.random.default_rng(0), Graph(x=[1, 2, 3, 3])
    statistics = random.uniform(0.5, 2, (4, 3))
    net = graph.save(
        tmp_path, graph.BatchNormalization(graph.Conv("x", random.normal(size=(3, 2, 2, 2))), *statistics)
    )
    points = random.normal(size=(8, 1, 2, 3, 3)).astype(np.float32)
    session, file = onnxruntime.InferenceSession(net), preshrunk.load_network(net)
    for point in points:
        assert file.run(point.ravel()).ravel().tolist() == session.run(None, {"x": point})[0].ravel().tolist()


def test_no_proof_is_given_for_what_the_optimiser_computes_otherwise(tmp_path):
    """Some releases fuse the Pad into the pool, whose own padding is not 0."""
    graph = Graph(x=[1, 1, 1, 1])
    net = graph.save(tmp_path, graph.MaxPool(graph.Pad("x", [0, 0, 0, 0, 0, 0, 1, 1]), kernel_shape=[2, 2]))
    spec = write_property(tmp_path / "p.vnnlib", "(<= Y_0 -1)", [(-3, -2)], 1)
    if onnxruntime.InferenceSession(net).run(None, {"x": np.full((1, 1, 1, 1), -2, np.float32)})[0].item():
        with pytest.raises(preshrunk.InputError, match="optimiser"):
            preshrunk.verify(net, spec)
    else:
        assert preshrunk.verify(net, spec).verdict == "unsat"


def test_figures_are_those_of_the_written_file(tmp_path):
    """Folding the offset into the weights is exact over the reals, and ruinous in float32."""
    random, graph = np.random.default_rng(1), Graph(x=["n", 2])
    hidden = graph.Relu(
        graph.MatMul(graph.Div(graph.Sub("x", [7e6, 0.0]), [3.0, 1.0]), random.normal(size=(2, 12)))
    )
    net = graph.save(tmp_path, graph.MatMul(hidden, random.normal(size=(12, 2))))
    domain = preshrunk.box([7e6 - 4, -1], [7e6 + 4, 1])
    rows = np.column_stack([7e6 + random.integers(-8, 9, 300) / 2, random.uniform(-1, 1, 300)]).astype(
        np.float32
    )
    small = tmp_path / "small.onnx"
    result = preshrunk.abstract(net, small, domain=domain, test_inputs=rows, method="exact")
    before, after = (onnxruntime.InferenceSession(path).run(None, {"x": rows})[0] for path in (net, small))
    assert result.fidelity.largest_error == pytest.approx(np.abs(before - after).max(), rel=1e-3, abs=1e-6)


def test_check_can_demand_a_verdict(tmp_path):
    net = one_input(tmp_path, lambda g: g.Relu("x"))
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 0.5)", [(0, 1)], 1)
    preshrunk.verify(net, spec, certificate=tmp_path / "p.cert")
    statuses = [
        cli("check", net, spec, tmp_path / "p.cert", *option).exit_code
        for option in ((), ("--expect", "sat"), ("--expect", "unsat"))
    ]
    assert statuses == [0, 0, 1]
