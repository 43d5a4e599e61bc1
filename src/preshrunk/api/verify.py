"""One query."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

from preshrunk.analysis.allowance import Allowance
from preshrunk.analysis.binding import Problem
from preshrunk.analysis.evidence import certificate_for
from preshrunk.api.methods import DEFAULT_METHOD, BranchAndBound, Method, Recording, method_of
from preshrunk.api.sources import NetworkSources, QuerySource, open_problem, path_of
from preshrunk.formats.answers import competition_answer, serialised_assignments
from preshrunk.formats.certificate import encode_certificate
from preshrunk.formats.files import PathLike, refuse_overwrite, write_atomically
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.certificate import MOST_ENTRIES, MOST_STEPS
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import DeclaredNetwork
from preshrunk.model.verification import Verdict, Verification

Result = TypeVar("Result")
AnyProblem = TypeVar("AnyProblem", bound=Problem)
AnyAnswer = TypeVar("AnyAnswer", bound=Verification)

_STILL_READING = "The time ran out while the files were being read."

log_warning: Callable[[str], None] = logging.getLogger("preshrunk").warning


@dataclass(frozen=True, kw_only=True)
class Answer(Verification):
    """A verification, and what it is about."""

    declared: tuple[DeclaredNetwork, ...] = ()
    """The VNN-LIB 2 declarations, which give names and shapes to the flat points."""
    sha256: Mapping[Path, str] = field(default_factory=dict, hash=False)
    """The hash of each network file that was read, with its external data."""


def verify(
    network: NetworkSources,
    spec: QuerySource,
    *,
    method: Method | str = DEFAULT_METHOD,
    timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    via_abstraction: bool = False,
    serialise_assignments: PathLike | None = None,
    result_file: PathLike | None = None,
    certificate: PathLike | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Answer:
    """Prove that no input meets the unsafe case that `spec` describes, or find one that does.

    `network` is a file, a Network, or a mapping from the names that `spec` declares. `arithmetic` is "real"
    or "float32", and by default what `spec` declares; a Network in float32 is its ONNX export. `timeout` and
    the answer's `seconds` cover reading and solving, but not loading the verifier; `announce` is told if that
    must be compiled. `serialise_assignments` is a folder for a counterexample's tensors, and `result_file`
    gets the answer as VNN-COMP reads it. `via_abstraction` first tries small networks that enclose this one.
    `method` is a BranchAndBound or an Enumeration, or its name on the command line. `certificate` gets the
    evidence for `sat` or `unsat`, which `check` can judge.
    Raises InputError for a file or an option that cannot be used.
    """
    check_limits(timeout, threads, seed)
    sources = [spec, *(network.values() if isinstance(network, Mapping) else [network])]
    inputs = [path for path in map(path_of, sources) if path]
    if result_file is not None:
        save_output(Path(result_file), b"error\n", inputs)  # stands if this run ends without an answer
    method = method_of(method)
    if certificate is not None:
        if via_abstraction or not isinstance(method, BranchAndBound):
            raise InputError("only the default method has certificates, and not with --via-abstraction.")
        check_output(Path(certificate), inputs)
        method = Recording()

    problem, answer = decide(
        lambda: open_problem(network, spec, arithmetic),
        timeout,
        threads,
        seed,
        progress,
        announce,
        via_abstraction,
        method,
    )
    if problem is None and arithmetic:
        answer = replace(answer, arithmetic=arithmetic)
    _write(answer, serialise_assignments, result_file, inputs)
    return answer if certificate is None else save_certificate(Path(certificate), problem, answer)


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


def load_verifier(announce: Callable[[str], None], method: Method = DEFAULT_METHOD) -> None:
    load_numba()
    method.prepare(announce)


def load_numba() -> None:
    """Spare it the slow search for a BLAS, which no kernel calls."""
    blas = "scipy.linalg.cython_blas"
    if "numba" not in sys.modules and blas not in sys.modules:
        sys.modules[blas] = None  # type: ignore[assignment]
        try:
            import_module("numba.np.arraymath")
        finally:
            del sys.modules[blas]


def check_limits(timeout: float | None, threads: int | None, seed: int) -> None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError(f"timeout must be a positive number of seconds, or None, not {timeout}.")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be between 0 and {2**32 - 1}, not {seed}.")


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

    clock = Allowance(timeout, None, threads, seed)
    found, note = settle_via_abstraction(problem, timeout, threads, seed, progress)
    found = (
        problem.as_run(found)
        if found
        else _solve(problem, method, clock.seconds_left, threads, seed, progress)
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


def _write(answer: Answer, folder: PathLike | None, result_file: PathLike | None, inputs: list[Path]) -> None:
    files: dict[Path, bytes] = {}
    if folder is not None and answer.counterexample:
        tensors = serialised_assignments(answer.counterexample, answer.declared)
        files = {Path(folder, name): content for name, content in tensors.items()}
    if result_file is not None:
        files[Path(result_file)] = competition_answer(answer, answer.declared).encode()
    for path, content in files.items():
        save_output(path, content, inputs)


def check_output(path: Path, inputs: list[Path]) -> None:
    if path.exists() and not path.is_file():
        raise InputError("this is a folder or a device. Name a file.", path)
    refuse_overwrite(path, inputs)


def save_output(path: Path, content: bytes, inputs: list[Path]) -> None:
    check_output(path, inputs)
    write_atomically(path, content)
