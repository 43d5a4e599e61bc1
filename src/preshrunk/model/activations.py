"""What a layer does after its affine map. `apply` takes [batch, neurons]."""

from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.window import Window


@dataclass(frozen=True)
class Identity:
    def apply(self, values: Floats) -> Floats:
        return values


@dataclass(frozen=True)
class Relu:
    """z where z >= 0, and `leak * z` below. A leak of 0 is Relu, -1 is Abs, and any other is LeakyRelu."""

    leak: float = 0.0

    def apply(self, values: Floats) -> Floats:
        if self.leak == 0:
            return np.maximum(values, 0)
        return np.where(values >= 0, values, self.leak * values)


@dataclass(frozen=True, eq=False)
class Clip:
    """Limits for each neuron, with lower <= upper. Either may be infinite."""

    lower: Floats
    upper: Floats

    def apply(self, values: Floats) -> Floats:
        return np.clip(values, self.lower, self.upper)


@dataclass(frozen=True)
class Sigmoid:
    def apply(self, values: Floats) -> Floats:
        small = np.exp(-np.abs(values))
        return np.where(values >= 0, 1, small) / (1 + small)


@dataclass(frozen=True)
class Tanh:
    def apply(self, values: Floats) -> Floats:
        return np.tanh(values)


@dataclass(frozen=True)
class Sin:
    def apply(self, values: Floats) -> Floats:
        return np.sin(values)


@dataclass(frozen=True)
class Square:
    def apply(self, values: Floats) -> Floats:
        return np.square(values)


@dataclass(frozen=True)
class MaxPool:
    """The largest value under the window, channel by channel. The one activation that is not elementwise."""

    window: Window

    def apply(self, values: Floats) -> Floats:
        images = values.reshape(len(values), -1, self.window.input_positions)
        padded = np.pad(images, ((0, 0), (0, 0), (0, 1)), constant_values=-np.inf)
        return padded[:, :, self.window.taps].max(axis=3).reshape(len(values), -1)


Activation = Identity | Relu | Clip | Sigmoid | Tanh | Sin | Square | MaxPool
BOUNDED = Clip | Sigmoid | Tanh
"""Those that keep an output in a range."""
