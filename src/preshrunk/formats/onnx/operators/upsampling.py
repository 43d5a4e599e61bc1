"""The operators with which decoders enlarge an image."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.onnx.limits import check_size
from preshrunk.formats.onnx.node import Node, Operator, required
from preshrunk.formats.onnx.operators.windows import convolved, images_of, plain_window, window_of
from preshrunk.formats.onnx.values import Real, Value, moved
from preshrunk.model.errors import InputError

_REPEATING = {
    "asymmetric": ("floor",),
    "tf_half_pixel_for_nn": ("floor",),
    "half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
    "pytorch_half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
}
"""For each way to map coordinates, the ways to round them under which a whole scale repeats each pixel."""


def _in_each_image(*limits: Iterable[int]) -> tuple[slice, ...]:
    """The slices with these starts, ends and any steps along the spatial axes."""
    return (slice(None), slice(None), *map(slice, *limits))


def _conv_transpose(node: Node) -> Real:
    """A convolution with the mirrored kernel, over the image with zeros between and around its pixels."""
    node.choice("auto_pad", "NOTSET", "VALID")
    images, weight, groups = images_of(node), node.constant(1), node.integer("group", 1)
    kernel = weight.shape[2:]
    window = window_of(node, images, node.integers("kernel_shape", list(kernel)))
    if weight.shape[0] != images.shape[1] or window.kernel_shape != kernel:
        raise InputError(f"weights {list(weight.shape)} do not fit the input {list(images.shape)}.")
    margins = np.subtract(window.spans, 1)
    filled = np.multiply(np.subtract(window.input_shape, 1), window.strides) + 1
    lengths = filled + 2 * margins + node.integers("output_padding", 0)
    check_size([*images.shape[:2], *lengths])

    def spread(array: NDArray[Any]) -> NDArray[Any]:
        whole = np.zeros((*array.shape[:2], *lengths), array.dtype)
        whole[_in_each_image(margins, margins + filled, window.strides)] = array
        return whole[_in_each_image(window.pads_before, np.maximum(lengths - window.pads_after, 0))]

    def mirrored(array: NDArray[Any]) -> NDArray[Any]:
        by_group = array.reshape(groups, -1, *array.shape[1:]).swapaxes(1, 2)
        return np.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(range(2, array.ndim)))

    images = images.moved(spread)
    sliding = replace(plain_window(images.shape[2:], kernel), dilations=window.dilations)
    return convolved(node, images, weight.moved(mirrored), sliding, groups)


def _resize(node: Node) -> Value:
    value = node.value(0)
    node.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias")  # for other modes
    node.choice("mode", "nearest")
    node.choice("keep_aspect_ratio_policy", "stretch")
    if node.opset >= 11:
        mapping = node.text("coordinate_transformation_mode", "half_pixel")
        rounding = node.text("nearest_mode", "round_prefer_floor")
        if rounding not in _REPEATING.get(mapping, ()):
            raise InputError(f"{mapping!r} coordinates with the nearest mode {rounding!r} are not supported.")
    axes, scales = node.integers("axes", list(range(len(value.shape)))), np.ones(len(value.shape))
    if node.opset < 7:
        scales[2:] = node.number("height_scale", 1), node.number("width_scale", 1)
    elif node.opset < 9:
        scales[:] = required(node.numbers("scales", None), "scales")
    elif node.has(3):
        scales[axes] = node.indices(3) / np.take(value.shape, axes)
    else:
        scales[axes] = node.constant(2 if node.opset >= 11 else 1).mid
    if (scales < 1).any() or (scales % 1).any():
        raise InputError(f"it scales by {scales.tolist()}. Only whole multiples are supported.")
    counts = [int(scale) for scale in scales]
    check_size(length * count for length, count in zip(value.shape, counts, strict=True))
    sources = [np.arange(length).repeat(count) for length, count in zip(value.shape, counts, strict=True)]
    return moved(value, lambda array: array[np.ix_(*sources)])


OPERATORS: dict[str, Operator] = {"ConvTranspose": _conv_transpose, "Resize": _resize, "Upsample": _resize}
