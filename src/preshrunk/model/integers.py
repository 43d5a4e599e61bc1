"""A network that computes in integers, and the real network with radii that encloses all of its runs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from preshrunk.model.activations import Clip, Identity, Relu, Sigmoid
from preshrunk.model.arithmetic import (
    FLOAT32_ROUNDOFF,
    LIBRARY_ERROR,
    SMALLEST_NORMAL,
    Float32Network,
    IntegerArithmetic,
    relative_error,
)
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.ending import Ending
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import DerivedOutput, Layer, Saturation, Signature, Tensor, Term

BITS = {"int16": 16, "int8": 8}
"""Of a weight and of a hidden activation. Inputs have up to 16 bits, and sums 32."""

LARGEST_SUM = 2**31 - 1
LARGEST_INPUT = 2**16 - 1
LARGEST_MULTIPLIER, LARGEST_SHIFT = 255, 30
FACTOR_RANGE = 2.0**-90, 2.0**90
"""Of the float constants, so that no step of a conversion underflows or overflows where it matters."""

# Rounding down moves a value by -1 to 0. Two float32 roundings move one of 16 bits by under 2^-6.
_CONVERSION_RADIUS = 0.5 + 2.0**-6


@dataclass(frozen=True)
class PlainSignature(Signature):
    """A signature with no layers behind it."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    softmax: tuple[tuple[int, ...], ...] = ()
    log_softmax: bool = False
    derived: tuple[DerivedOutput, ...] = ()

    def __post_init__(self) -> None:
        grouped = [index for group in self.softmax for index in group]
        if len(set(grouped).intersection(range(self.output_size))) < len(grouped):
            raise ValueError("the groups of a Softmax overlap, or are out of range")


