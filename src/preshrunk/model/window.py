"""The geometry that convolution and pooling share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from preshrunk.model.arrays import Indices


@dataclass(frozen=True, kw_only=True)
class Window:
    """A window that slides over each channel of a channels-first image. One entry for each spatial axis."""

    input_shape: tuple[int, ...]
    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_before: tuple[int, ...]
    pads_after: tuple[int, ...]

    @property
    def spans(self) -> Indices:
        """The window's reach along each axis, from its first tap to its last."""
        return np.multiply(np.subtract(self.kernel_shape, 1), self.dilations) + 1

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        padded = np.add(self.input_shape, self.pads_before) + self.pads_after
        return tuple(((padded - self.spans) // self.strides + 1).tolist())

    @property
    def input_positions(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_positions(self) -> int:
        return math.prod(self.output_shape)

    @cached_property
    def taps(self) -> Indices:
        """[output position, kernel position] -> flat input position, or -1 in the padding."""
        axes = len(self.input_shape)
        corners = np.indices(self.output_shape).reshape(axes, -1).T * self.strides - self.pads_before
        offsets = np.indices(self.kernel_shape).reshape(axes, -1).T * self.dilations
        where = corners[:, None, :] + offsets[None, :, :]
        inside = ((where >= 0) & (where < self.input_shape)).all(axis=2)
        flat = np.ravel_multi_index(tuple(np.moveaxis(where, 2, 0)), self.input_shape, mode="clip")
        return np.where(inside, flat, -1).astype(np.int64)
