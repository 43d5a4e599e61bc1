"""A network with fewer neurons whose radii cover all that the original does in a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.assembly import Assembly
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Term

Prover = Callable[[Network], tuple[Floats, Floats]]
"""Gives proved lower and upper bounds on a network's outputs, over the region."""


@dataclass(frozen=True, eq=False)
class Removal:
    """Each neuron of a layer is near `coefficients @ kept neurons`. `kept` is in rising order."""

    kept: Indices
    coefficients: Floats


def enclose(network: Network, removals: Mapping[int, Removal], prove: Prover) -> Network | None:
    """Each removed neuron becomes its combination plus a proved error. None if some error was not bounded.

    A layer's errors are proved on the enclosure of the layers before it. That covers the original's values
    there, so by induction the whole enclosure covers its outputs.
    """
    assembly, values = Assembly(network), [0]
    for index, layer in enumerate(network.layers):
        removal = removals.get(index)
        if removal is None or len(removal.kept) == layer.size:
            values.append(assembly.copy(layer, values))
            continue
        removed = np.setdiff1d(np.arange(layer.size), removal.kept)
        arguments = assembly.arguments(layer, values)
        kept = assembly.sum([assembly.pick(arguments, removal.kept)], layer.activation)

        errors = assembly.fork()
        true = errors.sum([errors.pick(arguments, removed)], layer.activation)
        errors.sum([errors.pick(true), Term(kept, Dense(-removal.coefficients[removed]))])
        lower, upper = prove(errors.network())
        if not np.isfinite([lower, upper]).all():
            return None

        coefficients, (bias, radius) = removal.coefficients.copy(), np.zeros((2, layer.size))
        coefficients[removal.kept] = np.eye(len(removal.kept))
        bias[removed] = middle = (lower + upper) / 2
        radius[removed] = np.nextafter(np.maximum(upper - middle, middle - lower), np.inf)
        values.append(assembly.add(Layer((Term(kept, Dense(coefficients)),), bias, bias_radius=radius)))
    return assembly.network()
