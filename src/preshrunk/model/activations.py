"""The table of activations: what a layer can do after its affine map, and every fact about each.

What cannot stand here, because it needs JAX, ONNX or a compiled kernel, matches on every entry and fails on
any other. The checker keeps rules of its own.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats
from preshrunk.model.curves import CURVES, NUMPY, Facts
from preshrunk.model.window import Window


class _Entry(ABC):
    """The facts that each entry must state. Arrays are [batch, neurons]."""

    @property
    @abstractmethod
    def slopes(self) -> tuple[float, float]:
        """The least and the greatest derivative."""

    @property
    @abstractmethod
    def is_piecewise_linear(self) -> bool: ...

    @property
    def is_approximated(self) -> bool:
        """Whether runtimes compute it with an absolute error, and not by a few rounded operations."""
        return False

    asymptotes: ClassVar[tuple[float, float] | None] = None
    """The limits that it approaches from within and never reaches, if it squashes its argument."""

    @abstractmethod
    def apply(self, values: Floats) -> Floats: ...

    @abstractmethod
    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        """The gradient by the preactivations, from that by the values."""

    def range(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Its least and greatest value between these arguments, with no care for rounding."""
        return self._extremes(lower, upper, 0.0)

    def _extremes(self, lower: Floats, upper: Floats, turn: float) -> tuple[Floats, Floats]:
        values = [self.apply(z) for z in (lower, upper, np.clip(turn, lower, upper))]
        return np.min(values, axis=0), np.max(values, axis=0)

    @property
    def steepness(self) -> float:
        """Its Lipschitz constant in the 1-norm."""
        return max(map(abs, self.slopes))

    @property
    def is_rising(self) -> bool:
        """Whether it bends each neuron's value, and never reverses their order."""
        return self.slopes[0] >= 0 and self.slopes[1] < np.inf and not isinstance(self, Identity | MaxPool)


@dataclass(frozen=True)
class Identity(_Entry):
    slopes, is_piecewise_linear = (1.0, 1.0), True

    def apply(self, values: Floats) -> Floats:
        return values

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient


@dataclass(frozen=True)
class Relu(_Entry):
    """z where z >= 0, and `leak * z` below. A leak of 0 is Relu, -1 is Abs, and any other is LeakyRelu."""

    leak: float = 0.0
    is_piecewise_linear = True

    @property
    def slopes(self) -> tuple[float, float]:
        return min(self.leak, 1.0), max(self.leak, 1.0)

    def apply(self, values: Floats) -> Floats:
        if self.leak == 0:
            return np.maximum(values, 0)
        return np.where(values >= 0, values, self.leak * values)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        passed = gradient * (preactivations > 0)
        return passed + self.leak * (gradient - passed) if self.leak else passed


@dataclass(frozen=True, eq=False)
class Clip(_Entry):
    """Limits for each neuron, with lower <= upper. Either may be infinite."""

    lower: Floats
    upper: Floats
    slopes, is_piecewise_linear = (0.0, 1.0), True

    def apply(self, values: Floats) -> Floats:
        return np.clip(values, self.lower, self.upper)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient * (preactivations == values)


@dataclass(frozen=True)
class Sigmoid(_Entry):
    slopes, is_piecewise_linear, is_approximated, asymptotes = (0.0, 0.25), False, True, (0, 1)

    def apply(self, values: Floats) -> Floats:
        small = np.exp(-np.abs(values))
        return np.where(values >= 0, 1, small) / (1 + small)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient * values * (1 - values)


@dataclass(frozen=True)
class Tanh(_Entry):
    slopes, is_piecewise_linear, is_approximated, asymptotes = (0.0, 1.0), False, True, (-1, 1)

    def apply(self, values: Floats) -> Floats:
        return np.tanh(values)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient * (1 - values * values)


