"""Linear maps seen unit by unit. A unit is a neuron, or a whole channel of an image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.window import Window

_LARGEST_DENSE = 2**25


def entries(kept: Indices, units: int, size: int) -> Indices:
    """Where the kept units lie in a flat value of that size."""
    return np.arange(size).reshape(units, -1)[kept].ravel()


def by_unit(values: Floats, units: int) -> Floats:
    """[batch, units * positions] as [batch * positions, units]."""
    return values.reshape(len(values), units, -1).swapaxes(1, 2).reshape(-1, units)


def flattened(rows: Floats, batch: int) -> Floats:
    """The inverse of `by_unit`."""
    return rows.reshape(batch, -1, rows.shape[1]).swapaxes(1, 2).reshape(batch, -1)


def is_unitwise(linear: LinearMap, units: int) -> bool:
    """Whether each unit of the output depends on the same unit of the input alone, as in pooling."""
    if isinstance(linear, Convolution):
        return linear.groups == linear.input_channels == linear.output_channels == units
    if isinstance(linear, Dense) or linear.outputs % units or linear.inputs % units:
        return False
    rows = np.repeat(np.arange(linear.outputs), np.diff(linear.row_starts))
    return np.array_equal(rows // (linear.outputs // units), linear.columns // (linear.inputs // units))


def mixable(linear: LinearMap, shape: tuple[int, ...]) -> LinearMap | None:
    """The same map with a weight for every pair of units, or None where that would be too large.

    `shape` is the spatial shape of its output, and empty where that is no image.
    """
    if isinstance(linear, Convolution):
        weight = np.einsum(
            "goi...,gh->gohi...",
            linear.weight.reshape(linear.groups, -1, *linear.weight.shape[1:]),
            np.eye(linear.groups),
        )
        return Convolution(
            weight.reshape(linear.output_channels, -1, *linear.window.kernel_shape), linear.window
        )
    if isinstance(linear, Dense):
        return linear
    if shape and is_diagonal(linear):
        scales = linear.weight.reshape(-1, math.prod(shape))
        if (scales == scales[:, :1]).all():
            ones, zeros = (1,) * len(shape), (0,) * len(shape)
            point = Window(
                input_shape=shape,
                kernel_shape=ones,
                strides=ones,
                dilations=ones,
                pads_before=zeros,
                pads_after=zeros,
            )
            return Convolution(np.diag(scales[:, 0]).reshape(len(scales), -1, *ones), point)
    if linear.inputs * linear.outputs > _LARGEST_DENSE:
        return None
    return Dense(_matrix(linear).toarray())


def is_diagonal(linear: LinearMap) -> bool:
    return (
        isinstance(linear, Sparse)
        and linear.inputs == linear.outputs == len(linear.weight)
        and is_unitwise(linear, linear.outputs)
    )


def keep_outputs(linear: LinearMap, kept: Indices, units: int) -> LinearMap:
    """The mixable map with only the kept units of its output."""
    return replace(linear, weight=linear.weight[entries(kept, units, len(linear.weight))])


def keep_both_sides(linear: LinearMap, kept: Indices, units: int) -> LinearMap:
    """The unitwise map on only the kept units."""
    if isinstance(linear, Convolution):
        return replace(linear, weight=linear.weight[kept], groups=len(kept))
    columns = entries(kept, units, linear.inputs)
    part = _matrix(linear.to_sparse())[entries(kept, units, linear.outputs)][:, columns]
    return Sparse(part.data, part.indices.astype(np.int64), part.indptr.astype(np.int64), len(columns))


def mix_inputs(linear: LinearMap, coefficients: Floats) -> LinearMap:
    """The mixable map reading `coefficients @ kept units` in place of all units."""
    weight = linear.weight
    mixed = np.tensordot(weight.reshape(len(weight), len(coefficients), -1), coefficients, (1, 0))
    return replace(linear, weight=mixed.swapaxes(1, 2).reshape(len(weight), -1, *weight.shape[2:]))


def patches(linear: LinearMap, values: Floats) -> Floats:
    """What the weights of one output unit multiply: a row for each input and output position."""
    if not isinstance(linear, Convolution):
        return values
    images = np.pad(values.reshape(len(values), linear.input_channels, -1), ((0, 0), (0, 0), (0, 1)))
    return images[:, :, linear.window.taps].swapaxes(1, 2).reshape(-1, linear.weight[0].size)


def pull_back(linear: LinearMap, gradient: Floats) -> Floats:
    """The transposed map: [batch, outputs] to [batch, inputs]."""
    if isinstance(linear, Dense):
        return gradient @ linear.weight
    if isinstance(linear, Sparse):
        return (_matrix(linear).T @ gradient.T).T
    batch, groups, window = len(gradient), linear.groups, linear.window
    kernels = linear.weight.reshape(groups, linear.output_channels // groups, linear.weight.shape[1], -1)
    # With the batch last, each tap moves whole contiguous rows.
    spread = np.ascontiguousarray(gradient.T).reshape(groups, kernels.shape[1], -1)
    total = np.zeros((linear.input_channels, window.input_positions + 1, batch), gradient.dtype)
    for tap, where in enumerate(window.taps.T):
        total[:, where] += (kernels[..., tap].swapaxes(1, 2) @ spread).reshape(len(total), -1, batch)
    return total[:, :-1].reshape(-1, batch).T


def _matrix(linear: Sparse) -> Any:
    from scipy.sparse import csr_array

    return csr_array((linear.weight, linear.columns, linear.row_starts), (linear.outputs, linear.inputs))
