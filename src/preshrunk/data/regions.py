"""The regions that analyses cover: boxes, or balls around real inputs. And points to try in them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.data.original import work_of
from preshrunk.data.sampling import uniform
from preshrunk.formats.black_box import BlackBox
from preshrunk.model.arrays import Floats, sum_error
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Signature
from preshrunk.model.properties import ball
from preshrunk.model.query import Box

_FEWEST_PIXELS = 64
_BRIGHTEST = 255
_UNDERFLOW = 1e-200
_FEWEST_POINTS, _MOST_VALUES = 16, 2**16
_FEWEST_SAMPLES, _MOST_SAMPLES = 2**5, 2**15
_COST_OF_DRAWING = 4  # an input value, against computing a hidden one
_MOST_SAMPLED_VALUES, _MOST_WORK = 2**23, 2**31


@dataclass(frozen=True, eq=False)
class ValidRange:
    """Limits for all inputs, or for each. They may be infinite."""

    lower: Floats | float
    upper: Floats | float
    origin: str = "as given"

    @staticmethod
    def of(inputs: Floats) -> "ValidRange":
        """The pixel range where the inputs are plainly 8-bit images, and else no limits.

        The inputs' own least and greatest values would be a guess, and a proof would then cover too little.
        """
        if inputs.shape[1] >= _FEWEST_PIXELS and inputs.min() >= 0:
            for top in (1, _BRIGHTEST):
                levels = inputs * (_BRIGHTEST / top)
                if top / 2 < inputs.max() <= top and np.abs(levels - levels.round()).max() < 1e-3:
                    return ValidRange(0.0, float(top), "because the inputs are 8-bit images")
        return ValidRange(-math.inf, math.inf, "because no range is given")

    def require(self, inputs: Floats) -> "ValidRange":
        """This range, with room for inputs that only their rounding to float32 has taken out of it."""
        with np.errstate(over="ignore"):
            lower, upper = (np.asarray(limit, np.float32) for limit in (self.lower, self.upper))
        outside = (inputs < np.minimum(self.lower, lower)) | (inputs > np.maximum(self.upper, upper))
        if outside.any():
            row, column = np.argwhere(outside)[0]
            raise InputError(
                f"value {column} of input {row} is {inputs[row, column]:g}, outside the valid range. "
                "Are the inputs scaled as the network takes them?"
            )
        if ((inputs >= self.lower) & (inputs <= self.upper)).all():
            return self
        least, most = inputs.min(axis=0), inputs.max(axis=0)
        return ValidRange(np.minimum(self.lower, least), np.maximum(self.upper, most), self.origin)

    def around(self, point: Floats, epsilon: float) -> Box:
        return ball(point, epsilon, (self.lower, self.upper))

    def outer(self, point: Floats, epsilon: float) -> tuple[Floats, Floats]:
        """Corners of a box that holds `around(point, epsilon)`, without the cost of its exact decimals."""

        def rounding(size: Floats | float) -> Floats:
            return sum_error(2) * np.abs(size) + _UNDERFLOW

        reach = epsilon + rounding(np.abs(point) + epsilon)
        floor, ceiling = self.lower - rounding(self.lower), self.upper + rounding(self.upper)
        return np.maximum(point - reach, floor), np.minimum(point + reach, ceiling)

    @property
    def limits(self) -> list[float] | list[list[float]]:
        """[lower, upper], each one number if it is the same for all inputs."""
        if np.all(self.lower == np.min(self.lower)) and np.all(self.upper == np.max(self.upper)):
            return [float(np.min(self.lower)), float(np.max(self.upper))]
        return np.array(np.broadcast_arrays(self.lower, self.upper)).tolist()

    def __str__(self) -> str:
        lower, upper = self.limits
        if isinstance(lower, list):
            return f"limited one by one, {self.origin}"
        limits = (
            "not limited" if (lower, upper) == (-math.inf, math.inf) else f"kept from {lower:g} to {upper:g}"
        )
        return f"{limits}, {self.origin}"


@dataclass(frozen=True, eq=False)
class Balls:
    """The valid inputs within `epsilon` of any of the centres. Each exact box is made when it is needed."""

    centres: Floats
    epsilon: float
    valid: ValidRange

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, index: int) -> Box:
        return self.valid.around(self.centres[index], self.epsilon)

    def __iter__(self) -> Iterator[Box]:
        return (self[index] for index in range(len(self)))

    @property
    def hull(self) -> Box:
        """One box that holds them all."""
        least, most = (self.valid.around(f(self.centres, axis=0), self.epsilon) for f in (np.min, np.max))
        return Box(least.lower, most.upper)

    def sample(self, random: np.random.Generator, count: int) -> Floats:
        """Draws as many points from each ball, uniform within it."""
        centres = self.centres[random.integers(len(self), size=count)]
        lower = np.maximum(centres - self.epsilon, self.valid.lower)
        return random.uniform(lower, np.minimum(centres + self.epsilon, self.valid.upper))


Region = Sequence[Box] | Balls


def affordable_points(network: Network | BlackBox) -> int:
    """How many inputs take about a tenth of a second to draw and evaluate."""
    hidden = sum(len(layer.bias) for layer in network.layers) if isinstance(network, Network) else 0
    values = _COST_OF_DRAWING * network.input_size + hidden
    count = min(_MOST_SAMPLES, _MOST_SAMPLED_VALUES // values, _MOST_WORK // work_of(network))
    return max(count, _FEWEST_SAMPLES)


def samples_of(
    network: Network | BlackBox, region: Region, random: np.random.Generator, most: int = _MOST_SAMPLES
) -> Floats:
    """Uniform points."""
    draw = region.sample if isinstance(region, Balls) else uniform(region)
    return draw(random, min(affordable_points(network), most))


def spread_over(
    network: Signature, boxes: Sequence[Box], random: np.random.Generator, most: int = 512
) -> Floats:
    """Points of every box, many of them on faces and corners."""
    count = max(min(most, _MOST_VALUES // network.input_size), _FEWEST_POINTS, len(boxes))
    lower, upper = np.array([box.outer for box in boxes])[np.arange(count) % len(boxes)].swapaxes(0, 1)
    where = random.uniform(-0.5, 1.5, lower.shape).clip(0, 1)
    return storable(lower * (1 - where) + upper * where, lower, upper, network.dtype)


def storable(points: Floats, lower: Floats, upper: Floats, dtype: str) -> Floats:
    """The nearest values of that type within the bounds. Where there is none, the value stays a float64."""
    with np.errstate(over="ignore"):
        stored = points.astype(dtype)
    inward = np.where(stored < lower, np.inf, -np.inf).astype(dtype)
    stored = np.where((stored < lower) | (stored > upper), np.nextafter(stored, inward), stored)
    return stored.astype(np.float64).clip(lower, upper)
