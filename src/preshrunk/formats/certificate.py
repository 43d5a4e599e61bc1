"""Certificates as files: a line that names the format, a line of JSON, and the proof compressed."""

import json
import math
import zlib
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.files import PathLike, read_bytes
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.certificate import ENTRY, MOST_ENTRIES, MOST_STEPS, SPLIT_ABOVE, STEP, Certificate, Proof
from preshrunk.model.errors import InputError

FORMAT_VERSION = 1

_FIRST_LINE = b"preshrunk certificate"


def encode_certificate(certificate: Certificate) -> bytes:
    proof, body = certificate.proof, b""
    header: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "claim": "unsat" if proof else "vacuous" if certificate.counterexample is None else "sat",
        "arithmetic": certificate.arithmetic,
        "sha256": certificate.sha256,
    }
    if proof:
        header |= {"steps": len(proof.steps), "entries": len(proof.entries)}
        packer = zlib.compressobj(1)
        planes = (plane.tobytes() for table in (proof.steps, proof.entries) for plane in _planes(table))
        body = b"".join([*map(packer.compress, planes), packer.flush()])
    elif certificate.counterexample is not None:
        header["inputs"] = certificate.counterexample
    return b"\n".join([_FIRST_LINE, json.dumps(header).encode(), body])


def read_certificate(path: PathLike) -> Certificate:
    return decode_certificate(read_bytes(path), path)


def decode_certificate(content: bytes, path: PathLike | None = None) -> Certificate:
    """Every number in the result is finite, and the steps own exactly the entries that there are."""
    first, header, body = (*content.split(b"\n", 2), b"", b"")[:3]
    if first.rstrip() != _FIRST_LINE:
        raise InputError("this is not a certificate. Write one with `verify --certificate FILE`.", path)
    try:
        fields = json.loads(header)
        if (version := fields["format_version"]) == FORMAT_VERSION:
            return _certificate(fields, body)
    except KeyError as error:
        raise InputError(f"the certificate is damaged: its header has no {error}.", path) from error
    except (ValueError, TypeError, OverflowError, RecursionError, zlib.error) as error:
        raise InputError(f"the certificate is damaged: {error}.", path) from error
    raise InputError(f"its format version is {version!r:.20}, but this program reads {FORMAT_VERSION}.", path)


def _certificate(fields: dict[str, Any], body: bytes) -> Certificate:
    claim, arithmetic, hashes = fields["claim"], fields["arithmetic"], tuple(map(str, fields["sha256"]))
    if claim not in ("unsat", "sat", "vacuous") or arithmetic not in get_args(Arithmetic):
        raise ValueError("its claim or its arithmetic is unknown")
    if claim == "unsat":
        return Certificate(arithmetic, _proof(fields["steps"], fields["entries"], body), sha256=hashes)
    inputs = tuple(map(float, fields["inputs"])) if claim == "sat" else None
    if not all(map(math.isfinite, inputs or ())):
        raise ValueError("an input is not a finite number")
    return Certificate(arithmetic, counterexample=inputs, sha256=hashes)


def _proof(step_count: int, entry_count: int, body: bytes) -> Proof:
    if not (0 <= step_count <= MOST_STEPS and 0 <= entry_count <= MOST_ENTRIES):
        raise ValueError(f"a proof has at most {MOST_STEPS:,} steps and {MOST_ENTRIES:,} entries")
    steps, entries, unpacker = np.empty(step_count, STEP), np.empty(entry_count, ENTRY), zlib.decompressobj()
    for plane in (*_planes(steps), *_planes(entries)):
        if len(plane):  # a limit of 0 would mean none
            content, body = unpacker.decompress(body, len(plane)), unpacker.unconsumed_tail
            if len(content) < len(plane):
                raise ValueError("it is cut short")
            plane[:] = np.frombuffer(content, np.uint8)
    if unpacker.decompress(body, 1) or not unpacker.eof or unpacker.unused_data:
        raise ValueError("its length is not what its header says")
    if steps["count"].sum(dtype=np.int64) != entry_count or (steps["kind"] > SPLIT_ABOVE).any():
        raise ValueError("a step is of no known kind, or has the wrong number of entries")
    if not all(
        np.isfinite(numbers).all() for numbers in (steps["point"], entries["first"], entries["second"])
    ):
        raise ValueError("a number is not finite")
    return Proof(steps, entries)


def _planes(table: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of the first byte of every record, then the second, and so on. Like bytes compress best."""
    return table.view(np.uint8).reshape(len(table), table.itemsize).T
