"""The .nnet text format: a dense ReLU network with input limits and normalisation.

It means: clip each input to its limits, subtract its mean, divide by its range, apply the layers, multiply by
the outputs' range and add their mean.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.model.activations import Clip, Identity, Relu
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term

# Writers give the largest float32, to various numbers of digits, for an input that has no limit.
_NO_LIMIT = 3.4e38
_MAX_LIMITS_AS_MATRIX = 256


class _Rows:
    """The lines of numbers, one after another. Comments and empty lines are skipped."""

    def __init__(self, text: str) -> None:
        rows = (line.partition("//")[0].replace(",", " ").split() for line in text.split("\n"))
        self._rows = ((number, row) for number, row in enumerate(rows, 1) if row)
        self.line = 1

    def error(self, cause: str) -> InputError:
        return InputError(cause, line=self.line)

    def numbers(self, what: str, *counts: int, finite: bool = True) -> Floats:
        """The next row, which has one of these lengths if any are given."""
        self.line, row = next(self._rows, (self.line, []))
        if not row:
            raise self.error(f"the file ends before {what}. It is cut short.")
        try:
            numbers = np.array(row, np.float64)
        except ValueError as error:
            raise self.error(f"expected {what}, but {str(error)[:100]}.") from error
        if counts and len(row) not in counts:
            raise self.error(f"expected {counts[0]} numbers for {what}, but found {len(row)}.")
        if np.isnan(numbers).any() or (finite and np.isinf(numbers).any()):
            raise self.error(f"there is a NaN or an infinite value in {what}.")
        return numbers

    def sizes(self, what: str, *counts: int) -> list[int]:
        numbers = self.numbers(what, *counts)
        if (numbers < 1).any() or (numbers % 1).any():
            raise self.error(f"{what} must be positive whole numbers.")
        return [int(number) for number in numbers]

    def expect_end(self) -> None:
        self.line, row = next(self._rows, (self.line, []))
        if row:
            raise self.error("there are more rows than the layer sizes in the header call for.")


def parse_nnet(text: str) -> tuple[Network, tuple[str, ...]]:
    """The network in the file's raw units, and notes for the user."""
    rows = _Rows(text)
    depth, *ends = rows.sizes("the counts of layers, inputs and outputs", 4, 3, 2, 1)[:3]
    sizes = rows.sizes("the layer sizes")[: depth + 1]  # some writers repeat the last one
    inputs, outputs = sizes[0], sizes[-1]
    if len(sizes) != depth + 1 or ends != [inputs, outputs][: len(ends)]:
        between = f", from {ends[0]} inputs to {ends[1]} outputs" if len(ends) == 2 else ""
        raise rows.error(f"expected {depth + 1} layer sizes{between}.")
    rows.numbers("the unused flag")
    scaling = _read_scaling(rows, inputs)
    weights, biases = [], []
    for number, (before, after) in enumerate(pairwise(sizes), 1):
        weights.append(
            Ball(np.array([rows.numbers(f"layer {number}'s weights", before) for _ in range(after)]))
        )
        biases.append(Ball(np.array([rows.numbers(f"layer {number}'s biases", 1)[0] for _ in range(after)])))
    rows.expect_end()

    layers, notes = [], []
    if scaling:
        limits, means, ranges = scaling
        if np.isfinite([limits.lower, limits.upper]).any():
            layers.append(_limiting_layer(limits))
            notes.append("As the .nnet format demands, each input is first clipped to the file's limits.")
        if means.any() or (ranges != 1).any():
            _fold_normalisation(weights, biases, means, ranges)
            notes.append("The file's normalisation is applied: inputs and outputs are in raw units.")
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if not (weight.is_finite and bias.is_finite):
            raise InputError("the weights overflow when the normalisation is applied.")
        term = Term(len(layers), Dense(weight.mid, weight.radius))
        layers.append(Layer((term,), bias.mid, Relu() if index < depth - 1 else Identity(), bias.radius))
    tensors = (Tensor("input", ("batch", inputs)),), (Tensor("output", ("batch", outputs)),)
    return Network(tuple(layers), *tensors), tuple(notes)


