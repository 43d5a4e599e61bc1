"""Small convolutional networks, for the search that is meant for large ones."""

import numpy as np
import pytest

from preshrunk.checker import checking
from preshrunk.model.activations import Identity, Relu
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.window import Window
from preshrunk.verifier import forms


@pytest.fixture
def by_levels(monkeypatch):
    """Every network counts as too large to unroll."""
    monkeypatch.setattr(forms, "FEWEST_FOR_LEVELS", 0)
    monkeypatch.setattr(forms, "MOST_FOR_CIRCUITS", -1)
    monkeypatch.setattr(checking, "_MOST_UNROLLED", -1)


def convolution(rng, reads, writes, side, stride=1, radius=0.0):
    window = Window(
        input_shape=(side, side),
        kernel_shape=(3, 3),
        strides=(stride, stride),
        dilations=(1, 1),
        pads_before=(1, 1),
        pads_after=(1, 1),
    )
    weight = np.float32(rng.normal(size=(writes, reads, 3, 3)) / (2 * reads**0.5)).astype(float)
    return Convolution(weight, window, radius=np.full(weight.shape, radius) if radius else None)


def network_of(layers, inputs):
    return Network(tuple(layers), (Tensor("x", (1, inputs)),), (Tensor("y", (1, layers[-1].size)),))


def chain(seed, side, channels, strides, activation=None, outputs=1):
    """A network, and the same as matrices and biases."""
    rng, maps = np.random.default_rng(seed), []
    for reads, writes, stride in zip((1, *channels), channels, strides, strict=False):
        maps.append(convolution(rng, reads, writes, side, stride))
        side = maps[-1].window.output_shape[0]
    maps.append(Dense(rng.normal(size=(outputs, maps[-1].outputs))))
    biases = [0.3 * rng.normal(size=linear.outputs) for linear in maps]
    after = [activation or Relu()] * len(channels) + [Identity()]
    layers = [
        Layer((Term(n, m),), *rest) for n, (m, *rest) in enumerate(zip(maps, biases, after, strict=True))
    ]
    return network_of(layers, maps[0].inputs), ([m.apply(np.eye(m.inputs)).T for m in maps], biases)


def residual(seed, blocks, radius=0.0):
    """As the importer gives it: each sum spells out all the earlier ones."""
    rng = np.random.default_rng(seed)
    stream, bias = [Term(0, convolution(rng, 1, 3, 4, radius=radius))], rng.normal(size=48)
    layers = [Layer(tuple(stream), bias)]
    for _ in range(blocks):
        layers.append(Layer((Term(len(layers), convolution(rng, 3, 3, 4)),), rng.normal(size=48), Relu()))
        stream.append(Term(len(layers), convolution(rng, 3, 3, 4, radius=radius)))
        layers.append(Layer(tuple(stream), bias := bias + rng.normal(size=48)))
    layers.append(Layer((Term(len(layers), Sparse.select(np.array([5, 30]), 48)),), np.zeros(2)))
    return network_of(layers, 16)
