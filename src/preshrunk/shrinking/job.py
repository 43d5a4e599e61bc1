"""What stays the same while students come and go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from preshrunk.data.costs import affordable_rows
from preshrunk.data.fidelity import Fidelity, compare_outputs
from preshrunk.data.original import Original
from preshrunk.data.usage import Usage
from preshrunk.formats.networks import encode_network
from preshrunk.formats.runnable import Runnable, file_of
from preshrunk.model.arithmetic import IntegerArithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import Clock
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.signals import Signals
from preshrunk.model.verification import Verification
from preshrunk.shrinking.calibration import quantiser_for
from preshrunk.shrinking.contradiction import Contradiction
from preshrunk.shrinking.goals.goal import Goal, Property
from preshrunk.training.asking import transfer_set
from preshrunk.training.imitation import TransferSet
from preshrunk.training.quantising import Quantiser


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    original: Original
    goals: tuple[Goal, ...]
    usage: Usage
    decision: Decision | None
    signals: Signals | None = None
    states: Signals | None = None
    """In a closed loop, the names of X and Y. The `signals` are then the controller's own."""
    keeps_values: bool = False
    """Whether the outputs' values matter more than the decision, which is then only measured."""
    steps: int
    """The most that one student trains for, before any refinement."""
    seed: int
    threads: int = 1
    integers: IntegerArithmetic | None = None
    """What a student is rounded to before it is proved."""
    progress: Progress = quiet
    clock: Clock = field(default_factory=lambda: Clock(None))

    @cached_property
    def properties(self) -> tuple[Property, ...]:
        return tuple(item for goal in self.goals for item in goal.properties)

    @property
    def trained_decision(self) -> Decision | None:
        return None if self.keeps_values else self.decision

    def by_goal(self, verifications: Sequence[Verification]) -> Iterator[Sequence[Verification]]:
        """Share out one verdict for each of `properties`."""
        ends = accumulate((len(goal.properties) for goal in self.goals), initial=0)
        return (verifications[start:end] for start, end in pairwise(ends))

    def contradiction(self, verifications: Sequence[Verification] | None = None) -> Contradiction | None:
        shares = [None] * len(self.goals) if verifications is None else self.by_goal(verifications)
        found = (goal.contradiction(own) for goal, own in zip(self.goals, shares, strict=True))
        return next(filter(None, found), None)

    def fidelity(self, student: Runnable) -> Fidelity:
        """How close the student's file is on the inputs that are set aside for choosing."""
        return compare_outputs(self._wanted, file_of(student).run(self.usage.choosing), self.trained_decision)

    def encode(self, student: Network) -> bytes:
        """The ONNX file that would ship."""
        return encode_network(self._quantiser(student) if self.integers else student)

    def sample(self, random: np.random.Generator, count: int) -> Floats:
        """Inputs to imitate the original on."""
        points = self.usage.sampler(random, count)
        for goal in self.goals:
            points = goal.with_own_inputs(points, random)
        return self.usage.snapped(points)

    @cached_property
    def transfer(self) -> TransferSet:
        """The original's answers, corrected by the goals."""
        rows = int(
            min([affordable_rows(self.original, self.steps), *(goal.most_rows for goal in self.goals)])
        )
        random, clock = np.random.default_rng([self.seed, 3]), self.clock
        transfer = transfer_set(
            self.original, self.sample, rows, self.trained_decision, random, clock, self.progress
        )
        if self.original.limits:
            transfer = replace(
                transfer, logits=self.original.limits.apply(transfer.logits).astype(np.float32)
            )
        for goal in self.goals:
            transfer = goal.corrected(transfer)
        return transfer

    @cached_property
    def _quantiser(self) -> Quantiser:
        assert self.integers
        return quantiser_for(self.integers, self.transfer, self.usage, self.goals, self.seed)

    @cached_property
    def _wanted(self) -> Floats:
        return self.original.outputs(self.usage.choosing)
