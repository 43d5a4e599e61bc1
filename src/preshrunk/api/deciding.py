"""From the files to a verdict and its certificate, under one time limit. `verify` and `reach` share it."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

from preshrunk.analysis.binding import Problem
from preshrunk.analysis.evidence import certificate_for
from preshrunk.api.methods import DEFAULT_METHOD, Method, load_verifier
from preshrunk.formats.certificate import encode_certificate
from preshrunk.formats.files import write_atomically
from preshrunk.model.certificate import MOST_ENTRIES, MOST_STEPS
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress
from preshrunk.model.query import DeclaredNetwork
from preshrunk.model.verification import Verdict, Verification

Result = TypeVar("Result")
AnyProblem = TypeVar("AnyProblem", bound=Problem)
AnyAnswer = TypeVar("AnyAnswer", bound=Verification)

_STILL_READING = "The time ran out while the files were being read."


@dataclass(frozen=True, kw_only=True)
class Answer(Verification):
    """A verification, and what it is about."""

    declared: tuple[DeclaredNetwork, ...] = field(default=(), repr=False)
    """The VNN-LIB 2 declarations, which give names and shapes to the flat points."""
    sha256: Mapping[Path, str] = field(default_factory=dict, hash=False, repr=False)
    """The hash of each network file that was read, with its external data."""


def decide(
    open_it: Callable[[], AnyProblem],
    timeout: float | None,
    threads: int | None,
    seed: int,
    progress: Progress,
    announce: Callable[[str], None],
    via_abstraction: bool = False,
    method: Method = DEFAULT_METHOD,
) -> tuple[AnyProblem | None, Answer]:
    """Read a problem and solve it, under one time limit. The problem is None if reading took all of it."""

    def read() -> tuple[AnyProblem, str | None]:
        problem = open_it()
        method.check(problem.network)
        return problem, problem.why_vacuous()

    started = time.perf_counter()
    problem, vacuous = _within(timeout, read) or (None, None)
    reading = time.perf_counter() - started
    if problem is None:
        answer = Answer(verdict=Verdict.TIMED_OUT, notes=(_STILL_READING,), seconds=reading)
    else:
        if vacuous is None:
            load_verifier(announce, method)  # only now, so that a bad file is refused without that wait
            left = None if timeout is None else max(0.0, timeout - reading)
            found = (_solve_via_abstraction if via_abstraction else _solve)(
                problem, method, left, threads, seed, progress
            )
        else:
            found = Verification(
                verdict=Verdict.UNSAT, arithmetic=problem.arithmetic, vacuous=vacuous, notes=problem.notes
            )
        answer = Answer(
            **vars(replace(found, seconds=reading + found.seconds)),
            declared=problem.stated.networks,
            sha256={file.path: file.sha256 for file in problem.files},
        )
    return problem, answer


def _solve(
    problem: Problem,
    method: Method,
    timeout: float | None,
    threads: int | None,
    seed: int,
    progress: Progress,
) -> Verification:
    started = time.perf_counter()
    found = method.solve(
        problem.network,
        problem.query,
        timeout=timeout,
        threads=threads,
        seed=seed,
        replay=problem.replay,
        replay_suffices=problem.replay_suffices,
        progress=progress,
    )
    return replace(problem.as_run(found), seconds=time.perf_counter() - started)


def _solve_via_abstraction(
    problem: Problem,
    method: Method,
    timeout: float | None,
    threads: int | None,
    seed: int,
    progress: Progress,
) -> Verification:
    from preshrunk.api.via_abstraction import settle_via_abstraction

    clock = Deadline(timeout)
    found, note = settle_via_abstraction(problem, timeout, threads, seed, progress)
    found = (
        problem.as_run(found) if found else _solve(problem, method, clock.timeout, threads, seed, progress)
    )
    return replace(found, notes=(*found.notes, note), seconds=clock.seconds)


def _within(timeout: float | None, work: Callable[[], Result]) -> Result | None:
    """None if the time runs out. The work cannot be interrupted, and is then left to end by itself."""
    if timeout is None:
        return work()
    outcomes: SimpleQueue[Result | BaseException] = SimpleQueue()

    def attempt() -> None:
        try:
            outcomes.put(work())
        except BaseException as error:
            outcomes.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        outcome = outcomes.get(timeout=min(timeout, threading.TIMEOUT_MAX))
    except Empty:
        return None
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def save_certificate(path: Path, problem: Problem | None, answer: AnyAnswer) -> AnyAnswer:
    """Gives the answer, with a note if it has no evidence to save."""
    if certificate := problem and certificate_for(problem, answer):
        write_atomically(path, encode_certificate(certificate))
    elif answer.verdict is Verdict.UNSAT:
        limits = f"{MOST_STEPS:,} steps or {MOST_ENTRIES:,} entries"
        raise InputError(f"the property holds, but its proof took over {limits}, too many to keep.", path)
    else:
        answer = replace(answer, notes=(*answer.notes, f"With no verdict, {path} was not written."))
    return replace(answer, proof=None)
