import gzip
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_graphs import Graph, is_exact, outline

from preshrunk import box, outputs_within, verify
from preshrunk.formats import networks
from preshrunk.formats.networks import load_network
from preshrunk.model.errors import InputError
from preshrunk.model.network import Tensor
from preshrunk.model.query import DeclaredNetwork


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def batch_normalization(g, x, channels):
    return g.BatchNormalization(x, *normal(3, channels), 1 + normal(channels) ** 2)


def test_a_perceptron_is_a_clean_chain_however_it_is_spelled(tmp_path):
    g = Graph(x=["N", 1, 1, 3])
    h = g.Relu(g.Conv(g.Sub("x", normal(1, 1, 1, 3)), normal(4, 1, 1, 3), normal(4)))
    h = g.Add(g.MatMul(g.Flatten(h), normal(4, 5)), normal(5))
    h = g.Dropout(g.Max(batch_normalization(g, h, 5), 0.0))
    network = load_network(g.save(tmp_path, g.Gemm(h, normal(5, 2), normal(2)))).network
    assert outline(network) == "Dense:Relu Dense:Relu Dense:Identity"
    assert network.inputs == (Tensor("x", ("N", 1, 1, 3)),)
    assert network.outputs[0].shape == ("N", 2)


def test_convolutions_keep_their_form_through_transposes_padding_and_normalisation(tmp_path):
    g = Graph(x=[1, 2, 6, 6])
    h = g.Conv(g.Pad(g.Div("x", normal(2, 1, 1)), [0, 0, 1, 2, 0, 0, 1, 0]), normal(3, 2, 3, 3))
    h = g.Transpose(batch_normalization(g, h, 3), perm=[0, 2, 3, 1])
    h = g.Transpose(g.Relu(g.Add(h, normal(3))), perm=[0, 3, 1, 2])
    h = g.MaxPool(g.Relu(g.AveragePool(h, kernel_shape=[2, 2])), kernel_shape=[2, 2])
    network = load_network(g.save(tmp_path, g.Gemm(g.Flatten(h), normal(48, 2)))).network
    assert outline(network) == "Convolution:Relu Convolution:Relu Sparse:MaxPool Dense:Identity"
    assert network.layers[0].terms[0].map.window.pads_before == (1, 2)


def test_min_and_max_become_one_clip_or_a_relu_with_a_skip(tmp_path):
    g = Graph(x=[2], y=[2])
    clipped = load_network(g.save(tmp_path, g.Min(g.Max("x", [0.0, -np.inf]), [np.inf, 1.0]))).network
    assert outline(clipped) == "Dense:Clip"
    larger = load_network(g.save(tmp_path, g.Max("x", "y"))).network
    assert outline(larger) == "Dense:Relu Dense+Dense:Identity"
    assert is_exact(larger)


def test_hidden_tensors_come_first_among_the_outputs(tmp_path):
    g = Graph(x=["N", 2])
    before = g.MatMul("x", [[1.0, -1], [0, 2]])
    output = g.Neg(g.Relu(before))
    file = load_network(g.save(tmp_path, output), DeclaredNetwork("f", (), (), (), (before, output)))
    assert [tensor.name for tensor in file.network.outputs] == [before, output, output]
    assert (
        file.run([[3, 1]] * 2).tolist() == file.network([[3, 1]] * 2).tolist() == [[3, -1, -3, 0, -3, 0]] * 2
    )


@pytest.mark.parametrize(("opset", "groups"), [(11, ((0, 1, 2, 3),)), (13, ((0, 2), (1, 3)))])
def test_softmax_follows_its_opset(opset, groups, tmp_path):
    g = Graph(opset, x=[1, 2, 2])
    assert load_network(g.save(tmp_path, g.Softmax("x", axis=1))).network.softmax == groups


def test_a_scikit_learn_classifier_gives_its_probabilities(tmp_path):
    g = Graph(x=[None, 2])
    scaled = g.Scaler("x", offset=[1.0, 2.0], scale=[0.5, 4.0], domain="ai.onnx.ml")
    positive = g.Sigmoid(g.MatMul(g.Cast(scaled, to=TensorProto.FLOAT), [[1.0], [-1.0]]))
    both = g.Concat(g.Sub(1.0, positive), positive, axis=1)
    label = helper.make_tensor_value_info(g.ArgMax(both, axis=1), TensorProto.INT64, [None, 1])
    file = load_network(
        g.save(tmp_path, label, g.ZipMap(both, classlabels_int64s=[0, 1], domain="ai.onnx.ml"))
    )
    assert file.network.outputs == (Tensor(both, ("batch", 2)),)
    assert file.run([3, 2]) == pytest.approx(np.array([[1, np.e]]) / (1 + np.e))
    assert len(file.notes) == 2


