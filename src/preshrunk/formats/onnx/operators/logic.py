"""Steps, comparisons and choices. A condition that depends on the input is a tensor of zeros and ones."""

from collections.abc import Callable
from functools import partial

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator, checked_axis
from preshrunk.formats.onnx.operators.activations import leaky
from preshrunk.formats.onnx.operators.curves import ONE, curve, product
from preshrunk.formats.onnx.operators.products import sum_along
from preshrunk.formats.onnx.operators.shapes import choose
from preshrunk.formats.onnx.operators.windows import plain_window, window_maxima
from preshrunk.formats.onnx.values import (
    ONLY_TO_REPLACE,
    NanMask,
    Real,
    Value,
    add,
    common_shape,
    negate,
    subtract,
)
from preshrunk.model.errors import InputError


def _number(value: Value) -> Real:
    return Ball.exact(value) if isinstance(value, np.ndarray) else value


def _exceeds(left: Real, right: Real) -> Real:
    return curve(subtract(left, right, rounds=False), "step")


def _not(truth: Real) -> Real:
    return subtract(ONE, truth, rounds=False)


def _equal(left: Real, right: Real) -> Real:
    return _not(add(_exceeds(left, right), _exceeds(right, left), rounds=False))


def _both(left: Real, right: Real) -> Real:
    return _exceeds(add(left, right, rounds=False), Ball.exact(1.5))


def _either(left: Real, right: Real) -> Real:
    return _exceeds(add(left, right, rounds=False), Ball.exact(0.5))


def _condition(on_reals: Callable[[Real, Real], Real], on_constants: np.ufunc, node: Node) -> Value:
    operands, node.dtype = [node.value(0), node.value(1)], "bool"
    common_shape(*operands)
    exact = [each.mid if isinstance(each, Ball) and each.radius is None else each for each in operands]
    if isinstance(exact[0], np.ndarray) and isinstance(exact[1], np.ndarray):
        return np.asarray(on_constants(exact[0], exact[1]))
    truth = on_reals(*map(_number, operands))
    return truth.mid != 0 if isinstance(truth, Ball) and truth.radius is None else truth


def _negation(node: Node) -> Value:
    value = node.value(0)
    return np.asarray(np.logical_not(value)) if isinstance(value, np.ndarray) else _not(value)


def _is_nan(node: Node) -> Value:
    mask = np.zeros(node.value(0).shape, bool).view(NanMask)
    mask.of, node.dtype = node.value(0), "bool"
    return mask


def _where(node: Node) -> Value:
    condition, node.dtype = node.value(0), node.dtypes[1]
    if isinstance(condition, NanMask) and condition.of is not node.value(2):
        raise InputError(ONLY_TO_REPLACE)
    if isinstance(condition, np.ndarray):
        return choose(np.asarray(condition), node.value(1), node.value(2))
    chosen, other = (_number(node.softmaxes.computed(node.value(position))) for position in (1, 2))
    return add(other, product(condition, subtract(chosen, other, rounds=False)), rounds=False)


def _arg_extreme(sign: int, node: Node) -> Value:
    """The place of the first maximum is how many places have a smaller maximum before them than from them."""
    value, node.dtype = _number(node.value(0)), "int64"
    axis, keep = checked_axis(node.integer("axis", 0), len(value.shape)), node.integer("keepdims", 1)
    takes_last, length = node.integer("select_last_index", 0), value.shape[axis]
    scores = (value if sign > 0 else negate(value)).moved(lambda array: np.moveaxis(array, axis, -1))
    if isinstance(scores, Ball):
        if scores.radius is not None:
            raise InputError("it compares constants that are not exact.")
        found = length - 1 - scores.mid[..., ::-1].argmax(-1) if takes_last else scores.mid.argmax(-1)
        return np.asarray(np.expand_dims(found, axis) if keep else found)
    places, cuts = np.arange(length), np.arange(1, max(length, 2))[:, None]

    def largest(table: np.ndarray) -> Real:
        rows = scores.moved(lambda array: array[..., table % length].reshape(1, -1, length))
        maxima = window_maxima(rows, plain_window((length,), (length,)))
        return maxima.moved(lambda array: array.reshape(*scores.shape[:-1], -1))

    before, after = largest(np.minimum(places, cuts - 1)), largest(np.maximum(places, cuts))
    is_past = _not(_exceeds(before, after)) if takes_last and length > 1 else _exceeds(after, before)
    return sum_along(is_past, -1).moved(lambda array: np.expand_dims(array, axis) if keep else array)


def _stepped(name: str, node: Node) -> Value:
    value = node.value(0)
    return (
        np.asarray(np.sign(value))
        if name == "sign" and isinstance(value, np.ndarray)
        else curve(node.real(0), name)
    )


OPERATORS: dict[str, Operator] = {
    **{name: partial(_stepped, name.lower()) for name in ("Sign", "Floor", "Ceil", "Round")},
    "Greater": partial(_condition, _exceeds, np.greater),
    "Less": partial(_condition, lambda a, b: _exceeds(b, a), np.less),
    "GreaterOrEqual": partial(_condition, lambda a, b: _not(_exceeds(b, a)), np.greater_equal),
    "LessOrEqual": partial(_condition, lambda a, b: _not(_exceeds(a, b)), np.less_equal),
    "Equal": partial(_condition, _equal, np.equal),
    "And": partial(_condition, _both, np.logical_and),
    "Or": partial(_condition, _either, np.logical_or),
    "Xor": partial(_condition, lambda a, b: leaky(subtract(a, b, rounds=False), -1), np.logical_xor),
    "Not": _negation,
    "IsNaN": _is_nan,
    "Where": _where,
    "ArgMax": partial(_arg_extreme, 1),
    "ArgMin": partial(_arg_extreme, -1),
}
