"""Students that are monotone in some inputs and blind to others by the signs of their weights.

Each hidden neuron may only rise, only fall, or stay put with each such input. Half of them are mirror images
of the rest, so the student can be concave as well as convex (after Runje and Shankaranarayana, 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.activations import Relu
from preshrunk.model.arrays import Floats
from preshrunk.model.linear import Dense
from preshrunk.model.network import Network, Term

Ways = NDArray[np.bool_]
"""[values, inputs, 2]: whether each value may rise, and whether it may fall, as each input rises."""


class Signs(NamedTuple):
    """For each weight of a dense map: whether it is free, and if not its sign, which may be 0."""

    is_free: Floats
    signs: Floats

    def imposed(self, weight: Any) -> Any:
        """In NumPy or JAX. A reflection, unlike a projection, leaves no weight stuck at 0."""
        return self.is_free * weight + self.signs * abs(weight)

    def part(self, rows: np.ndarray, columns: np.ndarray) -> "Signs":
        return Signs(*(each[rows][:, columns] for each in self))


def chain_signs(widths: Sequence[int], scores: Ways) -> dict[int, Signs]:
    """For each layer of a chain with these hidden widths, whose last layer gives the scores."""
    size = scores.shape[1]
    bound = np.flatnonzero(~scores.all(axis=(0, 2)))
    scores = scores[:, bound]
    kinds = np.unique(scores, axis=0)
    kinds = np.stack([kinds, kinds[:, :, ::-1]], axis=1).reshape(-1, len(bound), 2)
    inputs = np.zeros((size, len(bound), 2), bool)
    inputs[bound, np.arange(len(bound)), 0] = True
    levels = [inputs, *(kinds[np.arange(width) % len(kinds)] for width in widths), scores]
    return {layer: _between(*pair) for layer, pair in enumerate(pairwise(levels))}


def blind_signs(network: Network, scores: Ways) -> dict[int, Signs]:
    """No weight on an input that every score ignores, in the dense layers that read those."""
    is_read = scores.any(axis=(0, 2)).astype(float)
    return {
        number: Signs(np.tile(is_read, (len(layer.bias), 1)), np.zeros((len(layer.bias), len(is_read))))
        for number, layer in enumerate(network.layers)
        if not is_read.all() and [(term.source, type(term.map)) for term in layer.terms] == [(0, Dense)]
    }


def with_signs(network: Network, signs: Mapping[int, Signs], inputs: Floats) -> Network:
    """The network with these signs, and with biases that keep each neuron's mean on the inputs."""
    layers, old, new = [], network.values(inputs), [inputs]
    for number, layer in enumerate(network.layers):
        if number in signs:
            (term,) = layer.terms
            changed = replace(
                layer, terms=(Term(term.source, Dense(signs[number].imposed(term.map.weight))),)
            )
            layer = replace(changed, bias=layer.bias + (layer.affine(old) - changed.affine(new)).mean(axis=0))
        layers.append(layer)
        new.append(layer.activation.apply(layer.affine(new)))
    return replace(network, layers=tuple(layers))


def _between(read: Ways, given: Ways) -> Signs:
    """A weight may be positive where what it reads goes no way that its neuron must not, and negative
    likewise.
    """
    forbidden = (~given).reshape(len(given), -1).astype(float)
    up, down = (forbidden @ each.reshape(len(read), -1).T == 0 for each in (read, read[:, :, ::-1]))
    return Signs((up & down).astype(float), up.astype(float) - down)


def is_dense_chain(network: Network) -> bool:
    """Whether it is a chain of dense ReLU layers, up to its ending."""
    body = network.layers[: network.output_layer + 1]
    reads = [[(term.source, type(term.map)) for term in layer.terms] for layer in body]
    is_chain = reads == [[(index, Dense)] for index in range(len(body))]
    return is_chain and {layer.activation == Relu() for layer in body[:-1]} == {True}
