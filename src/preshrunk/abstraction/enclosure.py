"""A network with fewer neurons whose radii cover all that the original does in a region.

A neuron f(b) gives way to a twin f(a) of its layer if b is near c·a. For a ReLU c is any factor above 0, and
else it is 1, so that c·f(a) = f(c·a). Then f(b) - c·f(a) = s (b - c·a) for some slope s that f has. That
error is linear in the layer before, so bounding it takes no search, and never the original's neurons.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.abstraction.trace import Trace
from preshrunk.model.activations import Clip, Relu
from preshrunk.model.arrays import Floats, Indices, sum_error
from preshrunk.model.assembly import Assembly
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Term

ErrorBounder = Callable[[Network], tuple[Floats, Floats]]
"""Gives proved lower and upper bounds on a network's outputs, over the region."""

_NEAR = 0.05  # the RMS of b - c·a, as a share of b's standard deviation
_WIDEST_LAYER = 8192  # finding twins takes tables of the width squared
_BLAME_RESTORED = 0.75


@dataclass(frozen=True, eq=False)
class Twins:
    """Each neuron of a layer is near its factor times its partner. A kept neuron is its own partner."""

    partners: Indices
    factors: Floats

    @property
    def is_kept(self) -> np.ndarray:
        return self.partners == np.arange(len(self.partners))


@dataclass(frozen=True, eq=False)
class Enclosure:
    network: Network
    radii: Mapping[int, Floats]
    """By the original's layer, how far each neuron may be from what stands for it."""


class Merger:
    """Chooses twins on samples of the region. A poor choice widens the errors, and cannot falsify them."""

    def __init__(self, network: Network, samples: Floats) -> None:
        values = network.values(samples)
        self._network = network
        self._likeness = {
            index: _likeness(layer, layer.affine(values))
            for index, layer in enumerate(network.layers[:-1])
            if _can_merge(layer)
        }
        self.twins = {
            index: _twins(misses, factors, np.zeros(len(misses), bool))
            for index, (misses, factors) in self._likeness.items()
        }

    @property
    def removed(self) -> int:
        return sum(int((~twins.is_kept).sum()) for twins in self.twins.values())

    def restore(self, enclosure: Enclosure, point: Floats) -> None:
        """Keep the neurons whose errors move the outputs most at a spurious counterexample."""
        outputs = self._network.output_size
        gradients = Trace.of(self._network, np.tile(point, (outputs, 1))).gradients(np.eye(outputs))
        blames = {i: np.abs(gradients[i + 1]).sum(axis=0) * radii for i, radii in enclosure.radii.items()}
        ranked = -np.sort(-np.concatenate(list(blames.values())))
        least = ranked[np.searchsorted(ranked.cumsum(), _BLAME_RESTORED * ranked.sum())]
        for index, blame in blames.items():
            self.twins[index] = _twins(*self._likeness[index], self.twins[index].is_kept | (blame >= least))


def enclose(network: Network, twins: Mapping[int, Twins], prove: ErrorBounder) -> Enclosure | None:
    """A small network whose radii enclose this one. None if some error was not bounded."""
    assembly, values, radii = Assembly(network), [0], {}
    for index, layer in enumerate(network.layers):
        if index not in twins or twins[index].is_kept.all():
            values.append(assembly.copy(layer, values))
            continue
        merged = twins[index]
        lower, upper = prove(_apart(assembly.branch(), layer, values, merged))
        if not np.isfinite([lower, upper]).all():
            return None
        bias, radii[index] = np.zeros((2, layer.size))
        lower, upper = np.minimum(lower, 0), np.maximum(upper, 0)
        bias[~merged.is_kept] = layer.activation.steepness * (lower + upper) / 2
        radii[index][~merged.is_kept] = layer.activation.steepness * (upper - lower) / 2 * (1 + sum_error(2))
        kept = np.flatnonzero(merged.is_kept)
        small = assembly.copy(_only(layer, kept), values)
        spread = assembly.pick(small, np.searchsorted(kept, merged.partners), merged.factors)
        values.append(assembly.add(Layer((spread,), bias, bias_radius=radii[index])))
    return Enclosure(assembly.network(), radii)


def _apart(before: Assembly, layer: Layer, values: Sequence[int], twins: Twins) -> Network:
    """The network that gives b - c·a for each neuron that is not kept."""
    preactivations, removed = before.preactivations(layer, values), np.flatnonzero(~twins.is_kept)
    partners = before.pick(preactivations, twins.partners[removed], -twins.factors[removed])
    before.sum([before.pick(preactivations, removed), partners])
    return before.network()


def _only(layer: Layer, rows: Indices) -> Layer:
    def part(array: Floats | None) -> Floats | None:
        return None if array is None else array[rows]

    terms = tuple(Term(t.source, Dense(t.map.weight[rows], part(t.map.radius))) for t in layer.terms)
    return Layer(terms, layer.bias[rows], layer.activation, part(layer.bias_radius))


def _can_merge(layer: Layer) -> bool:
    """A Clip has other limits for each neuron."""
    is_dense = all(isinstance(term.map, Dense) for term in layer.terms) and layer.size <= _WIDEST_LAYER
    return is_dense and layer.activation.is_rising and not isinstance(layer.activation, Clip)


def _likeness(layer: Layer, preactivations: Floats) -> tuple[Floats, Floats]:
    """For each pair [b, a] of neurons, the mean square of b - c·a over b's variance, and c."""
    products = preactivations.T @ preactivations / len(preactivations)
    squares, factors = products.diagonal(), np.ones_like(products)
    with np.errstate(all="ignore"):
        if isinstance(layer.activation, Relu):
            factors = np.maximum(products / squares, 0)
        misses = squares[:, None] - factors * (2 * products - factors * squares)
        misses /= preactivations.var(axis=0)[:, None]
    return np.where(np.isfinite(misses), misses, np.inf), factors


def _twins(misses: Floats, factors: Floats, kept: np.ndarray) -> Twins:
    """Beyond those that are `kept`, a neuron stays unless one that stays is near it."""
    is_kept, is_near, neurons = kept.copy(), misses <= _NEAR**2, np.arange(len(kept))
    for neuron in neurons:
        is_kept[neuron] |= not (is_near[neuron] & is_kept).any()
    partners = np.where(is_kept, neurons, np.where(is_kept, misses, np.inf).argmin(axis=1))
    return Twins(partners, np.where(is_kept, 1.0, factors[neurons, partners]))
