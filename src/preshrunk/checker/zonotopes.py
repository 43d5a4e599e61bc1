"""Ranges of every neuron on many boxes at once, by affine forms (as in DeepZ; Singh et al., 2018).

Arrays are [boxes, neurons]. Each step pays for its own rounding, and each test is written so that a NaN fails
it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from preshrunk.model.activations import Activation, Identity, Relu
from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats, Indices, sum_error
from preshrunk.model.linear import Dense, Sparse
from preshrunk.model.network import Layer, Network, Term
from preshrunk.problem.slopes import line_through, slope_range, value_range

TINY = 1e-200
"""It covers underflow, among values below 1e100."""
EVALUATION = 32 * UNIT_ROUNDOFF
"""A few operations, and a math library that is off by up to 8 units in the last place."""
_LARGEST = 1e100
_MOST_DENSE_WEIGHTS = 2**18
_MOST_COEFFICIENTS = 2**24  # for one box. Beyond it, ranges are intervals

Ends = tuple[Floats, Floats]


class Weights(NamedTuple):
    """A term of a layer. Each array is [inputs, outputs], dense or sparse."""

    source: int
    weights: Any
    magnitudes: Any
    radii: Any
    errors: Any
    """The radii, and the rounding of a product with this matrix."""
    is_exact: bool

    @staticmethod
    def of(term: Term, rounding: float) -> "Weights":
        linear = term.map if isinstance(term.map, Dense) else term.map.to_sparse()
        size = np.abs(linear.weight)
        radii = 0 * size if linear.radius is None else linear.radius
        parts = (linear.weight, size, radii, radii + rounding * (size + radii))
        return Weights(term.source, *(as_array(linear, part) for part in parts), not radii.any())  # type: ignore[call-arg]


def as_array(linear: Dense | Sparse, entries: Floats) -> Any:
    """These entries in the places of the map's weights, as [inputs, outputs]."""
    if isinstance(linear, Dense):
        return np.ascontiguousarray(entries.T)
    if linear.inputs * linear.outputs <= _MOST_DENSE_WEIGHTS:
        dense = np.zeros((linear.inputs, linear.outputs))
        dense[linear.columns, np.repeat(np.arange(linear.outputs), np.diff(linear.row_starts))] = entries
        return dense
    from scipy.sparse import csr_array

    return csr_array((entries, linear.columns, linear.row_starts), (linear.outputs, linear.inputs)).T


class AffineForm(NamedTuple):
    """Each value is `centre + coefficients · ε ± remainder`, where ε places the input in its box, from -1 to
    1.
    """

    centre: Floats
    coefficients: Floats
    """[free inputs, boxes, neurons]"""
    remainder: Floats
    lower: Floats
    upper: Floats
    size: Floats
    """At least the magnitude of the value, and the sum of those of its parts."""


class Zonotopes:
    """Bounds one network. `free` lists the inputs whose effect is followed through it."""

    def __init__(self, network: Network, free: Indices) -> None:
        self.layers = network.layers
        self.free = (
            free if len(free) * sum(layer.size for layer in self.layers) <= _MOST_COEFFICIENTS else free[:0]
        )
        reads = max(sum(term.map.inputs for term in layer.terms) for layer in self.layers)
        self.rounding = 2 * sum_error(reads + len(self.free) + len(self.layers) + 32)
        self.matrices = [[Weights.of(term, self.rounding) for term in layer.terms] for layer in self.layers]

    def preactivations(self, lower: Floats, upper: Floats) -> list[AffineForm]:
        """For each layer, its activation's argument on each of these boxes of inputs."""
        centre = lower / 2 + upper / 2
        reach = np.maximum(upper - centre, centre - lower) * (1 + EVALUATION)
        coefficients, remainder = np.zeros((len(self.free), *centre.shape)), reach.copy()
        coefficients[np.arange(len(self.free)), :, self.free] = reach[:, self.free].T
        remainder[:, self.free] = 0
        values, found = (
            [AffineForm(centre, coefficients, remainder, lower, upper, np.abs(centre) + reach)],
            [],
        )
        for layer, matrices in zip(self.layers, self.matrices, strict=True):
            found.append(self._affine(layer, matrices, values))
            values.append(_activated(layer.activation, found[-1]))
        return found

    def spreads(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """How far apart two choices within the radii can put the outputs at one input, and how large those
        are.
        """
        sizes, strays = [np.maximum(-lower, upper)], [0 * lower]
        for layer, matrices, form in zip(
            self.layers, self.matrices, self.preactivations(lower, upper), strict=True
        ):
            stray = (0 if layer.bias_radius is None else layer.bias_radius) + self.rounding * form.size
            for matrix in matrices:
                stray = (
                    stray + strays[matrix.source] @ matrix.magnitudes + sizes[matrix.source] @ matrix.radii
                )
            least, most = slope_range(layer.activation, form.lower, form.upper)
            strays.append((stray * np.maximum(-least, most) + TINY) * (1 + self.rounding))
            low, high = value_range(layer.activation, form.lower, form.upper)
            sizes.append(np.maximum(-low, high))
        return np.nan_to_num(2 * strays[-1], nan=np.inf, posinf=np.inf), sizes[-1]

    def _affine(self, layer: Layer, matrices: Sequence[Weights], values: Sequence[AffineForm]) -> AffineForm:
        shape = (len(values[0].centre), len(layer.bias))
        slack = self.rounding * np.abs(layer.bias) + TINY
        if layer.bias_radius is not None:
            slack = slack + layer.bias_radius * (1 + self.rounding)
        centre = middle = np.broadcast_to(layer.bias, shape)
        remainder = reach = np.broadcast_to(slack, shape)
        coefficients = None if matrices else np.zeros((len(self.free), *shape))
        for matrix in matrices:
            read = values[matrix.source]
            flat = read.coefficients.reshape(-1, read.centre.shape[1]) @ matrix.weights
            part = flat.reshape(len(self.free), *shape)
            coefficients = part if coefficients is None else coefficients + part
            error = read.size @ matrix.errors
            centre, middle = (
                centre + read.centre @ matrix.weights,
                middle + (read.lower + read.upper) / 2 @ matrix.weights,
            )
            remainder = remainder + read.remainder @ matrix.magnitudes + error
            reach = reach + (read.upper - read.lower) / 2 @ matrix.magnitudes + error
        assert coefficients is not None
        radius = np.abs(coefficients).sum(axis=0) + remainder
        size = np.abs(centre) + radius
        if not size.max() < _LARGEST:
            size = np.where(size < _LARGEST, size, np.nan)
            radius = radius + 0 * size
        lower, upper = (
            np.maximum(centre - radius, middle - reach),
            np.minimum(centre + radius, middle + reach),
        )
        return AffineForm(centre, coefficients, remainder, lower, upper, size)


def _activated(activation: Activation, z: AffineForm) -> AffineForm:
    """f(z) is a line's value, and the range of what the line leaves."""
    if isinstance(activation, Identity):
        return z
    lower, upper = value_range(activation, z.lower, z.upper)
    slope, offset, gap = line_through(activation, (z.lower, z.upper), (lower, upper))
    steepness = np.abs(slope)
    size = steepness * z.size + np.abs(offset) + gap
    error = EVALUATION * (size if activation != Relu() else z.size)
    remainder = steepness * z.remainder + gap + error
    size = np.maximum(size + error, np.maximum(-lower, upper))
    return AffineForm(slope * z.centre + offset, slope * z.coefficients, remainder, lower, upper, size)
