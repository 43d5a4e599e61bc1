"""The goal of meeting properties that each speak of one run."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from preshrunk.data.costs import affordable_probes
from preshrunk.data.original import Original
from preshrunk.data.usage import Usage
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem, bind
from preshrunk.shrinking.contradiction import Contradiction, Contradictions
from preshrunk.shrinking.goals.goal import Goal, Property
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Objective
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.safety import Safety
from preshrunk.training.tuning import QUICK_BRANCHES, SHARE_FOR_A_CASE, SHARES_FROM_REGIONS

_MOST_REGION_TESTS = 2**29  # of one input value against one bound
_PROBED_ROWS = 4096


@dataclass(frozen=True, eq=False, kw_only=True)
class SafetyGoal(Goal):
    """A hinge on the least safe points of each property's region, which the counterexamples join."""

    properties: tuple[Property, ...]
    original: Original
    usage: Usage
    seed: int
    is_gentle: bool = False
    """Whether it is a repair, which changes nothing only to make a proof quicker."""

    def objective(self, transfer: TransferSet, steps: int) -> Safety | None:
        return Safety(self.regions, self.margins, self.is_gentle) if self.regions else None

    def learn(self, objective: Objective, verifications: Sequence[Verification]) -> bool:
        assert isinstance(objective, Safety)
        learnt = False
        for index, (item, found) in enumerate(zip(self.properties, verifications, strict=True)):
            almost = found.closest if found.verdict is Verdict.UNKNOWN else None
            point = found.counterexample or found.runtime_violation or almost
            # What took a long search is beyond the training's own attack, but not beyond bounds.
            is_slow = not self.is_gentle and found.branches > QUICK_BRANCHES * len(item.query.cases)
            is_slow = is_slow or not (point or found.is_proved)
            if point:
                objective.learn_from(index, np.array(point.inputs))
            if is_slow:
                objective.ease(index)
            learnt = learnt or bool(point) or is_slow
        return learnt

    def contradiction(self, verifications: Sequence[Verification] | None) -> Contradiction | None:
        if verifications is None:
            return self._contradictions.where_regions_overlap()
        return self._contradictions.at_counterexamples(verifications)

    @cached_property
    def regions(self) -> SafetyRegions | None:
        """Where the properties apply, or None if none demands anything."""
        queries = {index: item.query for index, item in enumerate(self.properties) if not item.vacuous}
        if not queries:
            return None
        regions = SafetyRegions(queries, self._typical_outputs())
        if any(case.walls() for case in regions.cases):
            regions.choose_sides(*self._probes(regions))
        return regions

    @cached_property
    def margins(self) -> Floats:
        assert self.regions
        return self.regions.margins(*self._probes(self.regions))

    @abstractmethod
    def _outputs(self, inputs: Floats) -> Floats:
        """What the properties' conditions are about, with the original."""

    @abstractmethod
    def _typical_outputs(self) -> Floats:
        """A sample of the same, which gives the conditions their units."""

    @cached_property
    def _contradictions(self) -> Contradictions:
        return Contradictions({item.name: item.query for item in self.properties if not item.vacuous})

    @property
    def _probed_rows(self) -> int:
        return affordable_probes(self.original, _PROBED_ROWS)

    def _probes(self, regions: SafetyRegions) -> tuple[Floats, Indices, Floats]:
        """Points of the regions, their cases, and the original's answers."""
        points, cases = regions.sample(np.random.default_rng([self.seed, 2]), self._probed_rows)
        return points, cases, self._outputs(points)


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputSafety(SafetyGoal):
    """Properties of the network's own outputs. Where the original violates one, its answer is corrected."""

    @property
    def most_rows(self) -> float:  # type: ignore[override]
        return _MOST_REGION_TESTS // self.regions.lower.size if self.regions else math.inf

    def with_own_inputs(self, points: Floats, random: np.random.Generator) -> Floats:
        """The regions may be too thin for a sample of the domain to meet."""
        if self.regions:
            share = np.clip(SHARE_FOR_A_CASE * len(self.regions.cases), *SHARES_FROM_REGIONS)
            rows = random.choice(len(points), int(share * len(points)), replace=False)
            points[rows] = self.regions.sample(random, len(rows))[0].clip(*self._usual_range)
        return points

    def corrected(self, transfer: TransferSet) -> TransferSet:
        if not self.regions:
            return transfer
        return replace(transfer, logits=self.regions.repaired(transfer.inputs, transfer.logits, self.margins))

    def _outputs(self, inputs: Floats) -> Floats:
        return self.original.logits(inputs)

    def _typical_outputs(self) -> Floats:
        return self._outputs(self._typical)

    @cached_property
    def _typical(self) -> Floats:
        return self.usage.sampler(np.random.default_rng([self.seed, 4]), self._probed_rows)

    @cached_property
    def _usual_range(self) -> tuple[Floats, Floats]:
        points = np.vstack([self._typical, *(corner for box in self.usage.domain for corner in box.outer)])
        return points.min(axis=0), points.max(axis=0)


def output_property(name: str, problem: Problem, original: Original, path: Path | None = None) -> Property:
    """A problem about the original's outputs, as a property that its students are to meet."""
    # A student's last Clip, if it has one, sees to some of the conditions.
    exact = bind(problem.stated, original.skeleton, arithmetic="real", place=path)
    return Property(
        name, problem, exact.query if original.ending.is_bounded else exact.posed.unsaturated, path
    )
