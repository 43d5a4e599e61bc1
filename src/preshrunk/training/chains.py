"""A network in the form that integers can take: wiring, a chain of ReLU layers, and an ending."""

from dataclasses import dataclass, replace

import numpy as np

from preshrunk.model.activations import Clip, Identity, Relu, Tanh
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.ending import Ending
from preshrunk.model.integers import sigmoid_ending
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Layer, Network

NOT_A_CHAIN = (
    "an integer network is a chain of dense or ungrouped convolutional ReLU layers with a dense last one, "
    "and this is not. `shrink` makes such a network from any other."
)


@dataclass(frozen=True, eq=False)
class ReluChain:
    """The first map reads `gains * inputs[order] + offsets`. The last gives one score for each output."""

    order: Indices
    gains: Floats
    offsets: Floats
    maps: tuple[Dense | Convolution, ...]
    biases: tuple[Floats, ...]
    ending: Ending | None

    @staticmethod
    def of(network: Network) -> "ReluChain | None":
        """None if the network has another form."""
        ending, layers = Ending.of(network), list(network.layers)
        while (
            len(layers) > 1
            and ending.is_bounded
            and not (_has_weights(layers[-1]) and not layers[-1].is_wiring)
        ):
            layers.pop()
        first = next((n for n, layer in enumerate(layers) if _has_weights(layer)), len(layers))
        wiring, body = layers[:first], layers[first:]
        if not (
            body
            and all([term.source for term in layer.terms] == [n] for n, layer in enumerate(layers))
            and all(layer.is_wiring and layer.activation == Identity() for layer in wiring)
            and all(_has_weights(layer) and layer.activation == Relu() for layer in body[:-1])
            and isinstance(last := body[-1].terms[0].map, Dense)
            and _ends_so(network, layers, ending)
        ):
            return None
        order, gains, offsets = (
            np.arange(network.input_size),
            np.ones(network.input_size),
            np.zeros(network.input_size),
        )
        for layer in wiring:
            _, entry, weight, *_ = layer.readings
            order, gains, offsets = order[entry], weight * gains[entry], weight * offsets[entry] + layer.bias
        maps = [t.map for layer in body[:-1] for t in layer.terms if isinstance(t.map, Dense | Convolution)]
        # tanh(z) is 2 sigmoid(2 z) - 1.
        is_tanh = np.array([ending.squashes[score] == Tanh() for score in ending.reads])
        maps.append(Dense(last.weight[ending.reads] * (1 + is_tanh[:, None])))
        biases = (*(layer.bias for layer in body[:-1]), body[-1].bias[ending.reads] * (1 + is_tanh))
        return ReluChain(order, gains, offsets, tuple(maps), biases, _in_float32(ending, is_tanh))

    def sums(self, inputs: Floats) -> list[Floats]:
        """Each layer's, before its ReLU."""
        values, sums = inputs[:, self.order] * self.gains + self.offsets, []
        for linear, bias in zip(self.maps, self.biases, strict=True):
            sums.append(linear.apply(values) + bias)
            values = sums[-1].clip(0)
        return sums


def as_float32(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64) + 0.0


def _has_weights(layer: Layer) -> bool:
    linear = layer.terms[0].map
    is_plain = isinstance(linear, Convolution) and linear.groups == 1 and len(linear.window.input_shape) <= 2
    return is_plain or isinstance(linear, Dense)


def _ends_so(network: Network, layers: list[Layer], ending: Ending) -> bool:
    """Whether the ending, on the sums of the last of these layers, gives the network's outputs."""
    if layers[-1].size != len(ending.squashes):
        return False
    probes = (
        np.random.default_rng(0).normal(size=(16, network.input_size)) * np.geomspace(1e-3, 10, 16)[:, None]
    )
    again = network.with_layers(ending.after([*layers[:-1], replace(layers[-1], activation=Identity())]))
    return np.allclose(again.logits(probes), network.logits(probes), rtol=1e-9, atol=1e-12)


def _in_float32(ending: Ending, is_tanh: np.ndarray) -> Ending | None:
    if not ending.is_bounded:
        return None
    squashed = np.array([ending.squashes[score] != Identity() for score in ending.reads])
    scales, offsets = ending.scales * (1 + is_tanh), ending.offsets - ending.scales * is_tanh
    limits = Clip(as_float32(ending.limits.lower), as_float32(ending.limits.upper))
    return sigmoid_ending(squashed, as_float32(scales), as_float32(offsets), limits)
