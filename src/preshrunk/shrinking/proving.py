"""Verifying every property, on the original and on a student's very bytes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from preshrunk.analysis.binding import Problem, notes_of
from preshrunk.analysis.verdicts import decide
from preshrunk.formats.networks import NetworkFile, decode_network, encode_network
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.verification import Verdict, Verification
from preshrunk.shrinking.clock import Clock
from preshrunk.shrinking.job import Job, Property
from preshrunk.verifier import solve

_SHARE_OF_THE_TIME = 0.3  # of what is left: certifying a proof takes several times as long as finding it
_GRACE_SECONDS = 0.5  # the training is wasted unless a proof is at least tried
_BRANCHES_FOR_A_CASE = 10


@dataclass(frozen=True, eq=False)
class Proof:
    """A student as the bytes of an ONNX file, as read back from them, and each property's verdict on that."""

    content: bytes
    file: NetworkFile
    verifications: tuple[Verification, ...]

    @property
    def unproved(self) -> list[int]:
        return [index for index, found in enumerate(self.verifications) if not is_proved(found)]

    @property
    def branches(self) -> int:
        return sum(found.branches for found in self.verifications)


def is_proved(found: Verification) -> bool:
    """A proof over the reals is not enough where the file was seen to violate the property when it is run."""
    return found.verdict is Verdict.UNSAT and found.runtime_violation is None


def verify_original(job: Job, seconds_each: float, clock: Clock) -> tuple[Verification, ...]:
    """Training never looks at these answers, so their time limit cannot change the student."""
    threads = max(1, job.threads // max(len(job.properties), 1))

    def verify(item: Property) -> Verification:
        return settle(item.problem, job.seed, min(seconds_each, clock.left), threads, None)

    return _each(job, "Verifying the original", verify)


def prove(job: Job, student: Network, branches: int, clock: Clock) -> Proof:
    """One thread and a budget of branches for each property make the counterexamples repeatable."""
    content = encode_network(student)
    file = decode_network(content, "student.onnx")
    clock = clock.part(_SHARE_OF_THE_TIME, _GRACE_SECONDS)

    def verify(item: Property) -> Verification:
        problem = job.bind(item, file)
        budget = branches + _BRANCHES_FOR_A_CASE * len(problem.query.cases)
        return settle(problem, job.seed, clock.left, 1, budget)

    verifications = _each(job, f"Proving {student.hidden_neurons} neurons", verify)
    clock.is_up()  # on record, because a proof may have been cut short
    return Proof(content, file, verifications)


def settle(
    problem: Problem,
    seed: int,
    seconds: float,
    threads: int,
    branches: int | None,
    record: bool = False,
    solver: Callable[..., Verification] = solve,
) -> Verification:
    found = decide(
        problem, solver, Deadline(seconds), seed, threads=threads, max_branches=branches, record=record
    )
    return replace(found, notes=tuple(note for note in found.notes if note not in notes_of(*problem.sources)))


def _each(job: Job, activity: str, verify: Callable[[Property], Verification]) -> tuple[Verification, ...]:
    def answer(item: Property) -> Verification:
        if item.vacuous:
            return Verification(
                verdict=Verdict.UNSAT, vacuous=item.vacuous, arithmetic=item.problem.arithmetic
            )
        return verify(item)

    found: list[Verification] = []
    job.progress(activity, 0)
    with ThreadPoolExecutor(job.threads) as pool:
        for verification in pool.map(answer, job.properties):
            found.append(verification)
            job.progress(activity, len(found) / len(job.properties))
    return tuple(found)
