"""Any network in JAX: its logits at points, and interval bounds on them over boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, assert_never

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.activations import (
    BOUNDED,
    Activation,
    Clip,
    Curve,
    Identity,
    MaxPool,
    Relu,
    Sigmoid,
    Sin,
    Square,
    Tanh,
)
from preshrunk.model.curves import Library
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Network, Term

_LEAST_SLOPE = 0.05


class Intervals(NamedTuple):
    preactivations: list[tuple[jax.Array, jax.Array]]
    """For each layer, the least and the greatest argument of its activation."""
    centres: list[jax.Array]
    """Of the input and of each layer's output."""
    radii: list[jax.Array]


@dataclass(frozen=True, eq=False)
class Differentiable:
    """A network's graph with, for each layer, weights for its terms and a bias."""

    graph: Network
    numbers: Sequence[tuple[list[Any], Any]]

    @staticmethod
    def of(network: Network) -> "Differentiable":
        numbers = [([term.map.weight for term in layer.terms], layer.bias) for layer in network.layers]
        return Differentiable(network, numbers)

    def values(self, inputs: jax.Array) -> list[jax.Array]:
        values = [inputs]
        for index in range(len(self.graph.layers)):
            values.append(self._activated(index, self._affine(index, values)))
        return values

    def logits(self, inputs: jax.Array) -> jax.Array:
        return self.values(inputs)[-1]

    def intervals(self, lower: jax.Array, upper: jax.Array) -> Intervals:
        """Bounds on each row's box, with no care for rounding."""
        preactivations, centres, radii = [], [(upper + lower) / 2], [(upper - lower) / 2]
        for index in range(len(self.graph.layers)):
            centre = self._affine(index, centres)
            radius = sum(_apply(t.map, abs(weight), radii[t.source]) for t, weight in self._terms(index))
            low, high = centre - radius, centre + radius
            turns = _turning_points(self.graph.layers[index].activation, low)
            places = (low, high, *(jnp.clip(turn, low, high) for turn in turns))
            centre, radius = centre_and_radius([self._activated(index, at) for at in places])
            preactivations.append((low, high))
            centres.append(centre)
            radii.append(radius)
        return Intervals(preactivations, centres, radii)

    def lowest(
        self, directions: jax.Array, lower: jax.Array, upper: jax.Array, through_relus: bool = False
    ) -> jax.Array:
        """For each row, a lower bound of `direction · logits` on its box.

        Each activation is enclosed in a band, so the network is linear in where each value lies within its
        band. The bands are level, or `through_relus` they follow a ReLU's chord, as a verifier's do.
        """
        preactivations, centres, radii = self.intervals(lower, upper)

        def enclosed(places: list[jax.Array]) -> jax.Array:
            values = [centres[0] + places[0] * radii[0]]
            for index, layer in enumerate(self.graph.layers):
                if layer.activation == Identity():
                    values.append(self._affine(index, values))
                elif layer.activation == Relu() and through_relus:
                    off, on = jax.nn.relu(-preactivations[index][0]), jax.nn.relu(preactivations[index][1])
                    slope = on / (on + off + 1e-12)
                    values.append(slope * (self._affine(index, values) + off * (1 + places[index + 1]) / 2))
                else:
                    values.append(centres[index + 1] + places[index + 1] * radii[index + 1])
            return values[-1]

        middle, pull_back = jax.vjp(enclosed, [jnp.zeros_like(centre) for centre in centres])
        (slopes,) = pull_back(directions)
        return (directions * middle).sum(axis=1) - sum(abs(each).sum(axis=1) for each in slopes)

    def _activated(self, index: int, sums: jax.Array) -> jax.Array:
        activation = self.graph.layers[index].activation
        values = _activate(activation, sums)
        is_guard = isinstance(activation, Clip) and index > self.graph.output_layer
        if index >= self.graph.output_layer and isinstance(activation, BOUNDED) and not is_guard:
            # An output that is saturated on the wrong side would have no gradient to bring it back.
            return values + _LEAST_SLOPE * (sums - jax.lax.stop_gradient(sums))
        return values

    def _affine(self, index: int, values: Sequence[jax.Array]) -> jax.Array:
        bias = self.numbers[index][1]
        products = (_apply(term.map, weight, values[term.source]) for term, weight in self._terms(index))
        return sum(products, jnp.broadcast_to(bias, (len(values[0]), len(bias))))

    def _terms(self, index: int) -> Iterator[tuple[Term, Any]]:
        return zip(self.graph.layers[index].terms, self.numbers[index][0], strict=True)


def centre_and_radius(values: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Of the least interval that holds the values, entry by entry.

    The gradient of `max` divides by how many entries equal the maximum. XLA may compute an entry twice, once
    with a fused multiply-add, so that none does, and the gradient is NaN. Selecting has no such trap.
    """
    least = most = values[0]
    for value in values[1:]:
        least, most = jnp.where(value < least, value, least), jnp.where(value > most, value, most)
    return (most + least) / 2, (most - least) / 2


def _turning_points(activation: Activation, low: jax.Array) -> list[Any]:
    """Where its extremes from `low` on may lie, apart from the ends of the range."""
    if isinstance(activation, Sin):
        first = (jnp.ceil(low / np.pi - 0.5) + 0.5) * np.pi
        return [first, first + np.pi]
    return [activation.facts.turn if isinstance(activation, Curve) else 0]


def _apply(linear: LinearMap, weight: Any, values: jax.Array) -> jax.Array:
    match linear:
        case Dense():
            return values @ weight.T
        case Sparse():
            rows = np.repeat(np.arange(linear.outputs), np.diff(linear.row_starts))
            return (
                jnp.zeros((len(values), linear.outputs)).at[:, rows].add(values[:, linear.columns] * weight)
            )
        case Convolution(window=window, groups=groups):
            # XLA's own convolution is up to 40 times slower within a loop on a CPU. Tap -1 reads the padding.
            images = values.T.reshape(linear.input_channels, window.input_positions, len(values))
            patches = jnp.pad(images, ((0, 0), (0, 1), (0, 0)))[:, window.taps.T]
            kernels = weight.reshape(groups, len(weight) // groups, -1)
            return (kernels @ patches.reshape(groups, kernels.shape[2], -1)).reshape(-1, len(values)).T


def _activate(activation: Activation, values: jax.Array) -> jax.Array:
    match activation:
        case Identity():
            return values
        case Relu(leak=leak):
            return jax.nn.leaky_relu(values, leak) if leak else jax.nn.relu(values)
        case Clip(lower=lower, upper=upper):
            return jnp.clip(values, lower, upper)
        case Sigmoid():
            return jax.nn.sigmoid(values)
        case Tanh():
            return jnp.tanh(values)
        case Sin():
            return jnp.sin(values)
        case Square():
            return values * values
        case Curve():
            return activation.facts.function(values, Library(jnp, jax.lax.erf))
        case MaxPool(window=window):
            images = values.reshape(len(values), -1, window.input_positions)
            padded = jnp.pad(images, ((0, 0), (0, 0), (0, 1)), constant_values=-jnp.inf)
            return padded[:, :, window.taps].max(axis=3).reshape(len(values), -1)
    assert_never(activation)
