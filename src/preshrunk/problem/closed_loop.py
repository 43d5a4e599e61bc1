"""A closed loop as a problem for the verifier, and its runs on the user's own files."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.equations import Equations
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.plants import EquationsFile, PlantFile
from preshrunk.formats.runnable import Runnable, file_of, model_of, network_of
from preshrunk.model.arithmetic import Arithmetic, Float32Network
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.errors import InputError
from preshrunk.model.margins import margins_of
from preshrunk.model.network import Network, Tensor
from preshrunk.model.query import Formula, Query
from preshrunk.model.signals import Signal, Signals
from preshrunk.problem.binding import Posed, Problem, check_arithmetic
from preshrunk.problem.conditions import NonlinearQuery
from preshrunk.problem.dynamics import Dynamics
from preshrunk.problem.float32 import largest_inputs
from preshrunk.problem.horizon import Horizon
from preshrunk.problem.unrolling import MOST_UNROLLED_STEPS, Places, behind, close_loop, reading_float32
from preshrunk.problem.vacuity import why_vacuous


@dataclass(frozen=True)
class Trajectory:
    """A run on the user's files. `controls[k]` takes `states[k]` to `states[k + 1]`."""

    states: tuple[tuple[float, ...], ...]
    controls: tuple[tuple[float, ...], ...]
    unsafe_step: int | None
    """The first step of the window with an unsafe state. In continuous time, the end of its period."""
    unsafe_time: float | None = None
    """In continuous time: an instant at which it is, in the plant's own unit."""
    disturbances: tuple[tuple[tuple[float, ...], ...], ...] = ()
    """For each period, their values in each of its equal slices."""


