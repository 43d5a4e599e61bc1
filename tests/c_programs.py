"""Networks for the tests of C, and a compiler to run that C with."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from preshrunk.model.activations import Clip, Identity, MaxPool, Relu, Sigmoid, Square, Tanh
from preshrunk.model.ending import Ending
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.window import Window
from preshrunk.training.quantising import Quantiser

STRICT = [
    "-std=c99",
    "-pedantic",
    "-Wall",
    "-Wextra",
    "-Wconversion",
    "-Wshadow",
    "-Wdouble-promotion",
    "-Werror",
]


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def compiled(source, *flags, name="model"):
    """`run(inputs, outputs)` on rows, from the C file as a shared library. `core` picks the integer core."""
    driver, library = source.with_name("rows.c"), source.with_name(f"{source.stem}{abs(hash(flags))}.so")
    driver.write_text(
        "void rows(void (*run)(const void *, void *), const char *x, long a, char *y, long b, long n)\n"
        "{ for (long k = 0; k < n; k++) run(x + k * a, y + k * b); }\n"
    )
    subprocess.run([tool("gcc"), *flags, "-shared", "-fPIC", source, driver, "-o", library], check=True)
    loaded = ctypes.CDLL(str(library))

    def run(inputs, outputs, core=False):
        x = np.ascontiguousarray(inputs, np.uint16 if core else np.float32)
        y = np.empty((len(x), outputs), np.int32 if core else np.float32)
        arrays = [
            part for a in (x, y) for part in (ctypes.c_void_p(a.ctypes.data), ctypes.c_long(a.strides[0]))
        ]
        loaded.rows(loaded[f"{name}_run{'_integers' * core}"], *arrays, ctypes.c_long(len(x)))
        return y

    return run


def network_of(layers, inputs, **ending):
    tensors = (Tensor("x", ("n", inputs)),), (Tensor("y", ("n", layers[-1].size)),)
    return Network(tuple(layers), *tensors, **ending)


def dense(random, source, inputs, outputs, activation=None):
    weight = random.normal(size=(outputs, inputs)) / np.sqrt(inputs)
    return Layer((Term(source, Dense(weight)),), random.normal(0, 0.3, outputs), activation or Identity())


def window(shape, kernel, stride=1, dilation=1, before=0, after=0):
    each = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    each |= {"pads_before": before, "pads_after": after}
    return Window(
        input_shape=shape, **{k: v if isinstance(v, tuple) else (v,) * len(shape) for k, v in each.items()}
    )


def convolution(random, source, reads, channels, geometry, groups=1):
    weight = random.normal(size=(channels, reads // groups, *geometry.kernel_shape))
    linear = Convolution(weight / np.sqrt(weight[0].size), geometry, groups)
    return Layer(
        (Term(source, linear),), random.normal(0, 0.3, channels).repeat(geometry.output_positions), Relu()
    )


def chain(random, **ending):
    return network_of(
        [dense(random, 0, 5, 9, Relu()), dense(random, 1, 9, 6, Relu()), dense(random, 2, 6, 4)], 5, **ending
    )


def squashed(random):
    """A sigmoid's p and 1 - p, a scaled tanh and a clipped value."""
    limits = Clip(np.array([0, 0, -2, -0.25]), np.array([1, 1, 4, np.inf]))
    scales, offsets = np.array([1.0, -1, 3, 1]), np.array([0.0, 1, 1, 0])
    ending = Ending((Sigmoid(), Tanh(), Identity()), np.array([0, 0, 1, 2]), scales, offsets, limits)
    return network_of(ending.after([dense(random, 0, 3, 8, Relu()), dense(random, 1, 8, 3)]), 3)


def channels_last(random):
    order = np.arange(72).reshape(6, 6, 2).transpose(2, 0, 1).ravel()
    wiring = Layer((Term(0, Sparse.select(order, 72)),), np.zeros(72))
    first = convolution(random, 1, 2, 3, window((6, 6), 4, 2, before=1, after=1))
    second = convolution(random, 2, 3, 5, window((3, 3), 2))
    return network_of([wiring, first, second, dense(random, 3, 20, 3)], 72)


def curves(random):
    kinds = [Relu(0.1), Tanh(), Square(), Sigmoid(), Relu(-1), Clip(np.full(5, -0.5), np.arange(5.0))]
    layers = [dense(random, index, 5, 5, kind) for index, kind in enumerate(kinds)]
    skip = Term(2, Sparse.select(np.arange(5), 5)), Term(0, Dense(random.normal(size=(5, 5))))
    return network_of([*layers, Layer((*dense(random, 6, 5, 5).terms, *skip), np.ones(5))], 5)


def pooled(random):
    first = convolution(random, 0, 4, 6, window((7, 6), (3, 2), (1, 2), (2, 1), (2, 0), (1, 1)), groups=2)
    pool = MaxPool(window((6, 3), 2, (2, 1), before=(1, 0)))
    pooling = Layer((Term(1, Sparse.select(np.arange(108), 108)),), np.zeros(108), pool)
    return network_of([first, pooling, dense(random, 2, pooling.size, 2)], 168)


def signal(random):
    return network_of(
        [convolution(random, 0, 2, 2, window((9,), 3, 2, before=1)), dense(random, 1, 8, 1)], 18
    )


CHAINS = {
    "chain": chain,
    "softmax": lambda random: chain(random, softmax=((3, 0, 1),)),
    "log_softmax": lambda random: chain(random, softmax=((0, 1), (2, 3)), log_softmax=True),
    "squashed": squashed,
    "channels_last": channels_last,
    "signal": signal,
}
"""Those that can be made of integers."""
NETWORKS = CHAINS | {"curves": curves, "pooled": pooled}


def integers_of(network, arithmetic):
    """For inputs from -1 to 1."""
    inputs = np.random.default_rng(0).uniform(-1, 1, (1000, network.input_size))
    return Quantiser(arithmetic, inputs, -np.ones(network.input_size), np.ones(network.input_size))(network)


def run_program(compiler, folder, *arguments):
    subprocess.run([tool(compiler), *STRICT, *arguments, "-o", "program"], cwd=folder, check=True)
    return subprocess.run([folder / "program"], capture_output=True, text=True)
