"""The goal of keeping a plant safe, and the states on which a controller is used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler, evenly, uniform
from preshrunk.data.scales import own_scale
from preshrunk.data.usage import Usage
from preshrunk.formats.runnable import model_of, network_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.problem.closed_loop import Loop
from preshrunk.shrinking.goals.goal import Property
from preshrunk.shrinking.goals.safety import SafetyGoal
from preshrunk.training.closed_loop import LoopSafety
from preshrunk.training.imitation import TransferSet
from preshrunk.training.safety import Safety
from preshrunk.training.tuning import STRAYING

_PROBED_RUNS, _PROBED_STATES = 512, 4096
_MOST_RUNS, _MOST_STATES = 10_000, 2**19
_CALLS_FOR_RUNS, _FEWEST_RUNS = 0.05, 20  # the first as a share of a black box's, for each use
_LARGEST_STATE = 1e30


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopSafetyGoal(SafetyGoal):
    """Properties of whole runs. No single control is unsafe by itself, so no answer is corrected."""

    loop: Loop

    @property
    def passes(self) -> int:  # type: ignore[override]
        return self.loop.horizon.last

    def objective(self, transfer: TransferSet, steps: int) -> Safety | None:
        if not self.regions:
            return None
        return LoopSafety(
            self.regions,
            self.margins,
            self.is_gentle,
            plant=network_of(self.loop.step),
            sensor=self.loop.sensor,
            horizon=self.loop.horizon,
            visited=self._visited,
        )

    @cached_property
    def _visited(self) -> Floats:
        """States on and near the original's runs."""
        random = np.random.default_rng([self.seed, 4])
        runs = _runs(
            self.original, self.loop, _starts(self.properties)(random, self._affordable(_PROBED_RUNS))
        )
        return _around(runs[:, :-1])(random, _PROBED_STATES)

    @property
    def _probed_rows(self) -> int:
        return self._affordable(super()._probed_rows)

    def _affordable(self, runs: int) -> int:
        return max(
            self.original.affordable(_CALLS_FOR_RUNS / 3 / self.loop.horizon.steps, runs), _FEWEST_RUNS
        )

    def _outputs(self, inputs: Floats) -> Floats:
        return _runs(self.original, self.loop, inputs)[:, self.loop.horizon.window].reshape(len(inputs), -1)

    def _typical_outputs(self) -> Floats:
        """A state is measured by its spread over whole runs. At a late step, it may have next to none."""
        return np.tile(self._visited, len(self.loop.horizon.window))


def loop_usage(
    original: Original, loop: Loop, properties: Sequence[Property], stated: Usage | None, seed: int
) -> Usage:
    """What the original reads on runs from the starting boxes, beside any `stated` usage."""
    random, steps = np.random.default_rng([seed, 5]), loop.horizon.steps
    count = max(
        original.affordable(_CALLS_FOR_RUNS / steps, min(_MOST_RUNS, _MOST_STATES // steps)), _FEWEST_RUNS
    )
    training, choosing, measuring = (
        _runs(original, loop, _starts(properties)(random, count))[:, :-1] for _ in range(3)
    )

    def one_from_each(runs: Floats) -> Floats:
        """Confidence intervals need samples that are independent."""
        return loop.observe(runs[np.arange(count), random.integers(steps, size=count)])

    around = _around(training)

    def sampler(random: np.random.Generator, count: int) -> Floats:
        return loop.observe(around(random, count))

    measured = {"states on fresh runs of the original": Samples(one_from_each(measuring))}
    if stated is None:
        return Usage(sampler, one_from_each(choosing), measured, ())
    return replace(
        stated,
        sampler=evenly([stated.sampler, sampler]),
        choosing=np.concatenate([stated.choosing, one_from_each(choosing)]),
        measuring=stated.measuring | measured,
    )


def _starts(properties: Sequence[Property]) -> Sampler:
    boxes = list(dict.fromkeys(case.box for item in properties for case in item.problem.stated.cases))
    if not boxes:
        raise InputError("every starting set is empty, so the loop has no runs to learn from.")
    return uniform(boxes)


def _around(runs: Floats) -> Sampler:
    """A student's runs stray from the original's, and it should know the way back."""
    states = runs.reshape(-1, runs.shape[-1])
    spread = STRAYING * own_scale(states)

    def sample(random: np.random.Generator, count: int) -> Floats:
        offsets = random.normal(size=(count, len(spread))) * random.random((count, 1)) ** 2
        return states[random.integers(len(states), size=count)] + spread * offsets

    return sample


def _runs(original: Original, loop: Loop, starts: Floats) -> Floats:
    runs, _ = loop.simulate(model_of(original.source), starts)
    if not (np.abs(runs) < _LARGEST_STATE).all():
        raise InputError("the original's closed loop diverges, so there is nothing to learn from its runs.")
    return runs
