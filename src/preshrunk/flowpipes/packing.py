"""From networks to chains of dense layers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes import jit
from preshrunk.flowpipes.controllers import ChainMemory, Chains
from preshrunk.flowpipes.curves import CURVES, KINKS
from preshrunk.model.activations import Activation, Clip, Identity, Relu
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

MOST_NEURONS = jit.MOST_COLUMNS // 2


class _DenseLayer(NamedTuple):
    weights: Floats
    radii: Floats
    neurons: Floats


def pack(networks: Sequence[Network], largest: Sequence[float]) -> Chains:
    chains = [list(_dense_layers(network)) for network in networks]
    layers = [layer for chain in chains for layer in chain]
    sizes = np.array([(layer.weights.size, len(layer.weights)) for layer in layers])
    return Chains(
        np.cumsum([0, *map(len, chains)]),
        np.hstack([np.cumsum(sizes, axis=0) - sizes, [layer.weights.shape for layer in layers]]),
        np.concatenate([layer.weights.ravel() for layer in layers]),
        np.concatenate([layer.radii.ravel() for layer in layers]),
        np.concatenate([layer.neurons for layer in layers]),
        np.array(largest, np.float64),
    )


def memory_for(chains: Chains, columns: int, free: int, curved: int) -> ChainMemory:
    widest = int(chains.layers[:, 2:].max())
    symbols = int(np.add.reduceat(chains.layers[:, 2:].max(axis=1), chains.starts[:-1]).max()) + widest
    return ChainMemory(
        np.zeros((2, widest * (columns + symbols))),
        np.zeros(2 * widest),
        np.zeros(2 * widest),
        np.zeros((symbols, free)),
        np.zeros(curved + 1),
    )


def _dense_layers(network: Network) -> Iterator[_DenseLayer]:
    """A value that a later layer reads is carried through those between."""
    last_read = {term.source: at for at, layer in enumerate(network.layers) for term in layer.terms}
    sizes = [network.input_size, *(layer.size for layer in network.layers)]
    alive, total = [0], network.input_size
    for at, layer in enumerate(network.layers):
        starts = dict(zip(alive, np.cumsum([0, *(sizes[value] for value in alive)]), strict=False))
        reads, carried = sum(sizes[value] for value in alive), [v for v in alive if last_read.get(v, 0) > at]
        neurons = [_neurons(layer.activation, layer.bias, layer.bias_radius)]
        neurons += [_neurons(Identity(), np.zeros(sizes[value]), None) for value in carried]
        if (total := total + sum(map(len, neurons))) > MOST_NEURONS:
            raise InputError(f"a flowpipe takes networks of up to {MOST_NEURONS:,} neurons and inputs.")
        weights, radii = np.zeros((2, layer.size, reads))
        for term in layer.terms:
            sparse = term.map.to_sparse()
            where = (
                np.arange(layer.size).repeat(np.diff(sparse.row_starts)),
                sparse.columns + starts[term.source],
            )
            # Two terms may read one value, and then their sum is rounded.
            radii[where] += (weights[where] != 0) * 2.0**-50 * (abs(weights[where]) + abs(sparse.weight))
            radii[where] += 0 if sparse.radius is None else sparse.radius
            weights[where] += sparse.weight
        weights = np.vstack([weights, *(np.eye(sizes[value], reads, starts[value]) for value in carried)])
        yield _DenseLayer(
            weights, np.pad(radii, ((0, len(weights) - layer.size), (0, 0))), np.vstack(neurons)
        )
        alive = [at + 1, *carried]


def _neurons(activation: Activation, bias: Floats, radius: Floats | None) -> Floats:
    name = getattr(activation, "name", type(activation).__name__.lower())
    kinks: tuple = (0, -np.inf, np.inf)
    if isinstance(activation, Relu):
        kinks = (activation.leak, 0, np.inf)
    elif isinstance(activation, Clip):
        kinks = (0, activation.lower, activation.upper)
    elif name not in CURVES and not isinstance(activation, Identity):
        raise InputError(f"a flowpipe cannot pass through a network's {name}.")
    kind = CURVES.index(name) if name in CURVES else KINKS
    return np.column_stack(np.broadcast_arrays(bias, 0 if radius is None else radius, kind, *kinks))
