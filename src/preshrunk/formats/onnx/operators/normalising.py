"""Softmax, and the layers that normalise by a norm or by statistics of their own input."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator, checked_axis
from preshrunk.formats.onnx.operators.activations import leaky
from preshrunk.formats.onnx.operators.curves import curve, product, quotient, within
from preshrunk.formats.onnx.operators.products import reduction, rows_of, sum_along
from preshrunk.formats.onnx.values import (
    Real,
    Variable,
    add,
    as_variable,
    divide,
    erring,
    is_in_float32,
    reshaped,
    settled,
    subtract,
)
from preshrunk.model.arithmetic import (
    LOG_SOFTMAX_ERROR,
    SOFTMAX_ABSOLUTE_ERROR,
    relative_error,
    softmax_error,
)
from preshrunk.model.bulk import SoftmaxRows
from preshrunk.model.errors import InputError

_FAR_BEHIND = -1000  # a constant as low as this is a mask


def _unmasked(logits: Variable) -> tuple[Variable, np.ndarray]:
    """The logits without the -inf of a mask, and the constant that each had."""
    affine = logits.affine
    kept = ~np.isneginf(affine.bias.mid)
    offsets = np.append(affine.bias.mid, 0)[logits.rows]
    if not kept.all():
        rounding = affine.rounding and affine.rounding.take(np.where(kept, np.arange(len(kept)), -1))
        affine = replace(affine, bias=affine.bias.moved(lambda a: np.where(kept, a, 0)), rounding=rounding)
    if np.isneginf(offsets).all(axis=-1).any():
        raise InputError("a mask hides every entry of a row.")
    return Variable(affine if affine.in_bulk else affine.settled, logits.rows), offsets


def _log_sum_exp(logits: Variable, offsets: np.ndarray) -> Real:
    """Along the last axis, by a tournament of a + softplus(b - a).

    That cannot overflow, and its tangents are those of the whole function. A masked logit is always the b.
    """
    is_present = ~np.isneginf(offsets)
    order = np.argsort(1 * (offsets < _FAR_BEHIND) + ~is_present, axis=-1, kind="stable")
    level: Real = logits.moved(lambda array: np.take_along_axis(array, order, -1))
    is_present = np.take_along_axis(is_present, order, -1)
    while (length := level.shape[-1]) > 1:
        half = (length + 1) // 2
        is_paired = np.zeros((*level.shape[:-1], half), bool)
        is_paired[..., : length - half] = is_present[..., half:]
        places = np.flatnonzero(is_paired) // half * length + np.flatnonzero(is_paired) % half
        winners, is_present = (
            level.moved(partial(np.take, indices=range(half), axis=-1)),
            is_present[..., :half],
        )
        if len(places):
            b, a = (level.moved(partial(np.take, indices=each)) for each in (places + half, places))
            winners = add(winners, _placed(curve(subtract(b, a), "softplus"), is_paired))
        level = winners
    return settled(level)


def _placed(values: Real, is_filled: np.ndarray) -> Real:
    """A flat tensor at the marked places, among zeros."""
    places = np.cumsum(is_filled).reshape(is_filled.shape) - 1
    return values.moved(lambda array: np.where(is_filled, array[places], 0))


def softmax_of(value: Variable, axis: int, logarithmic: bool) -> Real:
    """A Softmax or a LogSoftmax, spelled out in layers."""
    logits, offsets = _unmasked(value.moved(lambda array: np.moveaxis(array, axis, -1)))
    is_present, error = ~np.isneginf(offsets), softmax_error(value.shape[axis])
    if logits.affine.in_bulk and not logarithmic:
        rows = logits.flat().activated(SoftmaxRows(is_present.reshape(-1, logits.shape[-1])))
        powers = erring(Variable.of(rows, logits.shape), error, absolute=SOFTMAX_ABSOLUTE_ERROR)
        return powers.moved(lambda array: np.moveaxis(array, -1, axis))
    result = subtract(logits, _log_sum_exp(logits, offsets))
    if logarithmic and not is_present.all():
        raise InputError("its result is infinite where a mask hides an entry.")
    if logarithmic:
        result = erring(result, LOG_SOFTMAX_ERROR, absolute=2 * error)
    else:
        powers = curve(result.moved(lambda array: array[is_present]), "probability")
        result = _placed(erring(powers, error, absolute=SOFTMAX_ABSOLUTE_ERROR), is_present)
    return result.moved(lambda array: np.moveaxis(array, -1, axis))


def marked_softmax(node: Node, logits: Variable, axis: int, logarithmic: bool = False) -> Variable:
    """It is spelled out only if something computes with it."""
    return node.softmaxes.along(logits, axis, logarithmic, partial(softmax_of, logits, axis, logarithmic))


def _softmax(node: Node, logarithmic: bool = False) -> Variable:
    value = as_variable(node.real(0))
    axis = checked_axis(node.integer("axis", -1 if node.opset >= 13 else 1), len(value.shape))
    # Before opset 13 it normalises over all the axes from `axis` on.
    logits = value if node.opset >= 13 else reshaped(value, (*value.shape[:axis], -1))
    return reshaped(marked_softmax(node, logits, axis, logarithmic), value.shape)


def _means(rows: Real) -> Real:
    return reshaped(divide(sum_along(rows, -1), Ball.exact(rows.shape[-1])), (-1, 1))


def _standardised(value: Real, length: int, epsilon: float, is_centred: bool = True) -> Real:
    """Each run of `length` elements, less its mean and over its deviation."""
    rows = settled(as_variable(reshaped(value, (-1, length))))
    # A runtime may take the variance as a difference of two means of squares, or update it term by term. The
    # error is doubled, so a proof shows that the divisor loses no more than half.
    error = 2 * float(relative_error(4 * length + 8))
    mean = settled(_means(erring(rows, error))) if is_centred else Ball.exact(0)
    centred = subtract(rows, mean)
    variance = erring(_means(product(centred, centred)), error)
    if is_in_float32(rows) and is_centred:
        variance = erring(variance, error, of=product(mean, mean))
    scaled = product(centred, curve(add(variance, Ball.exact(epsilon)), "inverse_sqrt"))
    limit = math.ceil(4 * math.sqrt(length)) / 4 * (2 if is_in_float32(rows) else 1)
    return reshaped(within(scaled, limit) if epsilon >= 0 else scaled, value.shape)


def _rescaled(node: Node, value: Real, shape: Sequence[int] | None = None) -> Real:
    """By the node's scale and bias, which take this shape."""
    for position, combine in ((1, product), (2, add)):
        if node.has(position):
            value = combine(value, reshaped(node.real(position), shape) if shape else node.real(position))
    return value