@dataclass(frozen=True, eq=False)
class Loop:
    """A plant, and the steps that matter. Any controller of the right size can close it."""

    plant: Runnable | PlantFile
    """A network if the loop can be unrolled, and else perhaps only equations."""
    horizon: Horizon
    sensor: Network | None = None
    """For unrolling: from the state to what the controller reads, unless that is the state itself."""
    file: PlantFile | None = None

    @staticmethod
    def of(plant: Runnable | PlantFile, horizon: Horizon) -> "Loop":
        file = plant if isinstance(plant, PlantFile) else None
        if file and file.equations.flowing:
            return Loop(file, horizon, file=file)
        horizon.require_steps()
        network = file and file.as_network()
        return Loop(network or plant, horizon, network.sensor if network else None, file)

    def as_euler(self) -> "Loop":
        """What 0.1.0 took a differential equation for: one Euler step a period."""
        if not (self.file and (network := self.file.as_network())) or self.horizon.forever:
            raise InputError(
                "the certificate is about an unrolled loop, which this one is not. Prove it again."
            )
        return Loop(network, self.horizon, network.sensor)

    @property
    def equations(self) -> Equations | None:
        return self.plant.equations if isinstance(self.plant, EquationsFile | PlantFile) else None

    @property
    def step(self) -> Runnable:
        """The plant's step as a network."""
        assert not isinstance(self.plant, PlantFile)
        return self.plant

    @property
    def is_continuous(self) -> bool:
        return bool(self.equations and self.equations.flowing)

    @property
    def unrolls(self) -> bool:
        is_short = not self.horizon.forever and self.horizon.steps <= MOST_UNROLLED_STEPS
        return is_short and not isinstance(self.plant, PlantFile)

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.equations or self.step, self.file.controllers if self.file else (None,))

    @property
    def state_names(self) -> tuple[str, ...]:
        if self.equations:
            return self.equations.states
        return tuple(f"Y_{index}" for index in range(self.dynamics.states))

    @property
    def control_names(self) -> tuple[str, ...]:
        if self.equations:
            return self.equations.controls
        return tuple(f"u_{index}" for index in range(network_of(self.step).input_size - self.dynamics.states))

    @property
    def signals(self) -> Signals:
        """The controller's inputs and outputs. No state has the name of a control."""
        reads = self.equations.observations if self.equations and self.equations.sensor else self.state_names
        return Signals(tuple(map(Signal, reads)), tuple(map(Signal, self.control_names)))

    @property
    def state_signals(self) -> Signals:
        return Signals(*[tuple(map(Signal, self.state_names))] * 2)

    @property
    def window(self) -> tuple[int, int]:
        """As --window would give it."""
        return self.horizon.begins if self.is_continuous else self.horizon.first, self.horizon.last

    @property
    def scope(self) -> str:
        """What a proof covers, in a phrase."""
        if self.is_continuous:
            return f"in continuous time, at {self.when}"
        return f"at {self.when} of the discrete-time loop (never continuous time)"

    @property
    def when(self) -> str:
        """The instants that count, in words."""
        period = self.equations.period if self.equations and self.is_continuous else None
        return self.horizon.times_in_words(float(period)) if period else self.horizon.in_words

    def observe(self, states: Floats) -> Floats:
        """What the controller reads, with each disturbance in the middle of its range."""
        return self.dynamics.observe(states)

    def simulate(self, controller: Runnable, starts: ArrayLike) -> tuple[Floats, Floats]:
        """States as [run, step from 0, state], and controls likewise, with each file run step by step."""
        return self.dynamics.runs(controller, np.array(starts, np.float64, ndmin=2), self.horizon.steps)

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
        stated = spec if chosen == "float32" else spec.over_the_reals
        source = file_of(controller) if chosen == "float32" else controller
        rest: dict[str, Any] = {"covers_runs": asked != "real", "loop": self, "places": places}
        if not self.unrolls or spec.nonlinear or isinstance(spec, NonlinearQuery):
            from preshrunk.problem.flow import FlowProblem  # it builds on this file

            return FlowProblem(stated, (source,), chosen, **rest).checked()
        problem = LoopProblem(stated, (source, self.step), chosen, **rest)
        _ = problem.posed if problem.has_graph else None
        return problem

    def remarks(self, arithmetic: Arithmetic) -> Iterator[str]:
        """What a verdict is about, and what it is not."""
        numbers = "with the controller in float32" if arithmetic == "float32" else "over the real numbers"
        model = "the discrete-time model given"
        if not (equations := self.equations):
            first, *others = network_of(self.step).inputs
            if others and others[0].size == first.size:
                taken = "is taken as the state, the other as the control"
                yield f"The plant's first input, {first.name!r}, {taken}."
        elif equations.flowing:
            yield (
                "The answer is about the differential equations, with each control held for a period of "
                f"{float(equations.period or 0):g}, at {self.when}, {numbers}."
            )
            return
        elif period := equations.period:
            substeps = equations.substeps
            euler = f", taken in {substeps} Euler step{'s' * (substeps > 1)}" if substeps else ""
            model += f" (each step is a period of {float(period):g}{euler})"
        yield (
            f"The answer is about {model}, at {self.when}, {numbers}. It says nothing about "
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
        largest = largest_input(self.policy, self.files[0]) if self.arithmetic == "float32" else None
        plant, horizon = network_of(self.loop.step), self.loop.horizon
        network, query = close_loop(self.policy, plant, self.stated, horizon, self.places, largest)
        overflow = largest is not None and not largest_inputs(query).max() < largest
        remarks = tuple(self.loop.remarks(self.arithmetic))
        return Posed(network, self._saturated(query, network), query, overflow, remarks)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The starting state. In float32 the plant holds it, and the controller only reads it."""
        holder = model_of(self.loop.step if self.arithmetic == "float32" else self.controller)
        return (Tensor("start", ("batch", self.stated.input_size), holder.dtype),)

    @cached_property
    def as_read(self) -> Query:
        return self.stated

    @cached_property
    def vacuous(self) -> str | None:
        return why_vacuous(self.stated)

    def outputs(self, points: Floats, as_run: bool) -> Floats:
        """The states at the window's steps, one after another."""
        loop = (
            self.loop
            if as_run or self.loop.equations
            else replace(self.loop, plant=network_of(self.loop.step))
        )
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


def largest_input(policy: Network, file: NetworkFile) -> Fraction:
    """The size up to which no input makes it overflow. `policy` ends in the file's float32 network."""
    gains = file.in_float32.gains
    bounded = Float32Network(policy, (1.0,) * (len(policy.layers) - len(gains)) + gains)
    sizes = (2.0**exponent for exponent in range(100, -1, -10))
    return Fraction(
        next((size for size in sizes if not bounded.may_overflow(size * np.ones(policy.input_size))), 0)
    )


def _name_of(source: Runnable | PlantFile, otherwise: str) -> str:
    return str(source.path) if isinstance(source, NetworkFile | PlantFile) else otherwise


def _declared_arithmetic(spec: Query, place: PathLike | None) -> Arithmetic | None:
    types = {tensor.dtype for declared in spec.networks for tensor in declared.inputs + declared.outputs}
    if others := types - {"real", "float32"}:
        raise InputError(f"a closed loop is not proved in {min(others)}. Give --arithmetic real.", place)
    return "float32" if "float32" in types else "real" if types else None
