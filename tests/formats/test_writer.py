from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx_graphs import is_exact, outline, run, session

from preshrunk.formats.networks import encode_network, load_network, save_network
from preshrunk.model.activations import Clip, Identity, Relu
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term


def chain(activation=None):
    rng = np.random.default_rng(0)
    return Network.dense(
        [rng.normal(size=(5, 4)), rng.normal(size=(6, 5))], [rng.normal(size=5), np.zeros(6)], activation
    )


def round_trip(network, folder):
    """The network read back, once the file is seen to be valid and to compute the same."""
    path = folder / "network.onnx"
    save_network(network, path)
    onnx.checker.check_model(path, full_check=True)
    inputs = np.random.default_rng(1).normal(size=(3, network.input_size))
    assert run(path.read_bytes(), network, inputs) == pytest.approx(network(inputs), abs=1e-5)
    copy = load_network(path).network
    assert (copy.inputs, copy.outputs, copy.softmax) == (network.inputs, network.outputs, network.softmax)
    assert is_exact(copy)
    return copy


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("input_shape", "output_shape", "operators"),
    [
        (("N", 4), ("N", 6), "Gemm Relu Gemm"),
        ((1, 1, 1, 4), (1, 6), "Flatten Gemm Relu Gemm"),
        ((4,), (6,), "Reshape Gemm Relu Gemm Reshape"),
        (("N", 2, 2), ("N", 2, 3), "Flatten Gemm Relu Gemm Reshape"),
        ((4, "N"), (6, "N"), "Reshape Gemm Relu Gemm Reshape"),
    ],
)
def test_a_dense_chain_uses_the_plainest_operators(input_shape, output_shape, operators, dtype, tmp_path):
    ends = {"inputs": (Tensor("gemm_0", input_shape, dtype),), "outputs": (Tensor("y", output_shape, dtype),)}
    network = replace(chain(), **ends)
    copy = round_trip(network, tmp_path)
    assert " ".join(node.op_type for node in onnx.load(tmp_path / "network.onnx").graph.node) == operators
    assert np.array_equal(
        copy.layers[0].terms[0].map.weight, network.layers[0].terms[0].map.weight.astype(dtype)
    )
    assert encode_network(copy) == encode_network(network)


@pytest.mark.parametrize(
    "activation", [Identity(), Relu(0.25), Relu(-1), Clip(-np.arange(5.0), np.full(5, np.inf))]
)
def test_layers_come_back_as_they_were(activation, tmp_path):
    assert outline(round_trip(chain(activation), tmp_path)) == outline(chain(activation))


def test_several_inputs_outputs_and_softmax_groups_keep_a_dynamic_batch(tmp_path):
    inputs = (Tensor("a", ("N", 1)), Tensor("b", ("N", 3, 1)))
    outputs = (Tensor("p", ("N", 2, 2)), Tensor("q", ("N", 2)))
    network = replace(chain(), inputs=inputs, outputs=outputs, softmax=((0, 2), (4, 5)))
    round_trip(network, tmp_path)
    batch = np.random.default_rng(2).normal(size=(7, 4)).astype(np.float32)
    p, q = session(encode_network(network)).run(None, {"a": batch[:, :1], "b": batch[:, 1:, None]})
    assert np.hstack([p.reshape(7, 4), q]) == pytest.approx(network(batch), abs=1e-5)


def test_sparse_rows_of_any_length_and_two_terms_on_one_source(tmp_path):
    sparse = Sparse(np.array([0.3, -2, 1e-20, 5]), np.array([0, 2, 3, 1]), np.array([0, 3, 3, 4]), 4)
    terms = (Term(0, sparse), Term(0, Dense(np.full((3, 4), 0.7))), Term(0, Dense(np.full((3, 4), 1e-20))))
    round_trip(
        Network((Layer(terms, np.ones(3), Relu()),), chain().inputs, (Tensor("y", ("batch", 3)),)), tmp_path
    )


@pytest.mark.parametrize("weight", [np.nan, np.inf, 1e39])
def test_weights_that_the_type_cannot_hold_are_refused(weight, tmp_path):
    with pytest.raises(InputError, match="NaN"):
        save_network(Network.dense([[[weight]]], [[0]]), tmp_path / "network.onnx")
    assert not any(tmp_path.iterdir())
