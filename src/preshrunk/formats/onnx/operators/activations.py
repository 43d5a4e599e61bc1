"""Elementwise nonlinear operators that are made of kinks, sigmoids and products."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator
from preshrunk.formats.onnx.operators.curves import ONE, curve, product, quotient
from preshrunk.formats.onnx.values import (
    Real,
    Value,
    activate,
    add,
    common_shape,
    divide,
    in_order_of,
    multiply,
    one_row_each,
    subtract,
)
from preshrunk.model.activations import Clip, Relu, Sigmoid, Tanh
from preshrunk.model.errors import InputError

_NO_LOWER, _NO_UPPER = Ball.exact(-np.inf), Ball.exact(np.inf)


def leaky(value: Real, leak: float) -> Real:
    if not math.isfinite(leak):
        raise InputError("the slope is infinite.")
    if isinstance(value, Ball) and leak in (0, -1):  # these neither round nor widen an error
        return replace(value, mid=np.asarray(Relu(leak).apply(value.mid)))
    return activate(value, Relu(leak))


def _prelu(node: Node) -> Real:
    value, slope = node.real(0), node.constant(1)
    if node.opset < 7 and len(slope.shape) == 1:  # then one slope for each channel
        slope = slope.reshape(-1, *[1] * (len(value.shape) - 2))
    if slope.radius is None and slope.mid.min() == slope.mid.max():
        return leaky(value, float(slope.mid.min()))
    positive = leaky(value, 0)
    return add(positive, multiply(subtract(value, positive), slope))


def _is_exact(value: Real) -> bool:
    return isinstance(value, Ball) and value.radius is None


def _clipped(value: Real, lower: Ball, upper: Ball) -> Real:
    """Between exact limits."""
    shape = common_shape(value, lower, upper)
    if isinstance(value, Ball):
        whole = value.moved(lambda array: np.broadcast_to(array, shape))
        return replace(whole, mid=np.asarray(np.clip(whole.mid, lower.mid, upper.mid)))
    if np.isposinf(lower.mid).any() or np.isneginf(upper.mid).any():
        raise InputError("its result is infinite.")
    base = one_row_each(value, shape)
    low, high = (in_order_of(base, limit).bias.mid for limit in (lower, upper))
    is_relu = not low.any() and np.isposinf(high).all()
    return activate(base, Relu() if is_relu else Clip(low, high))


def maximum(left: Real, right: Real) -> Real:
    if _is_exact(left):
        left, right = right, left
    if isinstance(right, Ball) and _is_exact(right):
        return _clipped(left, right, _NO_UPPER)
    return add(right, leaky(subtract(left, right, rounds=False), 0), rounds=False)


def minimum(left: Real, right: Real) -> Real:
    if _is_exact(left):
        left, right = right, left
    if isinstance(right, Ball) and _is_exact(right):
        return _clipped(left, _NO_LOWER, right)
    return subtract(left, leaky(subtract(left, right, rounds=False), 0), rounds=False)


def _extreme(on_reals: Callable[[Real, Real], Real], on_integers: np.ufunc, node: Node) -> Value:
    if not isinstance(node.value(0), np.ndarray):
        return reduce(on_reals, node.reals())
    operands = [node.indices(position) for position in range(len(node.inputs))]
    common_shape(*operands)
    return np.asarray(reduce(on_integers, operands))


def _clip(node: Node) -> Real:
    value = node.real(0)
    for position, name, absent, limit in ((1, "min", -np.inf, maximum), (2, "max", np.inf, minimum)):
        if node.has(position):
            value = limit(value, node.real(position))
        elif (number := node.number(name, absent)) != absent:
            value = limit(value, Ball.exact(number))
    return value


def _hard_sigmoid(node: Node) -> Real:
    slope, offset = Ball.exact(node.number("alpha", 0.2)), Ball.exact(node.number("beta", 0.5))
    return _clipped(add(multiply(node.real(0), slope), offset), Ball.exact(0), Ball.exact(1))


def _hard_swish(node: Node) -> Real:
    slope = add(divide(node.real(0), Ball.exact(6)), Ball.exact(0.5))
    return product(node.real(0), _clipped(slope, Ball.exact(0), Ball.exact(1)))


def _swish(node: Node) -> Real:
    value = node.real(0)
    return product(value, activate(multiply(value, Ball.exact(node.number("alpha", 1))), Sigmoid()))


OPERATORS: dict[str, Operator] = {
    "Relu": lambda node: leaky(node.real(0), 0.0),
    "LeakyRelu": lambda node: leaky(node.real(0), node.number("alpha", 0.01)),
    "PRelu": _prelu,
    "Abs": lambda node: leaky(node.real(0), -1.0),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "Max": partial(_extreme, maximum, np.maximum),
    "Min": partial(_extreme, minimum, np.minimum),
    "Sigmoid": lambda node: activate(node.real(0), Sigmoid()),
    "Tanh": lambda node: activate(node.real(0), Tanh()),
    "Mish": lambda node: product(node.real(0), activate(curve(node.real(0), "softplus"), Tanh())),
    "Softsign": lambda node: quotient(node.real(0), add(leaky(node.real(0), -1.0), ONE)),
    "Swish": _swish,
}
