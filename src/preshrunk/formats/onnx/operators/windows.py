"""Convolution and pooling."""

import math
from dataclasses import replace

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.limits import MAX_ELEMENTS, MAX_WEIGHTS, check_size
from preshrunk.formats.onnx.maps import Kernel, Matrix
from preshrunk.formats.onnx.node import Node, Operator, required
from preshrunk.formats.onnx.values import Real, Variable, add, as_variable, divide
from preshrunk.model.activations import MaxPool
from preshrunk.model.errors import InputError
from preshrunk.model.window import Window


def plain_window(input_shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> Window:
    ones, zeros = (1,) * len(input_shape), (0,) * len(input_shape)
    return Window(
        input_shape=input_shape,
        kernel_shape=kernel_shape,
        strides=ones,
        dilations=ones,
        pads_before=zeros,
        pads_after=zeros,
    )


def convolve(images: Variable, weight: Ball, window: Window, groups: int) -> Variable:
    """[batch, channels, ...] to [batch, filters, ...]."""
    batch = images.shape[0]
    shape = (batch, weight.shape[0], *window.output_shape)
    check_size(shape)
    check_size([batch, images.shape[1], window.output_positions, *window.kernel_shape], 8 * MAX_WEIGHTS)
    images, window = _absorb_padding(images, window)
    covers_image = window.kernel_shape == window.input_shape and not any(
        window.pads_before + window.pads_after
    )
    if batch * groups == 1 and covers_image:
        return Variable.of(images.flat().mapped(Matrix(weight.reshape(weight.shape[0], -1))), shape)
    check_size([batch, *weight.shape], MAX_WEIGHTS)
    for_each_image = weight.moved(lambda array: np.concatenate([array] * batch))
    return Variable.of(images.flat().mapped(Kernel(for_each_image, window, batch * groups)), shape)


def window_sums(images: Variable, window: Window) -> Variable:
    channels = images.shape[1]
    check_size([channels, *window.kernel_shape])
    return convolve(images, Ball(np.ones((channels, 1, *window.kernel_shape))), window, channels)


def _absorb_padding(images: Variable, window: Window) -> tuple[Variable, Window]:
    """Turn a border of zeros, as a Pad node leaves it, into the window's own padding."""
    filled = (images.rows >= 0).any(axis=(0, 1))
    if filled.all() or not filled.any():
        return images, window
    where = np.argwhere(filled)
    starts, ends = where.min(axis=0), where.max(axis=0) + 1
    inner = (slice(None), slice(None), *map(slice, starts, ends))
    return images.moved(lambda array: array[inner]), replace(
        window,
        input_shape=tuple((ends - starts).tolist()),
        pads_before=tuple((starts + window.pads_before).tolist()),
        pads_after=tuple((np.add(window.input_shape, window.pads_after) - ends).tolist()),
    )


def images_of(node: Node) -> Variable:
    images = as_variable(node.real(0))
    if len(images.shape) < 3:
        raise InputError(f"its input must be [batch, channels, ...], but has shape {list(images.shape)}.")
    return images


def window_of(node: Node, images: Variable, kernel: list[int]) -> Window:
    lengths = images.shape[2:]
    axes = len(lengths)
    strides, dilations = node.integers("strides", [1] * axes), node.integers("dilations", [1] * axes)
    pads, auto_pad = node.integers("pads", [0] * 2 * axes), node.text("auto_pad", "NOTSET")
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {axes}:
        raise InputError(f"its kernel, strides, dilations and pads do not fit {axes} spatial axes.")
    steps = kernel + strides + dilations
    if min(steps) < 1 or min(pads) < 0 or max(steps + pads) > MAX_ELEMENTS:
        raise InputError("its kernel, strides, dilations or pads are out of range.")
    window = Window(
        input_shape=lengths,
        kernel_shape=tuple(kernel),
        strides=tuple(strides),
        dilations=tuple(dilations),
        pads_before=tuple(pads[:axes]),
        pads_after=tuple(pads[axes:]),
    )
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        total = np.maximum((np.subtract(lengths, 1) // strides) * strides + window.spans - lengths, 0)
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        return replace(
            window, pads_before=tuple(before.tolist()), pads_after=tuple((total - before).tolist())
        )
    if auto_pad not in ("NOTSET", "") and (auto_pad != "VALID" or any(pads)):
        raise InputError(f"auto_pad {auto_pad!r} with pads {pads} is not valid.")
    return window


def _checked(window: Window) -> Window:
    if min(window.output_shape) < 1:
        raise InputError(f"its kernel does not fit in an image of shape {list(window.input_shape)}.")
    check_size(window.output_shape + window.kernel_shape, MAX_WEIGHTS // 4)
    return window


def _pooling_windows(node: Node, images: Variable) -> tuple[Window, Window]:
    """The window as it is declared, and with the overhang that `ceil_mode` adds."""
    declared = window = window_of(node, images, required(node.integers("kernel_shape", None), "kernel_shape"))
    if node.integer("ceil_mode", 0):
        strides, reach = np.array(window.strides), np.add(window.input_shape, window.pads_before)
        last_start = -((window.spans - reach - window.pads_after) // strides) * strides
        last_start -= strides * (last_start >= reach)  # no window starts in the padding
        pads_after = np.maximum(last_start + window.spans - reach, 0)
        window = replace(window, pads_after=tuple(pads_after.tolist()))
    if (_checked(window).taps < 0).all(axis=1).any():
        raise InputError("one of its windows lies wholly in the padding.")
    return declared, window


def _conv(node: Node) -> Real:
    images, weight, groups = images_of(node), node.constant(1), node.integer("group", 1)
    kernel = list(weight.shape[2:])
    fits = len(weight.shape) == len(images.shape) and weight.shape[1] * groups == images.shape[1]
    if not fits or weight.shape[0] % groups or node.integers("kernel_shape", kernel) != kernel:
        raise InputError(
            f"weights {list(weight.shape)} in {groups} groups do not fit the input {list(images.shape)}."
        )
    return convolved(node, images, weight, window_of(node, images, kernel), groups)


def convolved(node: Node, images: Variable, weight: Ball, window: Window, groups: int) -> Real:
    """The result of a convolution, with the node's bias added if it has one."""
    result = convolve(images, weight, _checked(window), groups)
    if not node.has(2):
        return result
    return add(result, node.constant(2).reshape(weight.shape[0], *[1] * len(window.kernel_shape)))


def _average_pool(node: Node) -> Real:
    images = images_of(node)
    declared, window = _pooling_windows(node, images)
    counted = window
    if node.integer("count_include_pad", 0):
        padded = np.add(window.input_shape, window.pads_before) + declared.pads_after
        overhang = np.subtract(window.pads_after, declared.pads_after)
        counted = replace(
            window,
            input_shape=tuple(padded.tolist()),
            pads_before=(0,) * len(padded),
            pads_after=tuple(overhang.tolist()),
        )
    counts = (counted.taps >= 0).sum(axis=1).reshape(window.output_shape)
    return divide(window_sums(images, window), Ball.exact(counts))


def _global_average_pool(node: Node) -> Real:
    images = images_of(node)
    sums = window_sums(images, plain_window(images.shape[2:], images.shape[2:]))
    return divide(sums, Ball.exact(math.prod(images.shape[2:])))


def window_maxima(images: Variable, window: Window) -> Variable:
    shape = (*images.shape[:2], *window.output_shape)
    check_size(shape + window.kernel_shape, MAX_WEIGHTS)
    return Variable.of(images.flat().activated(MaxPool(window)), shape)


def _max_pool(node: Node) -> Variable:
    node.ignore("storage_order")  # it concerns the second output only
    images = images_of(node)
    return window_maxima(images, _pooling_windows(node, images)[1])


def _global_max_pool(node: Node) -> Variable:
    images = images_of(node)
    return window_maxima(images, plain_window(images.shape[2:], images.shape[2:]))


OPERATORS: dict[str, Operator] = {
    "Conv": _conv,
    "AveragePool": _average_pool,
    "GlobalAveragePool": _global_average_pool,
    "MaxPool": _max_pool,
    "GlobalMaxPool": _global_max_pool,
}
