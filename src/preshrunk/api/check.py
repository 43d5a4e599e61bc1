"""Judge a certificate without the verifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from preshrunk.api.options import checked
from preshrunk.api.sources import (
    NetworkSource,
    NetworkSources,
    QuerySource,
    WindowSource,
    loop_if_any,
    open_network,
    open_or_run,
    open_problems,
)
from preshrunk.api.specs import specs_of
from preshrunk.checker.evidence import as_pairs, judge
from preshrunk.formats.certificate import read_certificate
from preshrunk.formats.files import PathLike
from preshrunk.formats.loop_certificate import LoopCertificate
from preshrunk.formats.runnable import notes_of
from preshrunk.model.arithmetic import Arithmetic, IntegerArithmetic, integers_of, proved_in
from preshrunk.model.certificate import Certificate
from preshrunk.model.cuts import PairProof
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError, suggestion
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.specs import Spec
from preshrunk.model.verification import EulerClaim, Verdict, slack_in_words
from preshrunk.problem.binding import claim
from preshrunk.problem.fit import integers_in

_SMALLER = (
    "The proof covers the float32 values between the bounds, but not the nearest float32 of a bound where "
    "that lies outside them. Verify again to cover it."
)


@dataclass(frozen=True, kw_only=True)
class Check(Readable):
    """The judgement of a certificate. It is true if the certificate stands."""

    claim: Verdict | EulerClaim
    arithmetic: Arithmetic | IntegerArithmetic
    flaw: str | None
    """Why the certificate does not show its claim of these files. The claim itself may still be true."""
    vacuous: bool
    smaller_region: bool = False
    """Whether the proof leaves out the nearest float32 of some bound, as those of 0.1.0 did."""
    slack: float | None = None
    """For a proof about two runs: to within how much the file keeps it as it runs."""
    requirement: str | None = None
    """In a requirements file, the one that it is about. It shows nothing of the others."""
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
        meaning = (
            meaning.replace("property", f"requirement {self.requirement}") if self.requirement else meaning
        )
        how = f"({self.arithmetic} arithmetic)" if self.slack is None else slack_in_words(self.slack)
        return f"accepted: {self.claim}, {meaning} {how}"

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
    forever: bool = False,
    window: WindowSource = None,
    arithmetic: Arithmetic | IntegerArithmetic | None = None,
    progress: Progress = quiet,
) -> Check:
    """Judge whether the certificate shows its claim of this network and this property.

    `network` and `spec` are as in `verify`, and `plant`, `steps`, `forever` and `window` as in `reach`. The
    certificate must be about `arithmetic` if that is given, or else about float32 if `spec` declares it.
    Raises InputError for a file or an option that cannot be used.
    """
    clock = Deadline(None)
    loop, evidence = loop_if_any(plant, steps, window, forever), read_certificate(certificate)
    of_flowpipes = evidence if isinstance(evidence, LoopCertificate) else None
    if is_euler := bool(loop and loop.is_continuous and not of_flowpipes):
        loop = loop and loop.as_euler()
    covered = proved_in(arithmetic) or ("float32" if evidence.arithmetic == "float32" else None)
    claimed = Verdict.UNSAT if evidence.counterexample is None else Verdict.SAT
    try:
        if loop is None:
            found = (
                open_or_run(network, spec, covered, claim)
                if evidence.counterexample
                else open_problems(network, spec, covered)
            )
            about_it, problem = found[_place_of(evidence, [each for each, _ in found], certificate)]
        elif isinstance(network, Mapping):
            raise InputError("a closed loop has one controller. Give it as NET.")
        else:
            specs = specs_of([spec], loop)
            _, query, place, _ = about_it = specs[_place_of(evidence, specs, certificate)]
            covered = covered or (None if query.networks else "real")
            problem = loop.bind(query, open_network(network), arithmetic=covered, place=place)
    except InputError as error:
        from preshrunk.formats.c.tokens import UnrecognisedCodeError

        if not isinstance(error, UnrecognisedCodeError):
            raise
        return Check(
            claim=claimed,
            arithmetic=evidence.arithmetic,
            flaw=str(error),
            vacuous=False,
            notes=(),
            seconds=clock.seconds,
        )
    integers = integers_in(*problem.sources)
    progress("Loading the checker, which is compiled on its first use", None)
    flaw, smaller_region = judge(evidence, problem, progress)
    if integers_of(arithmetic) not in (None, integers):
        flaw = f"the network does not compute in {arithmetic}, which is demanded"
    elif flaw and len(evidence.sha256) > len(problem.hashes) > 0 and loop is None:
        flaw = f"it was written for several networks, or for a closed loop (give --plant): {flaw}"
    elif flaw and evidence.sha256 and problem.hashes and evidence.sha256 != problem.hashes:
        flaw = f"it was written for another network{' or plant' if loop else ''}: {flaw}"
    return Check(
        claim=EulerClaim[claimed.name] if is_euler else claimed,
        arithmetic=integers or evidence.arithmetic,
        flaw=flaw,
        vacuous=not (evidence.counterexample or evidence.proof or (of_flowpipes and of_flowpipes.evidence)),
        smaller_region=smaller_region,
        slack=as_pairs(problem).reported_slack
        if isinstance(evidence.proof, PairProof) and not flaw
        else None,
        requirement=about_it.requirement,
        notes=(notes_of(*problem.sources) if evidence.counterexample else problem.notes)
        + (_SMALLER,) * smaller_region,
        seconds=clock.seconds,
    )


def _place_of(evidence: Certificate, specs: Sequence[Spec], path: PathLike) -> int:
    """Which requirement the certificate is about: the one that it names, or else that its file does."""
    if len(specs) <= 1:
        return 0
    names = [spec.requirement or "" for spec in specs]
    name = evidence.requirement or Path(path).stem
    if name not in names:
        cause = f"it is about {name!r}, which is not among the requirements."
        raise InputError(f"{cause} {suggestion(name, names)}", path)
    return names.index(name)
