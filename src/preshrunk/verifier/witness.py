"""Decide whether a point that looks unsafe is a counterexample."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.query import Box, Case, at_inputs
from preshrunk.verifier.circuits import exact
from preshrunk.verifier.circuits.bounds import OPEN, REFUTED
from preshrunk.verifier.circuits.lowering import LoweredNetwork
from preshrunk.verifier.circuits.workspace import Workspace, new_workspace
from preshrunk.verifier.problem import Problem

Replay = Callable[[Floats], bool]


@dataclass(frozen=True)
class Candidate:
    """A point that the network's input type can hold, and what is known of it."""

    inputs: Floats
    moved_pins: tuple[int, ...]  # inputs that the property pins to a number that the type cannot hold
    over_reals: bool  # proved to violate the property
    at_runtime: bool  # violates it when the user's file is run
    is_counterexample: bool


@dataclass(frozen=True)
class Examiner:
    network: Network
    lowered: LoweredNetwork
    replay: Replay | None
    replay_suffices: bool

    def examine(self, problem: Problem, point: Floats, work: Workspace) -> Candidate:
        inputs, moved_pins, inside = self._representable(point, problem.case.box)
        over_reals = inside and not self.replay_suffices and self._violates(problem, inputs, work)
        at_runtime = over_reals if self.replay is None else inside and self.replay(inputs)
        return Candidate(
            inputs, moved_pins, over_reals, at_runtime, at_runtime and (over_reals or self.replay_suffices)
        )

    def _representable(self, point: Floats, box: Box) -> tuple[Floats, tuple[int, ...], bool]:
        (lower, upper), parts, first = box.outer, [], 0
        moved_pins, inside = [], True
        for tensor in self.network.inputs:
            span = slice(first, first + tensor.size)
            largest = float(np.finfo(tensor.dtype).max)
            values = np.clip(np.clip(point[span], lower[span], upper[span]), -largest, largest).astype(
                tensor.dtype
            )
            # Strictly inside the float64 box is inside the exact one. Only the rest needs exact comparisons.
            for offset in np.flatnonzero((values <= lower[span]) | (values >= upper[span])).tolist():
                index, value = first + offset, values[offset]
                side = _side(box, index, float(value))
                if side and box.lower[index] == box.upper[index]:
                    moved_pins.append(index)
                elif side:
                    values[offset] = np.nextafter(value, value.dtype.type(-side * largest))
                    inside &= not _side(box, index, float(values[offset]))
            parts.append(values.astype(np.float64))
            first += tensor.size
        return np.concatenate(parts), tuple(moved_pins), inside

    def _violates(self, problem: Problem, inputs: Floats, work: Workspace) -> bool:
        if (is_unsafe := _by_bounds(problem, inputs, work)) is not None:
            return is_unsafe
        corner = tuple(map(Fraction, inputs.tolist()))
        point = Case(Box(corner, corner), at_inputs(problem.case.unsafe, corner))
        if point.unsafe != problem.case.unsafe:
            rest = Problem(self.lowered, point)
            if _by_bounds(rest, inputs, new_workspace(len(rest.circuit.variables), work.stop)):
                return True
        return bool(exact.may_hold(self.lowered, point.box, point.unsafe, work.stop))


def _by_bounds(problem: Problem, inputs: Floats, work: Workspace) -> bool | None:
    """Whether the point is unsafe, or None where rounding hides that."""
    status, conditions = problem.bound_at(inputs, work)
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
