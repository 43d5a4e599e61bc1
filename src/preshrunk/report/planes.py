"""Choosing a plane through the inputs on which there is something to see."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from preshrunk.data.costs import affordable_probes
from preshrunk.data.original import Original
from preshrunk.formats.runnable import model_of, run_on
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.query import Box
from preshrunk.model.signals import Signal, Signals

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
    caption: str = ""

    def points(self, pixels: int) -> Floats:
        """The centres of a square grid's pixels, row by row."""
        centres = (np.arange(pixels) + 0.5) / pixels
        a, b = np.meshgrid(*(low + centres * (high - low) for low, high in self.limits))
        return self.origin + np.column_stack(self._steps(a.ravel(), b.ravel())) @ self.directions

    def _steps(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return a, b

    def cuts(self, boxes: Iterable[Box]) -> Iterator[Floats]:
        """The limits of each box that takes up some of the view, but not all. Only an AxisPlane has any."""
        yield from ()


class AxisPlane(Plane):
    """Two inputs vary, and the others are fixed."""

    @staticmethod
    def through(
        point: Floats, axes: Sequence[int], limits: Floats, signals: Sequence[Signal] = ()
    ) -> "AxisPlane":
        signals = signals or Signals.numbered(len(point), 0).inputs
        directions = (np.arange(len(point)) == np.array(axes)[:, None]).astype(float)
        fixed = ", ".join(
            signals[i].reading(float(f"{value:.4g}")) for i, value in enumerate(point) if i not in axes
        )
        caption = f"The other inputs are fixed at {fixed}." if 2 < len(point) <= _MOST_INPUTS_FOR_AXES else ""
        origin = np.where(directions.any(axis=0), 0, point)
        return AxisPlane(
            origin, directions, limits, (signals[axes[0]].label, signals[axes[1]].label), caption
        )

    def cuts(self, boxes: Iterable[Box]) -> Iterator[Floats]:
        axes, fixed = self.directions.argmax(axis=1), ~self.directions.any(axis=0)
        for lower, upper in (box.outer for box in dict.fromkeys(boxes)):
            cut = np.column_stack([lower[axes], upper[axes]]).clip(self.limits[:, :1], self.limits[:, 1:])
            is_met = ((lower <= self.origin) & (self.origin <= upper))[fixed].all()
            if is_met and np.ptp(cut, axis=1).all() and (cut != self.limits).any():
                yield cut


class PolarPlane(Plane):
    """A plane whose directions are those of a distance and of a bearing in radians."""

    def _steps(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return np.hypot(a, b), np.arctan2(b, a)


def liveliest_plane(
    original: Original, inputs: Floats, decision: Decision | None, signals: Sequence[Signal] = ()
) -> Plane:
    """The one on which the original's decisions or outputs vary most. The small network has no say."""

    def variety(plane: Plane) -> float:
        outputs = run_on(model_of(original.source), plane.points(_TRIAL_PIXELS))
        if decision is None:
            return float(outputs.std(axis=0).mean())
        return float(
            np.sqrt(np.bincount(decision.choices(outputs).ravel())).sum()
        )  # the roots favour rare decisions

    free = np.flatnonzero(np.ptp(inputs, axis=0))
    planes = (
        _along_axes(inputs, free, signals)
        if 2 <= len(free) <= _MOST_INPUTS_FOR_AXES
        else _through_inputs(inputs)
    )
    tries = affordable_probes(original, _PLANES_TRIED * _TRIAL_PIXELS**2) // _TRIAL_PIXELS**2
    plane = max(islice(planes, tries), key=variety) if tries > 1 else next(planes)
    why = "Of the planes tried, the original varies most on this one." if len(free) > 2 and tries > 1 else ""
    return replace(plane, caption=f"{plane.caption} {why}".strip())


def _along_axes(inputs: Floats, free: np.ndarray, signals: Sequence[Signal]) -> Iterator[Plane]:
    limits = np.column_stack([inputs.min(axis=0), inputs.max(axis=0)])
    for point in inputs:
        for pair in map(list, combinations(free, 2)):
            yield AxisPlane.through(point, pair, limits[pair], signals)


def _through_inputs(inputs: Floats) -> Iterator[Plane]:
    for first in range(len(inputs)):
        a, b, c = inputs.take(range(first, first + 3), axis=0, mode="wrap")
        caption = "The plane goes through three inputs A, B and C, at (0, 0), (1, 0) and (0, 1)."
        yield Plane(a, np.array([b - a, c - a]), np.array([[-0.2, 1.2]] * 2), ("A to B", "A to C"), caption)
