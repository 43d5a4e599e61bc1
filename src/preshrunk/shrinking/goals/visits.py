"""The states on which a controller is used: those of the original's runs, within the horizon and beyond."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler, evenly, uniform
from preshrunk.data.scales import own_scale
from preshrunk.data.usage import Usage
from preshrunk.formats.runnable import Runnable, model_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.problem.closed_loop import Loop
from preshrunk.problem.conditions import Hazard, Nearness, hazards_of
from preshrunk.problem.dynamics import Dynamics
from preshrunk.shrinking.goals.goal import Property
from preshrunk.shrinking.long_runs import length_of, simulate
from preshrunk.training.own_runs import Course
from preshrunk.training.rollouts import Rollout
from preshrunk.training.tuning import STRAYING, USUAL_MARGIN

CALLS_FOR_RUNS, FEWEST_RUNS = 0.05, 20  # the first as a share of a black box's, for each use

_PROBED_RUNS, _PROBED_STATES = 512, 4096
_MOST_RUNS, _MOST_STATES = 10_000, 2**19
_LONG_RUNS, _FEWEST_LONG_RUNS = 128, 4
_LARGEST_STATE = 1e30
_FARTHEST = 10  # standard deviations beyond the teacher's states
_TRAINING_TOLERANCE = 3e-3


@dataclass(frozen=True, eq=False)
class Visits:
    """What the original does from the starting boxes of some properties."""

    original: Original
    loop: Loop
    properties: Sequence[Property]
    seed: int

    @cached_property
    def starts(self) -> Sampler:
        boxes = list(
            dict.fromkeys(case.box for item in self.properties for case in item.problem.stated.cases)
        )
        if not boxes:
            raise InputError("every starting set is empty, so the loop has no runs to learn from.")
        return uniform(boxes)

    def runs(self, starts: Floats, gusts: Floats | None = None, controller: Runnable | None = None) -> Floats:
        """Over the horizon, as [run, step from 0, state]. By default they are the original's."""
        given = controller or model_of(self.original.source)
        runs = self._dynamics.runs(given, starts, self.loop.horizon.steps, gusts)[0]
        if controller is None and not (np.abs(runs) < _LARGEST_STATE).all():
            raise InputError(
                "the original's closed loop diverges, so there is nothing to learn from its runs."
            )
        return runs

    def affordable(self, runs: int, uses: int = 1) -> int:
        return max(
            self.original.affordable(CALLS_FOR_RUNS / uses / self.loop.horizon.steps, runs), FEWEST_RUNS
        )

    def fresh_runs(
        self, random: np.random.Generator, count: int, controller: Runnable | None = None
    ) -> Floats:
        gusts = self.loop.dynamics.gusts(random, count, self.loop.horizon.steps)
        return self.runs(self.starts(random, count), gusts, controller)

    def one_from_each(self, runs: Floats, random: np.random.Generator) -> Floats:
        """What the controller reads at one step of each run, since intervals need independent samples."""
        states = runs[:, :-1].reshape(-1, runs.shape[2])
        acts = (self.loop.dynamics.is_given(states) & (np.abs(states) < _LARGEST_STATE).all(axis=1)).reshape(
            len(runs), -1
        )
        if not acts.any():
            raise InputError("the plant's switch never chooses the given controller in the original's runs.")
        steps = (random.random(acts.shape) * acts).argmax(axis=1)
        return self._observed(runs[np.arange(len(runs)), steps][acts.any(axis=1)], random)

    def _observed(self, states: Floats, random: np.random.Generator) -> Floats:
        limits = self.loop.dynamics.limits
        return self.loop.dynamics.observe(
            states, random.uniform(limits[0], limits[1], (len(states), 1, limits.shape[1]))
        )

    @cached_property
    def _dynamics(self) -> Dynamics:
        starts = self.starts(np.random.default_rng([self.seed, 9]), FEWEST_RUNS)
        return self.loop.dynamics.fitted(model_of(self.original.source), starts, 1e-4)

    @cached_property
    def _probes(self) -> Floats:
        return self.fresh_runs(np.random.default_rng([self.seed, 4]), self.affordable(_PROBED_RUNS, 3))

    @cached_property
    def nearby(self) -> Floats:
        """States on and near the original's runs."""
        states = self._probes[:, :-1].reshape(-1, self._probes.shape[2])
        return _around(states)(np.random.default_rng([self.seed, 10]), _PROBED_STATES)

    @cached_property
    def conditions(self) -> list[tuple[Hazard, Nearness]]:
        """Each case of each property that demands anything, measured in its spread over whole runs."""
        hazards = [
            each for item in self.properties if not item.vacuous for each in hazards_of(item.problem.stated)
        ]
        origins = np.resize(self._probes[:, 0], self.nearby.shape)
        return [(hazard, Nearness(hazard.unsafe, origins, self.nearby)) for hazard in hazards]

    def long_sample(self, random: np.random.Generator, most: int) -> tuple[Floats, Floats]:
        """Starts and disturbances for long runs. A black box may afford only a few, and shorter ones."""
        steps = length_of(self.loop)
        rows = self.original.affordable(CALLS_FOR_RUNS, most * steps)
        count = max(rows // steps, _FEWEST_LONG_RUNS)
        steps = max(min(steps, rows // count), 2 * self.loop.horizon.steps)
        return self.starts(random, count), self.loop.dynamics.gusts(random, count, steps)

    @cached_property
    def course(self) -> Course:
        """Beyond the horizon, a run is worth following for as long as it is safe, and stays in range."""
        starts, gusts = self.long_sample(np.random.default_rng([self.seed, 8]), _LONG_RUNS)
        long, steps = (
            simulate(self.loop, model_of(self.original.source), starts, gusts, self.conditions),
            self.loop.horizon.steps,
        )
        seen, usual = (
            self.loop.observe(each.reshape(-1, starts.shape[1]))
            for each in (long.states[:, 1:], self._probes)
        )
        with np.errstate(all="ignore"):
            is_near = np.abs(seen - usual.mean(axis=0)) <= 3 * _FARTHEST * own_scale(usual)
        in_range = np.logical_and.accumulate(is_near.all(axis=1).reshape(len(starts), -1), axis=1).sum(axis=1)
        # The way to a failure is not worth following either.
        lengths = np.minimum(long.safe_steps, in_range)
        lengths = np.maximum(np.where(lengths < len(gusts), lengths // 2, lengths), steps)
        least = long.margins[:, self.loop.horizon.last :].min(axis=(0, 1), initial=np.inf)
        keeps = (least > 0) & (least < np.inf) & (long.margins.max(axis=1).min(axis=0) < np.inf)
        keeps &= np.isfinite(long.margins[:, -1]).all(axis=0) & (lengths > steps).all()
        return Course(
            long.states,
            lengths,
            np.where(keeps, np.minimum(least, USUAL_MARGIN), -np.inf),
            self.loop.horizon.last,
        )

    @cached_property
    def rollout(self) -> Rollout:
        random = np.random.default_rng([self.seed, 11])
        states = np.vstack([self.nearby, self.course.runs[self.course.places(random, _PROBED_STATES)]])
        room = _FARTHEST * own_scale(states)
        dynamics = self.loop.dynamics.fitted(
            model_of(self.original.source), self._probes[:, 0], _TRAINING_TOLERANCE
        )
        return Rollout(
            dynamics,
            [near for _, near in self.conditions],
            np.array([states.min(axis=0) - room, states.max(axis=0) + room]),
        )

    def usage(self, stated: Usage | None) -> Usage:
        """What the original reads, beside any `stated` usage."""
        random = np.random.default_rng([self.seed, 5])
        count = self.affordable(min(_MOST_RUNS, _MOST_STATES // self.loop.horizon.steps))
        training, choosing, measuring = (self.fresh_runs(random, count) for _ in range(3))
        chosen_on = self.one_from_each(choosing, random)
        early, late = (
            training[:, :-1].reshape(-1, training.shape[2]),
            self.course.runs[self.course.places(random, _MOST_STATES // 4)],
        )
        parts = [
            _around(each[acts]) for each in (early, late) if (acts := self.loop.dynamics.is_given(each)).any()
        ]
        around = evenly(parts if (self.course.lengths > self.loop.horizon.steps).any() else parts[:1])

        def sampler(random: np.random.Generator, count: int) -> Floats:
            return self._observed(around(random, count), random)

        measured = {"states on fresh runs of the original": Samples(self.one_from_each(measuring, random))}
        if stated is None:
            return Usage(sampler, chosen_on, measured, ())
        return replace(
            stated,
            sampler=evenly([stated.sampler, sampler]),
            choosing=np.concatenate([stated.choosing, chosen_on]),
            measuring=stated.measuring | measured,
        )


def _around(states: Floats) -> Sampler:
    """A student's runs stray from the original's, and it should know the way back."""
    spread = STRAYING * own_scale(states)

    def sample(random: np.random.Generator, count: int) -> Floats:
        offsets = random.normal(size=(count, len(spread))) * random.random((count, 1)) ** 2
        return states[random.integers(len(states), size=count)] + spread * offsets

    return sample
