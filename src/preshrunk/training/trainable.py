"""Any network as a function of parameters that have no units."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from preshrunk.data.scales import input_scale, shared_scale
from preshrunk.model.activations import Identity
from preshrunk.model.arrays import Floats
from preshrunk.model.ending import Ending
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Term
from preshrunk.training.forward import Differentiable
from preshrunk.training.signs import Signs

Parameters = dict[tuple[int, int], jax.Array]
"""For each (layer, term) that is trained, a [fan-in + 1, fan-out] change to its weights and its bias."""


@dataclass(frozen=True, eq=False)
class _Units:
    """The units in which a map is trained: those that give its inputs and outputs a spread of one."""

    centre: Floats
    spread: Floats
    gain: Floats
    """A number, or a matrix that also mixes the outputs."""

    def scaled(self, weight: Floats, bias: Floats | float) -> np.ndarray:
        """A map's weight and bias as one matrix in these units."""
        slopes = weight.reshape(len(weight), -1).T
        matrix = np.vstack([slopes * self.spread[:, None], bias + self.centre @ slopes])
        return matrix.dot(np.linalg.inv(self.gain) if self.gain.ndim else 1 / self.gain).astype(np.float32)


class Trainable:
    """A network whose dense and convolution weights can move. Sparse maps are wiring, and stay.

    Parameters start at zero and have no units, so one learning rate suits every network. `inputs` is a
    sample of what the network will see, and the rows of `output_units` are natural moves of its outputs.
    The layers that have `signs` keep to them.
    """

    def __init__(
        self, network: Network, inputs: Floats, output_units: Floats, signs: Mapping[int, Signs] | None = None
    ) -> None:
        self._start, self.input_size, self._signs = network, network.input_size, signs or {}
        self._units: dict[tuple[int, int], _Units] = {}
        values = network.values(inputs)
        trained = network.layers[: network.output_layer + 1]
        last = [layer for layer in trained if not all(isinstance(t.map, Sparse) for t in layer.terms)][-1:]
        gives_outputs = not Ending.of(network).is_squashed
        for index, layer in enumerate(trained):
            is_output = (
                gives_outputs
                and layer in last
                and layer.activation == Identity()
                and layer.size == len(output_units)
            )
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
                    self._units[index, place] = _Units(
                        read.mean() * fan_in, shared_scale(read)[0] * fan_in, gain
                    )

    @staticmethod
    def plain(chain: Network) -> "Trainable":
        """A dense chain whose parameters are the weights themselves, as in other tools."""
        maps = [layer.terms[0].map for layer in chain.layers]
        zero = Network.dense(
            [0 * linear.weight for linear in maps], [0 * layer.bias for layer in chain.layers]
        )
        plain = Trainable(replace(chain, layers=zero.layers), np.zeros((1, chain.input_size)), np.ones(1))
        plain._units = {
            (index, 0): _Units(np.zeros(linear.inputs), np.ones(linear.inputs), np.ones(()))
            for index, linear in enumerate(maps)
        }
        return plain

    def narrowed(self, chain: Network, kept: Sequence[np.ndarray]) -> "Trainable":
        """A dense chain with only the `kept` neurons of each hidden layer, trained in the same units."""
        other, read = copy.copy(self), [np.ones(self.input_size, bool), *kept]
        other._start, rows = chain, [*kept, np.ones(chain.layers[len(kept)].size, bool)]
        other._signs = {layer: signs.part(rows[layer], read[layer]) for layer, signs in self._signs.items()}
        other._units = {
            key: replace(units, centre=units.centre[own], spread=units.spread[own])
            for (key, units), own in zip(self._units.items(), read, strict=True)
        }
        return other

    def parameters(self, network: Network | None = None) -> Parameters:
        """Those of the start, or of a network with the same graph. A layer's first map takes its bias."""
        parameters = {}
        for (index, place), units in self._units.items():
            old, new = self._start.layers[index], (network or self._start).layers[index]
            moved = new.terms[place].map.weight - old.terms[place].map.weight
            shift = (new.bias - old.bias).reshape(len(moved), -1)[:, 0] * (place == 0)
            parameters[index, place] = units.scaled(moved, shift)
        return jax.device_put(parameters)

    def at(self, parameters: Parameters) -> Differentiable:
        layers = range(len(self._start.layers))
        return Differentiable(self._start, [self._moved(index, parameters) for index in layers])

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
                if signs := self._signs.get(index):
                    weights[place] = signs.imposed(weights[place])
                    slopes = (weights[place] - weight).T
                shift = change[-1] - (slopes * units.centre[:, None]).sum(axis=0)
                bias = shift.repeat(len(bias) // len(shift)) + bias  # a channel's positions share a bias
        return weights, bias
