"""Linear maps from one level to another, and their products with bundles.

An entry of a product is a plain sum of products of floats, in no stated order, perhaps fused.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels import kernels
from preshrunk.problem.levels.bundles import Bundle, Lanes, Mask, zeros

Part = Literal["weight", "magnitude", "radius"]
"""What to multiply by: the weights, their absolute values or their radii."""


class ImageRows(NamedTuple):
    """One end of a convolution: where a level's rows lie in the image. -1 stands for none."""

    position: NDArray[np.int32]  # [row]
    channel: NDArray[np.int32]  # [row]
    rows: NDArray[np.int32]  # [position, channel]
    taps: NDArray[np.int32]  # [position, tap]: the position at the other end

    @staticmethod
    def of(rows: Indices, size: int, taps: Indices) -> "ImageRows":
        """`rows` has the level's row for each entry of a flat channels-first image."""
        position, channel, kept = np.full(size, -1, np.int32), np.zeros(size, np.int32), rows >= 0
        channel[rows[kept]], position[rows[kept]] = np.divmod(np.flatnonzero(kept), len(taps))
        table = np.ascontiguousarray(rows.reshape(-1, len(taps)).T, np.int32)
        return ImageRows(position, channel, table, np.ascontiguousarray(taps, np.int32))


@dataclass(frozen=True, eq=False)
class _Weighted:
    weight: Floats
    radius: Floats | None

    @cached_property
    def _in_float32(self) -> NDArray[np.float32]:
        return self.weight.astype(np.float32)

    def _numbers(self, part: Part, like: Bundle) -> NDArray[Any]:
        if part == "weight":
            return (self.weight if like.data.dtype == np.float64 else self._in_float32).ravel()
        numbers = np.abs(self.weight) if part == "magnitude" else self.radius
        assert numbers is not None
        return numbers.ravel()


@dataclass(frozen=True, eq=False)
class Windows(_Weighted):
    """A convolution, with weights as [channel written, tap, channel read]. A dense map has one position."""

    reads: ImageRows
    writes: ImageRows

    @property
    def fan_in(self) -> int:
        return self.weight[0].size

    @cached_property
    def transposed(self) -> "Windows":
        """It has no radii."""
        return Windows(np.ascontiguousarray(self.weight.T), None, self.writes, self.reads)

    def mark(self, source: Bundle, marks: Mask) -> None:
        kernels.mark_windows(self.reads, self.writes, source.starts, source.rows, marks)

    def add(self, source: Bundle, result: Bundle, part: Part) -> None:
        kernels.add_windows(self._numbers(part, source), self.reads, self.writes, source, result)


@dataclass(frozen=True, eq=False)
class Entries(_Weighted):
    """A sparse matrix, by columns. It writes to a level of `size` rows."""

    firsts: Indices
    targets: NDArray[np.int32]
    size: int

    @staticmethod
    def of(
        rows: NDArray[Any],
        columns: NDArray[Any],
        weight: Floats,
        radius: Floats | None,
        shape: tuple[int, int],
    ) -> "Entries":
        order = np.argsort(columns, kind="stable")
        firsts = np.append(0, np.bincount(columns, minlength=shape[1]).cumsum())
        radius = None if radius is None else radius[order]
        return Entries(weight[order], radius, firsts, rows[order].astype(np.int32), shape[0])

    @cached_property
    def fan_in(self) -> int:
        return int(np.bincount(self.targets).max(initial=0))

    @cached_property
    def transposed(self) -> "Entries":
        """It has no radii."""
        columns = np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))
        return Entries.of(columns, self.targets, self.weight, None, (len(self.firsts) - 1, self.size))

    def mark(self, source: Bundle, marks: Mask) -> None:
        kernels.mark_entries(self.firsts, self.targets, source.starts, source.rows, marks)

    def add(self, source: Bundle, result: Bundle, part: Part) -> None:
        kernels.add_entries(self._numbers(part, source), self.firsts, self.targets, self.size, source, result)


LevelMap = Windows | Entries
Products = Sequence[tuple[LevelMap, Bundle]]
"""Maps into one level, each with what it reads. The bundles have the same blocks, lanes and type."""


def reached(products: Products, wanted: Mask) -> tuple[Indices, NDArray[np.int32]]:
    """The `starts` and `rows` of the wanted rows that read any row of the bundles."""
    marks = np.zeros((products[0][1].blocks, -(-len(wanted) // 8) * 8), np.bool_)
    for linear, source in products:
        linear.mark(source, marks)
    starts, rows = np.zeros(len(marks) + 1, np.int64), np.empty(np.count_nonzero(marks) + 1, np.int32)
    kernels.list_marked(marks, wanted, starts, rows)
    return starts, rows[: starts[-1]]


def multiply(products: Products, wanted: Mask, part: Part = "weight") -> Bundle:
    """The sum of the products, on the wanted rows."""
    return multiply_on(*reached(products, wanted), products, products[0][1].data, part)


def multiply_on(
    starts: Indices, rows: NDArray[np.int32], products: Products, like: Lanes, part: Part = "weight"
) -> Bundle:
    """The sum of the products on just these rows, with the lanes and the type of `like`."""
    result = Bundle(starts, rows, zeros(len(rows) + 1, like.shape[1], like.dtype))
    for linear, source in products:
        if part != "radius" or linear.radius is not None:
            linear.add(source, result, part)
    return Bundle(starts, rows, result.data[:-1])
