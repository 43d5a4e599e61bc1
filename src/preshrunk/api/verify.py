"""One query."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from preshrunk.api.deciding import Answer, answer_to_all, read_and_decide, save_certificate
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import NetworkSources, QuerySource, open_or_run
from preshrunk.api.specs import requirements_in
from preshrunk.formats.answers import competition_answer, serialised_assignments
from preshrunk.formats.certificate import certificate_in, read_certificate
from preshrunk.formats.files import PathLike, check_writable, write_atomically
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.certificate import Proof
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.specs import Spec
from preshrunk.model.verification import Verdict
from preshrunk.problem.binding import Problem
from preshrunk.verifier.methods import (
    DEFAULT_METHOD,
    BranchAndBound,
    VerifyingMethod,
    WithCertificates,
    method_of,
)


@checked
def verify(
    network: NetworkSources,
    spec: QuerySource,
    *,
    method: VerifyingMethod | str = DEFAULT_METHOD,
    timeout: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    via_abstraction: bool = False,
    serialise_assignments: PathLike | None = None,
    result_file: PathLike | None = None,
    certificate: PathLike | None = None,
    reuse: PathLike | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Answer:
    """Prove that no input meets the unsafe case that `spec` describes, or find one that does.

    Requirements are the opposite: they say what must hold, and each gets its own answer and certificate.

    `network` is a file, a Network, or a mapping from the names that `spec` declares. `arithmetic` is "real"
    or "float32", and by default what `spec` declares; a Network in float32 is its ONNX export. `method` is a
    BranchAndBound or an Enumeration, or its name on the command line. `via_abstraction` first tries small
    networks that enclose this one. With a `scheduler`, the search spreads over that Dask cluster.

    `timeout` and the answer's `seconds` cover reading and solving, but not loading the verifier. `announce`
    is told if that must be compiled.

    `certificate` gets the evidence for `sat` or `unsat`, which `check` can judge. `reuse` is the certificate
    of an earlier network of the same shape, whose proof the search starts from. `serialise_assignments` is a
    folder for a counterexample's tensors, and `result_file` gets the answer as VNN-COMP reads it.

    Raises InputError for a file or an option that cannot be used.
    """
    sources = [spec, reuse, *(network.values() if isinstance(network, Mapping) else [network])]
    check_outputs([result_file, unless_folder(certificate)], sources)
    if serialise_assignments is not None:
        check_writable(Path(serialise_assignments))
    if result_file is not None:
        write_atomically(result_file, b"error\n")  # stands if this run ends without an answer
    method, with_certificates = method_of(method), certificate is not None or reuse is not None
    if with_certificates and (via_abstraction or not isinstance(method, BranchAndBound)):
        raise InputError("only the default method has certificates, and not with --via-abstraction.")

    def with_method(problem: Problem) -> tuple[Problem, VerifyingMethod]:
        earlier = None if reuse is None else read_certificate(reuse, outline=True).proof
        earlier = earlier if isinstance(earlier, Proof) else None
        if reuse is not None and earlier is None:
            announce(f"{reuse} holds no proof to start from, so the search starts afresh.")
        return problem, WithCertificates(certificate is not None, earlier) if with_certificates else method

    def decided(read: Callable[[], Problem], seconds: float | None) -> tuple[Problem | None, Answer]:
        settings: dict[str, Any] = {
            "via_abstraction": via_abstraction,
            "threads": threads,
            "scheduler": scheduler,
            "seed": seed,
            "progress": progress,
        }
        return read_and_decide(lambda: with_method(read()), seconds, announce, **settings)

    problem = None
    if requirements := requirements_in(spec):
        answer = each_requirement(
            open_or_run(network, requirements, arithmetic), decided, timeout, certificate, sources
        )
        certificate = None
    else:
        check_outputs([certificate], sources)
        problem, answer = decided(lambda: open_or_run(network, spec, arithmetic)[0][1], timeout)
        if problem is None and arithmetic:
            answer = replace(answer, arithmetic=arithmetic)
    if serialise_assignments is not None and answer.counterexample:
        for name, content in serialised_assignments(answer.counterexample, answer.declared).items():
            check_outputs([path := Path(serialise_assignments, name)], sources)
            write_atomically(path, content)
    if result_file is not None:
        write_atomically(result_file, competition_answer(answer, answer.declared).encode())
    return answer if certificate is None else save_certificate(Path(certificate), problem, answer)


def unless_folder(certificate: PathLike | None) -> PathLike | None:
    """The certificate's path to check before reading. The files in a folder are named only later."""
    return None if certificate is None or Path(certificate).is_dir() else certificate


def each_requirement(
    problems: Sequence[tuple[Spec, Problem]],
    decided: Callable[[Callable[[], Problem], float | None], tuple[Problem | None, Answer]],
    timeout: float | None,
    certificate: PathLike | None,
    sources: Sequence[object],
) -> Answer:
    """Each gets a share of the time, and what the quick ones leave goes to the others."""
    place = None if certificate is None else Path(certificate)
    is_file = place and len(problems) == 1 and place.suffix and not place.is_dir()
    paths = {
        spec.name: place if is_file else certificate_in(place, spec.name) for spec, _ in problems if place
    }
    check_outputs(paths.values(), sources)
    answers: dict[str, Answer] = {}
    spent, waiting = 0.0, list(problems)
    for _ in range(2):
        for number, (spec, problem) in enumerate(waiting):
            share = timeout and max(timeout - spent, 0) / (len(waiting) - number)
            if spec.name not in answers or (share or 0) > 2 * answers[spec.name].seconds:
                answers[spec.name] = decided(lambda: problem, share)[1]  # noqa: B023 (it is called at once)
                spent += answers[spec.name].seconds
        waiting = [each for each in waiting if answers[each[0].name].verdict is Verdict.TIMED_OUT]
    for spec, problem in problems:
        answer = replace(answers[spec.name], statement=spec.query.statement, signals=spec.query.signals)
        answers[spec.name] = (
            save_certificate(paths[spec.name], problem, answer, spec.requirement) if place else answer
        )
    return answer_to_all(answers, spent)
