"""The goals of keeping a plant safe, and of steering it as the original does, far beyond the proof."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from preshrunk.data.usage import Usage
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import model_of, network_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.query import Box, Case, Query, output_bound
from preshrunk.model.verification import Verification
from preshrunk.problem.closed_loop import Loop
from preshrunk.problem.flow import FlowProblem
from preshrunk.shrinking.bars import Bars
from preshrunk.shrinking.contradiction import Contradiction
from preshrunk.shrinking.goals.goal import Goal, Property
from preshrunk.shrinking.goals.safety import SafetyGoal
from preshrunk.shrinking.goals.visits import Visits
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.long_runs import LongRuns, simulate
from preshrunk.shrinking.result import Outcome, Shrunk
from preshrunk.training.closed_loop import LoopSafety
from preshrunk.training.flow_safety import FlowSafety, spells_of
from preshrunk.training.imitation import TransferSet
from preshrunk.training.losses import FAITHFUL, loss_for
from preshrunk.training.own_runs import OwnRuns
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.safety import Safety

_OWN = "states on fresh runs of the new network"
_MEASURED_RUNS, _MOST_MEASURED_STATES, _LONG_RUNS = 4000, 2**17, 100
_CALLS_FOR_OWN_RUNS, _LESSONS, _OWN_ROWS = 0.15, 600, 4096  # a black box's share, over about so many lessons


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopSafetyGoal(SafetyGoal):
    """Properties of whole runs. No single control is unsafe by itself, so no answer is corrected."""

    visits: Visits

    @property
    def loop(self) -> Loop:
        return self.visits.loop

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
            fence=self.visits.rollout.fence,
        )

    @property
    def _probed_rows(self) -> int:
        return self.visits.affordable(super()._probed_rows, 3)

    def _outputs(self, inputs: Floats) -> Floats:
        return self.visits.runs(inputs)[:, self.loop.horizon.window].reshape(len(inputs), -1)

    def _typical_outputs(self) -> Floats:
        """A state is measured by its spread over whole runs. At a late step, it may have next to none."""
        return np.tile(self.visits.nearby, len(self.loop.horizon.window))


@dataclass(frozen=True, eq=False, kw_only=True)
class FlowSafetyGoal(LoopSafetyGoal):
    """The same for a loop that is not unrolled. Each case is about one number: a run's least margin."""

    def objective(self, transfer: TransferSet, steps: int) -> Safety | None:
        if not self.regions:
            return None
        return FlowSafety(self.regions, self.margins, self.is_gentle, self.visits.rollout, self.loop.horizon)

    def contradiction(self, verifications: Sequence[Verification] | None) -> Contradiction | None:
        return None

    @cached_property
    def regions(self) -> SafetyRegions | None:
        spells, count = spells_of(self.loop.horizon)[-1] + 1, len(self.visits.conditions)
        low, high = (tuple(map(Fraction, ends.tolist() * spells)) for ends in self.loop.dynamics.limits)
        cases = (
            Case(
                Box(hazard.box.lower + low, hazard.box.upper + high),
                output_bound(number, Fraction(0), upper=True),
            )
            for number, (hazard, _) in enumerate(self.visits.conditions)
        )
        queries = {
            index: Query(
                item.query.input_size + len(low), count, tuple(next(cases) for _ in item.problem.stated.cases)
            )
            for index, item in enumerate(self.properties)
            if not item.vacuous
        }
        return SafetyRegions(queries, self._typical_outputs()) if queries else None

    def _outputs(self, inputs: Floats) -> Floats:
        size, spells = self.loop.dynamics.states, spells_of(self.loop.horizon)
        gusts = inputs[:, size:].reshape(len(inputs), spells[-1] + 1, 1, self.loop.dynamics.limits.shape[1])
        runs = simulate(
            self.loop,
            model_of(self.original.source),
            inputs[:, :size],
            gusts.swapaxes(0, 1)[spells],
            self.visits.conditions,
        )
        return runs.margins.min(axis=1).clip(-1e3, 1e3)

    def _typical_outputs(self) -> Floats:
        """Margins have their units already."""
        return np.outer([-1.0, 1.0], np.ones(len(self.visits.conditions)))


@dataclass(frozen=True, eq=False)
class LongRunGoal(Goal):
    """A loss on the student's own runs, with no property. Those runs are measured too, and for far longer."""

    visits: Visits
    decision: Decision | None

    def objective(self, transfer: TransferSet, steps: int) -> OwnRuns | None:
        visits, loss = self.visits, loss_for(transfer.sample()[1], self.decision, FAITHFUL)
        rows = visits.original.affordable(_CALLS_FOR_OWN_RUNS / _LESSONS, _OWN_ROWS)
        return OwnRuns(visits.rollout, visits.course, visits.original.logits, loss, rows)

    def measured(self, result: Shrunk, small: NetworkFile, job: Job) -> Shrunk:
        if result.is_unchanged:
            return result
        visits, settings, random = self.visits, result.settings, np.random.default_rng([job.seed, 12])
        job.progress("Simulating long runs", None)
        loop, source = visits.loop, visits.original.source
        count = visits.affordable(min(_MEASURED_RUNS, _MOST_MEASURED_STATES // loop.horizon.steps))
        own = Samples(visits.one_from_each(visits.fresh_runs(random, count, small), random))
        seen = replace(job.usage, measuring={_OWN: own}).measure(
            source, small, job.decision, None, settings.within
        )
        measurements = (
            result.measurements | seen
            if job.usage.domain or job.usage.training
            else seen | result.measurements
        )
        starts, gusts = visits.long_sample(random, _LONG_RUNS)
        before, after = (simulate(loop, each, starts, gusts, visits.conditions) for each in (source, small))
        long = LongRuns.of(before, after, loop.state_names, loop.horizon.last)
        result = replace(
            result, measurements=measurements, long_runs=long, notes=(*result.notes, long.in_words)
        )
        outcome, shortfall = Bars(settings.min_agreement, settings.max_error).judge(measurements)
        if long.flaw:
            outcome, shortfall = Outcome.NO_REPLACEMENT, f"NO REPLACEMENT: {long.flaw}"
        return (
            result
            if result.outcome is Outcome.UNPROVED or not outcome
            else replace(result, outcome=outcome, shortfall=shortfall)
        )


def loop_goals(visits: Visits, usage: Usage, decision: Decision | None, is_gentle: bool) -> list[Goal]:
    properties: tuple[Property, ...] = tuple(visits.properties)
    kind = (
        FlowSafetyGoal
        if any(isinstance(item.problem, FlowProblem) for item in properties)
        else LoopSafetyGoal
    )
    safety = kind(
        properties=properties,
        original=visits.original,
        usage=usage,
        seed=visits.seed,
        is_gentle=is_gentle,
        visits=visits,
    )
    return [safety, LongRunGoal(visits, decision)]
