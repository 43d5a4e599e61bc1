"""What the threads of one search have found so far."""

from dataclasses import dataclass, field

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.query import Case
from preshrunk.model.verification import ROUNDING_REASON
from preshrunk.verifier.witness import Witness

# Once a proof is out of reach, the search goes on for a counterexample until it has met this many dead ends.
_MOST_DEAD_ENDS = 400
# So many points look unsafe and are not only where the margin is zero along a face, which no split ends.
_HOPELESS_DEAD_ENDS = 10_000

_NO_SUCH_INPUT = "the network's input type has no value in that part of the region"
OVERFLOW_REASON = (
    "the network's values cannot be bounded in this region: they grow past 1e100, or it may divide by zero "
    "or leave the domain of a function"
)


@dataclass
class Findings:
    """Threads write single fields without a lock. A lost update costs some work, never the verdict."""

    cases: int
    counterexample: Witness | None = None
    runtime_violation: Witness | None = None
    closest: tuple[float, Case, Floats] | None = None
    doubt: str | None = None  # why the first region was left unsettled
    rejection: str | None = None
    dead_ends: int = 0
    starts: dict[int, int] = field(default_factory=dict)  # by the id of a case, its first slot in the journal

    @property
    def are_final(self) -> bool:
        return self.counterexample is not None or (
            self.dead_ends > _MOST_DEAD_ENDS and self.reason is not None
        )

    @property
    def reason(self) -> str | None:
        """Why there can be no proof, if there cannot."""
        return self.rejection or self.doubt

    def meet(self, margin: float, case: Case, point: Floats) -> None:
        if margin < (self.closest[0] if self.closest else np.inf):
            self.closest = margin, case, point.copy()

    def record(self, candidate: Witness) -> None:
        if candidate.is_counterexample:
            self.counterexample = self.counterexample or candidate
            return
        self.dead_ends += 1
        if self.dead_ends > _HOPELESS_DEAD_ENDS + _MOST_DEAD_ENDS * self.cases:
            self.give_up(ROUNDING_REASON)
        if candidate.at_runtime:
            self.runtime_violation = self.runtime_violation or candidate
        if candidate.over_reals:
            but = "holds there when the file is run" if candidate.is_in_region else _NO_SUCH_INPUT
            self.rejection = f"the property is violated over the reals, but {but}"

    def give_up(self, reason: str) -> None:
        self.doubt = self.doubt or reason
        self.dead_ends += 1