LINEAR = {"coefficients": [1.0, 2, -1, 0.5, 0, 3], "intercepts": [0.5, 0, -1], "domain": "ai.onnx.ml"}


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_a_linear_classifier_gives_its_scores(transform, tmp_path):
    g = Graph(x=[None, 3])
    filled = g.Imputer("x", imputed_value_floats=[9.0], replaced_value_float=np.nan, domain="ai.onnx.ml")
    columns = g.ArrayFeatureExtractor(filled, [2, 0], domain="ai.onnx.ml")
    label, scores = g.LinearClassifier(
        columns, classlabels_strings=list("abc"), post_transform=transform, outputs=2, **LINEAR
    )
    if transform == "SOFTMAX":
        scores = g.Normalizer(scores, norm="L1", domain="ai.onnx.ml")
    file = load_network(
        g.save(tmp_path, helper.make_tensor_value_info(label, TensorProto.STRING, [None]), scores)
    )
    powers = np.exp([2.5, 0.5, 2])
    wanted = {"NONE": np.log(powers), "LOGISTIC": powers / (1 + powers), "SOFTMAX": powers / powers.sum()}
    assert file.network([1, 7, 0])[0] == pytest.approx(wanted[transform])
    assert file.run([1, 7, 0])[0] == pytest.approx(wanted[transform])


def test_a_linear_regressor_has_a_row_for_each_target(tmp_path):
    g = Graph(x=[None, 2])
    file = load_network(g.save(tmp_path, g.LinearRegressor("x", targets=3, **LINEAR)))
    assert (file.notes, file.network([0, 1]).tolist()) == ((), [[2.5, 0.5, 2]])


def test_hard_swish_is_a_product_with_a_clip(tmp_path):
    g = Graph(x=[4])
    network = load_network(g.save(tmp_path, g.HardSwish("x"))).network
    assert network([-4, -1.5, 1.5, 4])[0] == pytest.approx([0, -0.375, 1.125, 4])


def test_pooling_a_constant_gives_a_constant(tmp_path):
    g = Graph(x=[1, 1, 2])
    divisor = g.AveragePool([[[1.0, 3, 5]]], kernel_shape=[2])
    assert load_network(g.save(tmp_path, g.Div("x", divisor))).network([1, 1]).tolist() == [[0.5, 0.25]]


def test_an_index_may_be_computed_from_scalars(tmp_path):
    g = Graph(x=[3])
    index = g.Add(g.Neg(1), g.Mod(g.Cast(g.Neg(1.5), to=TensorProto.INT64), 3))
    assert load_network(g.save(tmp_path, g.Gather("x", index))).network([4, 5, 6]).item() == 5


def test_the_newest_gemm_keeps_leading_axes(tmp_path):
    g = Graph(29, x=[1, 2, 2])
    network = load_network(g.save(tmp_path, g.Gemm("x", [[1.0], [10.0]]))).network
    assert (network.outputs[0].shape, network([1, 2, 3, 4]).tolist()) == ((1, 2, 1), [[21, 43]])


def test_old_broadcasting_aligns_at_its_axis(tmp_path):
    g = Graph(6, x=[1, 2, 2])
    file = load_network(g.save(tmp_path, g.Add("x", [10.0, 20.0], broadcast=1, axis=1)))
    assert file.run([1, 2, 3, 4]).tolist() == [[11, 12, 23, 24]]


def test_a_file_that_onnxruntime_refuses_is_evaluated_in_its_own_precision(tmp_path):
    g = Graph(x=[1, 1, 1, 2])
    file = load_network(g.save(tmp_path, g.Gemm("x", [[1.0], [1.0]])))
    assert "onnxruntime cannot run this file" in file.notes[0]
    assert file.run([1, 2.0**-30]).item() == 1 < file.network([1, 2.0**-30]).item()


@pytest.mark.parametrize("mixes_rows", [False, True])
def test_run_treats_each_row_alone(mixes_rows, tmp_path):
    g = Graph(x=["N", 2])
    file = load_network(g.save(tmp_path, g.Add("x", g.ReduceMean("x", axes=[0]) if mixes_rows else "x")))
    inputs = np.arange(10.0).reshape(5, 2)
    assert np.array_equal(file.run(inputs), 2 * inputs)
    assert file.run(inputs[:0]).shape == (0, 2)


