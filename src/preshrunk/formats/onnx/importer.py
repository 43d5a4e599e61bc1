"""The walk over an ONNX graph that turns it into a Network."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.affine import Affine, Source, arguments_of, bulk_layers_of, layers_of
from preshrunk.formats.onnx.container import Container
from preshrunk.formats.onnx.limits import MAX_AXES, MAX_ELEMENTS_IN_ALL, MAX_WIDTH
from preshrunk.formats.onnx.node import Node, constant_value
from preshrunk.formats.onnx.operators import ACCEPT_INFINITY, AFTER_QUANTISING, AFTER_SOFTMAX, OPERATORS
from preshrunk.formats.onnx.schema import DTYPES, LAYER_END, proto, type_name
from preshrunk.formats.onnx.softmaxes import Groups, Softmaxes
from preshrunk.formats.onnx.tensors import decode_tensor
from preshrunk.formats.onnx.values import (
    ONLY_TO_REPLACE,
    NanMask,
    Real,
    Value,
    Variable,
    as_variable,
    concatenate,
    reshaped,
    settled,
)
from preshrunk.model.arithmetic import SAFELY_FINITE, Float32Network
from preshrunk.model.bulk import BulkLayer
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Tensor

_NAMES_SHOWN = 5


def import_network(container: Container, **reading: Any) -> Network:
    """`reading` may give the input's `probes` and `repeats_rows`, which change only how it is spelled out."""
    return _import(container, False, reading)[0]


def import_float32(container: Container, **reading: Any) -> Float32Network:
    """The network with radii that cover every rounding of a float32 runtime."""
    network, output, source = _import(container, True, reading)
    roundings = [argument.rounding for argument in arguments_of(output, source).values()]
    return Float32Network(network, tuple(float(rounding.gain.max()) for rounding in roundings if rounding))


def import_in_bulk(container: Container, in_float32: bool = False, **reading: Any) -> tuple[BulkLayer, ...]:
    """Layers that give the logits of `import_network`, or that hold a runtime's as `import_float32` does."""
    with np.errstate(all="ignore"):
        walk = _walked(container, in_float32, reading | {"in_bulk": True})
        return bulk_layers_of(walk.outputs(container.outputs)[0], walk.source)


def _import(
    container: Container, in_float32: bool, reading: dict[str, Any]
) -> tuple[Network, Affine, Source]:
    with np.errstate(all="ignore"):  # overflow is caught where a layer ends
        walk = _walked(container, in_float32, reading)
        flat, tensors, final = walk.outputs(container.outputs)
        return Network(layers_of(flat, walk.source), walk.inputs, tensors, *final), flat, walk.source


def _walked(container: Container, in_float32: bool, reading: dict[str, Any]) -> "_Walk":
    graph = container.model.graph
    _refuse_unsupported(graph)
    walk = _Walk(graph, container.opset, in_float32, reading)
    for node in graph.node:
        walk.evaluate(node)
    return walk


