"""What can be told of an ONNX model without reading all of it: its signature, its ending and its size."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from preshrunk.formats.onnx.container import Container, open_container
from preshrunk.formats.onnx.graph_builder import declaration
from preshrunk.formats.onnx.importer import declared_shape, import_network, input_tensor, output_shape
from preshrunk.formats.onnx.schema import TYPE_CODES, proto
from preshrunk.formats.onnx.session import Session
from preshrunk.model.errors import InputError
from preshrunk.model.image import Image
from preshrunk.model.network import Network, Tensor
from preshrunk.model.size import ModelSize

_KEEP_THE_RANGE = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat"}
_KEEP_THE_RANGE |= {"Split", "Slice", "Sigmoid", "Tanh", "Clip", "Softmax", "LogSoftmax", "Constant"}
_SCALE = {"Add", "Sub", "Mul", "Div"}
_PRODUCTS, _RECURRENT = {"MatMul", "Gemm", "Conv"}, {"RNN", "GRU", "LSTM"}
_FLOAT_TYPES = {TYPE_CODES[name] for name in ("float16", "float32", "float64")}


class Outline:
    """It runs the model once, to learn the shapes within."""

    def __init__(self, whole: Container) -> None:
        self._whole, self._graph = whole, whole.model.graph
        self._constants = {tensor.name for tensor in self._graph.initializer}
        self._constants |= {node.output[0] for node in self._graph.node if node.op_type == "Constant"}
        self.inputs = tuple(input_tensor(v) for v in self._graph.input if v.name not in self._constants)
        if not self.inputs:
            raise InputError("the graph has no input.")
        self._tail, self._cut = self._find_tail()
        weighty = [node for node in self._graph.node if node.op_type in _PRODUCTS | _RECURRENT]
        inner = [name for node in weighty for name in (*node.input[:3], node.output[0]) if name]
        self._seen = self._run([*(output.name for output in whole.outputs), *self._cut, *inner])
        self._weighty = weighty
        self.outputs = tuple(self._output(output) for output in whole.outputs)

    @property
    def tail(self) -> Network | None:
        """Its last steps as a network, back to where they do more than arrange or squash outputs."""
        model = proto.ModelProto(
            ir_version=self._whole.model.ir_version, opset_import=self._whole.model.opset_import
        )
        model.graph.node.extend(self._tail)
        read = {name for node in self._tail for name in node.input}
        model.graph.initializer.extend(tensor for tensor in self._graph.initializer if tensor.name in read)
        model.graph.output.extend(self._whole.outputs)
        try:
            seen = ((name, self._seen[name]) for name in self._cut)
            model.graph.input.extend(declaration(Tensor(name, x.shape, x.dtype.name)) for name, x in seen)
            return import_network(open_container(model.SerializeToString(), Path()))
        except (InputError, KeyError):  # the second is a type that no network has
            return None

    @property
    def image(self) -> Image | None:
        """What it reads, if a convolution takes its one input as it is."""
        first, *others = self.inputs
        convolves = any(node.op_type == "Conv" and node.input[0] == first.name for node in self._weighty)
        return Image(first.fixed_shape[2:], ()) if convolves and not others else None

    @property
    def size(self) -> ModelSize:
        """Its stored numbers, and the work of its products. A tree ensemble has only the first."""
        attributes = [attribute for node in self._graph.node for attribute in node.attribute]
        stored = [*self._graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
        parameters = sum(math.prod(tensor.dims) for tensor in stored if tensor.data_type in _FLOAT_TYPES)
        parameters += sum(len(each.floats) for each in attributes if each.name != "nodes_hitrates")
        return ModelSize(None, parameters, sum(map(self._multiply_adds, self._weighty)) or None)

    def _multiply_adds(self, node: proto.NodeProto) -> int:
        left, right = (self._seen[name] for name in node.input[:2])
        if node.op_type in _RECURRENT:
            return left.size // left.shape[-1] * (right.size + self._seen[node.input[2]].size)
        result = self._seen[node.output[0]]
        if node.op_type == "Conv":
            return result.size * right[0].size
        return result.size * (left.size // len(result) if node.op_type == "Gemm" else left.shape[-1])

    def _find_tail(self) -> tuple[list[proto.NodeProto], list[str]]:
        """Its nodes, and the tensors that they start from."""
        wanted, nodes = dict.fromkeys(output.name for output in self._whole.outputs), []
        for node in reversed(self._graph.node):
            computed = [name for name in node.input if name and name not in self._constants]
            is_simple = node.op_type in _KEEP_THE_RANGE or (node.op_type in _SCALE and len(computed) == 1)
            if is_simple and wanted.keys() & set(node.output):
                nodes.append(node)
                wanted = {name: None for name in (*wanted, *node.input) if name and name not in node.output}
        return nodes[::-1], [name for name in wanted if name not in self._constants]

    def _run(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        model, names = proto.ModelProto(), list(dict.fromkeys(names))
        model.CopyFrom(self._whole.model)
        known = {output.name for output in model.graph.output}
        model.graph.output.extend(proto.ValueInfoProto(name=name) for name in names if name not in known)
        zeros = np.zeros((1, sum(tensor.size for tensor in self.inputs)))
        found = Session(model, self.inputs, names, optimised=False).tensors(zeros, names)
        return {name: rows[0] for name, rows in zip(names, found, strict=True)}

    def _output(self, declared: proto.ValueInfoProto) -> Tensor:
        value = np.asarray(self._seen[declared.name])
        if value.dtype.name not in ("float32", "float64") or not value.size:
            raise InputError(f"output {declared.name!r} must be a float32 or float64 tensor, and not empty.")
        return Tensor(
            declared.name,
            output_shape(declared_shape(declared), value.shape, self.inputs[0]),
            value.dtype.name,
        )
