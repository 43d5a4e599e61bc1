"""What stays the same while students come and go."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from preshrunk.analysis.binding import Problem, bind
from preshrunk.analysis.fidelity import Fidelity, compare_outputs
from preshrunk.formats.networks import NetworkFile
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.query import Query
from preshrunk.shrinking.robust import RobustGoal
from preshrunk.shrinking.usage import Usage
from preshrunk.training.imitation import TransferSet, affordable_rows
from preshrunk.training.regions import Regions
from preshrunk.training.safety import Safety
from preshrunk.training.sampling import Sampler, in_chunks
from preshrunk.training.students import ROWS_PER_STEP

_SAFETY_BATCH = 64
_REGION_ROWS = 0.005
_MOST_REGION_TESTS = 2**29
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
    teacher: Network
    properties: tuple[Property, ...]
    usage: Usage
    decision: Decision | None
    steps: int
    """The most that one student trains for, before any refinement."""
    seed: int
    threads: int
    progress: Progress
    robust: RobustGoal | None = None

    @property
    def passes(self) -> int:
        """How often a network runs within one property."""
        return 1

    def bind(self, item: Property, file: NetworkFile) -> Problem:
        """The property, of a student's file."""
        return bind(item.problem.stated, file, arithmetic=item.problem.arithmetic)

    def safety(self) -> Safety | None:
        """One student's objective of meeting the properties."""
        return Safety(self.regions, self.margins, _SAFETY_BATCH) if self.regions else None

    def fidelity(self, student: Network) -> Fidelity:
        """On the inputs that are set aside for choosing."""
        return compare_outputs(self._wanted, in_chunks(student, self.usage.choosing), self.decision)

    @cached_property
    def regions(self) -> Regions | None:
        """None if no property demands anything."""
        queries = {index: p.query for index, p in enumerate(self.properties) if not p.vacuous}
        return Regions(queries, self._typical_outputs()) if queries else None

    @cached_property
    def margins(self) -> Floats:
        assert self.regions
        points, cases = self.regions.sample(np.random.default_rng([self.seed, 2]), _PROBED_ROWS)
        return self.regions.margins(points, cases, self._outputs(points))

    @cached_property
    def transfer(self) -> TransferSet:
        """The teacher's answers, with those that violate a property moved to the nearest safe ones."""
        self.progress("Asking the original", None)
        rows = min(ROWS_PER_STEP * self.steps, affordable_rows(self.teacher))
        random = np.random.default_rng([self.seed, 3])
        if not (regions := self._repairable()):
            return TransferSet.draw(self.teacher, self.usage.sampler, rows, self.decision, random)
        rows = min(rows, _MOST_REGION_TESTS // regions.lower.size)
        transfer = TransferSet.draw(self.teacher, self._with_regions(regions), rows, self.decision, random)
        return replace(transfer, logits=regions.repaired(transfer.inputs, transfer.logits, self.margins))

    @cached_property
    def _wanted(self) -> Floats:
        return in_chunks(self.teacher, self.usage.choosing)

    @cached_property
    def _typical(self) -> Floats:
        return self.usage.sampler(np.random.default_rng([self.seed, 4]), _PROBED_ROWS)

    def _outputs(self, inputs: Floats) -> Floats:
        """What the properties' conditions are about, with the teacher."""
        return in_chunks(self.teacher.logits, inputs)

    def _typical_outputs(self) -> Floats:
        return self._outputs(self._typical)

    def _repairable(self) -> Regions | None:
        return self.regions

    def _with_regions(self, regions: Regions) -> Sampler:
        """A region can be too thin for any sample to meet, and the teacher should be followed there too."""
        lowest, highest = self._typical.min(axis=0), self._typical.max(axis=0)

        def sample(random: np.random.Generator, count: int) -> Floats:
            points = self.usage.sampler(random, count)
            rows = random.integers(count, size=int(_REGION_ROWS * count))
            points[rows] = regions.sample(random, len(rows))[0].clip(lowest, highest)
            return points

        return sample
