"""Repair: the original's own weights, changed as little as the properties allow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from preshrunk.data.costs import usual_steps
from preshrunk.data.original import Original
from preshrunk.formats.files import suffix_of
from preshrunk.formats.networks import NetworkFile, decode_network, encode_network, self_contained
from preshrunk.formats.runnable import network_of
from preshrunk.model.clock import Clock
from preshrunk.model.verification import Verdict, Verification
from preshrunk.shrinking.candidates import Training, trained
from preshrunk.shrinking.counterexample_loop import Attempt, attempt, best_of, rounds
from preshrunk.shrinking.goals.safety import SafetyGoal
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import VerifiedStudent, prove_file
from preshrunk.shrinking.result import Start
from preshrunk.training.drafts import Draft
from preshrunk.training.pairs import PairOrder
from preshrunk.training.safety import Safety
from preshrunk.training.signs import is_dense_chain
from preshrunk.training.tuning import (
    PATIENT_ROUNDS,
    REPAIR_RATE,
    REPAIR_ROUND_RATE,
    REPAIR_ROUND_STEPS,
    REPAIR_ROUNDS,
    STUCK_GROWTH,
)

_FEWEST_BRANCHES, _BRANCH_GROWTH = 200_000, 10  # the second over the original's hardest proof
_MOST_RATE, _MOST_TIMEOUTS, _GOOD_AGREEMENT = 1e-3, 2, 0.99
_GOOD_ERROR = 0.1  # of an output's standard deviation
_TRAINING_SHARE = 0.5  # of the time


def repaired(job: Job, before: Sequence[Verification], clock: Clock) -> Attempt:
    """The closest proved network of the original's shape. `before` has the original's verdicts."""
    network = network_of(job.original.source)
    branches = max(_FEWEST_BRANCHES, _BRANCH_GROWTH * max(found.branches for found in before))
    if not (job.integers or any(found.counterexample or found.runtime_violation for found in before)):
        content = _own_content(job.original)
        as_it_is = VerifiedStudent(content, decode_network(content, "student.onnx"), tuple(before))
        if as_it_is.unproved:
            as_it_is = prove_file(job, content, branches, clock)
        if not as_it_is.unproved:
            fidelity = job.fidelity(as_it_is.file)
            return Attempt(proof=as_it_is, fidelity=fidelity, start=Start.ORIGINAL, is_trained=False)
    draft = Draft(job.original.kept_in_range(network), REPAIR_RATE, is_trained=True)
    student = trained(job, Start.ORIGINAL, draft, job.steps, clock.part(_TRAINING_SHARE), before)
    attempts = rounds(job, student, {student.start: student.fidelity}, clock, branches, _schedule)
    if not is_dense_chain(network):
        return best_of(attempts)
    # Some weights are too hard to verify, however little they violate. New ones of the same shape are not.
    nudged = best_of(_until_too_hard(attempts))
    agreement, error = nudged.fidelity.agreement, nudged.fidelity.worst_error
    is_close = agreement.value >= _GOOD_AGREEMENT if agreement else error <= _GOOD_ERROR
    if nudged.contradiction or (nudged.proved and is_close) or clock.is_up():
        return nudged
    job = replace(
        job,
        steps=usual_steps(job.original),
        goals=tuple(
            replace(goal, is_gentle=False) if isinstance(goal, SafetyGoal) else goal for goal in job.goals
        ),
    )
    return max(nudged, attempt(job, network.hidden_widths, 1, clock), key=lambda done: done.merit)


def _until_too_hard(attempts: Iterator[Attempt]) -> Iterator[Attempt]:
    timeouts = 0
    for done in attempts:
        yield done
        timeouts += any(found.verdict is Verdict.TIMED_OUT for found in done.proof.verifications)
        if timeouts == _MOST_TIMEOUTS:
            return


def _schedule(training: Training) -> Iterator[tuple[int, float]]:
    """Short rounds at a rate that barely moves the weights, and rises only where that is too slow."""
    rate = REPAIR_ROUND_RATE
    for number in range(REPAIR_ROUNDS):
        is_stuck = any(isinstance(each, Safety | PairOrder) and each.is_stuck for each in training.objectives)
        if is_stuck or (number >= PATIENT_ROUNDS and number % 3 == 1):
            rate = min(STUCK_GROWTH * rate, _MOST_RATE)
        yield REPAIR_ROUND_STEPS, rate


def _own_content(original: Original) -> bytes:
    """The user's very file, if it is ONNX."""
    source = original.source
    if not isinstance(source, NetworkFile):
        return encode_network(network_of(source))
    if suffix_of(source.path) not in (".nnet", ".c") and source.path.is_file():
        return self_contained(source.path, whole=True)
    return encode_network(source.integers or source.network)
