"""Verifying every property, on the original and on a student's very bytes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from preshrunk.analysis.loops.deciding import LoopSearch
from preshrunk.analysis.pairs.deciding import decide_any
from preshrunk.formats.networks import NetworkFile, decode_network
from preshrunk.formats.runnable import notes_of
from preshrunk.model.clock import Clock
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import MOST_CELLS
from preshrunk.model.verification import Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.flow import FlowProblem
from preshrunk.shrinking.goals.goal import Property
from preshrunk.shrinking.job import Job
from preshrunk.verifier.solving import solve

_SHARE_OF_THE_TIME = 0.3  # of what is left: certifying a proof takes several times as long as finding it
_GRACE_SECONDS = 0.5  # the training is wasted unless a proof is at least tried
_BRANCHES_FOR_A_CASE = 10


@dataclass(frozen=True, eq=False)
class VerifiedStudent:
    """A student as the bytes of an ONNX file, as read back from them, and each property's verdict on that."""

    content: bytes
    file: NetworkFile
    verifications: tuple[Verification, ...]

    @property
    def unproved(self) -> list[int]:
        return [index for index, found in enumerate(self.verifications) if not found.is_proved]

    @property
    def branches(self) -> int:
        return sum(found.branches for found in self.verifications)


def verify_original(job: Job, seconds_each: float, clock: Clock) -> tuple[Verification, ...]:
    """Training never looks at these answers, so their time limit cannot change the student."""
    threads = max(1, job.threads // max(len(job.properties), 1))

    def verify(item: Property) -> Verification:
        return settle(item.problem, job.seed, min(seconds_each, clock.left), threads, None)

    return _each(job, "Verifying the original", verify)


def prove_file(job: Job, content: bytes, branches: int, clock: Clock) -> VerifiedStudent:
    """Verifies a student's file. One thread and a budget of branches make the counterexamples repeatable."""
    file = decode_network(content, "student.onnx")
    clock = clock.part(_SHARE_OF_THE_TIME, _GRACE_SECONDS)

    def verify(item: Property) -> Verification:
        problem = item.problem.of(file)
        budget = branches + _BRANCHES_FOR_A_CASE * len(problem.query.cases)
        return settle(problem, job.seed, clock.left, 1, budget)

    verifications = _each(job, f"Proving {file.network.hidden_neurons} neurons", verify)
    clock.is_up()  # on record, because a proof may have been cut short
    return VerifiedStudent(content, file, verifications)


def settle(
    problem: Problem,
    seed: int,
    seconds: float,
    threads: int,
    branches: int | None,
    record: bool = False,
    solver: Callable[..., Verification] = solve,
) -> Verification:
    if isinstance(problem, FlowProblem):
        found = LoopSearch(problem, Deadline(seconds), seed, threads, branches or MOST_CELLS).decide()
    else:
        settings = {"threads": threads, "max_branches": branches, "record": record}
        found = decide_any(problem, solver, Deadline(seconds), seed, **settings)
    return replace(found, notes=tuple(note for note in found.notes if note not in notes_of(*problem.sources)))


def _each(job: Job, activity: str, verify: Callable[[Property], Verification]) -> tuple[Verification, ...]:

    found: list[Verification] = []
    job.progress(activity, 0)
    with ThreadPoolExecutor(job.threads) as pool:
        for verification in pool.map(verify, job.properties):
            found.append(verification)
            job.progress(activity, len(found) / len(job.properties))
    return tuple(found)
