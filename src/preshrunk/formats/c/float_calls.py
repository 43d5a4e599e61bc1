"""The calls of a float32 C file as layers again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from preshrunk.formats.c.floats import PLAIN_KERNELS, padded
from preshrunk.formats.c.source import limits_from
from preshrunk.formats.c.spelling import Table
from preshrunk.formats.c.windows import window_of
from preshrunk.model.activations import MaxPool, Relu
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Term

Call = tuple[str, Sequence[str]]
"""A kernel's name, and its arguments as they are written."""


def layers_of_calls(
    calls: Sequence[Call], tables: Mapping[str, Table], windows: Mapping[str, Mapping[str, int]], inputs: int
) -> list[Layer]:
    """The layers that these calls would be written for. Nothing is checked: the caller writes them again."""
    layers: list[Layer] = []
    values = {"inputs": 0}

    def numbers(name: str) -> Table:
        return tables[name].astype(np.float64)

    for kernel, arguments in calls:
        if kernel == "start":
            layers.append(Layer((), numbers(arguments[0]).repeat(int(arguments[2]))))
            values[arguments[3]] = len(layers)
        elif kernel.startswith("add"):
            source = values[arguments[0]]
            reads = layers[source - 1].size if source else inputs
            linear = _map_of(kernel, arguments, tables, windows, reads, len(layers[-1].bias))
            layers[-1] = replace(layers[-1], terms=(*layers[-1].terms, Term(source, linear)))
        elif kernel == "max_pool":
            layers[-1] = replace(layers[-1], activation=MaxPool(window_of(windows[arguments[1][1:]])))
            values[arguments[2]] = len(layers)
        elif kernel == "leaky_relu":
            layers[-1] = replace(layers[-1], activation=Relu(numbers(arguments[2]).item()))
        elif kernel == "clip":
            lower, upper = (numbers(name).repeat(int(arguments[4])) for name in arguments[2:4])
            if not (lower.shape == upper.shape == layers[-1].bias.shape and (lower <= upper).all()):
                raise ValueError("the limits do not fit")
            layers[-1] = replace(layers[-1], activation=limits_from(lower, upper))
        elif kernel in PLAIN_KERNELS:
            layers[-1] = replace(layers[-1], activation=PLAIN_KERNELS[kernel])
    return layers


def _map_of(
    kernel: str,
    arguments: Sequence[str],
    tables: Mapping[str, Table],
    windows: Mapping[str, Mapping[str, int]],
    inputs: int,
    outputs: int,
) -> LinearMap:
    if kernel == "add":
        return Sparse.select(np.arange(inputs), inputs)
    weight = tables[arguments[1]].astype(np.float64)
    if kernel == "add_dense":
        return Dense(np.ascontiguousarray(weight.reshape(inputs, -1)[:, :outputs].T))
    if kernel == "add_sparse":
        columns, starts = (tables[name].astype(np.int64) for name in arguments[3:5])
        lengths = np.diff(starts)
        fits = starts[0] == 0 and starts[-1] == len(weight) == len(columns) and (lengths >= 0).all()
        if not (fits and columns.min() >= 0 and columns.max() < inputs):
            raise ValueError("an index is out of range")
        return Sparse(weight, columns, starts, inputs)
    fields = windows[arguments[3][1:]]
    window, groups, channels = window_of(fields), fields["groups"], fields["out_channels"]
    kernels = weight.reshape(groups, -1, padded(channels))[..., :channels].swapaxes(1, 2)
    return Convolution(
        kernels.reshape(groups * channels, fields["channels"], *window.kernel_shape), window, groups
    )
