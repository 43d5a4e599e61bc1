"""What the counterexample-guided loop asks of a goal."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from preshrunk.formats.networks import NetworkFile
from preshrunk.model.arrays import Floats
from preshrunk.model.query import Query
from preshrunk.model.verification import Verification
from preshrunk.problem.binding import Problem
from preshrunk.shrinking.contradiction import Contradiction
from preshrunk.shrinking.result import Shrunk
from preshrunk.training.drafts import Draft, Size
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Objective
from preshrunk.training.losses import Targets
from preshrunk.training.signs import Signs

if TYPE_CHECKING:
    from preshrunk.shrinking.job import Job


@dataclass(frozen=True, eq=False)
class Property:
    """One thing to be proved of the student, with a certificate of its own."""

    name: str
    problem: Problem
    """Bound to the original, in the arithmetic of the proofs."""
    query: Query
    """What training aims at: on logits, and exactly as stated, with no allowance for rounding."""
    path: Path | None = None
    requirement: str | None = None
    """Its name in a requirements file."""

    @property
    def vacuous(self) -> str | None:
        return self.problem.vacuous


class Goal(ABC):
    """A loss, properties to prove, and a use for their counterexamples. The other methods are optional."""

    properties: tuple[Property, ...] = ()
    passes = 1
    """How often the student runs within one property, which sets the cost of a proof."""
    imitation: tuple[int, Targets] | None = None
    """The batch size and the targets with which to imitate, if the usual ones would drown this loss."""
    suits_abstraction = True
    """Whether an abstraction of the original is a sensible start."""
    share_for_measuring = 0.1
    """Of the time that is left when the search for a student begins."""
    most_rows: float = math.inf
    """That it can correct in good time."""

    @abstractmethod
    def objective(self, transfer: TransferSet, steps: int) -> Objective | None:
        """The loss for one student, or None if there is nothing to learn."""

    def objective_for(self, draft: Draft, transfer: TransferSet, steps: int) -> Objective | None:
        """The same, less what the draft keeps by its `signs`."""
        return self.objective(transfer, steps)

    def signs(self, draft: Draft) -> dict[int, Signs]:
        """Those that the weights of some of the draft's layers must have."""
        return {}

    def learn(self, objective: Objective, verifications: Sequence[Verification]) -> bool:
        """Feed each property's verdict back into the student's objective. False if none teaches anything."""
        return False

    def contradiction(self, verifications: Sequence[Verification] | None) -> Contradiction | None:
        """A proof that no network can meet the goal: at counterexamples, or with None at the start."""
        return None

    def draft(self, size: Size, transfer: TransferSet, seed: int) -> Draft | None:
        """An untrained student, if the goal needs one of its own shape."""
        return None

    def with_own_inputs(self, points: Floats, random: np.random.Generator) -> Floats:
        """Inputs to imitate on, with some replaced by those that matter to the goal."""
        return points

    def corrected(self, transfer: TransferSet) -> TransferSet:
        """The original's answers, with those that the goal forbids moved to the nearest that it allows."""
        return transfer

    def measured(self, result: Shrunk, small: NetworkFile, job: "Job") -> Shrunk:
        """The result with any figures of the goal's own."""
        return result
