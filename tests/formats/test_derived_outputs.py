"""Labels and maps keep their names, types and meaning in a written network."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_graphs import Graph

import preshrunk
from preshrunk.data.original import Original

POINTS = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
WEIGHTS = [[1.0, -1.0, 0.3], [0.5, 1.0, -2.0]]


def declared(name, code, shape):
    return onnx.helper.make_tensor_value_info(name, code, shape)


def strings(g):
    scores = g.Softmax(g.MatMul("x", WEIGHTS))
    g.constants.append(
        onnx.helper.make_tensor("names", onnx.TensorProto.STRING, [3], [b"low", "mé".encode(), b"high"])
    )
    label = g.Gather("names", g.ArgMax(scores, axis=1, keepdims=0))
    mapped = g.ZipMap(scores, domain="ai.onnx.ml", classlabels_strings=["low", "mé", "high"])
    return declared(label, onnx.TensorProto.STRING, ["n"]), mapped


def lowest(g):
    scores = g.MatMul("x", WEIGHTS)
    return scores, declared(g.Gather([7, 5, 9], g.ArgMin(scores, axis=1)), onnx.TensorProto.INT64, ["n", 1])


def above(g):
    logit = g.MatMul("x", [[1.0], [2.0]])
    return g.Sigmoid(logit), declared(g.Greater(logit, 1.25), onnx.TensorProto.BOOL, ["n", 1])


def heads(g):
    scores = g.Reshape(g.MatMul("x", np.hstack([WEIGHTS, np.flip(WEIGHTS)])), [-1, 2, 3])
    return declared(g.ArgMax(scores, axis=2, keepdims=0), onnx.TensorProto.INT64, ["n", 2]), scores


@pytest.mark.parametrize(
    ("build", "decision"),
    [(strings, "argmax"), (lowest, "argmin"), (above, "threshold:0.777"), (heads, None)],
)
def test_a_copy_gives_every_output(tmp_path, build, decision):
    g = Graph(x=["n", 2])
    file = preshrunk.load_network(path := g.save(tmp_path, *build(g)))
    preshrunk.save_network(file, tmp_path / "copy.onnx")
    sessions = [onnxruntime.InferenceSession(each) for each in (path, tmp_path / "copy.onnx")]
    theirs, ours = ([(output.name, output.type) for output in each.get_outputs()] for each in sessions)
    assert ours == theirs
    for wanted, got in zip(*(each.run(None, {"x": POINTS}) for each in sessions), strict=True):
        if isinstance(wanted, list):
            assert got == [pytest.approx(row, abs=1e-6) for row in wanted]
        elif wanted.dtype.kind == "f":
            assert got == pytest.approx(wanted, abs=1e-5)
        else:
            assert got.tolist() == wanted.tolist()
    assert str(Original(file).decision(None)).startswith(str(decision))


def test_an_output_that_no_student_can_give_is_refused_before_training(tmp_path):
    g = Graph(x=["n", 2])
    scores = g.MatMul("x", WEIGHTS)
    net = g.save(
        tmp_path,
        scores,
        declared(g.Cast(g.Mul("x", 1000.0), to=onnx.TensorProto.INT64), onnx.TensorProto.INT64, ["n", 2]),
    )
    with pytest.raises(preshrunk.InputError, match="drop-in network cannot give it"):
        preshrunk.distill(net, domain=preshrunk.box([0, 0], 1), neurons=4)
