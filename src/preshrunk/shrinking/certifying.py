"""The chosen student's proofs as certificates, each checked from the very bytes that will be written."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from preshrunk.analysis.evidence import certificate_for, flaw_in
from preshrunk.formats.certificate import decode_certificate, encode_certificate
from preshrunk.formats.run_folder import CERTIFICATES
from preshrunk.model.verification import Verdict
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import Proof, settle

# A search that records takes another path, so it gets more than the branches that the first one needed.
_GROWTH, _SPARE_BRANCHES = 5, 20_000


def certify(job: Job, proof: Proof) -> tuple[Proof, dict[int, bytes]]:
    """The certificates by their property's number. A property that gets none is no longer proved."""
    verifications, contents = list(proof.verifications), {}
    for number, (item, found) in enumerate(zip(job.properties, proof.verifications, strict=True)):
        job.progress("Writing and checking certificates", number / len(job.properties))
        problem, again = job.bind(item, proof.file), found
        if not found.vacuous:
            again = settle(problem, job.seed, math.inf, 1, _GROWTH * found.branches + _SPARE_BRANCHES, True)
        flaw: str | None = "the search did not repeat its proof within the limits of a certificate"
        if again.verdict is Verdict.UNSAT and (certificate := certificate_for(problem, again)):
            content = encode_certificate(certificate)
            flaw = flaw_in(decode_certificate(content), problem)
        if flaw:
            verifications[number] = replace(found, verdict=Verdict.UNKNOWN, reason=f"no certificate: {flaw}")
        else:
            contents[number] = content
    return replace(proof, verifications=tuple(verifications)), contents


def certificate_names(job: Job) -> Iterator[Path]:
    """Within the run's folder. They differ even where the file system ignores case."""
    taken: set[str] = set()
    for item in job.properties:
        stem = Path(item.path.name.removesuffix(".gz")).stem if item.path else item.name.replace(" ", "_")
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        yield Path(CERTIFICATES, f"{name}.cert")
