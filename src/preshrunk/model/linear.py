"""Linear maps between flat vectors.

Each has a `weight` array and an optional `radius` of the same shape: the true weight lies within
`weight ± radius`. No radius means that the weights are exact. `apply` takes [batch, inputs].
"""

from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.window import Window

_PATCH_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Sparse:
    """Compressed rows, with no column twice in a row. Suits selections, permutations and scalings."""

    weight: Floats
    columns: Indices
    row_starts: Indices
    inputs: int
    radius: Floats | None = None

    @staticmethod
    def select(columns: Indices, inputs: int) -> "Sparse":
        """The map whose output i is input `columns[i]`."""
        return Sparse(np.ones(len(columns)), columns, np.arange(len(columns) + 1), inputs)

    @staticmethod
    def place(size: int, start: int, total: int) -> "Sparse":
        """The map that puts `size` values at `start` among `total` zeros."""
        return Sparse(np.ones(size), np.arange(size), np.clip(np.arange(total + 1) - start, 0, size), size)

    @property
    def outputs(self) -> int:
        return len(self.row_starts) - 1

    def apply(self, values: Floats) -> Floats:
        from scipy.sparse import csr_array

        matrix = csr_array((self.weight, self.columns, self.row_starts), shape=(self.outputs, self.inputs))
        return (matrix @ values.T).T

    def to_sparse(self) -> "Sparse":
        return self


@dataclass(frozen=True, eq=False)
class Dense:
    """A full matrix, [outputs, inputs]."""

    weight: Floats
    radius: Floats | None = None

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    def apply(self, values: Floats) -> Floats:
        return values @ self.weight.T

    def to_sparse(self) -> Sparse:
        return Sparse(
            self.weight.ravel(),
            np.tile(np.arange(self.inputs), self.outputs),
            np.arange(self.outputs + 1) * self.inputs,
            self.inputs,
            None if self.radius is None else self.radius.ravel(),
        )


@dataclass(frozen=True, eq=False)
class Convolution:
    """ONNX's Conv on a flattened channels-first image. `weight` is [out, in / groups, *kernel_shape]."""

    weight: Floats
    window: Window
    groups: int = 1
    radius: Floats | None = None

    @property
    def input_channels(self) -> int:
        return self.weight.shape[1] * self.groups

    @property
    def output_channels(self) -> int:
        return self.weight.shape[0]

    @property
    def outputs(self) -> int:
        return self.output_channels * self.window.output_positions

    @property
    def inputs(self) -> int:
        return self.input_channels * self.window.input_positions

    def apply(self, values: Floats) -> Floats:
        taps = self.window.taps.T
        kernels = self.weight.reshape(self.groups, self.output_channels // self.groups, -1)
        result = np.empty((len(values), self.outputs), np.result_type(values, self.weight))
        step = max(1, _PATCH_VALUES_AT_ONCE // (self.input_channels * taps.size))
        for start in range(0, len(values), step):
            images = values[start : start + step].reshape(
                -1, self.input_channels, self.window.input_positions
            )
            padded = np.pad(images, ((0, 0), (0, 0), (0, 1)))  # tap -1 reads this zero
            patches = padded[:, :, taps].reshape(len(images), self.groups, -1, taps.shape[1])
            result[start : start + step] = (kernels @ patches).reshape(len(images), -1)
        return result

    def to_sparse(self) -> Sparse:
        taps = self.window.taps[None, :, None, :]
        reads = self.weight.shape[1]
        group = np.arange(self.output_channels) // (self.output_channels // self.groups)
        channels = (group[:, None] * reads + np.arange(reads))[:, None, :, None]
        columns = channels * self.window.input_positions + taps
        inside = np.broadcast_to(taps >= 0, columns.shape)

        def spread(kernel: Floats) -> Floats:
            return np.broadcast_to(kernel.reshape(self.output_channels, 1, reads, -1), columns.shape)[inside]

        return Sparse(
            spread(self.weight),
            columns[inside],
            np.concatenate([[0], np.cumsum(inside.sum(axis=(2, 3)))]),
            self.inputs,
            None if self.radius is None else spread(self.radius),
        )


LinearMap = Dense | Sparse | Convolution
