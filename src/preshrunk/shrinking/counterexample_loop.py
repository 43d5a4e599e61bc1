"""The counterexample-guided loop (CEGIS): train a student, verify it, learn from what fails, and repeat."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice

from preshrunk.data.fidelity import Fidelity
from preshrunk.data.original import work_of
from preshrunk.model.clock import SECONDS_TO_COMPILE, Clock
from preshrunk.model.network import Network
from preshrunk.model.verification import Verdict
from preshrunk.shrinking.candidates import Candidate, Training, abstraction_of, candidates, feed_back
from preshrunk.shrinking.contradiction import Contradiction
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import VerifiedStudent, prove_file
from preshrunk.shrinking.result import Start
from preshrunk.training.drafts import Size
from preshrunk.training.tuning import FEWEST_ROUND_STEPS, FIRST_ROUND_RATE, ROUND_SHARE

_ROUNDS = 10
_FIRST_PROOF_WORK = 10**8  # branches times the student's multiplications
_FEWEST_BRANCHES, _LEAST_BRANCH_WORK = 1000, 1000
_BRANCH_GROWTH, _MOST_BRANCH_GROWTH = 1.5, 8  # after a proof that ran out, and in all
_EASING_ROUNDS = 2
_NEGLIGIBLE_ERROR = 0.001
_NEGLIGIBLE_VALUE_ERROR = 0.01
_MOST_CLOSENESS_LOST = 0.25  # in refining. Beyond it, even a proved student would be of no use
_TRAINING_SHARE, _ROUND_TIME_SHARE = 0.75, 0.5  # of the time that is left


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    proof: VerifiedStudent
    fidelity: Fidelity
    """On the inputs that are set aside for choosing."""
    start: Start
    starts: dict[Start, Fidelity] = field(default_factory=dict)
    """Every start that was measured."""
    rounds: int = 0
    """How often the verifier's findings were fed back."""
    is_trained: bool = True
    contradiction: Contradiction | None = None

    @property
    def proved(self) -> bool:
        return not self.proof.unproved

    @property
    def neurons(self) -> int:
        return self.proof.file.network.hidden_neurons

    @property
    def merit(self) -> tuple[int, float]:
        """Proofs come before closeness."""
        return -len(self.proof.unproved), -self.fidelity.error


def attempt(job: Job, size: Size, effort: float, clock: Clock) -> Attempt:
    """The closest proved student of that size, or else the one with the most properties proved."""
    abstraction = abstraction_of(job, size, clock)
    if abstraction and _is_all_but_exact(abstraction.fidelity):
        untrained = next(rounds(job, abstraction, {abstraction.start: abstraction.fidelity}, clock))
        if untrained.proved:
            return untrained
    students = candidates(job, size, abstraction, effort, clock.part(_TRAINING_SHARE))
    starts = {student.start: student.fidelity for student in students}
    attempts: list[Attempt] = []
    for student in sorted(students, key=lambda student: student.fidelity.error):
        to_beat = student.fidelity.error + _NEGLIGIBLE_ERROR
        beaten = any(done.proved and done.fidelity.error <= to_beat for done in attempts)
        if beaten or (attempts and clock.is_up()):
            break
        attempts.append(best_of(rounds(job, student, starts, clock)))
        if attempts[-1].contradiction:
            return attempts[-1]
    return max(attempts, key=lambda done: done.merit)


def _is_all_but_exact(fidelity: Fidelity) -> bool:
    """Whether an abstraction is so close that training has nothing to add."""
    return fidelity.error <= _NEGLIGIBLE_ERROR and fidelity.value_error <= _NEGLIGIBLE_VALUE_ERROR


def best_of(rounds: Iterator[Attempt]) -> Attempt:
    """Rounds after the first proof only make the proofs quicker, and may cost almost no closeness."""
    unproved = []
    for first in rounds:
        if first.proved or first.contradiction:
            break
        unproved.append(first)
    else:
        return max(unproved, key=lambda done: done.merit)
    if not first.proved:
        return first
    proved = [first]
    for later in islice(rounds, _EASING_ROUNDS):
        if later.fidelity.error > first.fidelity.error + _NEGLIGIBLE_ERROR:
            break
        proved += [later] if later.proved else []
    tolerated = min(done.fidelity.error for done in proved) + _NEGLIGIBLE_ERROR
    return min(
        (done for done in proved if done.fidelity.error <= tolerated), key=lambda done: done.proof.branches
    )


def usual_schedule(training: Training) -> Iterator[tuple[int, float]]:
    """The steps and the rate of each round. It is gentle at first, to keep what was learnt."""
    steps = max(FEWEST_ROUND_STEPS, round(training.steps * ROUND_SHARE))
    return ((steps, number * min(FIRST_ROUND_RATE, training.rate / 2)) for number in range(1, _ROUNDS + 1))


def rounds(
    job: Job,
    student: Candidate,
    starts: dict[Start, Fidelity],
    clock: Clock,
    fewest_branches: int = _FEWEST_BRANCHES,
    schedule: Callable[[Training], Iterator[tuple[int, float]]] = usual_schedule,
) -> Iterator[Attempt]:
    """The student as it is, and again after each round of training on what the verifier found."""
    network, training = student.network, student.training
    work = max(work_of(network), _LEAST_BRANCH_WORK) * max((goal.passes for goal in job.goals), default=1)
    branches, growth = max(fewest_branches, _FIRST_PROOF_WORK // work), 1.0
    plans = schedule(training) if training else iter(())
    for number in count():
        proof = prove_file(job, job.encode(network), round(growth * branches), clock)
        fidelity = job.fidelity(proof.file)
        yield Attempt(
            proof=proof,
            fidelity=fidelity,
            start=student.start,
            starts=starts,
            rounds=number,
            contradiction=job.contradiction(proof.verifications),
        )
        is_lost = fidelity.error > student.fidelity.error + _MOST_CLOSENESS_LOST
        if is_lost or not training or not (plan := next(plans, None)):
            return
        if not feed_back(job, proof.verifications, training.objectives) or clock.is_up(SECONDS_TO_COMPILE):
            return
        if any(found.verdict is Verdict.TIMED_OUT for found in proof.verifications):
            growth = min(_BRANCH_GROWTH * growth, _MOST_BRANCH_GROWTH)
        network = _retrained(job, training, number + 1, *plan, clock.part(_ROUND_TIME_SHARE))


def _retrained(job: Job, training: Training, number: int, steps: int, rate: float, clock: Clock) -> Network:
    activity = f"Refining {training.student.network().hidden_neurons} neurons, round {number}"
    job.progress(activity, 0)
    for done in training.student.train(steps, rate, clock.pace()):
        job.progress(activity, done)
    return training.student.network()
