"""Choosing a plane through the inputs on which there is something to see."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.report.tables import numbers

_MOST_INPUTS_FOR_AXES = 16
_PLANES_TRIED = 60
_TRIAL_PIXELS = 12


@dataclass(frozen=True, eq=False)
class Plane:
    """The points origin + a * directions[0] + b * directions[1], for a and b within `limits`."""

    origin: Floats
    directions: Floats
    limits: Floats
    """[[least a, most a], [least b, most b]]"""
    labels: tuple[str, str]
    caption: str

    def points(self, pixels: int) -> Floats:
        """The centres of a square grid's pixels, row by row."""
        centres = (np.arange(pixels) + 0.5) / pixels
        a, b = np.meshgrid(*(low + centres * (high - low) for low, high in self.limits))
        return self.origin + np.column_stack(self._steps(a.ravel(), b.ravel())) @ self.directions

    def _steps(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return a, b


class PolarPlane(Plane):
    """Its directions are those of a distance and of a bearing in radians."""

    def _steps(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return np.hypot(a, b), np.arctan2(b, a)


def liveliest_plane(original: Network, inputs: Floats, decision: Decision | None) -> Plane:
    """The one on which the original's decisions or outputs vary most. The small network has no say."""

    def variety(plane: Plane) -> float:
        outputs = original(plane.points(_TRIAL_PIXELS))
        if decision is None:
            return float(outputs.std(axis=0).mean())
        return float(np.sqrt(np.bincount(decision.of(outputs))).sum())

    free = np.flatnonzero(np.ptp(inputs, axis=0))
    planes = _along_axes(inputs, free) if 2 <= len(free) <= _MOST_INPUTS_FOR_AXES else _through_inputs(inputs)
    return max(islice(planes, _PLANES_TRIED), key=variety)


def _along_axes(inputs: Floats, free: np.ndarray) -> Iterator[Plane]:
    size = inputs.shape[1]
    limits = np.column_stack([inputs.min(axis=0), inputs.max(axis=0)])
    for point in inputs:
        for pair in map(list, combinations(free, 2)):
            directions = (np.arange(size) == np.array(pair)[:, None]).astype(float)
            caption = f"The plane through {numbers(point.round(4).tolist())}." if size > 2 else ""
            origin = point * (1 - directions.sum(axis=0))
            yield Plane(origin, directions, limits[pair], (f"X_{pair[0]}", f"X_{pair[1]}"), caption)


def _through_inputs(inputs: Floats) -> Iterator[Plane]:
    for first in range(len(inputs)):
        a, b, c = inputs.take(range(first, first + 3), axis=0, mode="wrap")
        caption = "The plane through three inputs A, B and C, at (0, 0), (1, 0) and (0, 1)."
        yield Plane(a, np.array([b - a, c - a]), np.array([[-0.2, 1.2]] * 2), ("A to B", "A to C"), caption)