def test_an_import_that_differs_from_onnxruntime_is_an_error(tmp_path, monkeypatch):
    def slightly_wrong(container, right=networks.import_network):
        network = right(container)
        return replace(network, layers=(replace(network.layers[0], bias=network.layers[0].bias + 1e-3),))

    g = Graph(x=[1, 3])
    monkeypatch.setattr(networks, "import_network", slightly_wrong)
    with pytest.raises(InputError, match="differs from onnxruntime"):
        load_network(g.save(tmp_path, g.Gemm("x", normal(3, 2), normal(2))))


@pytest.mark.parametrize("seed", range(10))
def test_cancellation_is_not_taken_for_a_mismatch(seed, tmp_path):
    rng, g = np.random.default_rng(seed), Graph(x=[1, 3])
    large = g.Relu(g.Gemm("x", rng.normal(size=(3, 2)), [1e6, 1e6]))
    assert load_network(g.save(tmp_path, g.Tanh(g.MatMul(large, [[1.0], [-1.0]])))).notes == ()


def test_the_sine_of_a_huge_argument_is_not_taken_for_a_mismatch(tmp_path):
    g = Graph(x=[1, 50])
    assert load_network(g.save(tmp_path, g.Sin(g.Mul("x", 1e9 * normal(50))))).notes == ()


def test_gzip_external_data_and_unsorted_nodes_give_the_same_network(tmp_path):
    g = Graph(x=[1, 3])
    output = g.Relu(g.Gemm("x", normal(3, 2), normal(2)))
    plain = load_network(g.save(tmp_path, output))
    (tmp_path / "zipped.onnx.gz").write_bytes(gzip.compress(plain.path.read_bytes()))
    onnx.save(
        g.model(output),
        tmp_path / "split.onnx",
        save_as_external_data=True,
        location="data",
        size_threshold=0,
    )
    g.nodes.reverse()
    onnx.save(g.model(output), tmp_path / "unsorted.onnx")
    for name in ("zipped.onnx.gz", "split.onnx", "unsorted.onnx"):
        other = load_network(tmp_path / name)
        assert other.notes == ()
        assert np.array_equal(other.run(normal(4, 3)), plain.run(normal(4, 3)))

    before = load_network(tmp_path / "split.onnx").sha256
    (tmp_path / "data").write_bytes(bytes((tmp_path / "data").stat().st_size))
    assert load_network(tmp_path / "split.onnx").sha256 != before


def test_external_data_is_never_overwritten(tmp_path):
    g, net, data = Graph(x=[1, 1]), tmp_path / "net.onnx", tmp_path / "weights"
    onnx.save(
        g.model(g.Mul("x", [2.0])), net, save_as_external_data=True, location=data.name, size_threshold=0
    )
    with pytest.raises(InputError, match="would be overwritten"):
        verify(net, outputs_within(box(0, 1), outputs=1, upper=3), certificate=data)
    assert data.read_bytes() == np.float32(2).tobytes()


def test_loading_a_dense_network_imports_neither_scipy_nor_all_of_onnx(tmp_path):
    g = Graph(x=[1, 3])
    path = g.save(tmp_path, g.Mul(g.Tanh(g.Gemm(g.Div("x", 3.0), normal(3, 2))), 2.0))
    script = (
        "import sys; from preshrunk.formats.networks import load_network; load_network(sys.argv[1]);"
        "print(sorted({'scipy', 'onnx'} & set(sys.modules)));"
        "import onnx; onnx.checker.check_node(onnx.load(sys.argv[1]).graph.node[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[]\n"


def test_every_shared_network_loads_and_all_but_acc_are_checked(shared):
    sets = (
        "acasxu rl_control nn4sys_lindex acc safenlp mnistfc eran dist_shift verivital oval21 cifar10_resnet"
    )
    folders = [shared / "data/nnet", *(shared / "benchmarks" / name for name in sets.split())]
    paths = [path for folder in folders for kind in ("onnx", "nnet") for path in folder.rglob(f"*.{kind}")]
    unchecked = [path for path in paths if "cannot run" in "".join(load_network(path).notes)]
    assert len(paths) > 45
    assert all("acc" in path.parts for path in unchecked)
