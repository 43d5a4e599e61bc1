"""Assembling an ONNX model node by node."""

from typing import Any

from numpy.typing import NDArray

from preshrunk.formats.onnx.schema import TYPE_CODES, proto
from preshrunk.formats.onnx.tensors import encode_tensor
from preshrunk.model.network import DerivedOutput, Signature, Tensor

# Old enough for other verifiers, and new enough for Clip and MaxPool in float64.
_OPSET = 12
_IR_VERSION = 7
_ML_DOMAIN = "ai.onnx.ml"


class GraphBuilder:
    """Names are numbered in order, so the same calls give the same bytes."""

    def __init__(self, signature: Signature) -> None:
        self._model = proto.ModelProto(ir_version=_IR_VERSION, producer_name="preshrunk")
        self._model.opset_import.add(domain="", version=_OPSET)
        self._graph = self._model.graph
        self._graph.name = "network"
        self._graph.input.extend(map(declaration, signature.inputs))
        in_maps = {output.tensor.name for output in signature.derived if output.keys}
        self._graph.output.extend(declaration(t) for t in signature.outputs if t.name not in in_maps)
        for output in signature.derived:
            self._graph.output.insert(output.position, proto.ValueInfoProto.FromString(output.declaration))
        self._reserved = {value.name for value in (*self._graph.input, *self._graph.output)} | in_maps
        self._producers: dict[str, proto.NodeProto] = {}
        self._read: set[str] = set()

    def constant(self, array: NDArray[Any], name: str = "") -> str:
        name = self._unreserved(name or f"constant_{len(self._graph.initializer)}")
        self._graph.initializer.append(encode_tensor(name, array))
        return name

    def node(self, operator: str, *inputs: str, **attributes: int | float | list[int]) -> str:
        """Add a node, and give the name of its output."""
        name = self._unreserved(f"{operator.lower()}_{len(self._graph.node)}")
        node = self._graph.node.add(op_type=operator, name=name, input=inputs, output=[name])
        for key, value in attributes.items():
            if isinstance(value, list):
                node.attribute.add(name=key, type=proto.AttributeProto.INTS, ints=value)
            elif isinstance(value, float):
                node.attribute.add(name=key, type=proto.AttributeProto.FLOAT, f=value)
            else:
                node.attribute.add(name=key, type=proto.AttributeProto.INT, i=value)
        self._producers[name] = node
        self._read.update(inputs)
        return name

    def zip_map(self, output: DerivedOutput) -> None:
        """Give a numeric output as the map from classes to scores that scikit-learn's exporter makes."""
        if len(self._model.opset_import) == 1:
            self._model.opset_import.add(domain=_ML_DOMAIN, version=1)
        name = self._graph.output[output.position].name
        node = self._graph.node.add(
            op_type="ZipMap", domain=_ML_DOMAIN, input=[output.tensor.name], output=[name]
        )
        if isinstance(output.keys[0], str):
            keys = [key.encode() for key in output.keys]
            node.attribute.add(name="classlabels_strings", type=proto.AttributeProto.STRINGS, strings=keys)
        else:
            node.attribute.add(name="classlabels_int64s", type=proto.AttributeProto.INTS, ints=output.keys)

    def describe(self, tensor: str, text: str) -> None:
        """Set the doc string of the node that gives this tensor, if a node does."""
        if tensor in self._producers:
            self._producers[tensor].doc_string = text

    def expose(self, tensor: str, output: str) -> None:
        """Make a tensor the graph's output of that name."""
        if tensor not in self._producers or tensor in self._read:
            tensor = self.node("Identity", tensor)
        self._producers[tensor].output[0] = output

    def encode(self) -> bytes:
        return self._model.SerializeToString(deterministic=True)

    def _unreserved(self, name: str) -> str:
        while name in self._reserved:
            name += "_"
        return name


def declaration(tensor: Tensor) -> proto.ValueInfoProto:
    value = proto.ValueInfoProto(name=tensor.name)
    value.type.tensor_type.elem_type = TYPE_CODES[tensor.dtype]
    shape = value.type.tensor_type.shape
    shape.SetInParent()
    for length in tensor.shape:
        if isinstance(length, str):
            shape.dim.add(dim_param=length)
        else:
            shape.dim.add(dim_value=length)
    return value
