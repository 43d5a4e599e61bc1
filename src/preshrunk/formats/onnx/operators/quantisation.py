"""QuantizeLinear and DequantizeLinear, with which other tools mark what they have rounded to integers."""

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator, checked_axis
from preshrunk.formats.onnx.schema import DTYPES, type_name
from preshrunk.formats.onnx.values import (
    Real,
    Value,
    Variable,
    add,
    as_variable,
    divide,
    multiply,
    one_row_each,
)
from preshrunk.model.errors import InputError
from preshrunk.model.network import Saturation

QUANTISED_TYPES = ("int8", "uint8", "int16", "uint16")
# A runtime that fuses a node with its neighbours rounds a little before it rounds to a whole number.
_ROUNDING = 0.5 + 2.0**-8


def _scale_and_zero(node: Node) -> tuple[Ball, np.ndarray]:
    """Shaped to broadcast over the first input."""
    scale, rank, axis = node.constant(1), len(node.value(0).shape), node.integer("axis", 1)
    zero = node.indices(2) if node.has(2) else np.zeros(scale.shape, np.int64)
    if node.integer("block_size", 0) or len(scale.shape) > 1:
        raise InputError("quantisation by blocks is not supported.")
    if node.dtypes[1] != "float32" or not (scale.least > 0).all():
        raise InputError("its scale must be float32, and not zero.")
    shape = () if scale.mid.size == 1 else (-1, *[1] * (rank - 1 - checked_axis(axis, rank)))
    return scale.reshape(*shape), zero.reshape(shape)


def _quantize(node: Node) -> Value:
    node.ignore("saturate")  # it concerns 8-bit floats only
    code = node.integer("output_dtype", 0)
    node.dtype = node.dtypes[2] if node.has(2) else type_name(code) if code else "uint8"
    if node.dtype not in QUANTISED_TYPES or node.dtypes[0] != "float32":
        raise InputError(f"only float32 can be quantised, and only to {', '.join(QUANTISED_TYPES)}.")
    value, (scale, zero), limits = node.real(0), _scale_and_zero(node), np.iinfo(node.dtype)
    if isinstance(value, Ball) and not (value.steps or scale.steps) and value.radius is scale.radius is None:
        quotient = value.mid.astype(np.float32) / scale.mid.astype(np.float32)
        return np.asarray((np.rint(quotient) + zero).clip(limits.min, limits.max), np.int64)
    # Rounding commutes with clipping at whole numbers, so it can be a radius before the Clip.
    shifted = as_variable(add(divide(value, scale), Ball(zero * 1.0, np.full(zero.shape, _ROUNDING))))
    base = one_row_each(shifted, shifted.shape)
    saturation = Saturation(*(np.full(base.affine.size, float(end)) for end in (limits.min, limits.max)))
    return Variable(base.affine.activated(saturation), base.rows)


def _dequantize(node: Node) -> Real:
    if DTYPES.get(node.integer("output_dtype", 0), "float32") != "float32":
        raise InputError("only dequantising to float32 is supported.")
    value, (scale, zero), node.dtype = node.value(0), _scale_and_zero(node), "float32"
    if isinstance(value, np.ndarray):
        return Ball.exact(value - zero) * scale
    return multiply(add(value, Ball.exact(-zero)), scale)


OPERATORS: dict[str, Operator] = {"QuantizeLinear": _quantize, "DequantizeLinear": _dequantize}
