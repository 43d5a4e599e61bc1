"""The chosen student's proofs as certificates, each checked from the very bytes that will be written."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from preshrunk.checker.evidence import certificate_for, flaw_in
from preshrunk.formats.certificate import certificate_in, decode_certificate, encode_certificate
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.run_folder import CERTIFICATES
from preshrunk.model.clock import Clock
from preshrunk.model.network import Network
from preshrunk.model.properties import box, never_decides
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem, bind
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import VerifiedStudent, settle

# A search that records takes another path, so it gets more than the branches that the first one needed.
_GROWTH, _SPARE_BRANCHES = 5, 20_000
_GRACE_SECONDS = 1.0  # or a proof that came just in time would be lost


class CertificateFile(NamedTuple):
    path: Path
    """Within the run's folder."""
    content: bytes


class UncertifiedError(Exception):
    """Why a proof has no certificate."""


def certify(job: Job, proof: VerifiedStudent) -> tuple[VerifiedStudent, dict[int, CertificateFile]]:
    """The certificates by their property's number. A property that gets none is no longer proved."""
    verifications, files, clock = list(proof.verifications), {}, job.clock.part(1, _GRACE_SECONDS)
    for number, (item, found, path) in enumerate(
        zip(job.properties, verifications, _paths(job), strict=True)
    ):
        job.progress("Writing and checking certificates", number / len(job.properties))
        try:
            files[number] = CertificateFile(
                path, _checked(item.problem.of(proof.file), found, job.seed, clock, item.requirement)
            )
        except UncertifiedError as flaw:
            verifications[number] = replace(found, verdict=Verdict.UNKNOWN, reason=f"no certificate: {flaw}")
    return replace(proof, verifications=tuple(verifications)), files


def certify_again(
    job: Job, proof: VerifiedStudent, certificates: Mapping[int, CertificateFile], file: NetworkFile
) -> list[CertificateFile]:
    """Checks each certificate on another file of the student, and gives new ones for any that fail."""
    others, clock = [], job.clock.part(1, _GRACE_SECONDS)
    for number, (path, content) in certificates.items():
        job.progress("Checking the certificates on the C", number / len(certificates))
        problem = job.properties[number].problem.of(file)
        if flaw_in(decode_certificate(content), problem, partial(_watch, clock)):
            content = _checked(
                problem, proof.verifications[number], job.seed, clock, job.properties[number].requirement
            )
            others.append(CertificateFile(path.parent / "c" / path.name, content))
    return others


def load_checker() -> None:
    """Certify a toy, so that the checker is compiled before any clock starts."""
    toy = Network.dense([[[1, -1], [-1, 1]], [[0, 0], [1, -1], [-1, 1]]], [[0, 0], [0, 0.1, 0.1]])
    problem = bind(never_decides(box([0, 0], [2, 1]), 0, outputs=3), toy)
    with suppress(UncertifiedError):
        _checked(problem, Verification(verdict=Verdict.UNSAT), 0, Clock(None))


def _watch(clock: Clock, *_: object) -> None:
    if clock.is_up():
        raise UncertifiedError("a proof was found, but the time ran out before it could be checked.")


def _checked(
    problem: Problem, found: Verification, seed: int, clock: Clock, name: str | None = None
) -> bytes:
    if not found.vacuous:
        found = settle(problem, seed, clock.left, 1, _GROWTH * found.branches + _SPARE_BRANCHES, record=True)
    if found.verdict is not Verdict.UNSAT or not (certificate := certificate_for(problem, found, name)):
        _watch(clock)
        raise UncertifiedError("the search did not repeat its proof within the limits of a certificate")
    content = encode_certificate(certificate)
    if flaw := flaw_in(decode_certificate(content), problem, partial(_watch, clock)):
        raise UncertifiedError(flaw)
    return content


def _paths(job: Job) -> Iterator[Path]:
    """A path for each certificate. They differ even where the file system ignores case."""
    taken: set[str] = set()
    for item in job.properties:
        stem = Path(item.path.name.removesuffix(".gz")).stem if item.path else item.name.replace(" ", "_")
        stem = item.requirement or stem
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        yield certificate_in(CERTIFICATES, name)
