"""Elementwise arithmetic and normalisation."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator, checked_axis
from preshrunk.formats.onnx.operators.curves import product, quotient
from preshrunk.formats.onnx.values import (
    Real,
    Value,
    add,
    common_shape,
    divide,
    multiply,
    negate,
    reshaped,
    subtract,
)
from preshrunk.model.arrays import Indices
from preshrunk.model.errors import InputError


def _binary(
    on_reals: Callable[[Real, Real], Real], on_integers: Callable[[Indices, Indices], Indices], node: Node
) -> Value:
    left, right = node.value(0), node.value(1)
    if node.opset < 7:
        node.ignore("broadcast")
        axis = node.integer("axis", None)
        if axis is not None:
            trailing = len(left.shape) - checked_axis(axis, len(left.shape)) - len(right.shape)
            node.inputs[1] = right = reshaped(right, right.shape + (1,) * trailing)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        common_shape(left, right)
        return np.asarray(on_integers(left, right))
    if node.dtype.startswith(("int", "uint")):  # they depend on the input, as an ArgMax does
        if on_reals is quotient:
            raise InputError("a division of integers that depend on the input is not supported.")
        return on_reals(
            *(Ball.exact(each) if isinstance(each, np.ndarray) else each for each in (left, right))
        )
    return on_reals(node.real(0), node.real(1))


def _truncated_quotient(left: Indices, right: Indices) -> Indices:
    if not right.all():
        raise InputError("it divides by zero.")
    return (left - np.fmod(left, right)) // right


def _negate(node: Node) -> Value:
    value = node.value(0)
    return np.asarray(-value) if isinstance(value, np.ndarray) else negate(value)


def _batch_normalization(node: Node) -> Real:
    node.ignore("momentum", "is_test", "spatial")
    if node.integer("training_mode", 0) or node.output_count > 1:
        raise InputError("it is in training mode. Export the network in evaluation mode.")
    value = node.real(0)

    def statistic(position: int) -> Ball:
        given = node.constant(position)
        return given.reshape(*given.shape, *[1] * (len(value.shape) - 1 - len(given.shape)))

    scale, bias, mean, variance = map(statistic, range(1, 5))
    factor = scale / (variance + Ball.exact(node.number("epsilon", 1e-5))).sqrt()
    return add(multiply(subtract(value, mean), factor), bias)


OPERATORS: dict[str, Operator] = {
    "Add": partial(_binary, add, np.add),
    "Sub": partial(_binary, subtract, np.subtract),
    "Mul": partial(_binary, product, np.multiply),
    "Div": partial(_binary, quotient, _truncated_quotient),
    "Neg": _negate,
    "Sum": lambda node: reduce(add, node.reals()),
    "Mean": lambda node: divide(reduce(add, node.reals()), Ball.exact(len(node.inputs))),
    "BatchNormalization": _batch_normalization,
}
