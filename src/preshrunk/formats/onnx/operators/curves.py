"""Smooth functions, powers and quotients."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.balancing import balance_of
from preshrunk.formats.onnx.node import Node, Operator
from preshrunk.formats.onnx.values import (
    Real,
    Value,
    Variable,
    activate,
    add,
    common_shape,
    divide,
    erring,
    multiply,
    negate,
    settled,
    subtract,
)
from preshrunk.model.activations import Curve, Relu, Sin, Square
from preshrunk.model.arithmetic import FLOAT32_ROUNDOFF, LIBRARY_ERROR
from preshrunk.model.arrays import sum_error
from preshrunk.model.errors import InputError

PI = Ball(np.array(math.pi), np.array(math.ulp(math.pi) / 2))
ONE = Ball.exact(1)

_SINE_ERROR = sum_error(14)  # 32 units of roundoff; NumPy's sine errs by less than 4
_LARGEST_EXPONENT = 64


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


def curve(value: Real, name: str) -> Real:
    """One of the functions in `model/curves.py`."""
    if isinstance(value, Ball):
        return value.sqrt() if name in ("sqrt", "root") else _of_constants(value, Curve(name))
    if value.affine.is_whole and Curve(name).facts.to_jump:  # then no value need sit on a jump
        if name == "sign":
            return subtract(
                curve(value := settled(value), "step"), curve(negate(value), "step"), rounds=False
            )
        return activate(subtract(value, Ball.exact(0.5)), Curve(name)) if name == "step" else value
    return activate(value, Curve("root" if name == "sqrt" and value.affine.is_nonnegative else name))


def _of_constants(value: Ball, function: Curve) -> Ball:
    facts, middle = function.facts, np.asarray(function.apply(value.mid))

    def spread(error: np.ndarray | float) -> np.ndarray:
        reach = np.where(error, error + 2 * np.abs(np.spacing(value.mid)), 0)
        least, most = function.range(value.mid - reach, value.mid + reach)
        return np.maximum(most - middle, middle - least)

    if not np.isfinite(radius := spread(value.error)).all():
        raise InputError(f"it takes the {function.name} of a constant at which that is not finite.")
    size = np.abs(middle) + radius + facts.is_approximated * (1 + np.abs(value.mid))
    if value.steps:  # what float32 has lost so far counts as the relative error of a larger result
        size = (
            size
            + spread(value.error + 2 * value.steps * FLOAT32_ROUNDOFF * value.magnitude) / FLOAT32_ROUNDOFF
        )
    result = Ball(middle).widened(np.asarray(radius))
    return replace(result, uncancelled=np.asarray(size), steps=facts.roundings + bool(value.steps))


def product(left: Real, right: Real) -> Real:
    """A product. That of two variables is ((a + b)² − (a − b)²) / 4, which is best where they vary alike."""
    if isinstance(right, Ball):
        return multiply(left, right)
    if isinstance(left, Ball):
        return multiply(right, left)
    if left is right:
        return activate(left, Square())
    balance = balance_of(left, right)
    inverse = Ball.exact(0.5 / balance)
    if (is_inexact := np.frexp(balance)[0] != 0.5).any():
        inverse = inverse.widened(np.spacing(inverse.mid) * is_inexact)
    a, b = multiply(left, Ball.exact(balance / 2)), multiply(right, inverse)
    return subtract(activate(add(a, b), Square()), activate(subtract(a, b), Square()))


def quotient(left: Real, right: Real) -> Real:
    return divide(left, right) if isinstance(right, Ball) else product(left, curve(right, "reciprocal"))


def power(base: Real, exponent: float) -> Real:
    """With a whole exponent the base may be negative, and with a positive multiple of ½ it may be 0."""
    if not abs(exponent) <= _LARGEST_EXPONENT:
        raise InputError(f"the exponent {exponent:g} is past the limit of {_LARGEST_EXPONENT}.")
    if exponent == 0:
        return Ball(np.ones(base.shape))
    if exponent % 0.5:
        return curve(multiply(curve(base, "log"), Ball.exact(exponent)), "exp")
    if exponent == -0.5:
        return curve(base, "inverse_sqrt")
    if exponent < 0:
        return power(quotient(ONE, base), -exponent)
    if exponent % 1:
        return power(curve(base, "sqrt"), 2 * exponent)
    if exponent <= 3:
        return base if exponent == 1 else product(base, base) if exponent == 2 else curve(base, "cube")
    for factor in (2, 3):
        if exponent % factor == 0:
            return power(power(base, exponent // factor), factor)
    return product(base, power(base, exponent - 1))


def within(value: Real, limit: float) -> Real:
    """A value that is known to lie in ±limit. Saying so keeps loose bounds from growing layer by layer."""
    if isinstance(value, Ball):
        return value
    return multiply(curve(divide(value, Ball.exact(limit)), "saturate"), Ball.exact(limit))


def _pow(node: Node) -> Value:
    node.dtype, exponent = node.dtypes[0], node.value(1)
    if isinstance(node.value(0), np.ndarray):
        return np.asarray(node.indices(0) ** node.indices(1))
    base = node.real(0)
    if isinstance(exponent, Ball) and exponent.radius is None:
        exponent = exponent.mid
    if not isinstance(exponent, np.ndarray):
        return curve(product(exponent, curve(base, "log")), "exp")
    shape = common_shape(base, exponent)
    whole = base.moved(lambda array: np.broadcast_to(array, shape))
    if len(exponents := np.unique(exponent).tolist()) == 1:
        return power(base, exponents[0]).moved(lambda array: np.broadcast_to(array, shape))

    def part(number: float) -> Real:
        is_chosen = np.broadcast_to(exponent == number, shape)
        places = np.cumsum(is_chosen).reshape(shape) - 1
        raised = power(whole.moved(lambda array: array[is_chosen]), number)
        return raised.moved(lambda array: np.where(is_chosen, array[places], 0))

    return reduce(add, map(part, exponents))


def _gelu(node: Node) -> Real:
    value, name = (
        node.real(0),
        "gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh",
    )
    return erring(
        curve(value, name), LIBRARY_ERROR, of=value
    )  # the gate's error is multiplied by the argument


def _elu(value: Real, alpha: float) -> Real:
    if alpha == 1:
        return curve(value, "elu")
    scale = Ball.exact(alpha)
    return add(multiply(curve(value, "elu"), scale), multiply(activate(value, Relu()), ONE - scale))


def _selu(node: Node) -> Real:
    alpha, gamma = (
        node.number("alpha", 1.67326319217681884765625),
        node.number("gamma", 1.05070102214813232421875),
    )
    return multiply(_elu(node.real(0), alpha), Ball.exact(gamma))


def _celu(node: Node) -> Real:
    if (alpha := node.number("alpha", 1)) <= 0:
        raise InputError("its alpha must be positive.")
    return multiply(curve(divide(node.real(0), Ball.exact(alpha)), "elu"), Ball.exact(alpha))


def _named(name: str, node: Node) -> Real:
    return curve(node.real(0), name)


def _unary(function: Callable[[Real], Real]) -> Operator:
    return lambda node: function(node.real(0))


OPERATORS: dict[str, Operator] = {
    **{
        name: partial(_named, name.lower())
        for name in ("Exp", "Log", "Sqrt", "Erf", "Softplus", "Tan", "Atan")
    },
    "Sin": _unary(sine),
    "Cos": _unary(cosine),
    "Reciprocal": _unary(partial(quotient, ONE)),
    "Pow": _pow,
    "Gelu": _gelu,
    "Elu": lambda node: _elu(node.real(0), node.number("alpha", 1)),
    "Selu": _selu,
    "Celu": _celu,
}
