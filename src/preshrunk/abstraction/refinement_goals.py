"""What `abstract` refines until: agreement on given inputs, and given properties."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from preshrunk.formats.networks import NetworkFile, as_file
from preshrunk.formats.runnable import Runnable, run_on
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.verification import Verification
from preshrunk.problem.binding import Problem
from preshrunk.verifier.verdicts.deciding import decide


@dataclass(kw_only=True)
class RefinementTargets:
    """Finds counterexamples to refine on. `failure` says why the last network falls short, if it does."""

    original: Runnable
    decision: Decision | None
    agree_on: Floats | None
    tolerance: float | None
    properties: Sequence[tuple[str, Problem]]
    """By name, each bound to the original."""
    threads: int | None
    seed: int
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
        from preshrunk.verifier.solving import solve

        for name, problem in self.properties:
            answer = decide(problem.of(written), solve, self.deadline, self.seed, threads=self.threads)
            self.answers.append((name, answer))
            if answer.is_proved:
                continue
            point = answer.counterexample or answer.runtime_violation or answer.closest
            self.failure = f"{name} is {'violated' if answer.counterexample else 'not proved'}"
            if point and not problem.replay(np.array(point.inputs)):
                return np.array([point.inputs])
            if point:
                self.failure = f"the original itself violates {name}. `preshrunk shrink` can repair that"
            break
        return np.empty(0)
