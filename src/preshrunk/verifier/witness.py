"""Decide whether a point that looks unsafe is a counterexample."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from preshrunk.model.arithmetic import FLOAT32_ROUNDOFF
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.query import And, Box, Case, Constraint, at_inputs, conjuncts, constraints_of
from preshrunk.verifier.bounds import exact
from preshrunk.verifier.bounds.propagation import OPEN, REFUTED
from preshrunk.verifier.circuits.lowering import LoweredNetwork
from preshrunk.verifier.circuits.workspace import Workspace, new_workspace
from preshrunk.verifier.forms import Forms
from preshrunk.verifier.obligation import Obligation

Replay = Callable[[Floats], bool]

_PROJECTIONS = 30


@dataclass(frozen=True)
class Witness:
    """A point that the network's input type can hold, and what is known of it."""

    case: Case
    inputs: Floats
    is_in_region: bool  # if not, `over_reals` is about the real point that it stands for
    over_reals: bool  # proved to violate the property
    at_runtime: bool  # violates it when the user's file is run
    is_counterexample: bool


@dataclass(frozen=True)
class RealPoint:
    """A real point in a box. Each pinned input that had to move has the very number that the box gives it."""

    inputs: Floats
    moved_pins: list[int]
    box: Box

    @property
    def ends(self) -> Floats:
        """Two corners that have it between them."""
        ends = np.array([self.inputs, self.inputs])
        ends[:, self.moved_pins] = [end[self.moved_pins] for end in self.box.outer]
        return ends

    def as_stated(self) -> tuple[Fraction, ...]:
        return _as_stated(self.inputs, self.moved_pins, self.box)


@dataclass(frozen=True)
class Examiner:
    network: Network
    forms: Forms
    replay: Replay | None
    replay_suffices: bool

    @property
    def lowered(self) -> LoweredNetwork:
        return self.forms.circuit

    def examine(self, obligation: Obligation, point: Floats, work: Workspace) -> Witness:
        return self.witness(obligation.case, point, lambda real: self._violates(obligation, real, work))

    def witness(self, case: Case, point: Floats, violates: Callable[[RealPoint], bool]) -> Witness:
        """`violates` says whether a point is proved to be unsafe over the reals."""
        box = case.box
        inputs, moved_pins, inside = self._representable(point, box)
        real = RealPoint(
            inputs if inside else np.fmin(np.fmax(point, box.outer[0]), box.outer[1]), moved_pins, box
        )
        is_real = inside or box.contains(real.as_stated())
        over_reals = is_real and not self.replay_suffices and violates(real)
        at_runtime = inside and (over_reals if self.replay is None else self.replay(inputs))
        is_counterexample = at_runtime and (over_reals or self.replay_suffices)
        return Witness(case, inputs, inside, over_reals, at_runtime, is_counterexample)

    def within_region(self, case: Case, point: Floats) -> Floats | None:
        """A value of the input type near the point that meets the conditions on inputs, if one is found."""
        on_inputs = [p for p in conjuncts(case.unsafe) if not any(c.outputs for c in constraints_of(p))]
        planes = [part for part in on_inputs if isinstance(part, Constraint)]
        for _ in range(_PROJECTIONS):
            point, moved_pins, inside = self._representable(point, case.box)
            exactly = _as_stated(point, moved_pins, case.box) if on_inputs else ()
            if inside and And(tuple(on_inputs)).holds(exactly, ()):
                return point
            for plane in planes:
                _project(point, plane)
        return None

    def _representable(self, point: Floats, box: Box) -> tuple[Floats, list[int], bool]:
        """The nearest value of the input type, the pinned inputs that had to move, and whether it is in."""
        (lower, upper), parts, first = box.outer, [], 0
        moved_pins, inside = [], True
        for tensor in self.network.inputs:
            span = slice(first, first + tensor.size)
            largest = float(np.finfo(tensor.dtype).max)
            finite = np.fmin(np.fmax(point[span], lower[span]), upper[span])
            values = finite.clip(-largest, largest).astype(tensor.dtype)
            # Strictly inside the float64 box is inside the exact one. Only the rest needs exact comparisons.
            for offset in np.flatnonzero((values <= lower[span]) | (values >= upper[span])).tolist():
                index, value = first + offset, values[offset]
                side = _side(box, index, float(value))
                if side and box.lower[index] == box.upper[index]:
                    moved_pins.append(index)
                elif side:
                    with np.errstate(all="ignore"):
                        values[offset] = np.nextafter(value, value.dtype.type(-side * largest))
                    inside &= not _side(box, index, float(values[offset]))
            parts.append(values.astype(np.float64))
            first += tensor.size
        return np.concatenate(parts), moved_pins, inside

    def _violates(self, obligation: Obligation, real: RealPoint, work: Workspace) -> bool:
        ends = real.ends
        if (is_unsafe := _by_bounds(obligation, ends, work)) is not None:
            return is_unsafe
        corner = real.as_stated()
        point = Case(Box(corner, corner), at_inputs(obligation.case.unsafe, corner))
        if point.unsafe != obligation.case.unsafe:
            rest = Obligation(self.lowered, point)
            if _by_bounds(rest, ends, new_workspace(len(rest.circuit.variables), work.stop)):
                return True
        return bool(exact.may_hold(self.lowered, point.box, point.unsafe, work.stop))


def _as_stated(inputs: Floats, moved_pins: list[int], box: Box) -> tuple[Fraction, ...]:
    exactly = list(map(Fraction, inputs.tolist()))
    for index in moved_pins:
        exactly[index] = box.lower[index]
    return tuple(exactly)


def _project(point: Floats, plane: Constraint) -> None:
    """Move the point to the plane's inner side, with room for its rounding to float32."""
    places, normal = [index for index, _ in plane.inputs], np.array([float(c) for _, c in plane.inputs])
    if places and (excess := normal @ point[places] - float(plane.bound)) >= 0:
        excess += 2 * FLOAT32_ROUNDOFF * np.abs(normal) @ np.abs(point[places])
        point[places] -= excess * normal / (normal @ normal)


def _by_bounds(obligation: Obligation, ends: Floats, work: Workspace) -> bool | None:
    """Whether the point between these corners is unsafe, or None where rounding hides that."""
    status, conditions = obligation.bound_at(ends, work)
    if status == REFUTED:
        return False
    is_certain = status == OPEN and not np.bincount(conditions["group"], ~(conditions["upper"] < 0)).all()
    return True if is_certain else None


def _side(box: Box, index: int, value: float) -> int:
    """-1 below the box, +1 above it, and 0 inside."""
    exactly = Fraction(value)
    if exactly < box.lower[index] or (index in box.open_lower and exactly == box.lower[index]):
        return -1
    return int(exactly > box.upper[index] or (index in box.open_upper and exactly == box.upper[index]))
