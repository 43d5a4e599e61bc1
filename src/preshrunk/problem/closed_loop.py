"""A closed loop as a problem for the verifier, and its runs on the user's own files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.plants import EquationsFile
from preshrunk.formats.runnable import Runnable, file_of, model_of, network_of, run_on
from preshrunk.model.arithmetic import Arithmetic, Float32Network
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.errors import InputError
from preshrunk.model.margins import margins_of
from preshrunk.model.network import Network, Tensor
from preshrunk.model.query import Formula, Query
from preshrunk.problem.binding import Posed, Problem, check_arithmetic
from preshrunk.problem.float32 import largest_inputs
from preshrunk.problem.unrolling import Horizon, Places, behind, close_loop, reading_float32
from preshrunk.problem.vacuity import why_vacuous


@dataclass(frozen=True)
class Trajectory:
    """A run on the user's files. `controls[k]` takes `states[k]` to `states[k + 1]`."""

    states: tuple[tuple[float, ...], ...]
    controls: tuple[tuple[float, ...], ...]
    unsafe_step: int | None
    """The first step of the window at which the state is unsafe."""


@dataclass(frozen=True, eq=False)
class Loop:
    """A plant, and the steps that matter. Any controller of the right size can close it."""

    plant: Runnable
    horizon: Horizon
    sensor: Network | None = None
    """From the state to what the controller reads, unless that is the state itself."""
    observe: Callable[[Floats], Floats] = np.asarray
    """The same for rows of states, as the plant's file writes it."""

    @staticmethod
    def of(plant: Runnable, horizon: Horizon) -> "Loop":
        if isinstance(plant, EquationsFile) and plant.equations.sensor:
            return Loop(plant, horizon, plant.sensor, plant.equations.sensor.run)
        return Loop(plant, horizon)

    @property
    def state_names(self) -> tuple[str, ...]:
        if isinstance(self.plant, EquationsFile):
            return self.plant.equations.states
        return tuple(f"Y_{index}" for index in range(network_of(self.plant).output_size))

    @property
    def control_names(self) -> tuple[str, ...]:
        if isinstance(self.plant, EquationsFile):
            return self.plant.equations.controls
        plant = network_of(self.plant)
        return tuple(f"u_{index}" for index in range(plant.input_size - plant.output_size))

    def simulate(self, controller: Runnable, starts: ArrayLike) -> tuple[Floats, Floats]:
        """States as [run, step from 0, state], and controls likewise, with each file run step by step."""
        states, controls = [np.array(starts, np.float64, ndmin=2)], []
        with np.errstate(all="ignore"):  # a run that diverges ends in NaN, which is never a counterexample
            for _ in range(self.horizon.steps):
                controls.append(run_on(controller, self.observe(states[-1])))
                states.append(run_on(self.plant, np.hstack([states[-1], controls[-1]])))
        return np.stack(states, axis=1), np.stack(controls, axis=1)

    def bind(
        self,
        spec: Query,
        controller: Runnable,
        *,
        arithmetic: Arithmetic | None = None,
        place: PathLike | None = None,
    ) -> "LoopProblem":
        """`place` is the file of `spec`. By default the controller is covered as it runs."""
        check_arithmetic(arithmetic)
        places = Places(
            _name_of(controller, "the controller"),
            _name_of(self.plant, "the plant"),
            str(place or "the property"),
        )
        asked = arithmetic or _declared_arithmetic(spec, place)
        chosen: Arithmetic = asked or ("float32" if model_of(controller).dtype == "float32" else "real")
        problem = LoopProblem(
            spec if chosen == "float32" else spec.over_the_reals,
            (file_of(controller) if chosen == "float32" else controller, self.plant),
            chosen,
            covers_runs=asked != "real",
            loop=self,
            places=places,
        )
        _ = problem.posed if problem.has_graph else None
        return problem

    def remarks(self, arithmetic: Arithmetic) -> Iterator[str]:
        """What a verdict is about, and what it is not."""
        first, *others = network_of(self.plant).inputs
        if others and others[0].size == first.size and not isinstance(self.plant, EquationsFile):
            yield f"The plant's first input, {first.name!r}, is taken as the state, the other as the control."
        model = "the discrete-time model given"
        if isinstance(self.plant, EquationsFile) and (period := self.plant.equations.period):
            substeps = self.plant.equations.substeps
            euler = f", taken in {substeps} Euler step{'s' * (substeps > 1)}" if substeps else ""
            model += f" (each step is a period of {float(period):g}{euler})"
        numbers = "with the controller in float32" if arithmetic == "float32" else "over the real numbers"
        yield (
            f"The answer is about {model}, at {self.horizon.in_words}, {numbers}. It says nothing about "
            "continuous time, or about states between the steps."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopProblem(Problem):
    """`network` and `query` are about the states at all of the window's steps, and `stated` is about one."""

    loop: Loop
    places: Places

    @property
    def controller(self) -> Runnable:
        return self.sources[0]

    def of(self, source: Runnable) -> "LoopProblem":
        return self.loop.bind(self.stated, source, arithmetic=self.asked)

    @cached_property
    def policy(self) -> Network:
        """From the state to the control: the controller, behind any sensor, with radii for any rounding."""
        network = network_of(self.controller)
        if self.arithmetic == "float32":
            network = reading_float32(self.files[0].in_float32.network)
        network = behind(self.loop.sensor, network, self.places) if self.loop.sensor else network
        return replace(
            network, inputs=(Tensor("state", ("batch", network.input_size), self.inputs[0].dtype),)
        )

    @cached_property
    def posed(self) -> Posed:
        largest = self._largest_state() if self.arithmetic == "float32" else None
        plant, horizon = network_of(self.loop.plant), self.loop.horizon
        network, query = close_loop(self.policy, plant, self.stated, horizon, self.places, largest)
        overflow = largest is not None and not largest_inputs(query).max() < largest
        remarks = tuple(self.loop.remarks(self.arithmetic))
        return Posed(network, self._saturated(query, network), query, overflow, remarks)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The starting state. In float32 the plant holds it, and the controller only reads it."""
        holder = model_of(self.loop.plant if self.arithmetic == "float32" else self.controller)
        return (Tensor("start", ("batch", self.stated.input_size), holder.dtype),)

    @cached_property
    def as_read(self) -> Query:
        return self.stated

    @cached_property
    def vacuous(self) -> str | None:
        return why_vacuous(self.stated)

    def _largest_state(self) -> Fraction:
        """The size up to which no state makes the controller overflow."""
        gains = self.files[0].in_float32.gains
        policy = Float32Network(self.policy, (1.0,) * (len(self.policy.layers) - len(gains)) + gains)
        sizes = (2.0**exponent for exponent in range(100, -1, -10))
        ones = np.ones(self.policy.input_size)
        return Fraction(next((size for size in sizes if not policy.may_overflow(size * ones)), 0))

    def outputs(self, points: Floats, as_run: bool) -> Floats:
        """The states at the window's steps, one after another."""
        loop = self.loop if as_run else replace(self.loop, plant=network_of(self.loop.plant))
        states, _ = loop.simulate(self.controller if as_run else model_of(self.controller), points)
        return states[:, self.loop.horizon.window].reshape(len(points), -1)

    def margins(self, unsafe: Formula, points: Floats, outputs: Floats) -> Floats:
        starts = points.repeat(len(self.loop.horizon.window), axis=0)
        return np.fmin.reduce(
            margins_of(unsafe, starts, outputs.reshape(starts.shape)).reshape(len(points), -1), 1
        )

    def run(self, inputs: ArrayLike) -> Floats:
        """The one state of the run that stands for Y: the first unsafe one, or else the least safe."""
        run, window = self.trajectory(inputs), self.loop.horizon.window
        states = np.array(run.states)
        return states[run.unsafe_step or window[self.slack(states[0], states[window]).argmin()]]

    def trajectory(self, start: ArrayLike) -> Trajectory:
        states, controls = (runs[0] for runs in self.loop.simulate(self.controller, start))
        unsafe = (k for k in self.loop.horizon.window if self.violates(self.stated, states[0], states[k]))
        return Trajectory(
            tuple(map(tuple, states.tolist())), tuple(map(tuple, controls.tolist())), next(unsafe, None)
        )

    def slack(self, start: Floats, states: Floats) -> Floats:
        """How far each state is from being unsafe after this start, in floats. It is no part of any proof."""
        starts, least = np.tile(start, (len(states), 1)), np.full(len(states), np.inf)
        with np.errstate(all="ignore"):
            for case in self.stated.cases:
                if inside(start[None], *case.box.outer).all():
                    least = np.fmin(least, margins_of(case.unsafe, starts, states))
        return least


def _name_of(source: Runnable, otherwise: str) -> str:
    return str(source.path) if isinstance(source, NetworkFile) else otherwise


def _declared_arithmetic(spec: Query, place: PathLike | None) -> Arithmetic | None:
    types = {tensor.dtype for declared in spec.networks for tensor in declared.inputs + declared.outputs}
    if others := types - {"real", "float32"}:
        raise InputError(f"a closed loop is not proved in {min(others)}. Give --arithmetic real.", place)
    return "float32" if "float32" in types else "real" if types else None
