"""One query."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from preshrunk.api.deciding import Answer, read_and_decide, save_certificate
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import NetworkSources, QuerySource, open_problem
from preshrunk.formats.answers import competition_answer, serialised_assignments
from preshrunk.formats.certificate import read_certificate
from preshrunk.formats.files import PathLike, check_writable, write_atomically
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, log_warning, quiet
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

    `network` is a file, a Network, or a mapping from the names that `spec` declares. `arithmetic` is "real"
    or "float32", and by default what `spec` declares; a Network in float32 is its ONNX export. `method` is a
    BranchAndBound or an Enumeration, or its name on the command line. `via_abstraction` first tries small
    networks that enclose this one.

    `timeout` and the answer's `seconds` cover reading and solving, but not loading the verifier. `announce`
    is told if that must be compiled.

    `certificate` gets the evidence for `sat` or `unsat`, which `check` can judge. `reuse` is the certificate
    of an earlier network of the same shape, whose proof the search starts from. `serialise_assignments` is a
    folder for a counterexample's tensors, and `result_file` gets the answer as VNN-COMP reads it.

    Raises InputError for a file or an option that cannot be used.
    """
    sources = [spec, reuse, *(network.values() if isinstance(network, Mapping) else [network])]
    check_outputs([result_file, certificate], sources)
    if serialise_assignments is not None:
        check_writable(Path(serialise_assignments))
    if result_file is not None:
        write_atomically(result_file, b"error\n")  # stands if this run ends without an answer
    method, with_certificates = method_of(method), certificate is not None or reuse is not None
    if with_certificates and (via_abstraction or not isinstance(method, BranchAndBound)):
        raise InputError("only the default method has certificates, and not with --via-abstraction.")

    def read() -> tuple[Problem, VerifyingMethod]:
        problem = open_problem(network, spec, arithmetic)
        earlier = None if reuse is None else read_certificate(reuse, outline=True).proof
        if reuse is not None and earlier is None:
            announce(f"{reuse} holds no proof, so the search starts afresh.")
        return problem, WithCertificates(certificate is not None, earlier) if with_certificates else method

    problem, answer = read_and_decide(
        read,
        timeout,
        announce,
        via_abstraction=via_abstraction,
        threads=threads,
        seed=seed,
        progress=progress,
    )
    if problem is None and arithmetic:
        answer = replace(answer, arithmetic=arithmetic)
    if serialise_assignments is not None and answer.counterexample:
        for name, content in serialised_assignments(answer.counterexample, answer.declared).items():
            check_outputs([path := Path(serialise_assignments, name)], sources)
            write_atomically(path, content)
    if result_file is not None:
        write_atomically(result_file, competition_answer(answer, answer.declared).encode())
    return answer if certificate is None else save_certificate(Path(certificate), problem, answer)