def _read_scaling(rows: _Rows, inputs: int) -> tuple[Clip, Floats, Floats] | None:
    """The limits, means and ranges, or None where a lone 0 on each of the four lines stands in for them."""
    lower = rows.numbers("the inputs' minima", finite=False)[:inputs]
    upper = rows.numbers("the inputs' maxima", finite=False)[:inputs]
    if len(lower) != len(upper):
        raise rows.error(f"expected {inputs} numbers for the inputs' minima and for their maxima.")
    if (lower > upper).any() or np.isposinf(lower).any() or np.isneginf(upper).any():
        raise rows.error("an input's limits leave it no value.")
    means, ranges = rows.numbers("the means"), rows.numbers("the ranges")
    if not np.concatenate([lower, upper, means, ranges]).any():
        return None
    if len(lower) < inputs or len(means) < inputs or len(means) != len(ranges):
        raise rows.error(f"expected {inputs} minima and maxima, and {inputs + 1} means and ranges.")
    # The outputs' entry is the last, as in the format's own reader, unless there is none.
    means, ranges = (
        np.append(row[:inputs], row[-1] if len(row) > inputs else absent)
        for row, absent in ((means, 0), (ranges, 1))
    )
    if not ranges.all():
        raise rows.error("a range is zero, so the values cannot be normalised.")
    limits = Clip(np.where(lower <= -_NO_LIMIT, -np.inf, lower), np.where(upper >= _NO_LIMIT, np.inf, upper))
    return limits, means, ranges


def _limiting_layer(limits: Clip) -> Layer:
    size = len(limits.lower)
    identity = Dense(np.eye(size)) if size <= _MAX_LIMITS_AS_MATRIX else Sparse.select(np.arange(size), size)
    return Layer((Term(0, identity),), np.zeros(size), limits)


def _fold_normalisation(weights: list[Ball], biases: list[Ball], means: Floats, ranges: Floats) -> None:
    with np.errstate(all="ignore"):
        weights[0] = weights[0] / Ball(ranges[:-1])
        biases[0] = biases[0] - weights[0] @ Ball(means[:-1])
        weights[-1] = weights[-1] * Ball(ranges[-1:])
        biases[-1] = biases[-1] * Ball(ranges[-1:]) + Ball(means[-1:])


def format_nnet(network: Network) -> str:
    """The normalisation stays folded into the weights, which are written in full precision."""
    size = network.input_size
    limits = input_limits(network)
    layers = network.layers[1:] if limits else network.layers
    limits = limits or Clip(np.full(size, -np.inf), np.full(size, np.inf))
    if network.softmax:
        raise InputError("a .nnet file cannot hold the final Softmax. Save the network as .onnx.")
    body: list[Iterable[float]] = []
    for source, layer in enumerate(layers, len(network.layers) - len(layers)):
        chained = [term.source for term in layer.terms] == [source] and isinstance(layer.terms[0].map, Dense)
        if not chained or layer.activation != (Identity() if source == len(network.layers) - 1 else Relu()):
            raise InputError(
                "a .nnet file holds only a chain of dense ReLU layers with a linear last layer. "
                "Save the network as .onnx."
            )
        body += layer.terms[0].map.weight.tolist() + layer.bias[:, None].tolist()
    sizes = [size, *(layer.size for layer in layers)]
    largest = float(np.finfo(np.float32).max)
    header = [
        [len(layers), size, sizes[-1], max(sizes)],
        sizes,
        [0],
        np.clip(limits.lower, -largest, None).tolist(),
        np.clip(limits.upper, None, largest).tolist(),
        [0.0] * (size + 1),
        [1.0] * (size + 1),
    ]
    rows = ("".join(f"{number!r}," for number in row) for row in header + body)
    return "\n".join(["// Neural network in the .nnet format, written by preshrunk", *rows, ""])


def input_limits(network: Network) -> Clip | None:
    """The limits of a first layer that only clips the inputs."""
    first, size = network.layers[0], network.input_size
    if not isinstance(first.activation, Clip) or len(network.layers) < 2 or len(first.terms) != 1:
        return None
    linear = first.terms[0].map.to_sparse()
    ones = linear.weight != 0
    rows = np.repeat(np.arange(linear.outputs), np.diff(linear.row_starts))
    diagonal = np.array_equal([rows[ones], linear.columns[ones]], [np.arange(size)] * 2)
    unchanged = diagonal and first.size == size and (linear.weight[ones] == 1).all() and not first.bias.any()
    return first.activation if unchanged else None