def _epsilon(node: Node) -> float:
    if node.integer("stash_type", 1) not in (1, 11):
        raise InputError("it computes in a 16-bit type, which is not supported.")
    return node.number("epsilon", 1e-5)


def _layer_normalization(node: Node, is_centred: bool = True) -> Real:
    value = node.real(0)
    length = math.prod(value.shape[checked_axis(node.integer("axis", -1), len(value.shape)) :])
    return _rescaled(node, _standardised(value, length, _epsilon(node), is_centred))


def _group_normalization(node: Node, by_channel: bool = False) -> Real:
    value = node.real(0)
    groups = value.shape[1] if by_channel else node.integer("num_groups", 0)
    if groups < 1 or value.shape[1] % groups:
        raise InputError(f"{value.shape[1]} channels cannot form {groups} groups.")
    standard = _standardised(value, math.prod(value.shape[1:]) // groups, _epsilon(node))
    scales = math.prod(node.value(1).shape)  # one for each channel, or before opset 21 for each group
    return reshaped(_rescaled(node, reshaped(standard, (value.shape[0], scales, -1)), (-1, 1)), value.shape)


def _sum_of_squares(rows: Real) -> Real:
    return sum_along(product(rows, rows), -1)


def _reduced(node: Node, function: str) -> Real:
    axes, shape = reduction(node)
    rows = rows_of(node.real(0), axes)
    if function == "log_sum_exp":
        total = _log_sum_exp(*_unmasked(as_variable(rows)))
        return reshaped(erring(total, LOG_SOFTMAX_ERROR, absolute=2 * softmax_error(rows.shape[-1])), shape)
    total = sum_along(rows, -1) if function == "log" else _sum_of_squares(rows)
    return reshaped(curve(total, function) if function else total, shape)


def _lp_normalization(node: Node) -> Real:
    value, order = node.real(0), node.integer("p", 2)
    axis = checked_axis(node.integer("axis", -1), len(value.shape))
    if order not in (1, 2):
        raise InputError(f"p is {order}, and must be 1 or 2.")
    total = sum_along(leaky(value, -1) if order == 1 else product(value, value), axis)
    total = total.moved(lambda array: np.expand_dims(array, axis))
    return within(
        quotient(value, total) if order == 1 else product(value, curve(total, "inverse_sqrt")), 1.25
    )


OPERATORS: dict[str, Operator] = {
    "Softmax": _softmax,
    "LogSoftmax": partial(_softmax, logarithmic=True),
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": partial(_layer_normalization, is_centred=False),
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": partial(_group_normalization, by_channel=True),
    "LpNormalization": _lp_normalization,
    "ReduceL2": partial(_reduced, function="root"),
    "ReduceSumSquare": partial(_reduced, function=""),
    "ReduceLogSum": partial(_reduced, function="log"),
    "ReduceLogSumExp": partial(_reduced, function="log_sum_exp"),
}
