"""From the files to a verdict and its certificate, under one time limit. `verify` and `reach` share it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from preshrunk.checker.evidence import certificate_for
from preshrunk.formats.certificate import encode_certificate
from preshrunk.formats.files import write_atomically
from preshrunk.model.certificate import MOST_ENTRIES, MOST_STEPS
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.query import DeclaredNetwork
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.verifier.methods import VerifyingMethod
from preshrunk.verifier.verdicts.deciding import as_run, decide

AnyProblem = TypeVar("AnyProblem", bound=Problem)
AnyAnswer = TypeVar("AnyAnswer", bound=Verification)

_STILL_READING = "The time ran out while the files were being read."


@dataclass(frozen=True, kw_only=True)
class Answer(Verification):
    """A verification, and what it is about."""

    violation: str | None = None
    """After `sat`: the unsafe condition that the counterexample meets, in words."""
    declared: tuple[DeclaredNetwork, ...] = field(default=(), repr=False)
    """The VNN-LIB 2 declarations, which give names and shapes to the flat points."""
    sha256: Mapping[Path, str] = field(default_factory=dict, hash=False, repr=False)
    """The hash of each network file that was read, with its external data."""


def read_and_decide(
    open_it: Callable[[], tuple[AnyProblem, VerifyingMethod]],
    timeout: float | None,
    announce: Callable[[str], None],
    **settings: Any,
) -> tuple[AnyProblem | None, Answer]:
    """Read a problem and solve it, under one time limit. The problem is None if reading took all of it.

    The settings are `threads`, `seed` and `progress`, and perhaps `via_abstraction`.
    """

    def read() -> tuple[AnyProblem, VerifyingMethod]:
        problem, method = open_it()
        method.check(problem.network)
        _ = problem.vacuous  # worked out here, where the time limit can stop it
        return problem, method

    deadline = Deadline(timeout)
    opened = deadline.run(read)
    if opened is None:
        return None, Answer(verdict=Verdict.TIMED_OUT, notes=(_STILL_READING,), seconds=deadline.seconds)
    problem, method = opened
    with deadline.paused():  # only now, so that a bad file is refused without that wait
        method.prepare(announce, problem.network.input_size)
    found = _solve(problem, method, deadline, **settings)
    return problem, Answer(
        **vars(replace(found, seconds=deadline.seconds)),
        violation=problem.violation_at(found.counterexample) if found.counterexample else None,
        declared=problem.stated.networks,
        sha256={file.path: file.sha256 for file in problem.files},
    )


def _solve(
    problem: Problem,
    method: VerifyingMethod,
    deadline: Deadline,
    via_abstraction: bool = False,
    **settings: Any,
) -> Verification:
    if not via_abstraction or problem.vacuous:
        return decide(problem, method.solve, deadline, **settings)
    from preshrunk.analysis.via_abstraction import settle_via_abstraction

    found, note = settle_via_abstraction(problem, deadline.timeout, **settings)
    if found:
        found = as_run(problem, found, settings["seed"])
    else:
        found = decide(problem, method.solve, deadline, **settings)
    return replace(found, notes=(*found.notes, note))


def save_certificate(path: Path, problem: Problem | None, answer: AnyAnswer) -> AnyAnswer:
    """Writes the answer's evidence, and gives the answer, with a note if there is none."""
    if certificate := problem and certificate_for(problem, answer):
        write_atomically(path, encode_certificate(certificate))
    elif answer.verdict is Verdict.UNSAT:
        limits = f"{MOST_STEPS:,} steps or {MOST_ENTRIES:,} entries"
        raise InputError(f"the property holds, but its proof took over {limits}, too many to keep.", path)
    else:
        answer = replace(answer, notes=(*answer.notes, f"With no verdict, {path} was not written."))
    return replace(answer, proof=None)
