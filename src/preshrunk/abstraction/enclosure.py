"""A network with fewer neurons whose radii cover all that the original does in a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.assembly import Assembly
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Tensor, Term

Prover = Callable[[Network], tuple[Floats, Floats]]
"""Gives proved lower and upper bounds on a network's outputs, over the region."""


@dataclass(frozen=True, eq=False)
class Removal:
    """Each neuron of a layer is near `coefficients @ kept neurons`. `kept` is in rising order."""

    kept: Indices
    coefficients: Floats


def enclose(network: Network, removals: Mapping[int, Removal], prove: Prover) -> Network | None:
    """Each removed neuron becomes its combination plus a proved error. None if some error was not bounded.

    The errors are proved on the original. So at each input of the region, some biases within their radii give
    every neuron exactly the original's value, layer after layer.
    """
    assembly, values = Assembly(network), [0]
    for index, layer in enumerate(network.layers):
        removal = removals.get(index)
        if removal is None or len(removal.kept) == layer.size:
            values.append(assembly.copy(layer, values))
            continue
        removed = np.setdiff1d(np.arange(layer.size), removal.kept)
        lower, upper = prove(_errors(network, index, removal, removed))
        if not np.isfinite([lower, upper]).all():
            return None
        coefficients, (bias, radius) = removal.coefficients.copy(), np.zeros((2, layer.size))
        coefficients[removal.kept] = np.eye(len(removal.kept))
        bias[removed] = middle = (lower + upper) / 2
        radius[removed] = np.nextafter(np.maximum(upper - middle, middle - lower), np.inf)
        kept = assembly.sum(
            [assembly.pick(assembly.arguments(layer, values), removal.kept)], layer.activation
        )
        values.append(assembly.add(Layer((Term(kept, Dense(coefficients)),), bias, bias_radius=radius)))
    return assembly.network()


def _errors(network: Network, index: int, removal: Removal, removed: Indices) -> Network:
    """The network that gives each removed neuron of a layer, less its combination."""
    weights = np.zeros((len(removed), network.layers[index].size))
    weights[np.arange(len(removed)), removed], weights[:, removal.kept] = 1, -removal.coefficients[removed]
    last = Layer((Term(index + 1, Dense(weights)),), np.zeros(len(removed)))
    return Network((*network.layers[: index + 1], last), network.inputs, (Tensor("errors", (len(removed),)),))
