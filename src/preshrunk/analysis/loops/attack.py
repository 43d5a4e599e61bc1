"""The search for an unsafe run: by sampling, and by gradients in the start and the disturbances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes.following import StartCell
from preshrunk.formats.runnable import model_of
from preshrunk.model.arrays import Floats, round_down, round_up
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import UnsafeRun
from preshrunk.model.query import Box
from preshrunk.problem.conditions import Nearness
from preshrunk.problem.flow import FlowProblem

_RUNS, _LONG_RUNS, _LONG = 192, 48, 1000  # runs in a round; fewer, if they have more steps than the last
_MOST_SLICES = 8
_CLIMBERS = 3
_STRIDES = (1.0, 0.25, 0.06, 0.015, 0.003, 0.0)  # as shares of the starting box
_NEAR = 0.05  # a margin that the simulation's own error may hide a violation in
_MOST_DIFFERENCES = 2**17
_TOLERANCE = 1e-4


class Suspect(NamedTuple):
    margin: float
    step: int
    """The period in which it is least safe, from 1."""
    states: Floats
    disturbances: Floats
    """[step, slice, disturbance]"""


class RunSearch:
    """Looks for unsafe runs of one case. What it finds is only a suspicion, until a flowpipe confirms it."""

    def __init__(self, problem: FlowProblem, case: int, seed: int) -> None:
        self._problem, self._case, self._random = problem, case, np.random.default_rng([seed, case, 20])
        self._controller, self._hazard = model_of(problem.controller), problem.hazards[case]
        self._lower, self._upper = _floats_of(self._hazard.box)
        probes = starts_in(self._hazard.box, 32, self._random)
        dynamics = problem.loop.dynamics.fitted(self._controller, probes, _TOLERANCE)
        disturbed = dynamics.is_continuous and dynamics.limits.size > 0
        self.dynamics = replace(dynamics, substeps=max(dynamics.substeps or 1, 4)) if disturbed else dynamics
        self._slices = min(self.dynamics.substeps or 1, _MOST_SLICES) if disturbed else 1
        steps = min(problem.loop.horizon.last, 20)
        gusts = self.dynamics.gusts(self._random, len(probes), steps)
        runs = self.dynamics.runs(self._controller, probes, steps, gusts)[0]
        starts = probes.repeat(runs.shape[1], axis=0)
        self._nearness = Nearness(self._hazard.unsafe, starts, runs.reshape(starts.shape))
        self.best: list[Suspect] = []
        self.runs = np.empty((0, 0, len(self._lower)))
        """The last round's, as [step, run, state]."""

    def round(self, steps: int, cells: Sequence[StartCell], deadline: Deadline) -> Iterator[UnsafeRun]:
        """New runs, of which some start in these cells, and some improve on the best so far."""
        count = _RUNS if steps <= _LONG else _LONG_RUNS
        starts = spread_in(self._lower, self._upper, count, self._random)
        for row, cell in enumerate(cells[-count // 2 :]):
            starts[row] = spread_in(cell.lower, cell.upper, 1, self._random).clip(self._lower, self._upper)
        gusts = self.dynamics.gusts(self._random, count, steps).repeat(self._slices, axis=2)
        for row, (start, disturbances) in enumerate(self._improved(steps), 1):
            starts[-row], gusts[: len(disturbances), -row] = start, disturbances[:steps]
        starts = self._hazard.box.snapped(starts)
        self.runs, margins = self.simulate(starts, steps, gusts, deadline, self._problem.loop.horizon.begins)
        least = margins.min(axis=0, initial=np.inf)
        self.best = [
            Suspect(least[row], int(margins[:, row].argmin()) + 1, self.runs[:, row], gusts[:, row])
            for row in np.argsort(least, kind="stable")[:_CLIMBERS]
            if least[row] < np.inf
        ]
        for number, suspect in enumerate(self.best):
            if suspect.margin < (0 if number or not self.dynamics.is_continuous else _NEAR):
                length = min(suspect.step + 1, steps)
                table = suspect.disturbances[:length].tolist() if suspect.disturbances.size else []
                slices = tuple(tuple(map(tuple, period)) for period in table)
                level = self._slices.bit_length() - 1
                yield UnsafeRun(self._case, tuple(suspect.states[0].tolist()), length, level, slices)

    def simulate(
        self,
        starts: Floats,
        steps: int,
        gusts: Floats,
        deadline: Deadline,
        begins: int,
        origins: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """States as [step from 0, run, state], and each period's margin, which counts from `begins` on.

        Long runs end early once they have come to rest, or some are plainly unsafe. X is their `origins`.
        """
        states, margins = [starts], [np.empty((0, len(starts)))]
        for step, period in enumerate(self.dynamics.periods(self._controller, starts, steps, gusts), 1):
            path = (
                np.vstack([starts[None], period.states])
                if step == 1 and self.dynamics.is_continuous
                else period.states
            )
            counted = path[0 if step > begins else -1 if step == begins else len(path) :]
            near = (
                self._nearness(starts if origins is None else origins, counted)
                if len(counted)
                else counted[..., 0]
            )
            margins.append(near.min(axis=0, initial=np.inf)[None])
            states.append(period.states[-1].copy())
            if not deadline.left or (step % 64 == 0 and step >= begins and self._is_over(states, margins)):
                break
        return np.array(states), np.concatenate(margins)

    def _is_over(self, states: list[Floats], margins: list[Floats]) -> bool:
        if np.concatenate(margins[-64:]).min() < -_NEAR or not np.isfinite(states[-1]).any():
            return True
        with np.errstate(all="ignore"):
            motion = np.ptp(states[-32:], axis=0).max(axis=0)
            return bool((motion <= 1e-9 * np.ptp(states[:: len(states) // 32], axis=(0, 1))).all())

    def _improved(self, steps: int) -> Iterator[tuple[Floats, Floats]]:
        """Steps down the gradient of each best run's margin, at its worst and, if disturbed, at its end."""
        for suspect in self.best:
            ends = {suspect.step, len(suspect.states) - 1 if suspect.disturbances.size else suspect.step}
            for end in sorted(ends):
                by_start, by_disturbance = self._gradients(suspect, min(end, steps))
                disturbances = suspect.disturbances.copy()
                low, high = self.dynamics.limits
                recent = disturbances[min(end, steps) - len(by_disturbance) : min(end, steps)]
                recent[:] = np.where(by_disturbance > 0, low, np.where(by_disturbance < 0, high, recent))
                for stride in _STRIDES:
                    start = suspect.states[0] - stride * (self._upper - self._lower) * np.sign(by_start)
                    yield start.clip(self._lower, self._upper), disturbances

    def _gradients(self, suspect: Suspect, end: int) -> tuple[Floats, Floats]:
        """By the adjoint method, with each period's Jacobian from differences. It may cover only the last."""
        size, shape = len(self._lower), suspect.disturbances.shape[1:]
        count = size + shape[0] * shape[1]
        first = max(0, end - _MOST_DIFFERENCES // (count + 1))
        points = np.hstack(
            [suspect.states[first:end], suspect.disturbances[first:end].reshape(end - first, count - size)]
        )
        with np.errstate(all="ignore"):
            scales = np.append(
                np.ptp(suspect.states[: end + 1], axis=0),
                np.tile(np.ptp(self.dynamics.limits, axis=0), shape[0]),
            )
            nudges = 1e-5 * scales + 1e-7 * np.abs(points).max(axis=0) + 1e-12
            moved = (points[:, None] + np.eye(count + 1, count) * nudges).reshape(-1, count)
            states, gusts = moved[:, :size], moved[:, size:].reshape(len(moved), *shape)
            after = self.dynamics.period(
                states, self.dynamics.controls(self._controller, states, gusts), gusts
            )[-1]
            after = after.reshape(end - first, count + 1, size)
            jacobians = np.nan_to_num((after[:, :-1] - after[:, -1:]) / nudges[:, None], posinf=0, neginf=0)
            near = self._nearness(
                suspect.states[0], suspect.states[end] + np.eye(size + 1, size) * nudges[:size]
            )
            adjoint, pulls = (near[:-1] - near[-1]) / nudges[:size], []
            for jacobian in jacobians[::-1]:
                pulls.append(jacobian @ (adjoint / (np.abs(adjoint).max() + 1e-300)))
                adjoint = pulls[-1][:size]
        return np.nan_to_num(adjoint), np.nan_to_num(pulls)[::-1, size:].reshape(end - first, *shape)


def _floats_of(box: Box) -> tuple[Floats, Floats]:
    """The least and the greatest floats in it. A side that holds none has the nearest."""
    lower, upper = box.closed()
    lower, upper = (
        np.maximum(lower, list(map(round_up, box.lower))),
        np.minimum(upper, list(map(round_down, box.upper))),
    )
    nearest = np.array(box.lower, np.float64)
    return np.where(lower <= upper, lower, nearest), np.where(lower <= upper, upper, nearest)


def starts_in(box: Box, count: int, random: np.random.Generator) -> Floats:
    return box.snapped(spread_in(*_floats_of(box), count, random))


def spread_in(lower: Floats, upper: Floats, count: int, random: np.random.Generator) -> Floats:
    """Points of a box, of which many are corners, and many others lie on faces."""
    where = random.random((count, len(lower)))
    where = np.where(random.random(where.shape) < random.uniform(-0.3, 1.5, (count, 1)), where.round(), where)
    return (lower * (1 - where) + upper * where).clip(lower, upper)