@dataclass(frozen=True, eq=False)
class Conversion:
    """Integer j is `(x[order[j]] - origins[j]) * scales[j]` in float32, within [0, top] and rounded down."""

    order: Indices
    origins: Floats
    scales: Floats
    top: int

    def apply(self, inputs: Floats) -> Floats:
        with np.errstate(all="ignore"):
            moved = inputs[:, self.order].astype(np.float32) - self.origins.astype(np.float32)
            scaled = np.nan_to_num(moved * self.scales.astype(np.float32))
        return np.floor(scaled.clip(0, self.top)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Rescaling:
    """A neuron's activation is `min((max(sum, 0) * multiplier) >> shift, top)`."""

    multipliers: Floats
    shifts: Indices
    top: int

    @property
    def factors(self) -> Floats:
        return np.ldexp(self.multipliers, -self.shifts)

    def apply(self, sums: Floats) -> Floats:
        return np.floor(sums * self.factors).clip(0, self.top)


@dataclass(frozen=True, eq=False)
class IntegerLayer:
    """Its numbers are whole, and float64 holds every sum of them exactly. The last has no rescaling."""

    map: Dense | Convolution
    bias: Floats
    rescaling: Rescaling | None = None

    def reach(self, top: int) -> tuple[Floats, Floats]:
        """How far the products can add up below zero and above it, on inputs from 0 to `top`."""
        tops = np.full((1, self.map.inputs), float(top))
        below, above = (replace(self.map, weight=(sign * self.map.weight).clip(0)) for sign in (-1, 1))
        return below.apply(tops)[0], above.apply(tops)[0]


@dataclass(frozen=True, eq=False)
class IntegerNetwork:
    """A chain of ReLU layers between two conversions. Output j comes from score j, the last layer's sum.

    It is `float32(score) * steps[j]`, and then any `ending`, which has one score for each output and no
    squash but the sigmoid. Making one checks that no sum or product can leave 32 bits, whatever the inputs.
    """

    signature: Signature
    arithmetic: IntegerArithmetic
    conversion: Conversion
    layers: tuple[IntegerLayer, ...]
    steps: Floats
    ending: Ending | None = None

    def __post_init__(self) -> None:
        order, size = self.conversion.order, self.signature.output_size
        reads = [len(order), *(layer.map.outputs for layer in self.layers)]
        fits = [layer.map.inputs for layer in self.layers] == reads[:-1] and reads[-1] == size
        fits = fits and [not layer.rescaling for layer in self.layers[::-1]] == [True] + [False] * len(
            reads[2:]
        )
        if not (fits and order.min() >= 0 and order.max() < self.signature.input_size):
            raise ValueError("the integer layers do not fit each other")
        self._check_floats()
        for number, (layer, top) in enumerate(zip(self.layers, self.tops, strict=True), 1):
            self._check_layer(number, layer, top)

    @property
    def tops(self) -> list[int]:
        """The largest value that each layer reads."""
        return [self.conversion.top, *(layer.rescaling.top for layer in self.layers if layer.rescaling)]

    def _check_floats(self) -> None:
        ending = self.ending or Ending.plain(len(self.steps))
        factors = np.abs(np.concatenate([self.conversion.scales, self.steps, ending.scales]))
        in_range = (factors == 0) | ((factors >= FACTOR_RANGE[0]) & (factors <= FACTOR_RANGE[1]))
        addends = np.abs(np.concatenate([self.conversion.origins, ending.offsets]))
        if not (in_range.all() and (addends <= FACTOR_RANGE[1]).all()):
            raise InputError("its inputs or outputs are too large or too small to convert. Rescale them.")
        if not (ending.limits.lower <= ending.limits.upper).all():
            raise InputError("an output's limits are the wrong way round.")

    def _check_layer(self, number: int, layer: IntegerLayer, top: int) -> None:
        bits, rescaling = BITS[self.arithmetic], layer.rescaling
        fits = 0 < top <= (LARGEST_INPUT if number == 1 else 2**bits - 1)
        fits = fits and np.abs(layer.map.weight).max() < 2 ** (bits - 1)
        if rescaling:
            ranges = (rescaling.multipliers, LARGEST_MULTIPLIER), (rescaling.shifts, LARGEST_SHIFT)
            fits = fits and all(values.min() >= 0 and values.max() <= most for values, most in ranges)
        if not fits:
            raise InputError(f"layer {number} has a number that is out of range for {self.arithmetic}.")
        below, above = layer.reach(top)
        product = (above + layer.bias) * (rescaling.multipliers if rescaling else 1)
        # This covers any order of summation, with the bias first or last.
        if max((np.maximum(below, above) + np.abs(layer.bias)).max(), product.max()) > LARGEST_SUM:
            raise InputError(f"a sum of layer {number} can overflow 32 bits.")

    def scores(self, integers: Floats) -> Floats:
        """What the integer core gives for rows of converted inputs."""
        values = integers.clip(0, self.conversion.top)
        for layer in self.layers:
            sums = layer.map.apply(values) + layer.bias
            values = layer.rescaling.apply(sums) if layer.rescaling else sums
        return values

    @cached_property
    def enclosure(self) -> Float32Network:
        """Each rounding is a radius on a bias, and each saturation a Clip.

        Rounding down commutes with clipping at whole numbers. Values are divided by a power of two, so that
        all are below 1 and every weight stays exact.
        """
        layers, units = [self._converted()], [2.0 ** top.bit_length() for top in self.tops]
        for index, layer in enumerate(self.layers[:-1]):
            assert layer.rescaling
            factors, unit, top = layer.rescaling.factors, units[index + 1], layer.rescaling.top
            may_saturate = (layer.reach(self.tops[index])[1] + layer.bias) * factors > top
            limits = Saturation(np.zeros(len(factors)), np.where(may_saturate, top / unit, np.inf))
            term = Term(index + 1, _by_row(layer.map, factors * units[index] / unit))
            bias, radius = (layer.bias * factors - 0.5) / unit, np.full(len(factors), 0.5 / unit)
            layers.append(Layer((term,), bias, limits if may_saturate.any() else Relu(), radius))
        last = self.layers[-1]
        term = Term(len(layers), _by_row(last.map, self.steps * units[-1]))
        # The conversion to float rounds once and the product once. A third pays for the bias in float64.
        layers.append(_rounded(Layer((term,), last.bias * self.steps), 3))
        if self.ending:
            *layers, finish = self.ending.after(layers)
            squashed = np.array([squash != Identity() for squash in self.ending.squashes])
            layers.append(_rounded(finish, 2, LIBRARY_ERROR * np.abs(self.ending.scales) * squashed))
        return Float32Network(self.signature.with_layers(layers), (1.0,) * len(layers))

    def _converted(self) -> Layer:
        conversion = self.conversion
        unit, size = 2.0 ** conversion.top.bit_length(), len(conversion.order)
        weight, offset = conversion.scales / unit, conversion.scales * conversion.origins
        narrowing = FLOAT32_ROUNDOFF * np.abs(weight) if self.signature.dtype == "float64" else None
        wiring = Sparse(weight, conversion.order, np.arange(size + 1), self.signature.input_size, narrowing)
        radius = (_CONVERSION_RADIUS + np.abs(offset) * 2.0**-50) / unit
        limits = Saturation(np.zeros(size), np.full(size, conversion.top / unit))
        return Layer((Term(0, wiring),), (-offset - 0.5) / unit, limits, radius)


def sigmoid_ending(squashed: np.ndarray, scales: Floats, offsets: Floats, limits: Clip) -> Ending:
    """The ending of an integer network. Some output must have a limit."""
    squashes = tuple(Sigmoid() if own else Identity() for own in squashed)
    ending = Ending(squashes, np.arange(len(squashes)), scales, offsets, limits)
    if not ending.is_bounded:
        raise ValueError("the ending has no limit")
    return ending


def _by_row(linear: Dense | Convolution, factors: Floats) -> Dense | Convolution:
    by_channel = factors.reshape(len(linear.weight), -1)
    if (by_channel != by_channel[:, :1]).any():
        raise InputError("the positions of a channel are rescaled differently.")
    return replace(linear, weight=(linear.weight.T * by_channel[:, 0]).T.copy())


def _rounded(layer: Layer, roundings: int, absolute: Floats | float = 0.0) -> Layer:
    """With radii for so many float32 roundings of each sum, for an absolute error, and for underflow."""
    relative = relative_error(roundings)
    terms = (Term(t.source, replace(t.map, radius=relative * np.abs(t.map.weight))) for t in layer.terms)
    radius = relative * np.abs(layer.bias) + absolute * (1 + 2 * relative) + 8 * SMALLEST_NORMAL
    return replace(layer, terms=tuple(terms), bias_radius=radius)