@dataclass(frozen=True)
class Sin(_Entry):
    slopes, is_piecewise_linear, is_approximated = (-1.0, 1.0), False, True

    def apply(self, values: Floats) -> Floats:
        return np.sin(values)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient * np.cos(preactivations)

    def range(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        return np.full_like(lower, -1), np.ones_like(upper)


@dataclass(frozen=True)
class Square(_Entry):
    slopes, is_piecewise_linear = (-np.inf, np.inf), False

    def apply(self, values: Floats) -> Floats:
        return np.square(values)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient * 2 * preactivations


@dataclass(frozen=True)
class Curve(_Entry):
    """A smooth function or a step, by its name in `model/curves.py`. Where it is undefined it gives NaN."""

    name: str
    is_piecewise_linear = False

    @property
    def facts(self) -> Facts:
        return CURVES[self.name]

    @property
    def slopes(self) -> tuple[float, float]:
        return self.facts.slopes

    @property
    def is_approximated(self) -> bool:
        return self.facts.is_approximated

    @np.errstate(all="ignore")
    def apply(self, values: Floats) -> Floats:
        return self.facts.function(values, NUMPY)

    @np.errstate(all="ignore")
    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        return gradient * self.facts.derivative(preactivations, values)

    @np.errstate(all="ignore")
    def range(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """This one is rigorous. It is infinite where the function is not defined throughout."""
        ends = self._extremes(lower, upper, self.facts.turn)
        return _widened(*ends, self.facts.is_defined(lower, upper), self._noise(lower, upper))

    @np.errstate(all="ignore")
    def slope_range(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Rigorous limits on its difference quotients. They are infinite across a jump or a pole."""
        if self.facts.to_jump:
            return np.zeros_like(lower), np.where(self.apply(lower) == self.apply(upper), 0, np.inf)
        bends = (np.pi * np.rint(lower / np.pi),) if self.name == "tan" else self.facts.bends
        places = (lower, upper, *(np.clip(bend, lower, upper) for bend in bends))
        slopes = [self.facts.derivative(z, self.apply(z)) for z in places]
        is_defined, noise = self.facts.is_defined(lower, upper), self._noise(lower, upper)
        least, most = _widened(np.min(slopes, axis=0), np.max(slopes, axis=0), is_defined, noise)
        return np.fmax(least, self.slopes[0]), np.fmin(most, self.slopes[1])

    def _noise(self, lower: Floats, upper: Floats) -> Floats | None:
        """What the error of its evaluation is in proportion to, beside its value."""
        if not self.facts.roundings:
            return None
        return self.is_approximated * (1 + np.maximum(np.abs(lower), np.abs(upper)))


def _widened(
    least: Floats, most: Floats, is_defined: np.ndarray, noise: Floats | None
) -> tuple[Floats, Floats]:
    if noise is not None:
        least = least - 64 * UNIT_ROUNDOFF * (np.abs(least) + noise) - 1e-300
        most = most + 64 * UNIT_ROUNDOFF * (np.abs(most) + noise) + 1e-300
    return np.where(is_defined, least, -np.inf), np.where(is_defined, most, np.inf)


@dataclass(frozen=True)
class MaxPool(_Entry):
    """The largest value under the window, channel by channel. The one activation that is not elementwise."""

    window: Window
    slopes, is_piecewise_linear = (0.0, 1.0), True

    @property
    def steepness(self) -> float:
        """How many windows overlap at most."""
        return float(np.bincount(self.window.taps[self.window.taps >= 0]).max())

    def apply(self, values: Floats) -> Floats:
        return self._under_windows(values).max(axis=2).reshape(len(values), -1)

    def backward(self, preactivations: Floats, values: Floats, gradient: Floats) -> Floats:
        window, seen = self.window, self._under_windows(preactivations)
        winners = window.taps[np.arange(window.output_positions), seen.argmax(axis=2)]
        where = winners + np.arange(len(seen))[:, None] * window.input_positions
        total = np.bincount(where.ravel(), gradient.ravel(), preactivations.size)
        return total.reshape(preactivations.shape).astype(gradient.dtype)

    def _under_windows(self, values: Floats) -> Floats:
        """[image, window, tap]. Tap -1 reads the padding."""
        images = values.reshape(-1, self.window.input_positions)
        return np.pad(images, ((0, 0), (0, 1)), constant_values=-np.inf)[:, self.window.taps]


Activation = Identity | Relu | Clip | Sigmoid | Tanh | Sin | Square | Curve | MaxPool
BOUNDED = Clip | Sigmoid | Tanh
"""Those that keep an output in a range."""
