"""A network read in bulk, where a product of matrices or a Softmax is one layer, and the proofs about one.

Arrays are [batch, values], as for an activation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from preshrunk.model.activations import Activation
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import Proof
from preshrunk.model.network import Term


@dataclass(frozen=True)
class MatrixProducts:
    """Its argument is all left factors, [stack, rows, inner], and then the right, [stack, inner, columns]."""

    stack: int
    rows: int
    inner: int
    columns: int
    error: float = 0.0
    """What a float32 runtime may lose, as a share of the sum of the products' magnitudes."""
    is_approximated = False

    @property
    def outputs(self) -> int:
        return self.stack * self.rows * self.columns

    def factors(self, values: Floats) -> tuple[Floats, Floats]:
        """Of an array whose first axis is the argument."""
        split, rest = self.stack * self.rows * self.inner, values.shape[1:]
        return (
            values[:split].reshape(self.stack, self.rows, self.inner, *rest),
            values[split:].reshape(self.stack, self.inner, self.columns, *rest),
        )

    def _batches(self, values: Floats) -> list[Floats]:
        return [np.ascontiguousarray(np.moveaxis(factor, -1, 0)) for factor in self.factors(values.T)]

    def apply(self, values: Floats) -> Floats:
        left, right = self._batches(values)
        return (left @ right).reshape(len(values), -1)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        left, right = self._batches(preactivations)
        gradient = gradient.reshape(-1, self.stack, self.rows, self.columns)
        parts = gradient @ right.swapaxes(2, 3), left.swapaxes(2, 3) @ gradient
        return np.hstack([part.reshape(len(values), -1) for part in parts])


@dataclass(frozen=True, eq=False)
class SoftmaxRows:
    """A Softmax of each row. An entry that a mask hides is 0."""

    is_present: np.ndarray
    """[row, entry]. Each row has one."""
    is_approximated = False  # the importer adds a runtime's error behind it

    @property
    def outputs(self) -> int:
        return self.is_present.size

    def apply(self, values: Floats) -> Floats:
        logits = np.where(self.is_present, values.reshape(-1, *self.is_present.shape), -np.inf)
        powers = np.exp(logits - logits.max(axis=2, keepdims=True))
        return (powers / powers.sum(axis=2, keepdims=True)).reshape(values.shape)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        means = (gradient * values).reshape(-1, *self.is_present.shape).sum(axis=2)
        return values * (gradient - means.repeat(self.is_present.shape[1], axis=1))


Joint = MatrixProducts | SoftmaxRows
"""What makes each of its values from many of its arguments."""


class BulkLayer(NamedTuple):
    """As a `Layer`."""

    terms: tuple[Term, ...]
    bias: Floats
    activation: Activation | Joint
    bias_radius: Floats | None


class Selection(NamedTuple):
    """What the small problem that stands for one case keeps of it. Each list ascends."""

    conditions: Indices
    """The constraints that are its outputs. The zonotope must refute all others."""
    symbols: Indices
    """These and the neurons make an enclosure. A cone that has no attention needs none."""
    neurons: Indices


@dataclass(frozen=True, eq=False)
class BulkProof:
    """For each case a selection, and a proof about the network that it makes."""

    selections: tuple[Selection, ...]
    parts: tuple[Proof, ...]
    """One has no steps where the zonotope alone refutes its case."""
