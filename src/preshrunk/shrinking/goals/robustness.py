"""The goal of being provably robust around inputs like the user's."""

from dataclasses import dataclass, replace
from functools import partial

from preshrunk.data.costs import SMALL_BATCH
from preshrunk.data.original import Original
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.samples import HELD_OUT
from preshrunk.shrinking.goals.goal import Goal
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.result import Shrunk
from preshrunk.shrinking.robustness import RobustnessRequest
from preshrunk.training.budgets import ParameterBudget
from preshrunk.training.drafts import (
    Draft,
    Size,
    dense_student,
    fresh_draft,
    layout_for,
    neurons_within,
)
from preshrunk.training.imitation import TransferSet
from preshrunk.training.losses import COOL
from preshrunk.training.provability import Provability, shallow_widths


@dataclass(frozen=True, eq=False)
class RobustGoal(Goal):
    """A loss on balls, with no property. The share of held-out inputs that are proved robust is measured."""

    original: Original
    request: RobustnessRequest

    imitation = SMALL_BATCH, COOL
    suits_abstraction = False  # one would be closer, but no more robust
    share_for_measuring = 0.25

    def objective(self, transfer: TransferSet, steps: int) -> Provability:
        asked = self.request
        return Provability(
            transfer, asked.decision, asked.epsilon, (asked.valid.lower, asked.valid.upper), steps
        )

    def draft(self, size: Size, transfer: TransferSet, seed: int) -> Draft | None:
        """A student of its final size. Pruning goes by points, and would undo what balls teach."""
        widths = partial(shallow_widths, inputs=self.original.signature.input_size)
        if isinstance(size, int | ParameterBudget):
            neurons = size if isinstance(size, int) else neurons_within(self.original, size, widths)
            size = layout_for(self.original, size) or widths(neurons)
        if isinstance(size, tuple):
            return Draft(dense_student(self.original, size, transfer, seed))
        return fresh_draft(self.original, size, transfer, seed)

    def measured(self, result: Shrunk, small: NetworkFile, job: Job) -> Shrunk:
        held_out = job.usage.measuring[HELD_OUT]
        found = self.request.compare(
            self.original, small, held_out, job.clock, job.threads, job.seed, job.progress
        )
        return replace(result, robustness=found)
