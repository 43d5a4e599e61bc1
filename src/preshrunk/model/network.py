"""A network as a graph of layers over flat vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.model.activations import BOUNDED, Activation, Clip, Identity, MaxPool, Relu
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense, LinearMap
from preshrunk.model.readable import Readable


@dataclass(frozen=True)
class Tensor:
    """An input or output as its file declares it. A named dimension is dynamic, and is read as 1."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str = "float32"

    @cached_property
    def fixed_shape(self) -> tuple[int, ...]:
        return tuple(1 if isinstance(length, str) else length for length in self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.fixed_shape)

    @property
    def long_axes(self) -> list[int]:
        return long_axes(self.fixed_shape)

    @property
    def shape_in_words(self) -> str:
        """As VNN-LIB writes it."""
        return f"[{','.join(map(str, self.shape))}]"

    @property
    def is_batched(self) -> bool:
        return bool(self.shape) and isinstance(self.shape[0], str)


def long_axes(shape: Sequence[int]) -> list[int]:
    """Axes of length 1 do not change which entry an index means."""
    return [length for length in shape if length != 1]


@dataclass(frozen=True, eq=False)
class Term:
    """A linear map of an earlier value. Value 0 is the input, and value k + 1 is the output of layer k."""

    source: int
    map: LinearMap


class Saturation(Clip):
    """The limits of an integer. Its layer's bias radius holds a rounding that differs from input to input."""


class Readings(NamedTuple):
    """What each row of a layer reads. The first three fields mean something only where it has one weight."""

    source: Indices
    entry: Indices
    weight: Floats
    is_exact: np.ndarray
    weights: Indices
    """How many of its weights are not zero."""


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(sum of the terms + bias). The true bias lies within `bias ± bias_radius`."""

    terms: tuple[Term, ...]
    bias: Floats
    activation: Activation = field(default_factory=Identity)
    bias_radius: Floats | None = None

    @property
    def size(self) -> int:
        """The length of the layer's output."""
        if isinstance(self.activation, MaxPool):
            window = self.activation.window
            return len(self.bias) // window.input_positions * window.output_positions
        return len(self.bias)

    @cached_property
    def readings(self) -> Readings:
        """What each row reads, if it reads a single value."""
        count = np.zeros(len(self.bias), np.int64)
        found = Readings(count.copy(), count.copy(), np.zeros(len(count)), np.ones(len(count), bool), count)
        for term in self.terms:
            if isinstance(term.map, Convolution):
                return found._replace(weights=count + 2)
            sparse = term.map.to_sparse()
            rows, kept = np.repeat(np.arange(len(count)), np.diff(sparse.row_starts)), sparse.weight != 0
            count += np.bincount(rows[kept], minlength=len(count))
            found.source[rows[kept]] = term.source
            found.entry[rows[kept]], found.weight[rows[kept]] = sparse.columns[kept], sparse.weight[kept]
            if sparse.radius is not None:
                found.is_exact[rows[sparse.radius != 0]] = False
        if self.bias_radius is not None:
            found.is_exact[self.bias_radius != 0] = False
        return found

    @property
    def is_wiring(self) -> bool:
        """Whether no row reads more than one value."""
        return bool((self.readings.weights <= 1).all())

    @property
    def is_quantiser(self) -> bool:
        """Whether it only rounds values to integers, and so has no neurons."""
        return isinstance(self.activation, Saturation) and self.is_wiring

    def affine(self, values: Sequence[Floats]) -> Floats:
        """The activation's argument, given the earlier values."""
        total = self.bias if self.terms else np.tile(self.bias, (len(values[0]), 1))
        for term in self.terms:
            total = total + term.map.apply(values[term.source])
        return total


class Choice(NamedTuple):
    """One entry of a label: the class that a decision on some flat outputs picks."""

    columns: tuple[int, ...]
    decision: str
    classes: tuple[Any, ...]


@dataclass(frozen=True)
class DerivedOutput:
    """An output that follows from the numeric ones: labels, or one tensor as a map from classes to scores."""

    tensor: Tensor
    """For a map, the numeric output that it holds."""
    position: int
    declaration: bytes
    """As the file has it."""
    choices: tuple[Choice, ...] = ()
    keys: tuple[Any, ...] = ()
    """A map's classes. With no choices and no keys, how the output follows is not known."""


