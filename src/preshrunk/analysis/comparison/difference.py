"""The difference of two networks as one network, in which they share what they have in common.

Relaxing two nearly equal neurons apart loses far more than they differ by. So a neuron of the second network
can be linked to one of the first. By the mean value theorem f(b) = f(a) + s (b - a), for some slope s that f
has, and s becomes a weight with a radius. That holds for any two neurons, so samples may choose the links:
a poor choice loosens the bound, and cannot falsify it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from preshrunk.model.activations import Activation, Clip, Relu
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.assembly import Assembly
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Term

_MOST_PAIRS = 2**25
_PROBE_SCALES = np.geomspace(0.1, 100, 16)[:, None]
_SAME = 1e-10


@dataclass(frozen=True, eq=False)
class NeuronLinks:
    """Neurons of the second network, in rising order, and their partners in `layer` of the first."""

    layer: int
    neurons: Indices
    partners: Indices


Links = Mapping[int, NeuronLinks]
"""By the layer of the second network."""


def difference(first: Network, second: Network, links: Links) -> Network:
    """The second network's logits less the first's. The radii cover the true difference."""
    assembly, ours, theirs = _joined(first, second, links)
    result = assembly.sum([assembly.pick(theirs), assembly.pick(ours, weight=-1)])
    if first.softmax:
        # A Softmax ignores a shift of its whole group, so the group's mean is no difference.
        members = np.array([np.isin(np.arange(first.output_size), group) for group in first.softmax], float)
        means = assembly.sum([Term(result, Dense(members / members.sum(axis=1, keepdims=True)))])
        assembly.sum([assembly.pick(result), Term(means, Dense(-members.T))])
    return assembly.network()


def both(first: Network, second: Network) -> Network:
    """The first network's logits and then the second's, at one input."""
    assembly, ours, theirs = _joined(first, second, {})
    size, entries = first.output_size, np.arange(first.output_size)
    assembly.sum(
        [assembly.place(v, entries, entries + at, 2 * size) for v, at in ((ours, 0), (theirs, size))]
    )
    return assembly.network()


def choose_links(first: Network, second: Network, points: Floats) -> Links:
    """Links that should lose less than relaxing apart, in the box that `points` are spread over."""
    # In n dimensions, a linear function's range is about √n times its deviation on either side.
    reach = math.sqrt(np.count_nonzero(np.ptp(points, axis=0)))
    # Neurons that agree at these inputs too, near and far, are copies. Linking those loses nothing.
    probes = np.random.default_rng(0).normal(size=(len(_PROBE_SCALES), first.input_size)) * _PROBE_SCALES
    our_values, their_values = (network.values(np.vstack([points, probes])) for network in (first, second))
    ours, theirs = ([i for i, x in enumerate(n.layers) if _steepest(x.activation)] for n in (first, second))
    links = {}
    for our, their in zip(ours, theirs, strict=False):
        activation = first.layers[our].activation
        a, b = first.layers[our].affine(our_values), second.layers[their].affine(their_values)
        partners = _nearest(a[: len(points)], b[: len(points)])
        if activation != second.layers[their].activation or partners is None:
            continue
        is_copy = np.abs(b - a[:, partners]).max(axis=0) <= _SAME * np.abs(b).max(axis=0)
        a, b = a[: len(points), partners], b[: len(points)]
        linked_loss = _steepest(activation) * (np.abs((b - a).mean(axis=0)) + reach * (b - a).std(axis=0))
        # Relaxing the earlier layers leaves the verifier with about twice the true range.
        linked = is_copy | (linked_loss < _bend(activation, a.mean(axis=0), 2 * reach * a.std(axis=0)))
        if linked.any():
            links[their] = NeuronLinks(our, np.flatnonzero(linked), partners[linked])
    return links


def _steepest(activation: Activation) -> float:
    """The activation's slopes lie between 0 and this. It is 0 for those that are never linked."""
    is_linked = activation.is_rising and activation.steepness <= 1 and not isinstance(activation, Clip)
    return activation.steepness if is_linked else 0.0


def _nearest(ours: Floats, theirs: Floats) -> Indices | None:
    """For each of their columns, the nearest of ours. Very wide layers are paired in order, or not at all."""
    if ours.shape[1] * theirs.shape[1] > _MOST_PAIRS:
        return np.arange(ours.shape[1]) if ours.shape == theirs.shape else None
    return (np.square(ours).sum(axis=0) - 2 * theirs.T @ ours).argmin(axis=1)


def _bend(activation: Activation, centre: Floats, radius: Floats) -> Floats:
    """How far the activation strays from its chord, which is what relaxing it loses."""
    steps = np.linspace(-1, 1, 17)[:, None]
    curve = activation.apply(centre + steps * radius)
    return np.ptp(curve - steps * (curve[-1] - curve[0]) / 2, axis=0)


def _joined(first: Network, second: Network, links: Links) -> tuple[Assembly, int, int]:
    assembly, ours, theirs, preactivations = Assembly(first), [0], [0], {}
    for index, layer in enumerate(first.layers):
        if any(link.layer == index for link in links.values()):
            preactivations[index] = assembly.preactivations(layer, ours)
            ours.append(assembly.sum([assembly.pick(preactivations[index])], layer.activation))
        else:
            ours.append(assembly.copy(layer, ours))
    for index, layer in enumerate(second.layers):
        if link := links.get(index):
            a, b = preactivations[link.layer], assembly.preactivations(layer, theirs)
            theirs.append(_linked(assembly, layer, link, a, ours[link.layer + 1], b))
        else:
            theirs.append(assembly.copy(layer, theirs))
    return assembly, ours[-1], theirs[-1]


def _linked(assembly: Assembly, layer: Layer, link: NeuronLinks, a: int, f_of_a: int, b: int) -> int:
    """f(b), as f(a) + s (b - a) for the linked neurons, with s anywhere from 0 to the steepest slope."""
    half, linked = _steepest(layer.activation) / 2, np.arange(len(link.neurons))
    apart = assembly.sum([assembly.pick(b, link.neurons), assembly.pick(a, link.partners, -1)])
    terms = [
        assembly.place(f_of_a, link.partners, link.neurons, layer.size),
        assembly.place(apart, linked, link.neurons, layer.size, half),
    ]
    # The radius goes on the two halves of |b - a|, because the verifier takes most care over a Relu's bounds.
    for sign in (1, -1):
        part = assembly.sum([assembly.pick(apart, weight=sign)], Relu())
        terms.append(assembly.place(part, linked, link.neurons, layer.size, 0.0, half))
    if len(own := np.setdiff1d(np.arange(layer.size), link.neurons)):
        alone = assembly.sum([assembly.pick(b, own)], layer.activation)
        terms.append(assembly.place(alone, np.arange(len(own)), own, layer.size))
    return assembly.sum(terms)
