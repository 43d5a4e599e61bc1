"""A tensor times its own gate, as one curve: SiLU, HardSwish, and GELU as older exporters spell it out.

As a product, each has three times the neurons and is bounded more loosely.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node
from preshrunk.formats.onnx.operators.curves import ONE, curve
from preshrunk.formats.onnx.schema import proto
from preshrunk.formats.onnx.values import Real, Value, Variable, erring, multiply
from preshrunk.model.arithmetic import LIBRARY_ERROR

_OPERATORS = {"Swish": "silu", "HardSwish": "hard_swish"}
_LARGEST_SCALE = 8  # so that no step that is left out can overflow where the curve does not
_GATE_ERROR = 2 * LIBRARY_ERROR  # that of the library, and the roundings before and after it


class _Gate(NamedTuple):
    """With t = `scale` * `argument`, the gate times t is `height` * `curve`(t)."""

    curve: str
    argument: str
    scale: Ball
    height: Ball


class Gates:
    """Finds the gated tensors of one graph.

    It is shown each node in turn, and `values` has every tensor before that node.
    """

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values
        self._producers: dict[str, proto.NodeProto] = {}

    def fused(self, stored: proto.NodeProto, node: Node) -> Real | None:
        """The node's result as a curve, if it is one."""
        self._producers.update(dict.fromkeys(stored.output, stored))
        if _is_binary(stored, "Mul"):
            return self._product(*stored.input)
        name, alpha = _OPERATORS.get(stored.op_type), _attribute(stored, "alpha", 1)
        if not (name and _is_moderate(alpha)):
            return None
        node.ignore("alpha")
        return _curve_of(node.real(0), name, Ball.exact(alpha), ONE)

    def _product(self, *factors: str) -> Real | None:
        for factor, other in (factors, factors[::-1]):
            for gate in self._gates(other):
                for name, height in self._scalings(factor):
                    value = self._values[name]
                    if name == gate.argument and isinstance(value, Variable) and value.softmax is None:
                        return _curve_of(value, gate.curve, gate.scale, gate.height * height)
        return None

    def _gates(self, tensor: str) -> Iterator[_Gate]:
        """The ways to read a tensor as a gate."""
        for name, height in self._scalings(tensor):
            shifted = self._operand_and_number(name, "Add")
            if not (node := self._producers.get(shifted[0] if shifted else name)):
                continue
            kind = node.op_type, shifted[1] if shifted else 0
            if kind == ("Erf", 1):
                yield from self._of("gelu", node, Ball.exact(2).sqrt(), height * Ball.exact(2))
            elif kind == ("Sigmoid", 0):
                yield from self._of("silu", node, ONE, height)
            elif kind == ("HardSigmoid", 0):
                scale, offset = 6 * _attribute(node, "alpha", 0.2), _attribute(node, "beta", 0.5)
                if offset == 0.5 and _is_moderate(scale):
                    yield from self._of("hard_swish", node, Ball.exact(scale), height)

    def _of(self, name: str, node: proto.NodeProto, scale: Ball, height: Ball) -> Iterator[_Gate]:
        for argument, factor in self._scalings(node.input[0]):
            yield _Gate(name, argument, scale * factor, height)

    def _scalings(self, tensor: str) -> Iterator[tuple[str, Ball]]:
        """The tensors that this one is a multiple of, from itself on, each with its factor."""
        yield tensor, ONE
        if found := self._operand_and_number(tensor, "Mul"):
            yield found[0], Ball.exact(found[1])
        elif found := self._operand_and_number(tensor, "Div"):
            yield found[0], ONE / Ball.exact(found[1])

    def _operand_and_number(self, tensor: str, operator: str) -> tuple[str, float] | None:
        """If this operator made the tensor from one of the same shape, and a stored number."""
        if not ((node := self._producers.get(tensor)) and _is_binary(node, operator)):
            return None
        for operand, other in (node.input, node.input[::-1])[: 1 if operator == "Div" else 2]:
            number = _number_in(self._values[other])
            if _is_moderate(number) and self._values[operand].shape == self._values[tensor].shape:
                return operand, number
        return None


def _number_in(value: Value) -> float:
    """NaN unless it is one number, as the file stores it."""
    if isinstance(value, Ball) and value.mid.size == 1 and value.radius is None and not value.steps:
        return float(value.mid.item())
    return np.nan


def _curve_of(value: Real, name: str, scale: Ball, height: Ball) -> Real:
    """In float32, the gate's error is multiplied by its argument."""
    argument = _scaled(value, scale)
    return _scaled(erring(curve(argument, name), _GATE_ERROR, of=argument), height / scale)


def _scaled(value: Real, factor: Ball) -> Real:
    return value if factor.radius is None and factor.mid == 1 else multiply(value, factor)


def _is_binary(node: proto.NodeProto, operator: str) -> bool:
    return node.op_type == operator and len(node.input) == 2 and all(node.input) and not node.attribute


def _is_moderate(number: float) -> bool:
    return 1 / _LARGEST_SCALE <= number <= _LARGEST_SCALE


def _attribute(node: proto.NodeProto, name: str, default: float) -> float:
    return next((each.f for each in node.attribute if each.name == name), float(np.float32(default)))
