"""Convolutional students: strided convolutions and then dense layers, all with ReLU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from preshrunk.data.original import Original
from preshrunk.data.scales import own_scale, shared_scale
from preshrunk.model.activations import Relu
from preshrunk.model.errors import InputError
from preshrunk.model.image import Image
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Layer, Network, Term
from preshrunk.model.window import Window
from preshrunk.training.imitation import TransferSet

_FIRST_STRIDES = (2, 4, 8)
_FEWEST_CHANNELS, _FEWEST_FIRST_POSITIONS = 4, 36
_SHARE_OF_THE_CONVOLUTIONS = 0.9
_WIDEST_DENSE_LAYER = 128
_MOST_NEURONS = 100_000


@dataclass(frozen=True, eq=False)
class Layout:
    """The shape of a convolutional student."""

    image: Image
    windows: Sequence[Window]
    channels: Sequence[int]
    hidden: Sequence[int]

    @staticmethod
    def exactly(teacher: Original, channels: Sequence[int], hidden: Sequence[int]) -> "Layout":
        """Convolutions that each halve the image's sides, and then dense layers of the `hidden` widths."""
        if not (image := teacher.image):
            raise InputError(
                "--channels needs an original that begins with a convolution, to tell the image's shape. "
                "Give --hidden or --neurons alone."
            )
        layout = Layout(image, image.windows([2] * len(channels)), channels, hidden)
        if not channels or min(*channels, *hidden, 1) < 1 or layout.neurons > _MOST_NEURONS:
            raise InputError(
                f"a convolutional network needs 1 to {_MOST_NEURONS:,} hidden neurons, and no empty layer."
            )
        return layout

    @staticmethod
    def within(teacher: Original, neurons: int) -> "Layout | None":
        """Two convolutions and a dense layer. None for a dense teacher, or where they would be too thin."""
        if not (image := teacher.image):
            return None
        for stride in _FIRST_STRIDES:
            first, second = windows = image.windows([stride, 2])
            each = first.output_positions + 2 * second.output_positions  # the second has twice the channels
            channels = int(_SHARE_OF_THE_CONVOLUTIONS * neurons / each)
            too_coarse = stride > _FIRST_STRIDES[0] and first.output_positions < _FEWEST_FIRST_POSITIONS
            if channels >= _FEWEST_CHANNELS and not too_coarse:
                dense = min(neurons - channels * each, _WIDEST_DENSE_LAYER)
                return Layout(image, windows, (channels, 2 * channels), (dense,))
        return None

    def maps(self, teacher: Original) -> list[tuple[int, int]]:
        """For each layer, the weights of a neuron, and how many neurons or channels have their own."""
        reads = self.image.wiring[-1].size if self.image.wiring else teacher.signature.input_size
        channels = (reads // self.windows[0].input_positions, *self.channels)
        kernels = zip(pairwise(channels), self.windows, strict=True)
        dense = (channels[-1] * self.windows[-1].output_positions, *self.hidden, len(teacher.ending.squashes))
        return [*((a * math.prod(window.kernel_shape), b) for (a, b), window in kernels), *pairwise(dense)]

    @property
    def neurons(self) -> int:
        pairs = zip(self.channels, self.windows, strict=True)
        return sum(channels * window.output_positions for channels, window in pairs) + sum(self.hidden)


def convolutional_student(teacher: Original, layout: Layout, transfer: TransferSet, seed: int) -> Network:
    """An untrained network with the teacher's inputs, outputs, units and ending."""
    random, (inputs, logits) = np.random.default_rng(seed), transfer.sample()
    layers, values = list(layout.image.wiring), [inputs]
    for layer in layers:
        values.append(layer.affine(values))

    def add(linear: Convolution | Dense) -> None:
        """Each channel starts centred on the sample, and the layer has a spread of one."""
        sums = linear.apply(values[-1])
        spread = shared_scale(sums)[0]
        means = sums.reshape(len(sums), len(linear.weight), -1).mean(axis=(0, 2))
        term = Term(len(layers), replace(linear, weight=linear.weight / spread))
        layers.append(Layer((term,), -means.repeat(linear.outputs // len(means)) / spread, Relu()))
        values.append(Relu().apply(layers[-1].affine(values)))

    for channels, window in zip(layout.channels, layout.windows, strict=True):
        reads = values[-1].shape[1] // window.input_positions
        add(Convolution(random.normal(size=(channels, reads, *window.kernel_shape)), window))
    for width in layout.hidden:
        add(Dense(random.normal(size=(width, values[-1].shape[1]))))
    ending, spread, bias = teacher.ending, 0.001 * shared_scale(logits)[0], logits.mean(axis=0)
    if ending.is_squashed:
        ending, spread, bias = (
            ending.in_units_of(bias, own_scale(logits)),
            1.0,
            np.zeros(len(ending.squashes)),
        )
    last = Dense(random.normal(0, spread / math.sqrt(values[-1].shape[1]), (len(bias), values[-1].shape[1])))
    return teacher.signature.with_layers(ending.after([*layers, Layer((Term(len(layers), last),), bias)]))
