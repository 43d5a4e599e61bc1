"""Any Network as a drop-in ONNX file, in the plain form that other verifiers read."""

import math
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.onnx.derived import write_label
from preshrunk.formats.onnx.graph_builder import GraphBuilder
from preshrunk.formats.onnx.schema import LAYER_END, TYPE_CODES
from preshrunk.model.activations import (
    Activation,
    Clip,
    Curve,
    Identity,
    MaxPool,
    Relu,
    Sigmoid,
    Sin,
    Square,
    Tanh,
)
from preshrunk.model.arrays import Floats
from preshrunk.model.curves import GELU_TANH_CUBIC, GELU_TANH_SCALE
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Network, Tensor
from preshrunk.model.window import Window


@dataclass(frozen=True)
class Wire:
    """A tensor in the graph, and its shape after the batch axis."""

    name: str
    shape: tuple[int, ...]


def write_onnx(network: Network) -> bytes:
    """Weights are rounded to the network's type, and their radii are dropped."""
    names = [tensor.name for tensor in network.inputs + network.outputs]
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"the inputs and outputs need distinct names, but are called {names}.")
    return NetworkWriter(network).encode()


class NetworkWriter:
    """A subclass may compute the outputs in its own way, between the same inputs and outputs."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.graph = GraphBuilder(network)
        dynamic = any(isinstance(length, str) for tensor in network.inputs for length in tensor.shape)
        self.batch = -1 if dynamic else 1

    def encode(self) -> bytes:
        inputs = self._joined([self._input(tensor) for tensor in self.network.inputs])
        outputs, start = self._outputs_from(inputs), 0
        for output in self.network.derived:
            if not output.keys:
                write_label(self.graph, output, self._flat(outputs).name, self.batch)
        for tensor in self.network.outputs:
            self._output(self._columns(outputs, np.arange(start, start + tensor.size)), tensor)
            start += tensor.size
        for output in self.network.derived:
            if output.keys:
                self.graph.zip_map(output)
        return self.graph.encode()

    def _outputs_from(self, inputs: Wire) -> Wire:
        values = [inputs]
        for layer in self.network.layers:
            values.append(self._activation(self._affine(layer, values), layer.activation))
            hidden = len(values) <= len(self.network.layers)
            if hidden and isinstance(layer.activation, Identity):
                self.graph.describe(values[-1].name, LAYER_END)
        return self._softmax(values[-1])

    def _apply(self, operator: str, wire: Wire, *others: str, **attributes: Any) -> Wire:
        """An operator that keeps the shape."""
        return Wire(self.graph.node(operator, wire.name, *others, **attributes), wire.shape)

    def _floats(self, values: ArrayLike) -> str:
        with np.errstate(over="ignore"):
            rounded = np.asarray(values, self.network.dtype)
        if np.isnan(rounded).any() or (np.isinf(rounded) != np.isinf(values)).any():
            raise InputError(f"the network has a weight that is NaN or too large for {self.network.dtype}.")
        return self.graph.constant(rounded)

    def _integers(self, values: ArrayLike) -> str:
        return self.graph.constant(np.asarray(values, np.int64))

    def _shaped(self, wire: Wire, shape: tuple[int, ...]) -> Wire:
        if wire.shape == shape:
            return wire
        if len(shape) == 1:
            return Wire(self.graph.node("Flatten", wire.name, axis=1), shape)
        return Wire(self.graph.node("Reshape", wire.name, self._integers([self.batch, *shape])), shape)

    def _flat(self, wire: Wire) -> Wire:
        return self._shaped(wire, (math.prod(wire.shape),))

    def _columns(self, wire: Wire, columns: ArrayLike) -> Wire:
        if np.array_equal(columns, np.arange(math.prod(wire.shape))):
            return wire
        name = self.graph.node("Gather", self._flat(wire).name, self._integers(columns), axis=1)
        return Wire(name, np.shape(columns))

    def _joined(self, wires: list[Wire]) -> Wire:
        if len(wires) == 1:
            return wires[0]
        flat = [self._flat(wire) for wire in wires]
        name = self.graph.node("Concat", *(wire.name for wire in flat), axis=1)
        return Wire(name, (sum(wire.shape[0] for wire in flat),))

    def _input(self, tensor: Tensor) -> Wire:
        name = tensor.name
        if tensor.dtype != self.network.dtype:
            name = self.graph.node("Cast", name, to=TYPE_CODES[self.network.dtype])
        if _has_batch_axis(tensor):
            return Wire(name, tensor.fixed_shape[1:])
        return Wire(
            self.graph.node("Reshape", name, self._integers([self.batch, tensor.size])), (tensor.size,)
        )

    def _output(self, wire: Wire, tensor: Tensor) -> None:
        if _has_batch_axis(tensor):
            name = self._shaped(wire, tensor.fixed_shape[1:]).name
        else:
            shape = list(tensor.fixed_shape)
            dynamic = [axis for axis, length in enumerate(tensor.shape) if isinstance(length, str)]
            if dynamic:
                shape[dynamic[0]] = -1
            name = self.graph.node("Reshape", wire.name, self._integers(shape))
        if tensor.dtype != self.network.dtype:
            name = self.graph.node("Cast", name, to=TYPE_CODES[tensor.dtype])
        self.graph.expose(name, tensor.name)

    def _affine(self, layer: Layer, values: list[Wire]) -> Wire:
        if not np.isfinite(layer.bias).all() or not all(np.isfinite(t.map.weight).all() for t in layer.terms):
            raise InputError("the network has a weight that is NaN or infinite.")
        bias, size = layer.bias, len(layer.bias)
        parts = [(values[term.source], term.map) for term in layer.terms]
        parts = parts or [(values[0], Dense(np.zeros((size, self.network.input_size))))]
        total = None
        for wire, linear in parts:
            part, bias = self._linear(wire, linear, bias)
            total = self._apply("Add", total, self._shaped(part, total.shape).name) if total else part
        assert total
        return self._apply("Add", total, self._floats(bias.reshape(total.shape))) if bias.any() else total

    def _linear(self, wire: Wire, linear: LinearMap, bias: Floats) -> tuple[Wire, Floats]:
        """The map's result, with the bias added if its operator can do that, and the bias that remains."""
        if isinstance(linear, Sparse):
            return self._sparse(wire, linear), bias
        if isinstance(linear, Dense):
            operands = self._flat(wire).name, self._floats(linear.weight), self._floats(bias)
            name = self.graph.node("Gemm", *operands, alpha=1.0, beta=1.0, transB=1)
            return Wire(name, (linear.outputs,)), np.zeros_like(bias)
        return self._convolution(wire, linear, bias)

    def _convolution(self, wire: Wire, linear: Convolution, bias: Floats) -> tuple[Wire, Floats]:
        images = bias.reshape(linear.output_channels, -1)
        by_channel = images[:, 0] * (images == images[:, :1]).all()
        name = self.graph.node(
            "Conv",
            self._shaped(wire, (linear.input_channels, *linear.window.input_shape)).name,
            self._floats(linear.weight),
            self._floats(by_channel),
            group=linear.groups,
            **_window_attributes(linear.window),
        )
        shape = (linear.output_channels, *linear.window.output_shape)
        return Wire(name, shape), (images - by_channel[:, None]).ravel()

    def _sparse(self, wire: Wire, linear: Sparse) -> Wire:
        """Gather each row's columns, filled up to the longest row, then weigh and add them."""
        lengths = np.diff(linear.row_starts)
        present = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        columns, weights = np.zeros(present.shape, np.int64), np.zeros(present.shape)
        columns[present], weights[present] = linear.columns, linear.weight
        single = present.shape[1] == 1
        result = self._columns(wire, columns.ravel() if single else columns)
        if (weights != 1).any():
            result = self._apply("Mul", result, self._floats(weights.reshape(result.shape)))
        if single:
            return result
        return Wire(self.graph.node("ReduceSum", result.name, axes=[2], keepdims=0), (linear.outputs,))

    def _activation(self, wire: Wire, activation: Activation) -> Wire:
        match activation:
            case Identity():
                return wire
            case Relu(leak=0):
                return self._apply("Relu", wire)
            case Relu(leak=-1):
                return self._apply("Abs", wire)
            case Relu():
                return self._apply("LeakyRelu", wire, alpha=float(activation.leak))
            case Clip(lower, upper) if (lower == lower[0]).all() and (upper == upper[0]).all():
                return self._apply("Clip", wire, self._floats(lower[0]), self._floats(upper[0]))
            case Clip(lower, upper):
                raised = self._apply("Max", wire, self._floats(lower.reshape(wire.shape)))
                return self._apply("Min", raised, self._floats(upper.reshape(wire.shape)))
            case Square():
                return self._apply("Mul", wire, wire.name)
            case MaxPool(window):
                channels = math.prod(wire.shape) // window.input_positions
                images = self._shaped(wire, (channels, *window.input_shape))
                name = self.graph.node("MaxPool", images.name, **_window_attributes(window))
                return Wire(name, (channels, *window.output_shape))
            case Sigmoid() | Tanh() | Sin():
                return self._apply(type(activation).__name__, wire)
            case Curve(name):
                return self._curve(wire, name)
        assert_never(activation)

    def _curve(self, z: Wire, name: str) -> Wire:
        """Most have an operator of their own name. The rest are spelled out."""

        def then(wire: Wire, *steps: tuple[Any, ...]) -> Wire:
            for operator, *operands in steps:
                names = (each.name if isinstance(each, Wire) else self._floats(each) for each in operands)
                wire = self._apply(operator, wire, *names)
            return wire

        gated = (("Add", 1), ("Mul", z), ("Mul", 0.5))
        cubic = (("Mul", z), ("Mul", GELU_TANH_CUBIC), ("Add", 1), ("Mul", z), ("Mul", GELU_TANH_SCALE))
        recipes: dict[str, tuple[tuple[Any, ...], ...]] = {
            "inverse_sqrt": (("Sqrt",), ("Reciprocal",)),
            "cube": (("Pow", 3),),
            "gelu": (("Div", math.sqrt(2)), ("Erf",), *gated),
            "gelu_tanh": (*cubic, ("Tanh",), *gated),
            "silu": (("Sigmoid",), ("Mul", z)),
            "hard_swish": (("Div", 6), ("Add", 0.5), ("Clip", 0, 1), ("Mul", z)),
            "root": (("Relu",), ("Sqrt",)),
            "probability": (("Min", 0), ("Exp",)),
            "saturate": (("Clip", -1, 1),),
            "step": (("Sign",), ("Relu",)),
        }
        return then(z, *recipes.get(name, ((name.capitalize(),),)))

    def _normalised(self, logits: Wire, group: tuple[int, ...]) -> Wire:
        operator = "LogSoftmax" if self.network.log_softmax else "Softmax"
        return self._apply(operator, self._columns(logits, group), axis=1)

    def _softmax(self, logits: Wire) -> Wire:
        groups = self.network.softmax
        if not groups:
            return logits
        logits = self._flat(logits)
        parts = [self._normalised(logits, group) for group in groups]
        grouped = np.concatenate(groups)
        others = np.setdiff1d(np.arange(logits.shape[0]), grouped)
        if len(others):
            parts.append(self._columns(logits, others))
        return self._columns(self._joined(parts), np.argsort(np.concatenate([grouped, others])))


def _has_batch_axis(tensor: Tensor) -> bool:
    fixed_rest = all(isinstance(length, int) for length in tensor.shape[1:])
    return len(tensor.shape) > 1 and tensor.fixed_shape[0] == 1 and fixed_rest


def _window_attributes(window: Window) -> dict[str, list[int]]:
    return {
        "kernel_shape": list(window.kernel_shape),
        "strides": list(window.strides),
        "dilations": list(window.dilations),
        "pads": [*window.pads_before, *window.pads_after],
    }
