"""Convolutional students: strided convolutions and then dense layers, all with ReLU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.model.activations import Identity, Relu
from preshrunk.model.ending import Ending
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Term
from preshrunk.model.window import Window
from preshrunk.training.imitation import TransferSet
from preshrunk.training.scales import own_scale, shared_scale

_FEWEST_POSITIONS = 16
_FIRST_STRIDES = (2, 4, 8)
_FEWEST_CHANNELS, _FEWEST_FIRST_POSITIONS = 4, 36
_SHARE_OF_THE_CONVOLUTIONS = 0.9
_WIDEST_DENSE_LAYER = 128
_MOST_NEURONS = 100_000


@dataclass(frozen=True, eq=False)
class Image:
    """What a teacher's first convolution reads."""

    shape: tuple[int, ...]
    wiring: tuple[Layer, ...]
    """The teacher's layers that only reorder, pad or scale its input on the way there."""

    @staticmethod
    def of(teacher: Network) -> "Image | None":
        """None unless the teacher begins with a convolution."""
        for index, layer in enumerate(teacher.layers):
            match layer.terms:
                case [Term(source, Convolution(window=window))] if source == index:
                    image = Image(window.input_shape, teacher.layers[:index])
                    return image if window.input_positions >= _FEWEST_POSITIONS else None
                case [Term(map=Sparse())] if layer.activation == Identity():
                    continue
            break
        return None

    def windows(self, strides: Sequence[int]) -> list[Window]:
        """Of successive convolutions. Each overlaps its neighbour by half, so it needs no pooling."""
        windows, shape = [], self.shape
        for stride in strides:
            steps = [min(stride, length) for length in shape]
            pads = [
                step + -length % step if step > 1 else 0 for step, length in zip(steps, shape, strict=True)
            ]
            window = Window(
                input_shape=shape,
                kernel_shape=tuple(2 * step if step > 1 else 1 for step in steps),
                strides=tuple(steps),
                dilations=(1,) * len(shape),
                pads_before=tuple(pad // 2 for pad in pads),
                pads_after=tuple(pad - pad // 2 for pad in pads),
            )
            windows.append(window)
            shape = window.output_shape
        return windows


@dataclass(frozen=True, eq=False)
class Layout:
    """The shape of a convolutional student."""

    image: Image
    windows: Sequence[Window]
    channels: Sequence[int]
    hidden: Sequence[int]

    @staticmethod
    def exactly(teacher: Network, channels: Sequence[int], hidden: Sequence[int]) -> "Layout":
        """Convolutions that each halve the image's sides, and then dense layers of the `hidden` widths."""
        if not (image := Image.of(teacher)):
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
    def within(teacher: Network, neurons: int) -> "Layout | None":
        """Two convolutions and a dense layer. None for a dense teacher, or where they would be too thin."""
        if not (image := Image.of(teacher)):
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

    @property
    def neurons(self) -> int:
        pairs = zip(self.channels, self.windows, strict=True)
        return sum(channels * window.output_positions for channels, window in pairs) + sum(self.hidden)


def convolutional_student(teacher: Network, layout: Layout, transfer: TransferSet, seed: int) -> Network:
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
    ending, spread, bias = Ending.of(teacher), 0.001 * shared_scale(logits)[0], logits.mean(axis=0)
    if ending.is_squashed:
        ending, spread, bias = (
            ending.in_units_of(bias, own_scale(logits)),
            1.0,
            np.zeros(len(ending.squashes)),
        )
    last = Dense(random.normal(0, spread / math.sqrt(values[-1].shape[1]), (len(bias), values[-1].shape[1])))
    return replace(teacher, layers=ending.after([*layers, Layer((Term(len(layers), last),), bias)]))
