"""ONNX graphs for tests, built with the onnx package and run by onnxruntime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


class Graph:
    """`graph.Relu(x)` adds a node and gives its output's name. Arrays and lists become initializers."""

    def __init__(self, opset=17, dtype="float32", **inputs):
        self.opset, self.dtype, self.inputs = opset, np.dtype(dtype), inputs
        self.nodes, self.constants = [], []

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(operator, map(self._named, inputs), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        inputs = [helper.make_tensor_value_info(name, code, shape) for name, shape in self.inputs.items()]
        declared = [helper.make_empty_tensor_value_info(o) if isinstance(o, str) else o for o in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 1)]
        return helper.make_model(graph, ir_version=8, opset_imports=opsets)

    def save(self, folder, *outputs):
        path = folder / "model.onnx"
        path.write_bytes(self.model(*outputs).SerializeToString())
        return path


def session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options)


def run(content, network, inputs):
    """onnxruntime's flat outputs for flat inputs, one row at a time."""
    running, rows = session(content), []
    for row in inputs:
        parts = np.split(row, np.cumsum([tensor.size for tensor in network.inputs]))
        feed = {
            t.name: part.astype(t.dtype).reshape(t.fixed_shape)
            for t, part in zip(network.inputs, parts, strict=False)
        }
        rows.append(np.concatenate([output.ravel() for output in running.run(None, feed)]))
    return np.array(rows)


def is_exact(network):
    radii = [layer.bias_radius for layer in network.layers]
    radii += [term.map.radius for layer in network.layers for term in layer.terms]
    return all(radius is None for radius in radii)


def outline(network):
    """Such as "Convolution+Sparse:Relu Dense:Identity"."""
    return " ".join(
        "+".join(type(term.map).__name__ for term in layer.terms) + ":" + type(layer.activation).__name__
        for layer in network.layers
    )
