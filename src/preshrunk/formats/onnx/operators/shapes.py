"""Operators that only move elements about."""

import math
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.limits import MAX_ELEMENTS_IN_ALL, check_size
from preshrunk.formats.onnx.node import Node, Operator, checked_axis, required
from preshrunk.formats.onnx.values import Value, add, common_shape, concatenate, moved, reshaped
from preshrunk.model.errors import InputError


def _dropout(node: Node) -> Value:
    node.ignore("ratio", "is_test", "seed")
    if node.has(2) and node.indices(2).any():
        raise InputError("it is in training mode. Export the network in evaluation mode.")
    return node.value(0)


def _reshape(node: Node) -> Value:
    value, shape = node.value(0), node.indices(1).ravel().tolist()
    if not node.integer("allowzero", 0):
        shape = [length or value.shape[axis] for axis, length in enumerate(shape)]
    if min(shape, default=0) < -1:
        raise InputError(f"{shape} is not a shape.")
    return reshaped(value, shape)


def _flatten(node: Node) -> Value:
    value, axis = node.value(0), node.integer("axis", 1)
    if axis != len(value.shape):
        axis = checked_axis(axis, len(value.shape))
    return reshaped(value, (math.prod(value.shape[:axis]), math.prod(value.shape[axis:])))


def _transpose(node: Node) -> Value:
    return moved(node.value(0), partial(np.transpose, axes=node.integers("perm", None)))


def _squeeze(node: Node) -> Value:
    axes = node.integers("axes", None, position=1)
    return moved(node.value(0), partial(np.squeeze, axis=tuple(axes) if axes else None))


def _unsqueeze(node: Node) -> Value:
    axes = required(node.integers("axes", None, position=1), "axes")
    return moved(node.value(0), partial(np.expand_dims, axis=tuple(axes)))


def _concat(node: Node) -> Value:
    first, count = node.value(0), len(node.inputs)
    axis = checked_axis(required(node.integer("axis", None), "attribute axis"), len(first.shape))
    size = sum(math.prod(node.value(position).shape) for position in range(count))
    check_size([size])
    if isinstance(first, np.ndarray):
        return np.concatenate([node.indices(position) for position in range(count)], axis)
    check_size([count, size], MAX_ELEMENTS_IN_ALL)
    return concatenate(node.reals(), axis)


def _sliced(value: Value, ranges: dict[int, slice]) -> Value:
    index = tuple(ranges.get(axis, slice(None)) for axis in range(len(value.shape)))
    return moved(value, lambda array: array[index])


def _split(node: Node) -> list[Value | None]:
    value = node.value(0)
    axis = checked_axis(node.integer("axis", 0), len(value.shape))
    length, count = value.shape[axis], node.output_count
    node.ignore("num_outputs")
    chunk = -(-length // count)
    sizes = node.integers("split", None, position=1) or [chunk] * (count - 1) + [length - chunk * (count - 1)]
    if sum(sizes) != length or min(sizes) < 0 or len(sizes) != count:
        raise InputError(f"{length} elements cannot be split into {count} parts of sizes {sizes}.")
    return [_sliced(value, {axis: slice(*ends)}) for ends in pairwise([0, *accumulate(sizes)])]


def _slice(node: Node) -> Value:
    value = node.value(0)
    starts = required(node.integers("starts", None, position=1), "starts")
    ends = required(node.integers("ends", None, position=2), "ends")
    axes = node.integers("axes", range(len(starts)), position=3)
    steps = node.integers("steps", [1] * len(starts), position=4)
    ranges = {}
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        axis = checked_axis(axis, len(value.shape))
        # Going backwards from before the first element, ONNX takes that element and Python takes none.
        ranges[axis] = slice(max(start, -value.shape[axis]), end, step)
    return _sliced(value, ranges)


def _gather(node: Node) -> Value:
    value, indices = node.value(0), node.indices(1)
    axis = checked_axis(node.integer("axis", 0), len(value.shape))
    check_size(value.shape[:axis] + indices.shape + value.shape[axis + 1 :])
    return moved(value, lambda array: np.take(array, indices, axis))


def _expand(node: Node) -> Value:
    value, lengths = node.value(0), node.indices(1).ravel().tolist()
    check_size(lengths)
    shape = common_shape(value, np.broadcast_to(0, lengths))
    return moved(value, partial(np.broadcast_to, shape=shape))


def _tile(node: Node) -> Value:
    value, repeats = node.value(0), node.indices(1).ravel().tolist()
    check_size(length * count for length, count in zip(value.shape, repeats, strict=True))
    return moved(value, partial(np.tile, reps=repeats))


def choose(condition: np.ndarray, chosen: Value, other: Value) -> Value:
    """As numpy.where, on a constant condition."""
    shape = common_shape(condition, chosen, other)
    if isinstance(chosen, np.ndarray) and isinstance(other, np.ndarray):
        return np.where(condition, chosen, other)
    reals = [Ball.exact(each) if isinstance(each, np.ndarray) else each for each in (chosen, other)]
    exact = [each.mid for each in reals if isinstance(each, Ball) and each.radius is None and not each.steps]
    if len(exact) == 2:  # with no arithmetic, which a mask's -inf would not survive
        return Ball.exact(np.where(condition, exact[0], exact[1]))
    both = [moved(each, partial(np.broadcast_to, shape=(1, *shape))) for each in reals]
    if not condition.any():
        return reshaped(both[1], shape)
    return moved(concatenate(both, 0), lambda array: np.where(condition, array[0], array[1]))


def _pad(node: Node) -> Value:
    value, mode = node.value(0), node.choice("mode", "constant", "reflect", "edge", "wrap")
    rank = len(value.shape)
    pads = required(node.integers("pads", None, position=1), "pads")
    axes = [checked_axis(axis, rank) for axis in node.integers("axes", range(rank), position=3)]
    fill = node.constant(2).reshape() if node.has(2) else Ball.exact(node.number("value", 0))
    if not fill.is_finite or (isinstance(value, np.ndarray) and not fill.is_zero):
        raise InputError("it pads with an infinite value, or pads integers with anything but zero.")
    widths = np.zeros((rank, 2), np.int64)
    widths[axes] = np.reshape(pads, (2, len(axes))).T
    check_size(
        length + before + after for length, (before, after) in zip(value.shape, widths.tolist(), strict=True)
    )

    crops, growth = np.maximum(-widths, 0), np.maximum(widths, 0)
    if (crops.sum(axis=1) > value.shape).any():
        raise InputError("it removes more elements than there are.")
    kept = _sliced(value, {axis: slice(crops[axis, 0], value.shape[axis] - crops[axis, 1]) for axis in axes})
    padded = moved(kept, partial(np.pad, pad_width=growth, mode=mode))
    if mode != "constant" or fill.is_zero or isinstance(padded, np.ndarray):
        return padded
    border = np.pad(np.zeros(kept.shape), growth, constant_values=1)
    return add(padded, Ball(border) * fill)


OPERATORS: dict[str, Operator] = {
    "Identity": lambda node: node.value(0),
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Transpose": _transpose,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Expand": _expand,
    "Tile": _tile,
    "Pad": _pad,
}
