"""One size: take the closest student, verify it, feed the counterexamples back, and repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from preshrunk.analysis.fidelity import Fidelity
from preshrunk.model.verification import Verdict
from preshrunk.shrinking.candidates import Candidate, Size, Start, candidates
from preshrunk.shrinking.clock import Clock
from preshrunk.shrinking.contradiction import Contradiction, Contradictions
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import Proof, is_proved, prove
from preshrunk.training.imitation import work_of
from preshrunk.training.safety import Safety

_ROUNDS = 8
_ROUND_SHARE = 0.05
_FIRST_ROUND_RATE = 0.0006
_FEWEST_ROUND_STEPS = 400
_FIRST_PROOF_WORK = 10**8  # branches times the student's multiplications
_FEWEST_BRANCHES = 1000
_QUICK_BRANCHES = 500  # for each case
_EASING_ROUNDS = 2
_CLOSENESS_FOR_SPEED = 0.001


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    proof: Proof
    fidelity: Fidelity
    """On the inputs that are set aside for choosing."""
    start: Start
    starts: dict[Start, Fidelity]
    """Every start that was measured."""
    rounds: int
    """How often the verifier's findings were fed back."""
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
    starts = {student.start: student.fidelity for student in students}
    attempts: list[Attempt] = []
    for student in sorted(students, key=lambda student: student.fidelity.error):
        beaten = any(done.proved and done.fidelity.error <= student.fidelity.error for done in attempts)
        if beaten or (attempts and clock.is_up()):
            break
        attempts.append(_best_of(_rounds(job, student, starts, clock)))
        if attempts[-1].contradiction:
            return attempts[-1]
    return max(attempts, key=lambda done: done.merit)


def _best_of(rounds: Iterator[Attempt]) -> Attempt:
    """Rounds after the first proof only make the proofs quicker, and may cost almost no closeness."""
    unproved = []
    for first in rounds:
        if first.proved or first.contradiction:
            break
        unproved.append(first)
    else:
        return max(unproved, key=lambda done: done.merit)
    quickest = first
    for later in islice(rounds, _EASING_ROUNDS if first.proved else 0):
        if later.fidelity.error > first.fidelity.error + _CLOSENESS_FOR_SPEED:
            break
        if later.proved and later.proof.branches < quickest.proof.branches:
            quickest = later
    return quickest


def _rounds(job: Job, student: Candidate, starts: dict[Start, Fidelity], clock: Clock) -> Iterator[Attempt]:
    """The student as it is, and again after each round of training on what the verifier found."""
    network, training, contradictions = student.network, student.training, Contradictions(job)
    branches = max(_FEWEST_BRANCHES, _FIRST_PROOF_WORK // (max(work_of(network), 1000) * job.passes))
    for number in count():
        proof = prove(job, network, branches, clock)
        yield Attempt(
            proof=proof,
            fidelity=job.fidelity(proof.file.network),
            start=student.start,
            starts=starts,
            rounds=number,
            contradiction=contradictions.at_counterexamples(proof.verifications),
        )
        if number == _ROUNDS or not (training and training.safety):
            return
        if not _feed_back(job, proof, training.safety) or clock.is_up():
            return
        if any(found.verdict is Verdict.TIMED_OUT for found in proof.verifications):
            branches = branches * 3 // 2
        steps = max(_FEWEST_ROUND_STEPS, round(training.steps * _ROUND_SHARE))
        rate = _FIRST_ROUND_RATE * (number + 1)  # gentle at first, to keep what was learnt
        for done in training.trainer.train(steps, rate, clock.part(0.5).pace()):
            job.progress(f"Refining {network.hidden_neurons} neurons, round {number + 1}", done)
        network = training.network()


def _feed_back(job: Job, proof: Proof, safety: Safety) -> bool:
    """Whether there was anything to learn."""
    learnt = False
    for index, (item, found) in enumerate(zip(job.properties, proof.verifications, strict=True)):
        almost = found.closest if found.verdict is Verdict.UNKNOWN else None
        if point := found.counterexample or found.runtime_violation or almost:
            safety.learn_from(index, np.array(point.inputs))
        elif not is_proved(found) or found.branches > _QUICK_BRANCHES * len(item.query.cases):
            safety.ease(index)
        else:
            continue
        learnt = True
    return learnt
