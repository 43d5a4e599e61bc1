import contextlib
import gzip

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_graphs import Graph
from random_graphs import RandomGraph

from preshrunk.formats.files import read_bytes, read_text
from preshrunk.formats.networks import load_network
from preshrunk.model.errors import InputError
from preshrunk.model.query import DeclaredNetwork


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        load_network(path, **options)
    assert str(caught.value).startswith(str(path))
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"; a property\n(declare-const X_0 Real)", "swapped"),
        (b"PK\x03\x04archive/data.pkl", "Export the network to ONNX"),
        (b"<!DOCTYPE html><html>", "not an ONNX"),
        (gzip.compress(bytes(100), mtime=0)[:-5], "gzip"),
    ],
)
def test_other_files_are_recognised(content, cause, tmp_path):
    (tmp_path / "a.onnx").write_bytes(content)
    assert cause in refusal(tmp_path / "a.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "directory" in refusal(tmp_path)


def test_the_size_limit_covers_decompressed_content(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(2**20 + 1)))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_bytes(tmp_path / "a.gz", limit=2**20)


def test_text_is_read_as_people_save_it(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfone\r\ncaf\xe9\rtwo")
    assert read_text(tmp_path / "a") == "one\ncaf\ufffd\ntwo"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g: g.Mul("x", [1.0, np.nan]), "'c0' hold NaN"),
        (lambda g: g.Add("x", [1.0, np.inf]), "'c0' hold an infinite"),
        (lambda g: g.Max("x", np.inf), "result is infinite"),
        (lambda g: g.Div("x", [1.0, 0.0]), "divides by zero"),
        (lambda g: g.Mul(g.Mul("x", 1e200), 1e200), "overflow"),
        (lambda g: g.Pow("x", 300.0), "past the limit of 64"),
        (lambda g: g.MatMul("x", np.ones((3, 3))), "[1, 2] and [3, 3] cannot be multiplied"),
        (lambda g: g.Add("x", "y"), "no tensor named 'y'"),
        (lambda g: g.Add("x", "Add_0_0"), "cycle"),
        (lambda g: g.Relu("x", slope=2.0), "attribute slope is not supported"),
        (lambda g: g.Relu(g.Softmax(g.Add("x", -np.inf))), "hides every entry"),
        (lambda g: g.Add("x", g.Log([1.0, 0.0])), "log of a constant at which that is not finite"),
        (lambda g: g.Cast(g.Cast("x", to=TensorProto.INT64), to=TensorProto.DOUBLE), "float64 to int64"),
        (lambda g: g.ScatterND("x", [[0], [0]], np.ones((2, 2))), "writes twice"),
        (lambda g: g.Resize("x", "", [1.0, 1.5]), "whole multiples"),
        (lambda g: g.Resize("x", "", [1.0, 2.0], nearest_mode="floor"), "nearest mode 'floor'"),
        (lambda g: g.Resize("x", "", [1.0, 2.0], mode="cubic"), "mode 'cubic' is not supported"),
        (lambda g: g.Normalizer(g.Cast("x", to=1), norm="L1", domain="ai.onnx.ml"), "after a Softmax"),
        (lambda g: g.Imputer("x", imputed_value_floats=[1.0], domain="ai.onnx.ml"), "replaces NaN"),
        (lambda g: g.Where(g.IsNaN(g.Log("x")), 1.0, "x"), "only to replace"),
        (lambda g: g.Cast(g.IsNaN(g.Log("x")), to=TensorProto.DOUBLE), "only to replace"),
        (lambda g: g.Dropout("x", 0.5, True), "training mode"),
        (lambda g: g.Tile("x", [2**30, 2**30]), "limit"),
        (lambda g: g.Add("x", g.ConstantOfShape([2**40, 1])), "limit"),
    ],
)
def test_the_obstacle_is_named(build, cause, tmp_path):
    g = Graph(dtype="float64", x=[1, 2])
    assert cause in refusal(g.save(tmp_path, build(g)))


def test_all_unsupported_nodes_are_named_at_once(tmp_path):
    g = Graph(x=[1, 2])
    g.Sin("x")
    message = refusal(g.save(tmp_path, g.Det(g.Relu(g.Det(g.Asin("x")), domain="custom"))))
    assert "Asin (at 'Asin_1_0'); Det (at 'Det_2_0', 'Det_4_0'); custom.Relu (at 'Relu_3_0')." in message
    assert "Sin" not in message


def test_an_unknown_hidden_tensor(tmp_path):
    g = Graph(x=[1, 2])
    assert "no tensor named 'h'" in refusal(
        g.save(tmp_path, g.Relu("x")), declared=DeclaredNetwork("f", (), (), (), ("h",))
    )


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../data", "outside"),
        ("{}/data", "outside"),
        ("link", "outside"),
        ("absent", "missing"),
        ("short", "cut"),
    ],
)
def test_external_data_comes_only_from_the_models_folder(location, cause, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "data").write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "data")
    (folder / "short").write_bytes(bytes(4))
    g = Graph(x=[1, 2])
    output = g.Add("x", [1.0, 2.0])
    onnx.external_data_helper.set_external_data(g.constants[0], location.format(tmp_path), length=8)
    g.constants[0].ClearField("raw_data")
    assert cause in refusal(g.save(folder, output))


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    g = Graph(x=[1, 2])
    model = g.model(g.Relu(g.MatMul("x", np.eye(2))))
    del model.opset_import[1]
    content = model.SerializeToString()
    for length in range(len(content)):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        refusal(tmp_path / "cut.onnx")


def damaged_bytes(model, rng):
    content = bytearray(model.SerializeToString())
    for place in rng.integers(len(content), size=rng.integers(1, 4)):
        content[place] = rng.choice([0, 1, 255, content[place] ^ 1, rng.integers(256)])
    return bytes(content)


def damaged_graph(model, rng):
    graph, number = model.graph, int(rng.choice([0, -1, -2, 3, 7, 2**31, 2**63 - 1, -(2**63)]))
    node = graph.node[rng.integers(len(graph.node))]
    lists = [attribute.ints for attribute in node.attribute if attribute.ints]
    lists += [tensor.dims for tensor in graph.initializer if tensor.dims and tensor.name in node.input]
    indices = [t for t in graph.initializer if t.data_type == TensorProto.INT64 and t.name in node.input]
    match rng.integers(6):
        case 0 if lists:
            chosen = lists[rng.integers(len(lists))]
            chosen[rng.integers(len(chosen))] = number
        case 1 if indices:
            indices[0].raw_data = np.int64(number).tobytes() + indices[0].raw_data[8:]
        case 2:
            node.attribute.append(helper.make_attribute(rng.choice(["axis", "group", "to"]), number))
        case 3:
            node.op_type = graph.node[rng.integers(len(graph.node))].op_type
        case 4:
            graph.input[0].type.tensor_type.shape.dim[-1].dim_value = number
        case _:
            names = ["", "x", *(tensor.name for tensor in graph.initializer)]
            node.input[rng.integers(len(node.input))] = rng.choice(names)
    return model.SerializeToString()


@pytest.mark.parametrize("seed", range(60))
def test_damaged_files_load_or_get_an_input_error(seed, tmp_path):
    random = RandomGraph(seed)
    for damage in [damaged_bytes, damaged_graph] * 15:
        (tmp_path / "damaged.onnx").write_bytes(damage(random.g.model(*random.outputs), random.rng))
        with contextlib.suppress(InputError):
            file = load_network(tmp_path / "damaged.onnx")
            assert file.run(np.zeros((2, file.network.input_size))).shape == (2, file.network.output_size)
