"""Star sets, and their union as the output set of a network."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.readable import Readable

_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Star:
    """The outputs `centre + generators @ x`, for the inputs x in `box` with `constraints @ x <= limits`.

    `box` and `bounds` are [2, size], the lower ends first. The bounds are proved, and the rest is rounded.
    """

    centre: Floats
    generators: Floats
    constraints: Floats
    limits: Floats
    box: Floats
    bounds: Floats

    def preimage(self, outputs: ArrayLike, tolerance: float = _TOLERANCE) -> Floats | None:
        """An input of this star that gives each of these outputs to within the tolerance, if there is one."""
        from scipy.optimize import linprog

        gap = _point(outputs, len(self.centre)) - self.centre
        found = linprog(
            np.zeros(self.box.shape[1]),
            np.vstack([self.constraints, self.generators, -self.generators]),
            np.concatenate([self.limits, tolerance + gap, tolerance - gap]),
            bounds=self.box.T,
        )
        return found.x if found.success else None


@dataclass(frozen=True, eq=False)
class OutputSet(Readable):
    """All that a network gives on a domain, before any Softmax: a star for each affine part."""

    stars: tuple[Star, ...] = field(repr=False)

    @cached_property
    def _star_bounds(self) -> Floats:
        return np.stack([star.bounds for star in self.stars], axis=1)

    @property
    def bounds(self) -> Floats:
        """The least and the greatest of each output, as [2, outputs]. Proved, and tight up to rounding."""
        return np.array([self._star_bounds[0].min(axis=0), self._star_bounds[1].max(axis=0)])

    def preimage(self, outputs: ArrayLike, tolerance: float = _TOLERANCE) -> Floats | None:
        """An input that gives each of these outputs to within the tolerance, if there is one."""
        lower, upper = self._star_bounds
        point = _point(outputs, lower.shape[1])
        near = np.flatnonzero(((lower - tolerance <= point) & (point <= upper + tolerance)).all(axis=1))
        found = (self.stars[index].preimage(point, tolerance) for index in near)
        return next((inputs for inputs in found if inputs is not None), None)

    def __contains__(self, outputs: ArrayLike) -> bool:
        return self.preimage(outputs) is not None

    @property
    def summary(self) -> str:
        return f"{len(self.stars):,} stars"


def _point(outputs: ArrayLike, size: int) -> Floats:
    point = np.asarray(outputs, np.float64).ravel()
    if len(point) != size or not np.isfinite(point).all():
        raise InputError(f"a point of this set is {size} finite numbers.")
    return point
