"""Certificates of loops that flowpipes follow: a line that names the format, and a line of JSON."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any, get_args

from preshrunk.formats.files import PathLike
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.certificate import Certificate
from preshrunk.model.errors import InputError
from preshrunk.model.loop_evidence import (
    MAX_STEPS,
    MOST_LEVELS,
    Covering,
    InvariantBox,
    LoopEvidence,
    Tree,
    UnsafeRun,
)

LOOP_FIRST_LINE = b"preshrunk loop certificate"
FORMAT_VERSION = 1

_MOST_NUMBER = 2**31


@dataclass(frozen=True)
class LoopCertificate(Certificate):
    """With no evidence, it calls the property vacuous. `counterexample` repeats the start of a run."""

    evidence: LoopEvidence | None = None

    @staticmethod
    def of(
        arithmetic: Arithmetic,
        evidence: LoopEvidence | None,
        sha256: tuple[str, ...],
        requirement: str | None,
    ) -> "LoopCertificate":
        start = evidence.run.start if evidence and evidence.run else None
        return LoopCertificate(arithmetic, None, start, sha256, requirement, evidence)


def encode_loop_certificate(certificate: LoopCertificate) -> bytes:
    evidence = certificate.evidence
    claim = "vacuous" if evidence is None else "sat" if evidence.run else "unsat"
    fields: dict[str, Any] = {"format_version": FORMAT_VERSION, "claim": claim}
    fields |= {"arithmetic": certificate.arithmetic, "sha256": certificate.sha256}
    if certificate.requirement:
        fields["requirement"] = certificate.requirement
    if evidence:
        fields |= (
            {"run": asdict(evidence.run)}
            if evidence.run
            else {"cases": list(map(asdict, evidence.coverings))}
        )
    return b"\n".join([LOOP_FIRST_LINE, json.dumps(fields, separators=(",", ":")).encode(), b""])


def decode_loop_certificate(content: bytes, path: PathLike | None) -> LoopCertificate:
    """Every number in the result is finite and within its limits."""
    try:
        fields = json.loads(content.removeprefix(LOOP_FIRST_LINE))
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise InputError(
                f"its format version is {version!r:.20}, but this program reads {FORMAT_VERSION}.", path
            )
        claim, arithmetic = fields["claim"], fields["arithmetic"]
        if claim not in ("unsat", "sat", "vacuous") or arithmetic not in get_args(Arithmetic):
            raise ValueError("its claim or its arithmetic is unknown")
        evidence = LoopEvidence(run=_run(fields["run"])) if claim == "sat" else None
        evidence = LoopEvidence(tuple(map(_covering, fields["cases"]))) if claim == "unsat" else evidence
        name = str(fields["requirement"]) if "requirement" in fields else None
        return LoopCertificate.of(arithmetic, evidence, tuple(map(str, fields["sha256"])), name)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the certificate is damaged: it has no {error}.", path) from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"the certificate is damaged: {error}.", path) from error


def _run(fields: dict[str, Any]) -> UnsafeRun:
    return UnsafeRun(
        _whole(fields["case"], 0, _MOST_NUMBER),
        _numbers(fields["start"]),
        _whole(fields["steps"], 1, 2 * MAX_STEPS),
        _whole(fields["level"], 0, MOST_LEVELS),
        tuple(tuple(map(_numbers, period)) for period in fields["disturbances"]),
    )


def _covering(fields: dict[str, Any]) -> Covering:
    box = fields["invariant"]
    if box is not None:
        box = InvariantBox(
            tuple(map(_numbers, box["axes"])),
            _numbers(box["lower"]),
            _numbers(box["upper"]),
            _tree(box["tree"]),
        )
        if {len(box.axes), *map(len, box.axes), len(box.upper)} != {len(box.lower)}:
            raise ValueError("the sizes of its invariant set differ")
        if any(low > high for low, high in zip(box.lower, box.upper, strict=True)):
            raise ValueError("its invariant set is empty")
    return Covering(_tree(fields["tree"]), _whole(fields["steps"], 1, MAX_STEPS), box)


def _tree(nodes: list[Any]) -> Tree:
    return tuple(_whole(node, -1 - MOST_LEVELS, _MOST_NUMBER) for node in nodes)


def _whole(value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{value!r:.20} is not a whole number from {least} to {most}")
    return value


def _numbers(values: list[Any]) -> tuple[float, ...]:
    if not all(map(math.isfinite, values)):
        raise ValueError("a number is not finite")
    return tuple(map(float, values))
