"""A network's inner values on a batch, and its derivatives there."""

from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction.maps import pull_back
from preshrunk.model.activations import Activation, Clip, MaxPool, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Layer, Network, Term


@dataclass(frozen=True, eq=False)
class Trace:
    layers: tuple[Layer, ...]
    arguments: list[Floats]
    """What each layer's activation was given."""
    values: list[Floats]

    @staticmethod
    def of(network: Network, inputs: Floats) -> "Trace":
        """The trace in the precision of `inputs`, in which its squares must fit."""
        trace = Trace(tuple(cast(layer, inputs.dtype) for layer in network.layers), [], [inputs])
        for layer in trace.layers:
            trace.arguments.append(layer.affine(trace.values))
            trace.values.append(layer.activation.apply(trace.arguments[-1]))
            if not np.isfinite(np.square(trace.arguments[-1]).sum()):
                raise FloatingPointError
        return trace

    def gradients(self, direction: Floats) -> list[Floats]:
        """For each input, the gradient of `direction · logits` by each value. The input's own is left 0."""
        gradients = [np.zeros(value.shape, value.dtype) for value in self.values[:-1]] + [direction]
        for index, layer in reversed(list(enumerate(self.layers))):
            terms = [term for term in layer.terms if term.source > 0]
            if terms:
                inner = _through(
                    layer.activation, self.arguments[index], self.values[index + 1], gradients[index + 1]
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


def steepness(activation: Activation) -> float:
    """The activation's Lipschitz constant in the 1-norm."""
    match activation:
        case Relu(leak):
            return max(1.0, abs(leak))
        case Sigmoid():
            return 0.25
        case Square():
            return np.inf
        case MaxPool(window):
            return float(np.bincount(window.taps[window.taps >= 0]).max())
    return 1.0


def is_rising(activation: Activation) -> bool:
    if isinstance(activation, Relu):
        return activation.leak >= 0
    return isinstance(activation, Clip | Sigmoid | Tanh)


def _through(activation: Activation, argument: Floats, value: Floats, gradient: Floats) -> Floats:
    match activation:
        case Relu(leak):
            passed = gradient * (argument > 0)
            return passed + leak * (gradient - passed) if leak else passed
        case Clip():
            return gradient * (argument == value)
        case Sigmoid():
            return gradient * value * (1 - value)
        case Tanh():
            return gradient * (1 - value * value)
        case Sin():
            return gradient * np.cos(argument)
        case Square():
            return gradient * 2 * argument
        case MaxPool(window):
            images = argument.reshape(-1, window.input_positions)
            padded = np.pad(images, ((0, 0), (0, 1)), constant_values=-np.inf)
            winners = window.taps[np.arange(window.output_positions), padded[:, window.taps].argmax(axis=2)]
            where = winners + np.arange(len(images))[:, None] * window.input_positions
            total = np.bincount(where.ravel(), gradient.ravel(), images.size)
            return total.reshape(argument.shape).astype(gradient.dtype)
    return gradient
