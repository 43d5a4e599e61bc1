"""Judge a certificate without the verifier."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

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
from preshrunk.api.specs import requirements_in, specs_of
from preshrunk.checker.evidence import as_pairs, judge
from preshrunk.formats.certificate import certificate_in, read_certificate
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

if TYPE_CHECKING:
    from preshrunk.problem.closed_loop import Loop

_WORST_FIRST = (Verdict.SAT, EulerClaim.SAT, Verdict.UNKNOWN, EulerClaim.UNSAT, Verdict.UNSAT)
_SMALLER = (
    "The proof covers the float32 values between the bounds, but not the nearest float32 of a bound where "
    "that lies outside them. Verify again to cover it."
)


@dataclass(frozen=True, kw_only=True)
class Check(Readable):
    """The judgement of a certificate, or of a folder of them. It is true if the claim stands."""

    claim: Verdict | EulerClaim
    arithmetic: Arithmetic | IntegerArithmetic | None
    """None for a folder whose certificates do not share one."""
    flaw: str | None
    """Why the certificate does not show its claim of these files. The claim itself may still be true."""
    vacuous: bool
    smaller_region: bool = False
    """Whether the proof leaves out the nearest float32 of some bound, as those of 0.1.0 did."""
    slack: float | None = None
    """For a proof about two runs: to within how much the file keeps it as it runs."""
    requirement: str | None = None
    """In a requirements file, the one that it is about. It shows nothing of the others."""
    requirements: Mapping[str, "Check"] = field(default_factory=dict)
    """For a folder: the judgement of each certificate in it, by its requirement's name."""
    notes: tuple[str, ...]
    seconds: float

    @property
    def stands(self) -> bool:
        return self.flaw is None

    @property
    def summary(self) -> str:
        if not self.stands:
            return f"rejected: {self.flaw}"
        if claims := [each.claim for each in self.requirements.values()]:
            meaning = f"{claims.count(Verdict.UNSAT)} of {len(claims)} requirements hold"
            meaning += ", but one or more is VACUOUS" * self.vacuous
            return f"accepted: {self.claim}, {meaning}"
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
    With requirements, `certificate` may be a folder, which must then have NAME.cert for each of them.
    Raises InputError for a file or an option that cannot be used.
    """
    judged = partial(_check_file, loop_if_any(plant, steps, window, forever), arithmetic, progress)
    if Path(certificate).is_dir():
        return _check_folder(judged, network, spec, Path(certificate))
    return judged(network, spec, certificate)


def _check_folder(
    judged: Callable[[NetworkSources, QuerySource, Path], Check],
    network: NetworkSources,
    spec: QuerySource,
    folder: Path,
) -> Check:
    """Each file is judged against the requirement that it is named for, whichever it says it is about."""
    clock, source = Deadline(None), requirements_in(spec)
    if not (source and source.statements):
        raise InputError("a folder is checked against requirements. Give one certificate in it.", folder)
    if not isinstance(network, Mapping):
        with suppress(InputError):  # what an unreadable network means depends on each certificate
            network = open_network(network)
    paths = {name: certificate_in(folder, name) for name in source.statements}
    checks = {
        name: judged(network, replace(source, statements={name: text}), paths[name])
        for name, text in source.statements.items()
        if paths[name].exists()
    }
    flaws = [f"{path.name} is missing" for name, path in paths.items() if name not in checks]
    flaws += [f"{paths[name].name} does not stand" for name, each in checks.items() if not each]
    claims = [checks[name].claim if name in checks else Verdict.UNKNOWN for name in paths]
    arithmetics = {each.arithmetic for each in checks.values()}
    return Check(
        claim=min(claims, key=_WORST_FIRST.index),
        arithmetic=arithmetics.pop() if len(arithmetics) == 1 else None,
        flaw=", and ".join(flaws) or None,
        vacuous=any(each.vacuous for each in checks.values()),
        smaller_region=any(each.smaller_region for each in checks.values()),
        requirements=checks,
        notes=tuple(dict.fromkeys(note for each in checks.values() for note in each.notes)),
        seconds=clock.seconds,
    )


def _check_file(
    loop: "Loop | None",
    arithmetic: Arithmetic | IntegerArithmetic | None,
    progress: Progress,
    network: NetworkSources,
    spec: QuerySource,
    certificate: PathLike,
) -> Check:
    clock, evidence = Deadline(None), read_certificate(certificate)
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