class Signature:
    """What a model takes and gives. A drop-in replacement has the same.

    The flat input is all of `inputs`, flattened row-major and joined, and the flat output likewise. `softmax`
    lists the groups of flat outputs that a final Softmax normalises. With `log_softmax` it is a LogSoftmax,
    so those outputs are logarithms of probabilities.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    softmax: tuple[tuple[int, ...], ...]
    log_softmax: bool
    derived: tuple[DerivedOutput, ...]

    @cached_property
    def input_size(self) -> int:
        return sum(tensor.size for tensor in self.inputs)

    @property
    def output_size(self) -> int:
        return sum(tensor.size for tensor in self.outputs)

    @property
    def dtype(self) -> str:
        """The type that a file of this model computes in: the widest among its inputs."""
        return "float64" if any(tensor.dtype == "float64" for tensor in self.inputs) else "float32"

    def with_layers(self, layers: Sequence[Layer]) -> "Network":
        """The network with this signature whose last layer gives the outputs, before any Softmax."""
        return Network(tuple(layers), self.inputs, self.outputs, self.softmax, self.log_softmax, self.derived)

    def as_rows(self, inputs: ArrayLike) -> Floats:
        """The inputs as [batch, input_size]. No input may straddle two rows of what is given."""
        array = np.asarray(inputs, np.float64)
        if array.ndim > 1 and self.input_size not in accumulate(reversed(array.shape), mul, initial=1):
            raise InputError(
                f"the inputs have the shape {list(array.shape)}, not [batch, {self.input_size}]."
            )
        return array.reshape(-1, self.input_size)


@dataclass(frozen=True, eq=False)
class Network(Signature, Readable):
    """Layers in the order of evaluation. The last one gives the flat output, before any Softmax."""

    layers: tuple[Layer, ...] = field(repr=False)
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    softmax: tuple[tuple[int, ...], ...] = ()
    log_softmax: bool = False
    derived: tuple[DerivedOutput, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        sizes = [self.input_size]
        for index, layer in enumerate(self.layers):
            for term in layer.terms:
                fits = 0 <= term.source <= index and term.map.inputs == sizes[term.source]
                if not fits or term.map.outputs != len(layer.bias):
                    raise ValueError(f"layer {index} does not fit value {term.source}, which it reads")
            sizes.append(layer.size)
        if not self.layers or sizes[-1] != self.output_size:
            raise ValueError(f"the last layer must give the {self.output_size} outputs")

    @staticmethod
    def dense(
        weights: Sequence[ArrayLike], biases: Sequence[ArrayLike], activation: Activation | None = None
    ) -> "Network":
        """A chain of [outputs, inputs] matrices, with `activation` (by default Relu) between them."""
        maps = [Dense(np.array(weight, np.float64)) for weight in weights]
        _check_chain([linear.weight.shape for linear in maps], [np.shape(bias) for bias in biases])
        activations = [activation or Relu()] * (len(maps) - 1) + [Identity()]
        layers = tuple(
            Layer((Term(index, linear),), np.array(bias, np.float64), after)
            for index, (linear, bias, after) in enumerate(zip(maps, biases, activations, strict=True))
        )
        return Network(
            layers,
            (Tensor("input", ("batch", maps[0].inputs)),),
            (Tensor("output", ("batch", maps[-1].outputs)),),
        )

    @cached_property
    def output_layer(self) -> int:
        """The layer that gives the outputs. Any after it only select, scale, squash or clip them."""
        found = index = len(self.layers) - 1
        if not any(isinstance(layer.activation, BOUNDED) for layer in self.layers[:-1]):
            return found
        while (
            index
            and isinstance(self.layers[index].activation, Identity | BOUNDED)
            and self.layers[index].is_wiring
        ):
            index -= 1
            found = index if isinstance(self.layers[index].activation, BOUNDED) else found
        return found

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        """The sizes of the hidden layers that have an elementwise activation."""
        hidden = [layer for layer in self.layers[: self.output_layer] if not layer.is_quantiser]
        return tuple(layer.size for layer in hidden if not isinstance(layer.activation, Identity | MaxPool))

    @property
    def is_quantised(self) -> bool:
        """Whether it rounds to integers. Its weights alone then only come near to what it computes."""
        return any(isinstance(layer.activation, Saturation) for layer in self.layers)

    @property
    def hidden_neurons(self) -> int:
        return sum(self.hidden_widths)

    @property
    def multiply_adds(self) -> int:
        """What one input costs, if padding and wiring count as weights."""
        maps = [term.map for layer in self.layers for term in layer.terms]
        return sum(linear.outputs * math.prod(linear.weight.shape[1:]) for linear in maps)

    @property
    def summary(self) -> str:
        return (
            f"{self.input_size} inputs, hidden widths {list(self.hidden_widths)}, {self.output_size} outputs"
        )

    def values(self, inputs: ArrayLike) -> list[Floats]:
        """The input and every layer's output in float64, each as [batch, size]."""
        values = [self.as_rows(inputs)]
        for layer in self.layers:
            values.append(layer.activation.apply(layer.affine(values)))
        return values

    def logits(self, inputs: ArrayLike) -> Floats:
        """The outputs before any final Softmax, as [batch, outputs]."""
        return self.values(inputs)[-1]

    def __call__(self, inputs: ArrayLike) -> Floats:
        """The outputs, as [batch, outputs]."""
        return self.after_softmax(self.logits(inputs))

    def after_softmax(self, logits: Floats) -> Floats:
        """The outputs that these logits give."""
        outputs = np.array(logits)
        for group in self.softmax:
            shifted = logits[:, group] - logits[:, group].max(axis=1, keepdims=True)
            powers = np.exp(shifted)
            total = powers.sum(axis=1, keepdims=True)
            outputs[:, group] = shifted - np.log(total) if self.log_softmax else powers / total
        return outputs


def _check_chain(weights: list[tuple[int, ...]], biases: list[tuple[int, ...]]) -> None:
    """Raise InputError unless weights and biases of these shapes make a chain."""
    if not weights or len(weights) != len(biases):
        raise InputError(
            f"there are {len(weights)} matrices and {len(biases)} biases. Each layer needs both."
        )
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if len(weight) != 2 or bias != weight[:1] or (index and weight[1] != weights[index - 1][0]):
            raise InputError(
                f"layer {index} has weights {list(weight)} and a bias {list(bias)}. They must be "
                "[outputs, inputs] and [outputs], where the inputs are the outputs of the layer before."
            )
