"""One size: take the closest student, verify it, feed the counterexamples back, and repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.fidelity import Fidelity
from preshrunk.model.verification import Verdict, Verification
from preshrunk.shrinking.candidates import Candidate, Size, Start, candidates
from preshrunk.shrinking.clock import Clock
from preshrunk.shrinking.contradiction import Contradiction, Contradictions
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import Proof, prove
from preshrunk.training.imitation import work_of
from preshrunk.training.students import TUNING_RATE

_ROUNDS = 8
_ROUND_SHARE = 0.1
_FEWEST_ROUND_STEPS = 400
_FIRST_PROOF_WORK = 2 * 10**8  # branches times the student's multiplications
_FEWEST_BRANCHES = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    proof: Proof
    fidelity: Fidelity
    """On the inputs that are set aside for choosing."""
    start: Start
    starts: dict[Start, Fidelity]
    """Every start that was measured."""
    rounds: int
    """How often counterexamples were fed back."""
    contradiction: Contradiction | None

    @property
    def proved(self) -> bool:
        return not self.proof.unproved

    @property
    def neurons(self) -> int:
        return self.proof.file.network.hidden_neurons

    @property
    def merit(self) -> tuple[int, float]:
        """Proofs come before closeness."""
        return -len(self.proof.unproved), self.fidelity.score


def attempt(job: Job, size: Size, effort: float, clock: Clock) -> Attempt:
    """The closest proved student of that size, or else the one with the most properties proved."""
    students = candidates(job, size, effort, clock.part(0.75))
    starts = {student.start: job.fidelity(student.network) for student in students}
    contradictions = Contradictions(job)
    attempts: list[Attempt] = []
    for student in sorted(students, key=lambda student: -starts[student.start].score):
        if any(done.proved and done.fidelity.score >= starts[student.start].score for done in attempts):
            break
        for rounds, proof in enumerate(_rounds(job, student, clock)):
            latest = Attempt(
                proof=proof,
                fidelity=job.fidelity(proof.file.network),
                start=student.start,
                starts=starts,
                rounds=rounds,
                contradiction=contradictions.at_counterexamples(proof.verifications),
            )
            if latest.contradiction:
                return latest
            attempts.append(latest)
        if not latest.proved and clock.is_up():
            break
    return max(attempts, key=lambda done: done.merit)


def _rounds(job: Job, student: Candidate, clock: Clock) -> Iterator[Proof]:
    branches = max(_FEWEST_BRANCHES, _FIRST_PROOF_WORK // max(work_of(student.network), 1000))
    proof = prove(job, student.network, branches, clock)
    yield proof
    training = student.training
    for number in range(1, _ROUNDS + 1):
        if not (proof.unproved and training and training.safety) or clock.is_up():
            return
        for index in proof.unproved:
            training.safety.learn_from(index, _witness(proof.verifications[index]))
        if any(found.verdict is Verdict.TIMED_OUT for found in proof.verifications):
            branches = branches * 3 // 2
        steps = max(_FEWEST_ROUND_STEPS, round(training.steps * _ROUND_SHARE))
        for done in training.trainer.train(steps, TUNING_RATE, clock.part(0.5).hurry):
            job.progress(f"Round {number}: training to meet {len(proof.unproved)} unproved", done)
        proof = prove(job, training.network(), branches, clock)
        yield proof


def _witness(found: Verification) -> np.ndarray | None:
    point = found.counterexample or found.runtime_violation
    return None if point is None else np.array(point.inputs)
