"""Points of a region that a network's input type can hold."""

from collections.abc import Sequence

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.query import Box

_FEWEST_POINTS, _MOST_VALUES = 16, 2**16


def spread_over(
    network: Network, boxes: Sequence[Box], random: np.random.Generator, most: int = 512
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
