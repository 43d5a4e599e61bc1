"""Rounding a trained chain of ReLU layers to integers, so that it changes as little as it can.

Each neuron has units of its own, which a sample of the inputs decides. Nothing here needs to be right for a
proof to be sound: that is about the integer network as it comes out.
"""

from dataclasses import dataclass, replace

import numpy as np

from preshrunk.model.arithmetic import IntegerArithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.integers import (
    BITS,
    FACTOR_RANGE,
    LARGEST_INPUT,
    LARGEST_MULTIPLIER,
    LARGEST_SHIFT,
    LARGEST_SUM,
    Conversion,
    IntegerLayer,
    IntegerNetwork,
    Rescaling,
)
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Network
from preshrunk.training.chains import NOT_A_CHAIN, ReluChain, as_float32
from preshrunk.training.rounding_weights import whole_weights

_HEADROOM = {"int16": 0.5, "int8": 0.05}  # over the largest sum that was seen, in its distance from the mean
_FILL = 0.95  # of a sum's 32 bits. The rest is for what rounding adds
_BALANCE = 2.0  # how much more a weight's rounding counts than a value's. Set on ACAS Xu 2_1


@dataclass(frozen=True, eq=False)
class Quantiser:
    """Makes integer networks whose inputs reach from `lower` to `upper`."""

    arithmetic: IntegerArithmetic
    inputs: Floats
    """A sample of those that matter, with the extreme ones."""
    lower: Floats
    upper: Floats

    def __call__(self, network: Network) -> IntegerNetwork:
        if not (chain := ReluChain.of(network)):
            raise InputError(NOT_A_CHAIN)
        bits, layers = BITS[self.arithmetic], []
        conversion, units, zeros = self._conversion(chain)
        values, top = conversion.apply(self.inputs), conversion.top
        for index, sums in enumerate(chain.sums(self.inputs)):
            linear = chain.maps[index]
            bias = chain.biases[index] + (0 if index else linear.apply(zeros[None])[0])
            layer, steps = _rounded(_per_unit(linear, units), bias, sums.mean(axis=0), values, top, bits)
            if index < len(chain.maps) - 1:
                reader = chain.maps[index + 1]
                most = sums.max(axis=0)
                room = _HEADROOM[self.arithmetic] * (most - sums.mean(axis=0))
                spans = _shared(most.clip(0) + room.clip(0), len(linear.weight))
                next_top = _top_for(reader, spans, bits, 2**bits - 1)
                wanted = _balanced(reader, spans / next_top, sums.clip(0), bits)
                layer = _rescaled(layer, top, _shared(wanted, len(linear.weight)) / steps, next_top)
                assert layer.rescaling
                values = layer.rescaling.apply(layer.map.apply(values) + layer.bias)
                units, top = steps / layer.rescaling.factors, next_top
            layers.append(layer)
        return IntegerNetwork(network, self.arithmetic, conversion, tuple(layers), steps, chain.ending)

    def _conversion(self, chain: ReluChain) -> tuple[Conversion, Floats, Floats]:
        """And for each value that the first layer reads, what one unit is worth and what 0 stands for."""
        first, gains = chain.maps[0], chain.gains
        # The positions of a channel share their weights, and so their units.
        channels = first.weight.shape[1]
        lower, upper = (
            -_shared(-self.lower[chain.order], channels),
            _shared(self.upper[chain.order], channels),
        )
        spans = _shared(np.abs(gains) * (upper - lower), channels)
        top = _top_for(first, spans, BITS[self.arithmetic], LARGEST_INPUT)
        scales = as_float32(gains * top / np.where(spans > 0, spans, np.inf))
        origins = as_float32(np.where(gains < 0, upper, lower))
        # An integer is rounded down, so on average it stands for half a unit more.
        zeros = gains * origins + chain.offsets + spans / top / 2 * (gains != 0)
        return Conversion(chain.order, origins, scales, top), spans / top, zeros


