"""The linear maps that folding works on.

Each method gives the folded map, or None where the result would be of no simple kind or too large. The caller
then ends the layer, which is always exact.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from preshrunk.formats.ball import Ball, bilinear
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.window import Window

Scaling = Callable[[Ball, Ball], Ball]
"""Multiplication or division."""

_MAX_FOLDED_WEIGHTS = 2**24
_MAX_MULTIPLIED_WEIGHTS = 2**20  # past this, folding takes longer than it saves the verifier
_MAX_PICK_AS_MATRIX = 2**16


def take_rows(ball: Ball, rows: Indices) -> Ball:
    """Row -1 is a row of zeros."""
    return ball.moved(
        lambda array: np.where((rows >= 0).reshape(-1, *[1] * (array.ndim - 1)), array[rows], 0)
    )


def counts_up(indices: Indices, size: int) -> bool:
    return indices.size == size and not np.count_nonzero(indices.ravel() != np.arange(size))


@dataclass(frozen=True, eq=False)
class Pick:
    """Output i is `weight[i] * input[columns[i]]`."""

    weight: Ball
    columns: Indices
    inputs: int

    @staticmethod
    @lru_cache(maxsize=8)
    def identity(size: int) -> "Pick":
        return Pick(Ball(np.ones(size)), np.arange(size), size)

    @cached_property
    def is_identity(self) -> bool:
        unscaled = self.weight.radius is None and bool((self.weight.mid == 1).all())
        return unscaled and bool((self.weight.magnitude == 1).all()) and counts_up(self.columns, self.inputs)

    def take(self, rows: Indices) -> "Pick":
        return Pick(take_rows(self.weight, rows), self.columns[rows], self.inputs)

    def scaled(self, scaling: Scaling, factors: Ball) -> "Pick":
        return replace(self, weight=scaling(self.weight, factors))

    def as_matrix(self) -> "Matrix | None":
        if len(self.columns) * self.inputs > _MAX_PICK_AS_MATRIX:
            return None
        chosen = self.columns[:, None] == np.arange(self.inputs)
        return Matrix(self.weight.moved(lambda weight: np.where(chosen, weight[:, None], 0)))

    def finished(self) -> Sparse:
        kept = self.weight.support
        weight = self.weight.moved(lambda array: array[kept])
        starts = np.concatenate([[0], np.cumsum(kept)])
        return Sparse(weight.mid, self.columns[kept], starts, self.inputs, weight.radius)


@dataclass(frozen=True, eq=False)
class Matrix:
    """[outputs, inputs]."""

    weight: Ball

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    def take(self, rows: Indices) -> "Matrix | None":
        return Matrix(take_rows(self.weight, rows)) if self._affords(len(rows) * self.inputs) else None

    def scaled(self, scaling: Scaling, factors: Ball) -> "Matrix":
        return Matrix(scaling(self.weight, factors.reshape(-1, 1)))

    def apply(self, vector: Ball) -> Ball:
        return self.weight @ vector

    def after(self, inner: "Map") -> "Matrix | None":
        if isinstance(inner, Pick) and inner.is_identity:
            return self
        if isinstance(inner, Kernel) or not self._affords(self.outputs * inner.inputs):
            return None
        if isinstance(inner, Matrix):
            is_quick = self.weight.mid.size + inner.weight.mid.size <= _MAX_MULTIPLIED_WEIGHTS
            return Matrix(self.weight @ inner.weight) if is_quick else None
        cells = (np.arange(self.outputs)[:, None] * inner.inputs + inner.columns).ravel()

        def product(weight: Floats, scale: Floats) -> Floats:
            sums = np.bincount(cells, (weight * scale).ravel(), self.outputs * inner.inputs)
            return np.asarray(sums, np.float64).reshape(self.outputs, -1)

        return Matrix(bilinear(product, self.weight, inner.weight, int(np.bincount(inner.columns).max())))

    def as_matrix(self) -> "Matrix":
        return self

    def finished(self) -> Dense:
        radius = self.weight.radius
        return Dense(
            np.ascontiguousarray(self.weight.mid), None if radius is None else np.ascontiguousarray(radius)
        )

    def _affords(self, weights: int) -> bool:
        return weights <= max(_MAX_FOLDED_WEIGHTS, self.weight.mid.size)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A convolution, [out, in / groups, *kernel_shape]."""

    weight: Ball
    window: Window
    groups: int

    @property
    def outputs(self) -> int:
        return self.weight.shape[0] * self.window.output_positions

    def take(self, rows: Indices) -> None:
        return None

    def scaled(self, scaling: Scaling, factors: Ball) -> "Kernel | None":
        by_channel = _by_channel(factors, self.window.output_positions)
        if by_channel is None:
            return None
        return replace(self, weight=scaling(self.weight, by_channel.reshape(-1, 1, *self._unit_window)))

    def apply(self, vector: Ball) -> Ball:
        def product(weight: Floats, image: Floats) -> Floats:
            return Convolution(weight, self.window, self.groups).apply(image[None])[0]

        return bilinear(product, self.weight, vector, self.weight.mid[0].size)

    def after(self, inner: "Map") -> "Kernel | None":
        if not isinstance(inner, Pick) or not counts_up(inner.columns, inner.inputs):
            return None
        if inner.is_identity:
            return self
        by_channel = _by_channel(inner.weight, self.window.input_positions)
        if by_channel is None:
            return None
        grouped = by_channel.reshape(self.groups, -1, *self._unit_window)
        factors = grouped.moved(lambda array: array.repeat(self.weight.shape[0] // self.groups, axis=0))
        return replace(self, weight=self.weight * factors)

    def as_matrix(self) -> None:
        return None

    def finished(self) -> Convolution:
        weight = self.weight.moved(np.ascontiguousarray)
        return Convolution(weight.mid, self.window, self.groups, weight.radius)

    @property
    def _unit_window(self) -> tuple[int, ...]:
        return (1,) * len(self.window.kernel_shape)


Map = Pick | Matrix | Kernel


def exact_sum(first: Map, second: Map) -> Map | None:
    """One map in place of two, where that adds no rounding."""
    total: Pick | Matrix | None = None
    if isinstance(first, Pick) and isinstance(second, Pick):
        clash = first.weight.support & second.weight.support & (first.columns != second.columns)
        if not clash.any():
            columns = np.where(first.weight.support, first.columns, second.columns)
            total = Pick(first.weight + second.weight, columns, first.inputs)
    if total is None and (left := first.as_matrix()) and (right := second.as_matrix()):
        total = Matrix(left.weight + right.weight)
    both_exact = first.weight.radius is None and second.weight.radius is None
    return None if total is None or (both_exact and total.weight.radius is not None) else total


def _by_channel(factors: Ball, positions: int) -> Ball | None:
    """One factor for each channel, if it is the same all over the image."""
    images = factors.reshape(-1, positions)
    if (images.mid != images.mid[:, :1]).any():
        return None
    return images.moved(lambda array: array.max(axis=1))
