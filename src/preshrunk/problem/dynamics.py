"""A plant in floats, for simulation. Differential equations get the classical Runge-Kutta method."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from preshrunk.formats.equations import Equations
from preshrunk.formats.equations.program import Function
from preshrunk.formats.runnable import Runnable, model_of, run_on
from preshrunk.model.arrays import Floats

_MOST_SUBSTEPS = 1024
_PROBED_STEPS, _PROBED_RUNS = 2, 16


class Period(NamedTuple):
    controls: Floats
    states: Floats
    """[substep, run, state]. The last substep ends at the next sample."""


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`controllers` are those that the plant switches among, with None for the one that closes the loop."""

    plant: Equations | Runnable
    controllers: Sequence[Runnable | None]
    substeps: int | None = None
    """Of a differential equation's period. By default as many as the runs at hand need."""

    @property
    def states(self) -> int:
        return (
            len(self.plant.states) if isinstance(self.plant, Equations) else model_of(self.plant).output_size
        )

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.plant, Equations) and bool(self.plant.flowing)

    @cached_property
    def limits(self) -> Floats:
        """Of the disturbances, as [end, disturbance]."""
        limits = self.plant.disturbances.values() if isinstance(self.plant, Equations) else ()
        return np.array(list(limits), np.float64).reshape(-1, 2).T

    @cached_property
    def _flows(self) -> np.ndarray:
        return np.isin(
            np.arange(self.states), self.plant.flowing if isinstance(self.plant, Equations) else ()
        )

    def calm(self, runs: int) -> Floats:
        """One period of disturbances that stay in the middle, as [run, slice, disturbance]."""
        return np.tile(self.limits.mean(axis=0), (runs, 1, 1))

    def gusts(self, random: np.random.Generator, runs: int, steps: int) -> Floats:
        """Disturbances as [step, run, slice, disturbance]. They jump between their limits, often or never."""
        shape = (runs, 1, self.limits.shape[1])
        flips = random.random((steps, *shape)) < random.random(shape) ** 4
        flips[:1] = random.random(shape) < 0.5
        return np.where(np.logical_xor.accumulate(flips), self.limits[0], self.limits[1])

    def observe(self, states: Floats, disturbances: Floats | None = None) -> Floats:
        if not (isinstance(self.plant, Equations) and self.plant.sensor):
            return states
        return self.plant.sensor.run(self._with(states, disturbances))

    def chosen(self, states: Floats, disturbances: Floats | None = None) -> Floats:
        """The number of the controller that acts in each state."""
        if not (isinstance(self.plant, Equations) and self.plant.switch):
            return np.zeros(len(states))
        return self.plant.switch.run(self._with(states, disturbances))[:, 0]

    def is_given(self, states: Floats) -> np.ndarray:
        """Whether it is the controller that closes the loop that acts."""
        return np.isin(self.chosen(states), [n for n, other in enumerate(self.controllers) if other is None])

    def _with(self, states: Floats, disturbances: Floats | None) -> Floats:
        return np.hstack([states, (self.calm(len(states)) if disturbances is None else disturbances)[:, 0]])

    def controls(self, given: Runnable, states: Floats, disturbances: Floats) -> Floats:
        """NaN where a run has diverged, or no controller is chosen. Files run as files if `given` is one."""
        seen, chosen = self.observe(states, disturbances), self.chosen(states, disturbances)
        controls = np.full((len(states), model_of(given).output_size), np.nan)
        for number, other in enumerate(self.controllers):
            if (rows := (chosen == number) & np.isfinite(seen).all(axis=1)).any():
                source = (
                    given if other is None else other if given is not model_of(given) else model_of(other)
                )
                controls[rows] = run_on(source, seen[rows])
        return controls

    def period(self, states: Floats, controls: Floats, disturbances: Floats) -> Floats:
        """The states at the end of each substep, as [substep, run, state]."""
        if not isinstance(self.plant, Equations):
            return run_on(self.plant, np.hstack([states, controls]))[None]
        slices = list(disturbances.transpose(1, 2, 0))
        return np.array(self.through(states.T, controls.T, slices, np, Function.evaluate)).swapaxes(1, 2)

    def within(self, states: Floats, controls: Floats, disturbances: Floats, share: float) -> Floats:
        """The states after that share of a differential equation's period."""
        assert isinstance(self.plant, Equations) and self.plant.period
        flows, count = self._flows, disturbances.shape[1]
        for number in range(math.ceil(share * count)):
            length = self.plant.period * min(Fraction(share) - Fraction(number, count), Fraction(1, count))
            shorter = replace(self, plant=replace(self.plant, period=length))
            states = np.where(flows, shorter.period(states, controls, disturbances[:, [number]])[-1], states)
        return states

    def through(
        self,
        states: Any,
        controls: Any,
        slices: Sequence[Any],
        library: Any,
        evaluate: Callable[[Function, list[Any]], list[Any]],
    ) -> list[Any]:
        """`period` on arrays with a row for each variable, with NumPy or JAX as the `library`."""
        equations = self.plant
        assert isinstance(equations, Equations)
        flows, zero = self._flows[:, None], library.zeros_like(states[0])
        all_flow = len(equations.flowing) == len(flows)

        def sides(at: Any, disturbances: Any) -> Any:
            results = evaluate(equations.step, [*at, *controls, *disturbances])
            return library.array([each if getattr(each, "ndim", 0) else each + zero for each in results])

        def slope(at: Any, disturbances: Any) -> Any:
            return sides(at, disturbances) if all_flow else library.where(flows, sides(at, disturbances), 0)

        if not equations.flowing:
            return [sides(states, slices[0])]
        count, path = max(self.substeps or 1, len(slices)), [states]
        length = float(equations.period or 0) / count
        for substep in range(count):
            at, disturbances = path[-1], slices[substep * len(slices) // count]
            first = slope(at, disturbances)
            second = slope(at + length / 2 * first, disturbances)
            third = slope(at + length / 2 * second, disturbances)
            fourth = slope(at + length * third, disturbances)
            path.append(at + length / 6 * (first + 2 * (second + third) + fourth))
        if not all_flow:
            path[-1] = library.where(flows, path[-1], sides(states, slices[0]))
        return path[1:]

    def periods(
        self, given: Runnable, starts: Floats, steps: int, disturbances: Floats | None = None
    ) -> Iterator[Period]:
        """Runs, a period at a time. One that diverges ends in NaN, which is never a counterexample."""
        states, calm, own = starts, self.calm(len(starts)), self.fitted(given, starts)
        for step in range(steps):
            with np.errstate(all="ignore"):
                now = calm if disturbances is None else disturbances[step]
                controls = own.controls(given, states, now)
                path = own.period(states, controls, now)
            yield Period(controls, path)
            states = path[-1]

    def runs(
        self, given: Runnable, starts: Floats, steps: int, disturbances: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """States as [run, step from 0, state], and controls likewise."""
        periods = self.periods(given, starts, steps, disturbances)
        controls, states = zip(*((each.controls, each.states[-1].copy()) for each in periods), strict=True)
        return np.stack([starts, *states], axis=1), np.stack(controls, axis=1)

    def fitted(self, given: Runnable, starts: Floats, tolerance: float = 1e-6) -> "Dynamics":
        """With so many substeps that twice as many move a period's end by less than that share of its way."""
        if self.substeps or not self.is_continuous:
            return self
        starts, substeps = starts[:_PROBED_RUNS], 1
        gusts = self.gusts(np.random.default_rng(0), len(starts), _PROBED_STEPS)

        def moves(substeps: int) -> Floats:
            runs = replace(self, substeps=substeps).runs(given, starts, _PROBED_STEPS, gusts)[0]
            return np.diff(np.where(np.isfinite(runs), runs, np.nan), axis=1)

        coarse = moves(1)
        while substeps < _MOST_SUBSTEPS:
            fine = moves(2 * substeps)
            with np.errstate(all="ignore"):
                errors = np.abs(fine - coarse) / (np.abs(fine).max(axis=(0, 1), initial=0) + 1e-12)
                # A kink converges slowly, and the runs that meet one must not set the pace for all.
                if not errors.size or np.quantile(errors.max(axis=(1, 2)), 0.75) <= tolerance * substeps**2:
                    break
            coarse, substeps = fine, 2 * substeps
        return replace(self, substeps=substeps)
