"""From the files to a verdict and its certificate, under one time limit. `verify` and `reach` share it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from preshrunk.analysis.pairs.deciding import decide_any
from preshrunk.checker.evidence import certificate_for
from preshrunk.formats.answers import answer_record
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.certificate import encode_certificate
from preshrunk.formats.cluster import connect
from preshrunk.formats.files import write_atomically
from preshrunk.formats.runnable import network_of
from preshrunk.model.certificate import MOST_ENTRIES, MOST_STEPS
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.query import DeclaredNetwork
from preshrunk.model.signals import Signals
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.verifier.methods import BranchAndBound, OnCluster, VerifyingMethod
from preshrunk.verifier.verdicts.deciding import as_run, decide

AnyProblem = TypeVar("AnyProblem", bound=Problem)
AnyAnswer = TypeVar("AnyAnswer", bound=Verification)

STILL_READING = "The time ran out while the files were being read."
_SECONDS_TO_ATTACK = 10  # a file that can only be run, if there is no time limit


@dataclass(frozen=True, kw_only=True)
class Answer(Verification):
    """A verification, and what it is about."""

    violation: str | None = None
    """After `sat`: the unsafe condition that the counterexample meets, in words."""
    declared: tuple[DeclaredNetwork, ...] = field(default=(), repr=False)
    """The VNN-LIB 2 declarations, which give names and shapes to the flat points."""
    sha256: Mapping[Path, str] = field(default_factory=dict, hash=False, repr=False)
    """The hash of each network file that was read, with its external data."""
    signals: Signals | None = field(default=None, repr=False)
    statement: str | None = None
    """The requirement as it was written, if it comes from a requirements file."""
    requirements: Mapping[str, "Answer"] = field(default_factory=dict, hash=False)
    """For a requirements file: each one's own answer. This answer is then that of the first that fails."""

    @property
    def summary(self) -> str:
        if not self.requirements:
            return super().summary
        verdicts = Counter(each.verdict for each in self.requirements.values())
        words = {Verdict.SAT: "violated", Verdict.UNKNOWN: "unsettled", Verdict.TIMED_OUT: "out of time"}
        counts = [f"{verdicts[Verdict.UNSAT]} of {verdicts.total()} requirements hold"]
        counts += [f"{verdicts[verdict]} {word}" for verdict, word in words.items() if verdicts[verdict]]
        if vacuous := sum(bool(each.vacuous) for each in self.requirements.values()):
            counts.append(f"{vacuous} VACUOUS")
        return f"{', '.join(counts)} ({self.arithmetic} arithmetic, {self.seconds:.3f} s)"


def full_record(answer: Answer) -> dict[str, Any]:
    """The answer as JSON, with any names, units and requirements."""
    record = answer_record(answer, answer.signals)
    if answer.requirements and answer.signals:
        record["signals"] = asdict(answer.signals)
        record["requirements"] = [
            {"name": name, "statement": each.statement, **full_record(each)}
            for name, each in answer.requirements.items()
        ]
    return record


def answer_to_all(answers: Mapping[str, Answer], seconds: float) -> Answer:
    """That to a requirements file, which is `unsat` only if each of its requirements holds."""
    order = [Verdict.SAT, Verdict.TIMED_OUT, Verdict.UNKNOWN, Verdict.UNSAT]
    worst = min(answers.values(), key=lambda answer: (order.index(answer.verdict), bool(answer.vacuous)))
    slacks = [answer.slack for answer in answers.values() if answer.slack is not None]
    return replace(
        worst,
        requirements=answers,
        slack=max(slacks) if slacks and worst.verdict is Verdict.UNSAT else None,
        notes=tuple(dict.fromkeys(note for answer in answers.values() for note in answer.notes)),
        branches=sum(answer.branches for answer in answers.values()),
        seconds=seconds,
    )


