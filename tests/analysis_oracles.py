"""Small networks for the analyses, and exact answers about those with one input."""

from itertools import pairwise

import numpy as np

from preshrunk import Network


def random_network(seed, sizes, activation=None):
    random = np.random.default_rng(seed)
    weights = [random.normal(size=(m, n)) / n**0.5 for n, m in pairwise(sizes)]
    return Network.dense(weights, [random.normal(size=m) / 2 for m in sizes[1:]], activation)


def parameters(network):
    return [layer.terms[0].map.weight for layer in network.layers], [layer.bias for layer in network.layers]


def perturbed(network, size, seed=0):
    random = np.random.default_rng(seed)
    weights, biases = ([x + size * random.normal(size=x.shape) for x in xs] for xs in parameters(network))
    return Network.dense(weights, biases, network.layers[0].activation)


def kinks(network, low, high):
    """The points between which a ReLU chain with one input is linear. Its extremes are among them."""
    points = np.array([low, high], float)
    for index, layer in enumerate(network.layers[:-1]):
        z = layer.affine(network.values(points)[: index + 1])
        segment, neuron = np.nonzero(z[:-1] * z[1:] < 0)
        share = z[segment, neuron] / (z[segment, neuron] - z[segment + 1, neuron])
        points = np.unique([*points, *(points[segment] + share * np.diff(points)[segment])])
    return points


def spike(at, width):
    """1 at one input, and 0 from `width` away: a peak that sampling misses."""
    slope = 1 / width
    return Network.dense([[[slope]] * 3, [[1, -2, 1]]], [1 - slope * at - np.arange(3), [0]])
