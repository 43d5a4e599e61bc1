"""A file is read as its author meant it, or the error says why it cannot be."""

import numpy as np
import onnx
import pytest
from command_files import DIFFERENCE, cli, write_chain, write_property
from onnx_graphs import Graph

import preshrunk
from preshrunk import InputError


def standard(folder, declarations, assertions, version="2.0"):
    (folder / "p.vnnlib").write_text(
        f"(vnnlib-version <{version}>) {declarations} (assert (and {assertions}))"
    )
    return folder / "p.vnnlib"


def named_inputs(folder):
    graph = Graph(load=[1], heat=[1])
    return graph.save(folder, graph.Concat("load", graph.Mul("heat", 2.0), axis=0))


def test_the_networks_names_in_another_order_are_an_error(tmp_path):
    net, bounds = named_inputs(tmp_path), "(>= {0}[0] 0.0) (<= {0}[0] 1.0) (>= {1}[0] 5.0) (<= {1}[0] 6.0)"

    def verdict(first, second):
        inputs = f"(declare-input {first} real [1]) (declare-input {second} real [1])"
        declared = f"(declare-network f {inputs} (declare-output Y real [2]))"
        return preshrunk.verify(
            net, standard(tmp_path, declared, f"{bounds.format(first, second)} (>= Y[0] 3.0)")
        ).verdict

    assert verdict("load", "heat") == verdict("a", "b") == "unsat"
    with pytest.raises(InputError, match="order: load, heat"):
        verdict("heat", "load")


def test_names_that_match_decide_the_order_of_columns(tmp_path):
    net, table = named_inputs(tmp_path), tmp_path / "rows.csv"
    table.write_text("heat,id,load\n1,7,5\n")
    assert preshrunk.radius(net, table, epsilon=0.1, decision="argmax").radii[0].predicted == 0
    table.write_text("heat,load_kn\n1,5\n")
    with pytest.raises(InputError, match="'heat', 'load_kn'"):
        preshrunk.radius(net, table, epsilon=0.1, decision="argmax")


@pytest.mark.parametrize(
    ("version", "keyword", "pin"), [("2.1", "initialized", ""), ("2.0", "", "(== B[0] 2.0)")]
)
def test_an_input_with_a_default_may_be_declared(tmp_path, version, keyword, pin):
    graph = Graph(x=[1], c0=[1])
    net = graph.save(tmp_path, graph.Add("x", [2.0]))
    declared = (
        f"(declare-network f (declare-input X real [1]) (declare-input B real [1] {keyword}) "
        "(declare-output Y real [1]))"
    )
    for limit, expected in (("3.5", "unsat"), ("2.5", "sat")):
        spec = standard(tmp_path, declared, f"(>= X[0] 0.0) (<= X[0] 1.0) {pin} (>= Y[0] {limit})", version)
        assert preshrunk.verify(net, spec).verdict == expected


def test_a_list_may_name_both_copies_of_a_network(tmp_path):
    write_chain(tmp_path / "net.onnx", [[[1]]], [[0]])
    declared = (
        "(declare-network f (declare-input A real [1,1]) (declare-output P real [1,1])) "
        "(declare-network g (equal-to f) (declare-input B real [1,1]) (declare-output Q real [1,1]))"
    )
    bounds = " ".join(f"(>= {name}[0,0] 0.0) (<= {name}[0,0] 1.0)" for name in "AB")
    standard(tmp_path, declared, f"{bounds} (> P[0,0] (+ Q[0,0] 1.5))")
    (tmp_path / "list.csv").write_text("\"[('f', 'net.onnx'), ('g', 'net.onnx')]\",p.vnnlib,100\n")
    assert preshrunk.batch(tmp_path / "list.csv", tmp_path / "out.csv").rows[0].verdict == "unsat"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("2\n2,1,1\n0\n0\n0\n0\n0", 5),
        ("2,2,1,2,\n2,1,1,\n0,\n-9,-9,\n9,9,\n1,0,\n2,1,", 3.5),
        ("2,2,1,2,\n2,1,1,\n0,\n-9,-9,-7,\n9,9,7,\n1,0,1,0,\n2,1,2,1,", 3.5),
    ],
)
def test_nnet_headers_as_they_are_published(tmp_path, header, expected):
    (tmp_path / "n.nnet").write_text(f"{header}\n1,1,\n0,\n1,\n0,\n")
    assert preshrunk.load_network(tmp_path / "n.nnet").network([2, 3]).item() == expected


def test_a_property_outside_the_limits_of_a_nnet_file_is_in_the_wrong_units(tmp_path):
    (tmp_path / "n.nnet").write_text("1,1,1,1\n1,1\n0\n200\n900\n550,0\n700,1\n1\n0\n")
    with pytest.raises(InputError, match="units look wrong"):
        preshrunk.verify(
            tmp_path / "n.nnet", write_property(tmp_path / "p.vnnlib", "(>= Y_0 0)", [(-0.5, 0.5)], 1)
        )
    overlapping = write_property(tmp_path / "p.vnnlib", "(>= Y_0 0)", [(0, 600)], 1)
    assert preshrunk.verify(tmp_path / "n.nnet", overlapping).verdict == "sat"


def test_old_prelu_slopes_go_by_channel(tmp_path):
    graph = Graph(opset=6, x=[1, 2, 2])
    net = preshrunk.load_network(graph.save(tmp_path, graph.PRelu("x", [0.25, 0.5]))).network
    assert net([-4] * 4).tolist() == [[-1, -1, -2, -2]]


def test_old_upsample_and_a_repeated_opset_load(tmp_path):
    graph = Graph(opset=7, x=[1, 1, 1, 2])
    model = graph.model(graph.Upsample("x", scales=[1.0, 1.0, 1.0, 2.0]))
    model.opset_import.append(onnx.helper.make_opsetid("", 7))
    onnx.save(model, tmp_path / "n.onnx")
    assert preshrunk.load_network(tmp_path / "n.onnx").network([1, 2]).tolist() == [[1, 1, 2, 2]]


def test_onnx_is_not_saved_under_the_name_of_another_format(tmp_path):
    with pytest.raises(InputError, match=r"m\.h5"):
        preshrunk.save_network(preshrunk.Network.dense([np.eye(2)], [np.zeros(2)]), tmp_path / "m.h5")
    assert not list(tmp_path.iterdir())


def test_a_file_name_cannot_write_to_the_terminal(tmp_path):
    net = write_chain(tmp_path / "a\nunsat\x1b[2J.onnx", *DIFFERENCE)
    for result in (cli("inspect", net), cli("verify", net, tmp_path / "b\nunsat\x1b[2J.vnnlib")):
        assert "unsat" in result.output
        assert "\x1b" not in result.output
        assert "\nunsat" not in result.output