def read_and_decide(
    open_it: Callable[[], tuple[AnyProblem, VerifyingMethod]],
    timeout: float | None,
    announce: Callable[[str], None],
    scheduler: str | None = None,
    **settings: Any,
) -> tuple[AnyProblem | None, Answer]:
    """Read a problem and solve it, under one time limit. The problem is None if reading took all of it.

    The settings are `threads`, `seed` and `progress`, and perhaps `via_abstraction`. With a `scheduler`, the
    workers of that Dask cluster take the place of the threads.
    """
    if scheduler:
        with connect(scheduler) as client:

            def open_on_cluster() -> tuple[AnyProblem, VerifyingMethod]:
                problem, method = open_it()
                if not isinstance(method, BranchAndBound):
                    raise InputError("only the default method spreads one query over a cluster.")
                if problem.violations:
                    announce("A property of two runs is searched on this machine, not on the cluster.")
                return problem, OnCluster(method, client)

            return read_and_decide(open_on_cluster, timeout, announce, **settings | {"threads": None})

    def read() -> tuple[AnyProblem, VerifyingMethod]:
        problem, method = open_it()
        if problem.violations:  # without the layers, a violation could not be told from rounding
            method.check(network_of(problem.sources[0]))
        elif problem.is_posed:
            method.check(problem.network)
        _ = problem.vacuous  # worked out here, where the time limit can stop it
        return problem, method

    deadline = Deadline(timeout)
    opened = deadline.run(read)
    if opened is None:
        return None, Answer(verdict=Verdict.TIMED_OUT, notes=(STILL_READING,), seconds=deadline.seconds)
    problem, method = opened
    if problem.is_posed:  # the others seldom need the kernels
        with deadline.paused():  # only now, so that a bad file is refused without that wait
            method.prepare(announce, problem.network)
    found = _solve(problem, method, deadline, **settings)
    return problem, answer_from(problem, replace(found, seconds=deadline.seconds))


def answer_from(problem: Problem, found: Verification) -> Answer:
    return Answer(
        **vars(found),
        violation=problem.violation_at(found.counterexample) if found.counterexample else None,
        declared=problem.stated.networks,
        sha256={file.path: file.sha256 for file in problem.files},
        signals=problem.stated.signals,
        statement=problem.stated.statement,
    )


def _solve(
    problem: Problem,
    method: VerifyingMethod,
    deadline: Deadline,
    via_abstraction: bool = False,
    **settings: Any,
) -> Verification:
    if isinstance(box := problem.sources[0], BlackBox):
        seconds = deadline.timeout or _SECONDS_TO_ATTACK
        attacked = decide(problem, method.solve, deadline, settings["seed"], seconds)
        note = f"The file was only run, because its layers cannot be read: {box.reason}"
        return replace(attacked, notes=(*attacked.notes, note))
    if not via_abstraction or problem.vacuous or not problem.is_posed:
        return decide_any(problem, method.solve, deadline, **settings)
    from preshrunk.analysis.via_abstraction import settle_via_abstraction

    found, note = settle_via_abstraction(problem, deadline.timeout, **settings)
    if found:
        found = as_run(problem, found, settings["seed"])
    else:
        found = decide(problem, method.solve, deadline, **settings)
    return replace(found, notes=(*found.notes, note))


def save_certificate(
    path: Path, problem: Problem | None, answer: AnyAnswer, name: str | None = None
) -> AnyAnswer:
    """Writes the answer's evidence, and gives the answer, with a note if there is none."""
    if certificate := problem and certificate_for(problem, answer, name):
        write_atomically(path, encode_certificate(certificate))
    elif answer.verdict is Verdict.UNSAT:
        limits = f"{MOST_STEPS:,} steps and {MOST_ENTRIES:,} entries"
        advice = f"A proof can have {limits}, and a very large one needs twice the time."
        raise InputError(f"the property holds, but its proof was too large to keep. {advice}", path)
    else:
        answer = replace(answer, notes=(*answer.notes, f"With no verdict, {path} was not written."))
    return replace(answer, proof=None)
