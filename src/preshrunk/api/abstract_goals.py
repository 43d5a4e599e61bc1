"""What `abstract` refines until: agreement on given inputs, and given properties."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from preshrunk.analysis.binding import Problem, Runnable, run_on
from preshrunk.formats.networks import NetworkFile, as_file
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.verification import Verdict, Verification


@dataclass(kw_only=True)
class Goals:
    """After the last call of `counterexamples`, `failure` says why that network falls short, if it does."""

    original: Runnable
    decision: Decision | None
    agree_on: Floats | None
    tolerance: float | None
    properties: Sequence[tuple[str, Problem]]
    """By name, each bound to the original."""
    verify: Callable[..., Verification]
    name: str
    """Of the file that will be written. Proofs are about its rounded weights."""
    deadline: Deadline
    progress: Progress
    failure: str | None = None
    answers: list[tuple[str, Verification]] = field(default_factory=list)

    def counterexamples(self, small: Network) -> Floats:
        """Inputs to refine on. There are none once the goals are met, or are out of reach."""
        self.progress(f"Refining, at {small.hidden_neurons} neurons", None)
        self.failure, self.answers = None, []
        written = as_file(small, self.name)
        points = self._disagreements(written)
        if len(points):
            self.failure = f"it disagrees with the original on {len(points)} of the given inputs"
        elif self.properties:
            points = self._violations(written)
        if self.failure and not self.deadline.left:
            self.failure = f"the time ran out, and {self.failure}"
            return points[:0]
        return points

    def _disagreements(self, written: NetworkFile) -> Floats:
        if self.agree_on is None:
            return np.empty(0)
        wanted, got = run_on(self.original, self.agree_on), written.run(self.agree_on)
        differs = np.zeros(len(wanted), bool)
        if self.decision is not None:
            differs |= self.decision.of(wanted) != self.decision.of(got)
        if self.tolerance is not None:
            differs |= np.abs(got - wanted).max(axis=1) > self.tolerance
        return self.agree_on[differs]

    def _violations(self, written: NetworkFile) -> Floats:
        for name, problem in self.properties:
            left = None if self.deadline.timeout is None else max(self.deadline.left, 1e-3)
            answer = self.verify(written, problem.stated, timeout=left)
            self.answers.append((name, answer))
            if answer.verdict is Verdict.UNSAT and not answer.runtime_violation:
                continue
            point = answer.counterexample or answer.runtime_violation or answer.closest
            self.failure = f"{name} is {'violated' if answer.counterexample else 'not proved'}"
            if point and not problem.replay(np.array(point.inputs)):
                return np.array([point.inputs])
            if point:
                self.failure = f"the original itself violates {name}. `preshrunk shrink` can repair that"
            break
        return np.empty(0)
