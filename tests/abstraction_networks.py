"""Small networks of every kind, and samples for them."""

import numpy as np
from onnx_graphs import Graph

from preshrunk.abstraction.names import METHODS
from preshrunk.formats.networks import load_network
from preshrunk.model.network import Network

SIZED_METHODS = {name: method for name, method in METHODS.items() if name != "exact"}


def chain(widths, seed=0, activation=None):
    random = np.random.default_rng(seed)
    sizes = list(zip(widths[1:], widths, strict=False))
    weights = [random.normal(0, np.sqrt(2 / size[1]), size) for size in sizes]
    return Network.dense(weights, [random.normal(0, 0.3, rows) for rows, _ in sizes], activation)


def samples(network, count=200, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, network.input_size))


class Twins:
    """Builds ONNX graphs in which the second half of each hidden layer is a copy of the first."""

    def __init__(self, shape):
        self.g, self.random = Graph(x=shape), np.random.default_rng(0)

    def weights(self, units, *reads):
        weight = self.random.normal(0, np.sqrt(1 / np.prod(reads)), (units // 2, *reads))
        return np.concatenate([weight, weight]), np.tile(self.random.normal(0.1, 0.2, units // 2), 2)

    def dense(self, x, units, reads):
        return self.g.Gemm(x, *self.weights(units, reads), transB=1)

    def conv(self, x, units, reads, **attributes):
        return self.g.Conv(x, *self.weights(units, reads, 3, 3), pads=[1, 1, 1, 1], **attributes)

    def load(self, folder, x, reads, softmax=False):
        outputs = self.g.Gemm(self.g.Flatten(x), self.random.normal(size=(reads, 3)) / np.sqrt(reads))
        return load_network(self.g.save(folder, self.g.Softmax(outputs) if softmax else outputs)).network


def activations(folder):
    t = Twins([1, 5])
    x = t.g.Tanh(t.dense(t.g.LeakyRelu(t.dense("x", 8, 5), alpha=0.1), 8, 8))
    x = t.g.Abs(t.dense(t.g.Sigmoid(t.dense(x, 8, 8)), 8, 8))
    return t.load(folder, t.g.Clip(t.dense(x, 8, 8), -0.3, 0.6), 8, softmax=True)


def skips(folder):
    t = Twins([1, 5])
    first = t.g.Relu(t.dense("x", 10, 5))
    second = t.g.Relu(t.g.Add(t.dense(first, 10, 10), first))
    return t.load(folder, t.g.Concat(first, second, "x", axis=1), 25)


def pooling(folder):
    t = Twins([1, 2, 8, 8])
    x = t.g.MaxPool(t.g.Relu(t.conv("x", 6, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    x = t.g.AveragePool(t.g.Relu(t.conv(x, 6, 6)), kernel_shape=[2, 2], strides=[2, 2])
    return t.load(folder, t.g.Relu(t.dense(t.g.Flatten(x), 8, 24)), 8)


def residual(folder):
    t = Twins([1, 1, 6, 6])
    x = t.g.Relu(t.g.MaxPool(t.conv("x", 4, 1), kernel_shape=[2, 2], strides=[2, 2]))
    x = t.g.Relu(t.g.Add(t.conv(t.g.Relu(t.conv(x, 4, 4)), 4, 4), x))
    return t.load(folder, x, 36)


KINDS = (activations, skips, pooling, residual)
