"""Any network as a differentiable function of its weights."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.activations import Activation, Clip, Identity, MaxPool, Relu, Sigmoid, Tanh
from preshrunk.model.arrays import Floats
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Network, Term
from preshrunk.training.scales import input_scale, shared_scale

Parameters = dict[tuple[int, int], jax.Array]
"""For each (layer, term) that is trained, a [fan-in + 1, fan-out] change to its weights and its bias."""


@dataclass(frozen=True, eq=False)
class _Units:
    """The units in which a map is trained: those that give its inputs and outputs a spread of one."""

    centre: Floats
    spread: Floats
    gain: Floats
    """A number, or a matrix that also mixes the outputs."""


class Trainable:
    """A network whose dense and convolution weights can move. Sparse maps are wiring, and stay.

    Parameters start at zero and have no units, so one learning rate suits every network. `inputs` is a
    sample of what the network will see, and the rows of `output_units` are natural moves of its outputs.
    """

    def __init__(self, network: Network, inputs: Floats, output_units: Floats) -> None:
        self._start = network
        self._units: dict[tuple[int, int], _Units] = {}
        values = network.values(inputs)
        for index, layer in enumerate(network.layers):
            is_output = layer is network.layers[-1] and layer.activation == Identity()
            gain = shared_scale(layer.affine(values))[0]
            for place, term in enumerate(layer.terms):
                read = values[term.source]
                if isinstance(term.map, Dense):
                    spread = input_scale(read) if term.source == 0 else shared_scale(read)
                    self._units[index, place] = _Units(
                        read.mean(axis=0), spread, output_units if is_output else gain
                    )
                elif isinstance(term.map, Convolution):
                    fan_in = np.ones(term.map.weight[0].size)
                    self._units[index, place] = _Units(0 * fan_in, shared_scale(read)[0] * fan_in, gain)

    def parameters(self, network: Network | None = None) -> Parameters:
        """Those of the start, or of a network with the same graph. A layer's first map takes its bias."""
        parameters = {}
        for (index, place), units in self._units.items():
            old, new = self._start.layers[index], (network or self._start).layers[index]
            moved = new.terms[place].map.weight - old.terms[place].map.weight
            slopes = moved.reshape(len(moved), -1).T
            shift = (new.bias - old.bias).reshape(len(moved), -1)[:, 0] * (place == 0)
            change = np.vstack([slopes * units.spread[:, None], shift + units.centre @ slopes])
            inverse = np.linalg.inv(units.gain) if units.gain.ndim else 1 / units.gain
            parameters[index, place] = change.dot(inverse).astype(np.float32)
        return jax.device_put(parameters)

    def logits(self, parameters: Parameters, inputs: jax.Array) -> jax.Array:
        layers = range(len(self._start.layers))
        return _run(self._start, [self._moved(index, parameters) for index in layers], inputs)

    def network(self, parameters: Parameters) -> Network:
        """The network that the parameters stand for. It is a new one, so its weights carry no radius."""
        changes = {key: np.asarray(change, np.float64) for key, change in parameters.items()}
        layers = []
        for index, layer in enumerate(self._start.layers):
            weights, bias = self._moved(index, changes)
            terms = tuple(
                Term(term.source, replace(term.map, weight=weight, radius=None))
                for term, weight in zip(layer.terms, weights, strict=True)
            )
            layers.append(Layer(terms, bias, layer.activation))
        return replace(self._start, layers=tuple(layers))

    def _moved(self, index: int, parameters: dict[tuple[int, int], Any]) -> tuple[list[Any], Any]:
        """One layer's weights and bias, as arrays of NumPy or JAX like the parameters."""
        layer = self._start.layers[index]
        weights, bias = [term.map.weight for term in layer.terms], layer.bias
        for place, weight in enumerate(weights):
            if units := self._units.get((index, place)):
                change = parameters[index, place].dot(units.gain)
                slopes = change[:-1] / units.spread[:, None]
                weights[place] = slopes.T.reshape(weight.shape) + weight
                shift = change[-1] - (slopes * units.centre[:, None]).sum(axis=0)
                bias = shift.repeat(len(bias) // len(shift)) + bias  # a channel's positions share a bias
        return weights, bias


def logits_of(network: Network, inputs: jax.Array) -> jax.Array:
    """`network.logits` in JAX."""
    numbers = [([term.map.weight for term in layer.terms], layer.bias) for layer in network.layers]
    return _run(network, numbers, inputs)


def _run(graph: Network, numbers: list[tuple[list[Any], Any]], inputs: jax.Array) -> jax.Array:
    """The graph's logits with other weights and biases."""
    values = [inputs]
    for layer, (weights, bias) in zip(graph.layers, numbers, strict=True):
        total = jnp.broadcast_to(bias, (len(inputs), len(bias)))
        for term, weight in zip(layer.terms, weights, strict=True):
            total += _apply(term.map, weight, values[term.source])
        values.append(_activate(layer.activation, total))
    return values[-1]


def _apply(linear: LinearMap, weight: Any, values: jax.Array) -> jax.Array:
    match linear:
        case Dense():
            return values @ weight.T
        case Sparse():
            rows = np.repeat(np.arange(linear.outputs), np.diff(linear.row_starts))
            return (
                jnp.zeros((len(values), linear.outputs)).at[:, rows].add(values[:, linear.columns] * weight)
            )
        case Convolution(window=window):
            return jax.lax.conv_general_dilated(
                values.reshape(len(values), linear.input_channels, *window.input_shape),
                jnp.asarray(weight, values.dtype),
                window.strides,
                list(zip(window.pads_before, window.pads_after, strict=True)),
                rhs_dilation=window.dilations,
                feature_group_count=linear.groups,
            ).reshape(len(values), -1)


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
        case MaxPool(window=window):
            images = values.reshape(len(values), -1, window.input_positions)
            padded = jnp.pad(images, ((0, 0), (0, 0), (0, 1)), constant_values=-jnp.inf)
            return padded[:, :, window.taps].max(axis=3).reshape(len(values), -1)
