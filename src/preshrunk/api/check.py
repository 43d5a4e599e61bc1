"""Judge a certificate without the verifier."""

from collections.abc import Mapping
from dataclasses import dataclass

from preshrunk.api.options import checked
from preshrunk.api.sources import (
    NetworkSource,
    NetworkSources,
    QuerySource,
    WindowSource,
    loop_if_any,
    open_network,
    open_networks,
    open_query,
    path_of,
)
from preshrunk.checker.evidence import judge
from preshrunk.formats.certificate import read_certificate
from preshrunk.formats.files import PathLike
from preshrunk.formats.runnable import notes_of
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.verification import Verdict
from preshrunk.problem.binding import bind, claim

_SMALLER = (
    "The proof covers the float32 values between the bounds, but not the nearest float32 of a bound where "
    "that lies outside them. Verify again to cover it."
)


@dataclass(frozen=True, kw_only=True)
class Check(Readable):
    """The judgement of a certificate. It is true if the certificate stands."""

    claim: Verdict
    arithmetic: Arithmetic
    flaw: str | None
    """Why the certificate does not show its claim of these files. The claim itself may still be true."""
    vacuous: bool
    smaller_region: bool = False
    """Whether the proof leaves out the nearest float32 of some bound, as those of 0.1.0 did."""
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
        meaning += ", but only in a SMALLER region" * self.smaller_region
        return f"accepted: {self.claim}, {meaning} ({self.arithmetic} arithmetic)"

    def __bool__(self) -> bool:
        return self.stands


@checked
def check(
    network: NetworkSources,
    spec: QuerySource,
    certificate: PathLike,
    *,
    plant: NetworkSource | None = None,
    steps: int | None = None,
    window: WindowSource = None,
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
    covered = arithmetic or ("float32" if evidence.arithmetic == "float32" else None)
    query, place = open_query(spec), path_of(spec)
    if loop is None:
        posing = claim if evidence.counterexample else bind
        problem = posing(query, *open_networks(network, query, place), arithmetic=covered, place=place)
    elif isinstance(network, Mapping):
        raise InputError("a closed loop has one controller. Give it as NET.")
    else:
        covered = covered or (None if query.networks else "real")
        problem = loop.bind(query, open_network(network), arithmetic=covered, place=place)
    progress("Loading the checker, which is compiled on its first use", None)
    flaw, smaller_region = judge(evidence, problem, progress)
    if flaw and len(evidence.sha256) > len(problem.hashes) > 0 and loop is None:
        flaw = f"it was written for several networks, or for a closed loop (give --plant): {flaw}"
    elif flaw and evidence.sha256 and problem.hashes and evidence.sha256 != problem.hashes:
        flaw = f"it was written for another network{' or plant' if loop else ''}: {flaw}"
    return Check(
        claim=Verdict.UNSAT if evidence.counterexample is None else Verdict.SAT,
        arithmetic=evidence.arithmetic,
        flaw=flaw,
        vacuous=evidence.counterexample is None and evidence.proof is None,
        smaller_region=smaller_region,
        notes=(notes_of(*problem.sources) if evidence.counterexample else problem.notes)
        + (_SMALLER,) * smaller_region,
        seconds=clock.seconds,
    )
