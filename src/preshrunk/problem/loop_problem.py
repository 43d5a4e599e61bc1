"""A closed loop as a problem for the verifier, and its runs on the user's own files."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import Runnable, model_of, network_of
from preshrunk.model.arithmetic import Float32Network
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.margins import margins_of
from preshrunk.model.network import Network, Tensor
from preshrunk.model.query import Formula, Query
from preshrunk.problem.binding import Posed, Problem
from preshrunk.problem.float32 import largest_inputs
from preshrunk.problem.unrolling import Places, behind, close_loop, reading_float32
from preshrunk.problem.vacuity import why_vacuous

if TYPE_CHECKING:
    from preshrunk.problem.closed_loop import Loop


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


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopProblem(Problem):
    """`network` and `query` are about the states at all of the window's steps, and `stated` is about one."""

    loop: "Loop"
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