def _shared(values: Floats, channels: int) -> Floats:
    """Each value raised to the largest of its channel."""
    return values.reshape(channels, -1).max(axis=1).repeat(len(values) // channels)


def _per_unit(linear: Dense | Convolution, units: Floats) -> Dense | Convolution:
    """The map on values that are counted in these units."""
    shape = linear.weight.shape
    factors = units.reshape(shape[1], -1)[:, 0].reshape(-1, *[1] * (len(shape) - 2))
    return replace(linear, weight=linear.weight * factors, radius=None)


def _rows(linear: Dense | Convolution) -> Floats:
    return linear.weight.reshape(len(linear.weight), -1)


def _heavier_side(rows: Floats) -> Floats:
    return np.maximum(rows.clip(0).sum(axis=1), (-rows).clip(0).sum(axis=1))


def _top_for(reader: Dense | Convolution, spans: Floats, bits: int, largest: int) -> int:
    """The largest value for a layer to read. Where 32 bits are too few, values and weights share them."""
    rows = _rows(_per_unit(reader, spans))
    largest_weights = _heavier_side(rows) / np.maximum(np.abs(rows).max(axis=1), FACTOR_RANGE[0])
    room = _FILL * LARGEST_SUM / 2 / max(largest_weights.max(), 1)
    return int(min(largest, max(room / 2 ** (bits - 1), np.sqrt(room))))


def _balanced(reader: Dense | Convolution, finest: Floats, values: Floats, bits: int) -> Floats:
    """Units for what a layer reads. A value with small weights gets coarser ones, so that those get finer."""
    if not isinstance(reader, Dense):
        return finest
    sizes = np.abs(reader.weight * finest)
    sizes = sizes / np.maximum(sizes.max(axis=1, keepdims=True), FACTOR_RANGE[0])
    weights = (2 ** (bits - 1) - 1) * np.sqrt(np.square(sizes).mean(axis=0) * (values > 0).mean(axis=0))
    with np.errstate(all="ignore"):
        even = np.sqrt(_BALANCE * values.std(axis=0) / finest / weights)
        return finest * np.fmax(np.fmin(even, np.minimum(1 / sizes.max(axis=0), 16)), 1)


def _rounded(
    linear: Dense | Convolution, bias: Floats, means: Floats, values: Floats, top: int, bits: int
) -> tuple[IntegerLayer, Floats]:
    """A layer whose sums have these means on these values, and what a unit of each sum is worth."""
    rows, largest = _rows(linear), 2 ** (bits - 1) - 1
    positions, room = len(bias) // len(rows), _FILL * LARGEST_SUM - top * rows.shape[1] / 2
    for_sums = (top * _heavier_side(rows) + _shared(np.abs(bias), len(rows))[::positions]) / room
    steps = as_float32(np.maximum(np.abs(rows).max(axis=1) / largest, for_sums).clip(2 * FACTOR_RANGE[0]))
    scaled = replace(linear, weight=(linear.weight.T / steps).T)
    whole, steps = replace(linear, weight=whole_weights(scaled, values, largest)), steps.repeat(positions)
    missed = (means - bias) / steps - whole.apply(values.mean(axis=0)[None])[0]
    missed = missed.reshape(len(rows), -1).mean(axis=1).repeat(positions)
    return IntegerLayer(whole, np.rint(bias / steps + missed)), steps


def _rescaled(layer: IntegerLayer, top: int, units: Floats, next_top: int) -> IntegerLayer:
    """The layer with activations that count its sums in about these units, and in no finer ones."""
    highest = _shared(layer.reach(top)[1] + layer.bias, len(layer.map.weight)).clip(1)
    factors = 1 / units.clip(1, 2.0**24)
    largest = np.floor(_FILL * LARGEST_SUM / (highest + 1 / factors)).clip(1, LARGEST_MULTIPLIER)
    shifts = np.ceil(np.log2((largest + 1) / factors) - 1).clip(0, LARGEST_SHIFT).astype(np.int64)
    rescaling = Rescaling(np.floor(np.ldexp(factors, shifts)).clip(1, largest), shifts, next_top)
    halves = np.floor(0.5 / rescaling.factors)  # with these, rounding down is rounding to nearest
    return IntegerLayer(layer.map, layer.bias + halves, rescaling)
