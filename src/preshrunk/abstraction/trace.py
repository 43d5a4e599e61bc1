"""A network's inner values on a batch, and its derivatives there."""

from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction.maps import pull_back
from preshrunk.model.activations import Clip
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Layer, Network, Term


@dataclass(frozen=True, eq=False)
class Trace:
    layers: tuple[Layer, ...]
    preactivations: list[Floats]
    """What each layer's activation was given."""
    values: list[Floats]

    @staticmethod
    def of(network: Network, inputs: Floats) -> "Trace":
        """The trace in the precision of `inputs`, in which its squares must fit."""
        trace = Trace(tuple(cast(layer, inputs.dtype) for layer in network.layers), [], [inputs])
        for layer in trace.layers:
            trace.preactivations.append(layer.affine(trace.values))
            trace.values.append(layer.activation.apply(trace.preactivations[-1]))
            if not np.isfinite(np.square(trace.preactivations[-1]).sum()):
                raise FloatingPointError
        return trace

    def gradients(self, direction: Floats) -> list[Floats]:
        """For each input, the gradient of `direction · logits` by each value. The input's own is left 0."""
        gradients = [np.zeros(value.shape, value.dtype) for value in self.values[:-1]] + [direction]
        for index, layer in reversed(list(enumerate(self.layers))):
            terms = [term for term in layer.terms if term.source > 0]
            if terms:
                inner = layer.activation.backward(
                    self.preactivations[index], self.values[index + 1], gradients[index + 1]
                )
                for term in terms:
                    gradients[term.source] += pull_back(term.map, inner)
        return gradients


def cast(layer: Layer, dtype: np.dtype) -> Layer:
    terms = tuple(
        Term(t.source, replace(t.map, weight=t.map.weight.astype(dtype, copy=False))) for t in layer.terms
    )
    activation = layer.activation
    if isinstance(activation, Clip):
        activation = Clip(activation.lower.astype(dtype), activation.upper.astype(dtype))
    return Layer(terms, layer.bias.astype(dtype, copy=False), activation)