class _Walk:
    """The value and the element type of every tensor so far."""

    def __init__(
        self, graph: proto.GraphProto, opset: int, in_float32: bool, reading: dict[str, Any]
    ) -> None:
        self.opset = opset
        self.values: dict[str, Value] = {}
        self.dtypes: dict[str, str] = {}
        self.softmaxes = Softmaxes()
        self.elements = 0
        for initializer in graph.initializer:
            if initializer.name in self.values:
                raise InputError(f"tensor {initializer.name!r} is defined twice.")
            self.values[initializer.name] = constant_value(decode_tensor(initializer))
            self.dtypes[initializer.name] = DTYPES[initializer.data_type]

        self.inputs = tuple(input_tensor(value) for value in graph.input if value.name not in self.values)
        if len({tensor.name for tensor in self.inputs}) < max(len(self.inputs), 1):
            raise InputError("the graph has no input, or two of the same name.")
        self.source = Source(sum(tensor.size for tensor in self.inputs), in_float32=in_float32, **reading)
        _check_width("inputs", self.source.size)
        self.gates = None
        if self.source.probes is not None:  # then it is read to be bounded
            from preshrunk.formats.onnx.gates import Gates

            self.gates = Gates(self.values)
        whole, start = self.source.read(), 0
        for tensor in self.inputs:
            rows = np.arange(start, start := start + tensor.size).reshape(tensor.fixed_shape)
            self.values[tensor.name], self.dtypes[tensor.name] = Variable(whole, rows), tensor.dtype

    def evaluate(self, node: proto.NodeProto) -> None:
        try:
            self._evaluate(node)
        except InputError as error:
            raise InputError(f"{node.op_type} node {_label(node)}: {error.cause}") from error
        except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError) as error:
            # NumPy's own checks of shapes, axes and indices.
            raise InputError(f"{node.op_type} node {_label(node)} is malformed: {error}.") from error

    def _evaluate(self, stored: proto.NodeProto) -> None:
        operator, reads, writes = _operator_name(stored), list(stored.input), list(stored.output)
        dtypes = [self.dtypes.get(name, "") for name in reads]
        node = Node(
            [self._argument(name, operator) if name else None for name in reads],
            dtypes,
            "float64" if "float64" in dtypes else next(iter(dtypes), ""),
            {attribute.name: attribute for attribute in stored.attribute},
            len(writes),
            self.opset,
            self.softmaxes,
        )
        result = (self.gates and self.gates.fused(stored, node)) or OPERATORS[operator](node)
        if node.attributes:
            raise InputError(f"attribute {', '.join(map(str, node.attributes))} is not supported.")
        for name, value in zip(writes, result if isinstance(result, list) else [result], strict=False):
            if value is not None:
                self.values[name] = self._kept(value, node.dtype, ends_layer=stored.doc_string == LAYER_END)
                self.dtypes[name] = node.dtype
                self.elements += math.prod(value.shape)
        if self.elements > MAX_ELEMENTS_IN_ALL:
            raise InputError(f"the graph computes more than the limit of {MAX_ELEMENTS_IN_ALL:,} elements.")

    def _kept(self, value: Value, dtype: str, ends_layer: bool) -> Value:
        """A node's result, as a constant wherever it no longer depends on the input."""
        in_float32 = self.source.in_float32
        if isinstance(value, Ball):
            return _rounded_constant(value, dtype) if in_float32 and value.steps else value
        if not isinstance(value, Variable) or value.softmax is not None:
            return value
        if not value.affine.terms:
            return _rounded_constant(value, dtype) if in_float32 else value.flat().bias.reshape(*value.shape)
        if self.source.in_bulk and value.affine.is_sum and not in_float32:
            return settled(value)
        return Variable.of(value.flat().settled, value.shape) if ends_layer and not in_float32 else value

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise InputError(f"{name!r} is an output such as a label or a mask, which is not supported.")
        return self.values[name]

    def _argument(self, name: str, operator: str) -> Value:
        value = self._value(name)
        if isinstance(value, Ball) and not value.is_finite:
            if np.isnan(value.mid).any():
                raise InputError(f"the weights {name!r} hold NaN.")
            if operator not in ACCEPT_INFINITY or (operator == "Add" and np.isposinf(value.mid).any()):
                raise InputError(f"the weights {name!r} hold an infinite value.")
        if isinstance(value, NanMask) and operator != "Where":
            raise InputError(ONLY_TO_REPLACE)
        is_narrow = self.dtypes[name].startswith(("int8", "int16", "uint", "float16"))
        if isinstance(value, Variable) and is_narrow and operator not in AFTER_QUANTISING:
            raise InputError(f"it computes in {self.dtypes[name]}, which is not supported.")
        return value if operator in AFTER_SOFTMAX else self.softmaxes.computed(value)

    def outputs(
        self, declared: tuple[proto.ValueInfoProto, ...]
    ) -> tuple[Affine, tuple[Tensor, ...], tuple[Groups, bool]]:
        """The flat logits, the tensors that they make, and any final Softmax."""
        parts, tensors = [], []
        for output in declared:
            value = self._value(output.name)
            if isinstance(value, np.ndarray) or 0 in value.shape or not isinstance(output.name, str):
                raise InputError(f"output {output.name!r} must be a named floating-point tensor, not empty.")
            parts.append(reshaped(as_variable(value), [-1]))
            shape = output_shape(declared_shape(output), value.shape, self.inputs[0])
            tensors.append(Tensor(output.name, shape, self.dtypes[output.name]))
        _check_width("outputs", sum(tensor.size for tensor in tensors))
        joined = parts[0] if len(parts) == 1 else as_variable(concatenate(parts, 0))
        if not (final := self.softmaxes.groups_among(joined)):
            joined, final = as_variable(self.softmaxes.computed(joined)), ((), False)
        return joined.flat(), tuple(tensors), final


def _rounded_constant(result: Real, dtype: str) -> Ball:
    constant = as_variable(result).flat()
    assert constant.rounding
    if dtype == "float16" or constant.rounding.gain.max(initial=0) > SAFELY_FINITE:
        raise InputError("it computes a constant in float16, or one that may overflow float32.")
    return constant.as_run().bias.reshape(*result.shape)


def _check_width(side: str, size: int) -> None:
    if size > MAX_WIDTH:
        raise InputError(f"the network has {size:,} {side}, more than the limit of {MAX_WIDTH:,}.")


def _operator_name(node: proto.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _label(node: proto.NodeProto) -> str:
    return repr(node.name or next(filter(None, node.output)))


def _refuse_unsupported(graph: proto.GraphProto) -> None:
    labels = defaultdict(list)
    for node in graph.node:
        if (name := _operator_name(node)) not in OPERATORS:
            labels[name].append(_label(node))
    if not labels:
        return
    listed = []
    for name, nodes in labels.items():
        more = f" and {len(nodes) - _NAMES_SHOWN} more" if len(nodes) > _NAMES_SHOWN else ""
        listed.append(f"{name} (at {', '.join(nodes[:_NAMES_SHOWN])}{more})")
    raise InputError(
        f"unsupported operators: {'; '.join(listed)}. docs/networks.md lists the supported ones."
    )


def declared_shape(value: proto.ValueInfoProto) -> tuple[int | str, ...] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.dim_value > 0 else str(dim.dim_param) or (f"axis_{axis}" if axis else "batch")
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    )


def input_tensor(value: proto.ValueInfoProto) -> Tensor:
    dtype, shape = type_name(value.type.tensor_type.elem_type), declared_shape(value)
    if dtype not in ("float32", "float64"):
        raise InputError(f"input {value.name!r} is {dtype}. Only float32 and float64 tensors are supported.")
    if shape is None or len(shape) > MAX_AXES or not value.name or not isinstance(value.name, str):
        raise InputError(f"input {value.name!r} needs a name and a shape of at most {MAX_AXES} axes.")
    return Tensor(value.name, shape, dtype)


def output_shape(
    declared: tuple[int | str, ...] | None, computed: tuple[int, ...], first_input: Tensor
) -> tuple[int | str, ...]:
    """The declared shape where it is right, and the computed one where it is not."""
    if declared is not None and len(declared) == len(computed):
        pairs = zip(declared, computed, strict=True)
        return tuple(name if isinstance(name, str) and length == 1 else length for name, length in pairs)
    if declared and Tensor("", declared).size == math.prod(computed):
        return declared
    if first_input.is_batched and computed[:1] == (1,):
        return (first_input.shape[0], *computed[1:])
    return computed
