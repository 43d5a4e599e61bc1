"""Judge a certificate without the verifier."""

from collections.abc import Mapping
from dataclasses import dataclass

from preshrunk.analysis.evidence import flaw_in
from preshrunk.api.methods import load_numba
from preshrunk.api.reach import Window, bind_loop, loop_if_any
from preshrunk.api.sources import NetworkSource, NetworkSources, QuerySource, open_problem
from preshrunk.formats.certificate import read_certificate
from preshrunk.formats.files import PathLike
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.verification import Verdict


@dataclass(frozen=True, kw_only=True)
class Check(Readable):
    """It is true if the certificate stands."""

    claim: Verdict
    arithmetic: Arithmetic
    flaw: str | None
    """Why the certificate does not show its claim of these files. The claim itself may still be true."""
    vacuous: bool
    notes: tuple[str, ...]
    seconds: float

    @property
    def stands(self) -> bool:
        return self.flaw is None

    @property
    def summary(self) -> str:
        if not self.stands:
            return f"rejected: {self.flaw}"
        meaning = self.claim.in_words + (", but it is VACUOUS" if self.vacuous else "")
        return f"accepted: {self.claim}, {meaning} ({self.arithmetic} arithmetic)"

    def __bool__(self) -> bool:
        return self.stands


def check(
    network: NetworkSources,
    spec: QuerySource,
    certificate: PathLike,
    *,
    plant: NetworkSource | None = None,
    steps: int | None = None,
    window: Window = None,
    arithmetic: Arithmetic | None = None,
    progress: Progress = quiet,
) -> Check:
    """Judge whether the certificate shows its claim of this network and this property.

    `network` and `spec` are as in `verify`, and `plant`, `steps` and `window` as in `reach`. The certificate
    must be about `arithmetic` if that is given, or else about float32 if `spec` declares it. Raises
    InputError for a file or an option that cannot be used.
    """
    clock = Deadline(None)
    loop, evidence = loop_if_any(plant, steps, window), read_certificate(certificate)
    if loop is None:
        wanted = arithmetic or ("float32" if evidence.arithmetic == "float32" else None)
        problem = open_problem(network, spec, wanted)
    elif isinstance(network, Mapping):
        raise InputError("a closed loop has one controller. Give it as NET.")
    else:
        problem = bind_loop(loop, network, spec, arithmetic)
    progress("Loading the checker, which is compiled on its first use", None)
    load_numba()
    flaw = flaw_in(evidence, problem, progress)
    if flaw and len(evidence.sha256) > len(problem.hashes) > 0 and loop is None:
        flaw = f"it was written for several networks, or for a closed loop (give --plant): {flaw}"
    elif flaw and evidence.sha256 and problem.hashes and evidence.sha256 != problem.hashes:
        flaw = f"it was written for another network{' or plant' if loop else ''}: {flaw}"
    return Check(
        claim=Verdict.UNSAT if evidence.counterexample is None else Verdict.SAT,
        arithmetic=evidence.arithmetic,
        flaw=flaw,
        vacuous=evidence.counterexample is None and evidence.proof is None,
        notes=problem.notes,
        seconds=clock.seconds,
    )
