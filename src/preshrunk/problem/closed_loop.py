"""A plant and a horizon, which any controller of the right size closes into a loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.equations import Equations
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.plants import EquationsFile, PlantFile
from preshrunk.formats.runnable import Runnable, file_of, model_of, network_of
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Query
from preshrunk.model.signals import Signal, Signals
from preshrunk.problem.conditions import NonlinearQuery
from preshrunk.problem.dynamics import Dynamics
from preshrunk.problem.fit import check_arithmetic
from preshrunk.problem.flow import FlowProblem
from preshrunk.problem.horizon import Horizon
from preshrunk.problem.loop_problem import LoopProblem
from preshrunk.problem.unrolling import MOST_UNROLLED_STEPS, Places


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
    ) -> LoopProblem:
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


def _name_of(source: Runnable | PlantFile, otherwise: str) -> str:
    return str(source.path) if isinstance(source, NetworkFile | PlantFile) else otherwise


def _declared_arithmetic(spec: Query, place: PathLike | None) -> Arithmetic | None:
    types = {tensor.dtype for declared in spec.networks for tensor in declared.inputs + declared.outputs}
    if others := types - {"real", "float32"}:
        raise InputError(f"a closed loop is not proved in {min(others)}. Give --arithmetic real.", place)
    return "float32" if "float32" in types else "real" if types else None
