"""Sines, squares and products, which plants are made of."""

import math

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator
from preshrunk.formats.onnx.values import (
    Real,
    Variable,
    activate,
    add,
    common_shape,
    multiply,
    one_row_each,
    subtract,
)
from preshrunk.model.activations import Sin, Square
from preshrunk.model.arithmetic import FLOAT32_ROUNDOFF, LIBRARY_ERROR
from preshrunk.model.arrays import Floats, sum_error
from preshrunk.model.errors import InputError

PI = Ball(np.array(math.pi), np.array(math.ulp(math.pi) / 2))

_SINE_ERROR = sum_error(14)  # 32 units of roundoff; NumPy's sine errs by less than 4
_MOST_BALANCING = 100  # as a power of two


def sine(value: Real) -> Real:
    if isinstance(value, Variable):
        return activate(value, Sin())
    error = np.full(value.shape, _SINE_ERROR) + 2 * value.error
    float32_steps = value.steps + LIBRARY_ERROR / FLOAT32_ROUNDOFF
    return Ball(
        np.asarray(np.sin(value.mid)), np.asarray(error), np.asarray(value.magnitude + 1), float32_steps
    )


def cosine(value: Real) -> Real:
    return sine(add(value, PI * Ball.exact(0.5)))


def product(left: Real, right: Real) -> Real:
    """A product. That of two variables is ((a + b)² − (a − b)²) / 4, which is best where they vary alike."""
    if isinstance(right, Ball):
        return multiply(left, right)
    if isinstance(left, Ball):
        return multiply(right, left)
    if left is right:
        return activate(left, Square())
    shape = common_shape(left, right)
    exponent = (_weight_exponents(right, shape) - _weight_exponents(left, shape)) // 2
    balance = np.exp2(exponent.clip(-_MOST_BALANCING, _MOST_BALANCING))
    a, b = multiply(left, Ball.exact(balance / 2)), multiply(right, Ball.exact(0.5 / balance))
    return subtract(activate(add(a, b), Square()), activate(subtract(a, b), Square()))


def _weight_exponents(value: Variable, shape: tuple[int, ...]) -> Floats:
    """The binary exponent of each element's largest weight, as a guess at how far the element varies."""
    base = one_row_each(value, shape)
    largest = np.zeros(base.affine.size)
    for _, linear in base.affine.terms:
        rows = np.abs(linear.weight.mid).reshape(len(linear.weight.mid), -1).max(axis=1)
        largest = np.maximum(largest, rows.repeat(len(largest) // len(rows)))  # a kernel has a row a channel
    return np.asarray(np.frexp(largest)[1][base.rows], np.float64)


def _pow(node: Node) -> Real:
    base, exponent = node.real(0), node.value(1)
    node.dtype = node.dtypes[0]
    if isinstance(exponent, Ball) and exponent.radius is None:
        exponent = exponent.mid
    if not isinstance(exponent, np.ndarray) or (exponent != 2).any():
        raise InputError("only the constant exponent 2 is supported.")
    shape = common_shape(base, exponent)
    return product(base, base).moved(lambda array: np.broadcast_to(array, shape))


OPERATORS: dict[str, Operator] = {
    "Sin": lambda node: sine(node.real(0)),
    "Cos": lambda node: cosine(node.real(0)),
    "Pow": _pow,
}
