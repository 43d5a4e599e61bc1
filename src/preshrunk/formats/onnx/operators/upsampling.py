"""The operators that resize an image, as decoders do."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.limits import check_size
from preshrunk.formats.onnx.node import Node, Operator, required
from preshrunk.formats.onnx.operators.products import along_axis
from preshrunk.formats.onnx.operators.windows import convolved, images_of, plain_window, window_of
from preshrunk.formats.onnx.values import Real, Value, is_in_float32, moved
from preshrunk.model.arithmetic import FLOAT32_ROUNDOFF
from preshrunk.model.arrays import UNIT_ROUNDOFF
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


def _interpolated(node: Node, lengths: list[int], scales: list[float]) -> Real:
    """Linear interpolation, an axis at a time."""
    value, mappings = node.real(0), ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    mapping = node.choice("coordinate_transformation_mode", *mappings) if node.opset >= 11 else "asymmetric"
    check_size(lengths)
    if min(lengths) < 1:
        raise InputError(f"it resizes to {lengths}, which is empty.")
    for axis, (old, new, scale) in enumerate(zip(value.shape, lengths, scales, strict=True)):
        if new == old and scale == 1:
            continue
        check_size([old, new])
        places, half = Ball.exact(np.arange(new)), Ball.exact(0.5 * ("half" in mapping))
        if mapping == "align_corners":
            places = places * Ball.exact(old - 1) / Ball.exact(max(new - 1, 1))
        elif new > 1 or mapping != "pytorch_half_pixel":
            ratio = Ball.exact(new) / Ball.exact(old) if node.has(3) else Ball.exact(scale)
            places = (places + half) / ratio - half
        distances = np.abs(places.mid.clip(0, old - 1)[:, None] - np.arange(old))
        # A runtime works out the places in float32, and a weight moves no more than its place does.
        doubt = np.max(places.error) + old * (
            8 * FLOAT32_ROUNDOFF if is_in_float32(value) else 2 * UNIT_ROUNDOFF
        )
        weights = Ball(np.maximum(1 - distances, 0)).widened(doubt * (distances <= 1 + doubt))
        value = along_axis(value, weights, axis)
    return value


def _resize(node: Node) -> Value:
    value = node.value(0)
    node.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")  # for other modes
    is_linear = node.choice("mode", "nearest", "linear", "bilinear") != "nearest"
    node.choice("keep_aspect_ratio_policy", "stretch")
    if not is_linear:
        node.ignore("antialias")
    elif node.integer("antialias", 0):
        raise InputError("antialiasing is not supported.")
    if node.opset >= 11 and not is_linear:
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
    if is_linear:
        node.ignore("nearest_mode")
        sizes = np.array(value.shape) * scales
        lengths = (np.rint(sizes) if node.has(3) else np.floor(sizes.astype(np.float32))).astype(np.int64)
        return _interpolated(node, lengths.tolist(), scales.tolist())
    if (scales < 1).any() or (scales % 1).any():
        raise InputError(f"it scales by {scales.tolist()}. Only whole multiples are supported.")
    counts = [int(scale) for scale in scales]
    check_size(length * count for length, count in zip(value.shape, counts, strict=True))
    sources = [np.arange(length).repeat(count) for length, count in zip(value.shape, counts, strict=True)]
    return moved(value, lambda array: array[np.ix_(*sources)])


OPERATORS: dict[str, Operator] = {"ConvTranspose": _conv_transpose, "Resize": _resize, "Upsample": _resize}
