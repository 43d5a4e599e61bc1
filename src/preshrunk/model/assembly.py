"""New networks, put together from the layers of others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from preshrunk.model.activations import Activation, Identity
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term


def append_network(layers: list[Layer], network: Network, source: int) -> int:
    """Add a network's layers to the list, with value `source` as its input. Gives the value of its output."""
    values = [source]
    for layer in network.layers:
        layers.append(_rewired(layer, values))
        values.append(len(layers))
    return values[-1]


def _rewired(layer: Layer, values: Sequence[int]) -> Layer:
    return replace(layer, terms=tuple(Term(values[term.source], term.map) for term in layer.terms))


class Assembly:
    """A list of layers on the inputs of `like`. Values are numbered as in a Network."""

    def __init__(self, like: Network) -> None:
        self._like = like
        self._layers: list[Layer] = []

    def branch(self) -> "Assembly":
        """Another that goes on from the same layers."""
        other = Assembly(self._like)
        other._layers = list(self._layers)
        return other

    def size(self, value: int) -> int:
        return self._layers[value - 1].size if value else self._like.input_size

    def add(self, layer: Layer) -> int:
        self._layers.append(layer)
        return len(self._layers)

    def copy(self, layer: Layer, values: Sequence[int]) -> int:
        """Add another network's layer. `values` says where each of that network's values is here."""
        return self.add(_rewired(layer, values))

    def preactivations(self, layer: Layer, values: Sequence[int]) -> int:
        """Add another network's layer without its activation."""
        return self.copy(replace(layer, activation=Identity()), values)

    def sum(self, terms: Sequence[Term], activation: Activation | None = None) -> int:
        return self.add(Layer(tuple(terms), np.zeros(terms[0].map.outputs), activation or Identity()))

    def pick(self, value: int, entries: Indices | None = None, weight: Floats | float = 1.0) -> Term:
        """Those entries of a value, by default all, each times its weight."""
        columns = np.arange(self.size(value)) if entries is None else entries
        return self.place(value, columns, np.arange(len(columns)), len(columns), weight)

    def place(
        self,
        value: int,
        entries: Indices,
        rows: Indices,
        size: int,
        weight: Floats | float = 1.0,
        radius: float = 0.0,
    ) -> Term:
        """Those entries of a value, times `weight ± radius`, in these rising rows among `size` zeros."""
        ones, starts = np.ones(len(rows)), np.searchsorted(rows, np.arange(size + 1))
        radii = radius * ones if radius else None
        return Term(value, Sparse(weight * ones, entries, starts, self.size(value), radii))

    def network(self) -> Network:
        """The network so far, whose output is the last value."""
        layers = tuple(self._layers)
        return Network(layers, self._like.inputs, (Tensor("output", (layers[-1].size,)),))
