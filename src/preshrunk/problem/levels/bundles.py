"""Many vectors over one level's rows, each zero outside a small part of the image."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.kernels import add_norms, scale_rows
from preshrunk.problem.levels.tiles import VECTOR_BYTES

Mask = NDArray[np.bool_]
Lanes = NDArray[Any]
"""[row, lane], in float64 or float32."""

BLOCK = 32
"""The vectors that share their list of rows, where there are many."""


class Bundle(NamedTuple):
    """Blocks of vectors, one in each lane. Block b is zero but for `rows[starts[b] : starts[b + 1]]`."""

    starts: Indices
    rows: NDArray[np.int32]
    data: Lanes

    @staticmethod
    def of(rows: NDArray[Any], lanes: int, dtype: DTypeLike = np.float64) -> "Bundle":
        """One block of zeros on these rows, with at least so many lanes."""
        return Bundle(np.array([0, len(rows)]), rows.astype(np.int32), zeros(len(rows), lanes, dtype))

    @staticmethod
    def diagonal(rows: Indices, values: Floats) -> "Bundle":
        """Vector k has `values[k]` at `rows[k]`. The rows must differ."""
        data = zeros(len(rows), min(len(rows), BLOCK))
        data[np.arange(len(rows)), np.arange(len(rows)) % BLOCK] = values
        return Bundle(np.append(np.arange(0, len(rows), BLOCK), len(rows)), rows.astype(np.int32), data)

    @property
    def blocks(self) -> int:
        return len(self.starts) - 1

    def scaled(self, factors: Floats) -> "Bundle":
        """With each row of the level times its factor. This bundle is used up."""
        scale_rows(self, factors)
        return Bundle(self.starts, self.rows[: self.starts[-1]], self.data[: self.starts[-1]])

    def add_norms_to(self, norms: Floats) -> None:
        add_norms(self, norms)


def zeros(rows: int, lanes: int, dtype: DTypeLike = np.float64) -> Lanes:
    """With the lanes rounded up to whole vectors, of which none straddles two cache lines."""
    whole = VECTOR_BYTES // np.dtype(dtype).itemsize
    lanes = -(-lanes // whole) * whole
    memory = np.zeros(rows * lanes + whole, dtype)
    skip = -memory.__array_interface__["data"][0] % VECTOR_BYTES // memory.itemsize
    return memory[skip : skip + rows * lanes].reshape(rows, lanes)
