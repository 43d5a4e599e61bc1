"""Network files in and out."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.files import PathLike, read_bytes, write_atomically
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Dense
from preshrunk.model.network import Network, Tensor


@dataclass(frozen=True, eq=False)
class NetworkFile:
    """A network, and the file that it came from."""

    path: Path
    sha256: str
    network: Network
    notes: tuple[str, ...]
    _run: Callable[[Floats], Floats] = field(repr=False)

    def run(self, inputs: ArrayLike) -> Floats:
        """What the file itself computes, after any Softmax: [n, input_size] to [n, output_size]."""
        return self._run(np.asarray(inputs, np.float64).reshape(-1, self.network.input_size))


def load_network(path: PathLike, hidden: Sequence[str] = ()) -> NetworkFile:
    """Read a dense ReLU chain."""
    import onnx
    import onnxruntime

    content = read_bytes(path)
    graph = onnx.load_from_string(content).graph
    constants = {item.name: onnx.numpy_helper.to_array(item).astype(float) for item in graph.initializer}
    weights, biases = [], []
    for node in graph.node:
        given = [constants[name] for name in node.input if name in constants]
        if node.op_type in ("Gemm", "MatMul"):
            as_stored = any(a.name == "transB" and a.i for a in node.attribute) or node.input[0] in constants
            weights.append(given[0] if as_stored else given[0].T)
            biases.append(given[1] if len(given) > 1 else np.zeros(len(weights[-1])))
        elif node.op_type == "Add":
            biases[-1] = biases[-1] + given[0].ravel()
        elif node.op_type not in ("Relu", "Flatten", "Reshape") and (node.op_type != "Sub" or given[0].any()):
            raise InputError(f"{node.op_type} is not supported.", path)

    def declared(values: Sequence[onnx.ValueInfoProto]) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(v.name, tuple(d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim))
            for v in values
            if v.name not in constants
        )

    network = replace(
        Network.dense(weights, biases), inputs=declared(graph.input), outputs=declared(graph.output)
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(content, options)
    first = network.inputs[0]

    def run(inputs: Floats) -> Floats:
        feeds = [{first.name: row.astype(np.float32).reshape(first.fixed_shape)} for row in inputs]
        return np.array([session.run(None, feed)[0].ravel() for feed in feeds], np.float64)

    return NetworkFile(Path(path), hashlib.sha256(content).hexdigest(), network, (), run)


def encode_network(network: Network) -> bytes:
    """A dense ReLU chain as ONNX."""
    from onnx import helper, numpy_helper

    nodes = [
        helper.make_node(
            "Flatten", [network.inputs[0].name], ["h0"], axis=min(1, len(network.inputs[0].shape) - 1)
        )
    ]
    constants = []
    for k, layer in enumerate(network.layers):
        linear = layer.terms[0].map
        assert isinstance(linear, Dense)
        constants.append(numpy_helper.from_array(linear.weight.astype(np.float32), f"W{k}"))
        constants.append(numpy_helper.from_array(layer.bias.astype(np.float32), f"b{k}"))
        last = layer is network.layers[-1]
        name = network.outputs[0].name if last else f"z{k}"
        nodes.append(helper.make_node("Gemm", [f"h{k}", f"W{k}", f"b{k}"], [name], transB=1))
        if not last:
            nodes.append(helper.make_node("Relu", [name], [f"h{k + 1}"]))
    ends = [
        [helper.make_tensor_value_info(t.name, 1, t.shape) for t in side]
        for side in (network.inputs, network.outputs)
    ]
    graph = helper.make_graph(nodes, "network", ends[0], ends[1], constants)
    return helper.make_model(
        graph, ir_version=7, opset_imports=[helper.make_opsetid("", 12)]
    ).SerializeToString()


def save_network(network: Network, path: PathLike) -> None:
    """Write the network, atomically."""
    write_atomically(path, encode_network(network))
