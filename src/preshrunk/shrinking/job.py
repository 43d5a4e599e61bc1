"""What stays the same while students come and go."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from preshrunk.analysis.binding import Problem, Runnable, bind, file_of, network_of, run_on
from preshrunk.analysis.fidelity import Fidelity, compare_outputs
from preshrunk.formats.networks import NetworkFile
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.query import Query
from preshrunk.shrinking.clock import Clock
from preshrunk.shrinking.robust import RobustGoal
from preshrunk.shrinking.usage import Usage
from preshrunk.training.costs import affordable_probes, affordable_rows
from preshrunk.training.imitation import TransferSet
from preshrunk.training.regions import Regions
from preshrunk.training.safety import Safety
from preshrunk.training.sampling import in_chunks

_SHARES_FROM_REGIONS = 0.005, 0.5  # the least, and the most
_SHARE_FOR_A_CASE = 2**-12
_SHARE_FOR_LABELLING = 0.15  # of a time limit
_MOST_REGION_TESTS = 2**29  # of one input value against one bound
_PROBED_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Property:
    name: str
    problem: Problem
    """Bound to the original, in the arithmetic of the proofs."""
    query: Query
    """On logits, and exactly as stated. That of `problem` may call more unsafe, to allow for rounding."""
    vacuous: str | None
    path: Path | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    original: Runnable
    properties: tuple[Property, ...]
    usage: Usage
    decision: Decision | None
    steps: int
    """The most that one student trains for, before any refinement."""
    seed: int
    threads: int
    progress: Progress
    robust: RobustGoal | None = None
    clock: Clock = field(default_factory=lambda: Clock(None))

    @property
    def teacher(self) -> Network:
        return network_of(self.original)

    @property
    def passes(self) -> int:
        """How often a network runs within one property."""
        return 1

    def bind(self, item: Property, file: NetworkFile) -> Problem:
        """The property, of a student's file."""
        return bind(item.problem.stated, file, arithmetic=item.problem.asked)

    def safety(self) -> Safety | None:
        """One student's objective of meeting the properties."""
        return Safety(self.regions, self.margins) if self.regions else None

    def fidelity(self, student: Runnable) -> Fidelity:
        """Of the student's file, on the inputs that are set aside for choosing."""
        return compare_outputs(self._wanted, file_of(student).run(self.usage.choosing), self.decision)

    def sample(self, random: np.random.Generator, count: int) -> Floats:
        """Inputs to imitate the teacher on. Some are from the regions, which may be too thin to meet."""
        points = self.usage.sampler(random, count)
        if regions := self._repairable():
            share = np.clip(_SHARE_FOR_A_CASE * len(regions.cases), *_SHARES_FROM_REGIONS)
            rows = random.choice(count, int(share * count), replace=False)
            points[rows] = regions.sample(random, len(rows))[0].clip(*self._usual_range)
        return points

    @cached_property
    def regions(self) -> Regions | None:
        """None if no property demands anything."""
        queries = {index: p.query for index, p in enumerate(self.properties) if not p.vacuous}
        if not queries:
            return None
        regions = Regions(queries, self._typical_outputs())
        if any(case.walls() for case in regions.cases):
            regions.choose_sides(*self._probes(regions))
        return regions

    @cached_property
    def margins(self) -> Floats:
        assert self.regions
        return self.regions.margins(*self._probes(self.regions))

    def _probes(self, regions: Regions) -> tuple[Floats, Indices, Floats]:
        """Points of the regions, their cases, and the teacher's answers."""
        points, cases = regions.sample(np.random.default_rng([self.seed, 2]), self._probed_rows)
        return points, cases, self._outputs(points)

    @cached_property
    def transfer(self) -> TransferSet:
        """The teacher's answers, with those that violate a property moved to the nearest safe ones."""
        self.progress("Asking the original", None)
        rows, regions = affordable_rows(self.teacher, self.steps), self._repairable()
        rows = min(rows, _MOST_REGION_TESTS // regions.lower.size) if regions else rows
        random, clock = np.random.default_rng([self.seed, 3]), self.clock.part(_SHARE_FOR_LABELLING)
        transfer = TransferSet.draw(self.teacher, self.sample, rows, self.decision, random, clock.is_up)
        if not regions:
            return transfer
        return replace(transfer, logits=regions.repaired(transfer.inputs, transfer.logits, self.margins))

    @cached_property
    def _wanted(self) -> Floats:
        return run_on(self.original, self.usage.choosing)

    @cached_property
    def _typical(self) -> Floats:
        return self.usage.sampler(np.random.default_rng([self.seed, 4]), self._probed_rows)

    @property
    def _probed_rows(self) -> int:
        return affordable_probes(self.teacher, _PROBED_ROWS)

    @cached_property
    def _usual_range(self) -> tuple[Floats, Floats]:
        points = np.vstack([self._typical, *(corner for box in self.usage.domain for corner in box.outer)])
        return points.min(axis=0), points.max(axis=0)

    def _outputs(self, inputs: Floats) -> Floats:
        """What the properties' conditions are about, with the teacher."""
        return in_chunks(self.teacher.logits, inputs)

    def _typical_outputs(self) -> Floats:
        return self._outputs(self._typical)

    def _repairable(self) -> Regions | None:
        return self.regions
