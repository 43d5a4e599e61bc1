"""A network as C that computes in float32.

The C is one of the runtimes that a float32 proof covers: each value is the layer's own sum of products in
some order, and the kernels for sigmoid, tanh and Softmax keep to the errors of `model/arithmetic.py`.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from preshrunk.formats.c.source import CSource, EntryPoint, finite_limits, runs
from preshrunk.formats.c.spelling import Table
from preshrunk.formats.c.windows import MOST_AXES, window_fields
from preshrunk.model.activations import (
    Activation,
    Clip,
    Curve,
    Identity,
    MaxPool,
    Relu,
    Sigmoid,
    Square,
    Tanh,
)
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Network, Term

PLAIN_KERNELS: dict[str, Activation] = {
    "relu": Relu(),
    "sigmoid": Sigmoid(),
    "hyperbolic_tangent": Tanh(),
    "square": Square(),
}
_LANES = 4  # floats in the narrowest vector register


def padded(outputs: int) -> int:
    """A row of weights is filled up to whole vectors, which compilers need before they use any at -O2."""
    return outputs if outputs <= _LANES // 2 else outputs + -outputs % _LANES


def has_kernel(activation: Activation) -> bool:
    """Whether there is C for it that a float32 proof covers."""
    return isinstance(activation, Identity | Relu | Clip | MaxPool) or activation in PLAIN_KERNELS.values()


def float_source(network: Network, name: str) -> CSource:
    """Weights are rounded to float32, and their radii are dropped."""
    return _FloatWriter(network, name).written()


class _FloatWriter:
    def __init__(self, network: Network, name: str) -> None:
        self.network, self.name, self.run = network, name, EntryPoint.on_floats(name, network)
        self.layers = list(map(_simplified, network.layers))
        self.buffers = ["inputs"]
        self.last_read = {t.source: n for n, layer in enumerate(self.layers, 1) for t in layer.terms}

    def written(self) -> CSource:
        for number, layer in enumerate(self.layers, 1):
            self._layer(number, layer)
        self.run.statements.append("")
        self.run.give(self.buffers[-1], self.network)
        return CSource(self.name, self.network, "float32", (self.run,))

    def _free_buffer(self, number: int, length: int, taken: str = "") -> str:
        """One that no layer from this one on still reads."""
        live = {own for value, own in enumerate(self.buffers) if self.last_read.get(value, 0) >= number}
        names = (f"work_{index}" for index in count())
        return self.run.reserve(next(name for name in names if name not in {taken, *live}), length)

    def _layer(self, number: int, layer: Layer) -> None:
        size = len(layer.bias)
        room = padded(size) if any(isinstance(term.map, Dense) for term in layer.terms) else size
        sums = self._free_buffer(number, room)
        with np.errstate(over="ignore"):
            repeats, (bias,) = runs(layer.bias.astype(np.float32))
        self.run.remark(f"Layer {number}: {size} sum{'s' * (size != 1)}.")
        self.run.call("start", self.run.table(f"bias_{number}", bias), len(bias), repeats, sums, room)
        for place, term in enumerate(layer.terms, 1):
            self._add(
                term.map, f"{number}_{place}" if place > 1 else str(number), self.buffers[term.source], sums
            )
        if isinstance(layer.activation, MaxPool):
            window, pooled = layer.activation.window, self._free_buffer(number + 1, layer.size, sums)
            channels = size // window.input_positions
            self.run.windows[f"pool_{number}"] = window_fields(window, 1, channels, channels)
            self.run.call("max_pool", sums, f"&pool_{number}", pooled)
            self.buffers.append(pooled)
        else:
            self._activate(layer.activation, number, sums, size, room)
            self.buffers.append(sums)

    def _add(self, linear: LinearMap, tag: str, read: str, sums: str) -> None:
        table, call, weights = self.run.table, self.run.call, f"weights_{tag}"
        if isinstance(linear, Dense):
            rows = _in_lanes(linear.weight.T)
            call("add_dense", read, table(weights, rows), sums, *rows.shape)
        elif isinstance(linear, Convolution):
            channels = linear.output_channels // linear.groups
            rows = _in_lanes(linear.weight.reshape(linear.groups, channels, -1).swapaxes(1, 2))
            fields = window_fields(linear.window, linear.groups, linear.weight.shape[1], channels)
            self.run.windows[f"window_{tag}"] = fields
            room = self.run.reserve("patch", rows.shape[1]), self.run.reserve("pixel", rows.shape[2])
            call("add_convolution", read, table(weights, rows), sums, f"&window_{tag}", rows.shape[2], *room)
        elif _copies(linear):
            call("add", read, sums, linear.outputs)
        else:
            columns = table(f"columns_{tag}", linear.columns, "int32")
            starts = table(f"starts_{tag}", linear.row_starts, "int32")
            call("add_sparse", read, table(weights, linear.weight), sums, columns, starts, linear.outputs)

    def _activate(self, activation: Activation, number: int, sums: str, size: int, room: int) -> None:
        table = self.run.table
        if kernel := next((name for name, plain in PLAIN_KERNELS.items() if plain == activation), None):
            self.run.call(kernel, sums, room if kernel == "relu" else size)
        elif isinstance(activation, Relu):
            self.run.call("leaky_relu", sums, size, table(f"leak_{number}", np.array([activation.leak])))
        elif isinstance(activation, Clip):
            repeats, (lower, upper) = runs(*finite_limits(activation))
            limits = table(f"lower_{number}", lower), table(f"upper_{number}", upper)
            self.run.call("clip", sums, size, *limits, repeats)
        elif not has_kernel(activation):
            name = activation.name if isinstance(activation, Curve) else type(activation).__name__.lower()
            raise InputError(
                f"layer {number} has the activation {name}, for which preshrunk has no "
                "C that its proofs cover. `shrink` with --hidden makes a network of ReLUs, which has."
            )


def _simplified(layer: Layer) -> Layer:
    terms = (Term(term.source, _simplest(term.map)) for term in layer.terms)
    return replace(layer, terms=tuple(term for term in terms if term.map.weight.size))


def _simplest(linear: LinearMap) -> LinearMap:
    """A matrix that only selects and scales is wiring, and a window of many axes has no kernel."""
    if isinstance(linear, Dense):
        rows, columns = np.nonzero(linear.weight.astype(np.float32))
        if linear.inputs > 1 and len(np.unique(rows)) == len(rows):
            starts = np.searchsorted(rows, np.arange(linear.outputs + 1))
            return Sparse(linear.weight[rows, columns], columns, starts, linear.inputs)
    is_deep = isinstance(linear, Convolution) and len(linear.window.input_shape) > MOST_AXES
    return linear.to_sparse() if is_deep else linear


def _copies(linear: Sparse) -> bool:
    whole = np.arange(linear.inputs + 1)
    is_diagonal = np.array_equal(linear.row_starts, whole) and np.array_equal(linear.columns, whole[:-1])
    return is_diagonal and bool((linear.weight.astype(np.float32) == 1).all())


def _in_lanes(rows: Table) -> Table:
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, padded(rows.shape[-1]) - rows.shape[-1])])
