"""Operators that make constants or compute shapes, and changes of type."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.limits import check_size
from preshrunk.formats.onnx.node import Node, Operator, constant_value, required
from preshrunk.formats.onnx.operators.curves import curve
from preshrunk.formats.onnx.schema import DTYPES, type_name
from preshrunk.formats.onnx.values import Real, Value, add, common_shape, multiply, negate
from preshrunk.model.errors import InputError


def _typed(node: Node, array: NDArray[Any]) -> Value:
    node.dtype = array.dtype.name
    return constant_value(array)


def _constant(node: Node) -> Value:
    if "value_float" in node.attributes:
        return _typed(node, np.array(node.number("value_float", 0), np.float32))
    if (numbers := node.numbers("value_floats", None)) is not None:
        return _typed(node, np.array(numbers, np.float32))
    if (integers := node.integers("value_ints", node.integer("value_int", None))) is not None:
        return _typed(node, np.array(integers, np.int64))
    return _typed(node, required(node.tensor("value"), "a dense numeric value"))


def _constant_of_shape(node: Node) -> Value:
    shape, fill = node.indices(0).ravel().tolist(), node.tensor("value")
    check_size(shape)
    return _typed(node, np.zeros(shape, np.float32) if fill is None else np.full(shape, fill.reshape(())))


def _shape(node: Node) -> Value:
    lengths = node.value(0).shape[node.integer("start", 0) : node.integer("end", None)]
    return _typed(node, np.array(lengths, np.int64))


def _range(node: Node) -> Value:
    node.ignore("stash_type")  # it concerns 16-bit floats only
    steps = range(*(node.indices(position).item() for position in range(3)))
    check_size([len(steps)])
    return np.array(steps, np.int64)


def _modulo(node: Node) -> Value:
    left, right = node.indices(0), node.indices(1)
    common_shape(left, right)
    if not right.all():
        raise InputError("it divides by zero.")
    return np.asarray(np.fmod(left, right) if node.integer("fmod", 0) else left % right)


def _cast(node: Node) -> Value:
    code = required(node.integer("to", None), "attribute to")
    if code not in DTYPES:
        raise InputError(f"a cast to {type_name(code)} is not supported.")
    return _converted(node, DTYPES[code])


def _converted(node: Node, dtype: str) -> Value:
    node.ignore("saturate", "round_mode")  # they concern 8-bit floats only
    value, node.dtype = node.value(0), dtype
    if isinstance(value, np.ndarray):
        return constant_value(value.astype(dtype))
    if np.dtype(dtype).kind == "f" and np.can_cast(node.dtypes[0], dtype):
        return value
    if isinstance(value, Ball) and value.radius is None:
        if np.dtype(dtype).kind in "iu" and not (np.trunc(value.mid) == value.mid.astype(dtype)).all():
            raise InputError(f"a constant does not fit in {dtype}.")
        return constant_value(value.mid.astype(dtype))
    value = node.softmaxes.computed(value)
    if dtype == "bool":
        return add(curve(value, "step"), curve(negate(value), "step"), rounds=False)
    if np.can_cast(node.dtypes[0], dtype):
        return value
    if dtype != "float32":
        raise InputError(f"rounding a computed tensor from {node.dtypes[0]} to {dtype} is not supported.")
    return _rounded_to_float32(value)


def _rounded_to_float32(value: Real) -> Real:
    """Rounding turns x into x (1 + δ) + η, with |δ| at most 2^-24, and η for underflow."""
    relative, absolute = Ball(np.ones(()), np.array(2.0**-24)), Ball(np.zeros(()), np.array(2.0**-150))
    return add(multiply(value, relative), absolute)


OPERATORS: dict[str, Operator] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Size": lambda node: _typed(node, np.array(math.prod(node.value(0).shape), np.int64)),
    "Range": _range,
    "Mod": _modulo,
    "Cast": _cast,
    "CastLike": lambda node: _converted(node, node.dtypes[1]),
}
