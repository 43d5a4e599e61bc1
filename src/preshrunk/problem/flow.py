"""A closed loop that is not unrolled, but followed through time by flowpipes."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.plants import PlantFile
from preshrunk.formats.runnable import Runnable, model_of, network_of, notes_of
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.loop_evidence import UnsafeRun
from preshrunk.model.network import Network, Tensor
from preshrunk.model.query import Query
from preshrunk.model.verification import Point
from preshrunk.problem.binding import Posed
from preshrunk.problem.conditions import Hazard, Nearness, NonlinearQuery, hazards_of, holds
from preshrunk.problem.loop_problem import LoopProblem, Trajectory, largest_input
from preshrunk.problem.unrolling import check_loop, reading_float32
from preshrunk.problem.wording import describe


@dataclass(frozen=True, eq=False, kw_only=True)
class FlowProblem(LoopProblem):
    """Its one source is the controller. It is never posed as a network, so no other verifier takes it."""

    @staticmethod
    def like(problem: LoopProblem) -> "FlowProblem":
        """The same claim, of a loop that may also be unrolled."""
        parts: dict[str, Any] = {
            "covers_runs": problem.covers_runs,
            "loop": problem.loop,
            "places": problem.places,
        }
        return FlowProblem(problem.stated, problem.sources[:1], problem.arithmetic, **parts)

    def checked(self) -> "FlowProblem":
        equations = self.loop.equations
        plant = (len(equations.states), len(equations.controls)) if equations else model_of(self.loop.step)
        reads = len(equations.sensor.results) if equations and equations.sensor else 0
        for source in self.controllers:
            name = str(source.path) if isinstance(source, NetworkFile) else self.places.controller
            check_loop(model_of(source), plant, self.stated, self.places._replace(controller=name), reads)
        return self

    @property
    def controllers(self) -> list[Runnable]:
        return [other or self.controller for other in self.loop.dynamics.controllers]

    @cached_property
    def policies(self) -> list[tuple[Network, float]]:
        """Each controller with radii for its rounding, and the size of input up to which that holds."""

        def policy(source: Runnable) -> tuple[Network, float]:
            if not (self.arithmetic == "float32" and isinstance(source, NetworkFile)):
                return network_of(source), np.inf
            network = reading_float32(source.in_float32.network)
            return network, float(largest_input(network, source))

        return [policy(source) for source in self.controllers]

    @cached_property
    def hazards(self) -> tuple[Hazard, ...]:
        return hazards_of(self.stated)

    @property
    def is_readable(self) -> bool:
        return not isinstance(self.controller, BlackBox)

    @property
    def has_graph(self) -> bool:
        return False

    @property
    def posed(self) -> Posed:
        raise TypeError("this loop is not one network")

    @property
    def query(self) -> Query:
        return self.stated

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (Tensor("start", ("batch", self.stated.input_size), "float64"),)

    @property
    def sha256(self) -> dict[Path, str]:
        parts = (self.controller, self.loop.plant, *self.loop.dynamics.controllers)
        return {part.path: part.sha256 for part in parts if isinstance(part, NetworkFile | PlantFile)}

    @property
    def hashes(self) -> tuple[str, ...]:
        return tuple(self.sha256.values())

    @property
    def notes(self) -> tuple[str, ...]:
        return notes_of(*self.controllers) + tuple(self.loop.remarks(self.arithmetic))

    def violation_at(self, point: Point) -> str | None:
        return (
            describe(self.stated) if isinstance(self.stated, NonlinearQuery) else super().violation_at(point)
        )

    def slack(self, start: Floats, states: Floats) -> Floats:
        least = np.full(len(states), np.inf)
        for box, unsafe in self.hazards:
            if inside(start[None], *box.outer).all():
                least = np.fmin(least, Nearness(unsafe, start[None], start[None])(start, states))
        return least

    def trajectory(self, start: ArrayLike) -> Trajectory:
        return self.rerun(UnsafeRun(0, tuple(np.ravel(start).tolist()), self.loop.horizon.steps, 0))[0]

    def rerun(self, run: UnsafeRun, instant: float = 0.0) -> tuple[Trajectory, Floats | None]:
        """The run on the user's own files, and its worst state in the first period in which it is unsafe.

        It looks after each substep, and at the `instant`, which is in periods.
        """
        horizon, start, unsafe = self.loop.horizon, np.array([run.start]), self.hazards[run.case].unsafe
        steps, last = (run.steps, run.steps) if horizon.forever else (horizon.steps, horizon.last)
        dynamics = self.loop.dynamics.fitted(self.controller, start, 1e-11)
        gusts = np.array(run.disturbances or np.empty((run.steps, 1, 0)))
        gusts = gusts[np.minimum(np.arange(steps), run.steps - 1), None]
        states, controls, found, worst = [start], [], Trajectory((), (), None), None
        for step, period in enumerate(dynamics.periods(self.controller, start, steps, gusts)):
            path = period.states[:, 0]
            times = step + np.arange(1, len(path) + 1) / len(path)
            if step < instant < step + 1:
                between = dynamics.within(states[-1], period.controls, gusts[step], instant - step)
                path, times = np.vstack([path, between]), np.append(times, instant)
            states.append(period.states[-1])
            controls.append(period.controls)
            counts = (horizon.begins <= times) & (times <= last) & np.isfinite(path).all(axis=1)
            if worst is None and len(rows := np.flatnonzero(counts & holds(unsafe, run.start, path))):
                row = rows[Nearness(unsafe, start, start)(start, path[rows]).argmin()]
                period_length = self.loop.equations.period if self.loop.equations else None
                time = (
                    float(Fraction(times[row]) * period_length)
                    if period_length and self.loop.is_continuous
                    else None
                )
                found, worst = Trajectory((), (), step + 1, time), path[row]
        slices = tuple(tuple(map(tuple, each)) for each in gusts[:, 0].tolist()) if run.disturbances else ()
        return replace(found, states=_rows(states), controls=_rows(controls), disturbances=slices), worst


def _rows(arrays: list[Floats]) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, np.vstack(arrays).tolist()))
