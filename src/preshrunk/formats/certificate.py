"""Certificates as files: a line that names the format, a line of JSON, and the proof compressed."""

import json
import math
import operator
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.files import PathLike, read_bytes
from preshrunk.formats.loop_certificate import (
    LOOP_FIRST_LINE,
    LoopCertificate,
    decode_loop_certificate,
    encode_loop_certificate,
)
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.bulk import BulkProof, Selection
from preshrunk.model.certificate import (
    COMBINE,
    ENTRY,
    EXACT,
    MOST_ENTRIES,
    MOST_STEPS,
    SPLIT_ABOVE,
    STEP,
    Certificate,
    Proof,
)
from preshrunk.model.cuts import CUT, MOST_CUTS, AnyProof, DiscreteProof, PairProof
from preshrunk.model.errors import InputError
from preshrunk.model.level_proofs import has_levels

FORMAT_VERSION = 2
VERSION_WITH_CUTS = 3
"""Only a proof with cuts has it, so that earlier releases read all others."""
VERSION_WITH_LEVELS = 4
"""Only a proof that takes some case by levels, or has lemmas, has it. It may have cuts too."""
VERSION_IN_BULK = 5
"""Only a proof about the networks that enclose its cases has it."""

_FIRST_LINE = b"preshrunk certificate"
_NAME = np.dtype("<u4")
_WHOLE_ENTRY = np.dtype((np.void, ENTRY.itemsize))  # NumPy moves these far faster than it moves fields


def certificate_in(folder: PathLike, name: str) -> Path:
    """Where a folder keeps the certificate of a property or a requirement."""
    return Path(folder, f"{name}.cert")


def encode_certificate(certificate: Certificate) -> bytes:
    if isinstance(certificate, LoopCertificate):
        return encode_loop_certificate(certificate)
    proof, body = certificate.proof, b""
    header: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "claim": "unsat" if proof else "vacuous" if certificate.counterexample is None else "sat",
        "arithmetic": certificate.arithmetic,
        "sha256": certificate.sha256,
    }
    if certificate.requirement:
        header["requirement"] = certificate.requirement
    tables: list[NDArray[Any]] = []
    if isinstance(proof, PairProof):
        cuts = [len(each) for each in proof.cuts]
        header |= {"format_version": VERSION_WITH_CUTS, "arguments": proof.arguments, "cuts": cuts}
        tables = list(proof.cuts)
    elif isinstance(proof, DiscreteProof):
        header |= {"format_version": VERSION_WITH_CUTS, "cuts": [len(proof.cuts)]}
        tables, proof = [proof.cuts], proof.parts
    elif isinstance(proof, BulkProof):
        counts = []
        for selection, part in zip(proof.selections, proof.parts, strict=True):
            counts.append([*map(len, selection), len(part.steps), len(part.entries)])
            tables += [*(names.astype(_NAME) for names in selection), *_tables_of(part)]
        header |= {"format_version": VERSION_IN_BULK, "enclosures": counts}
    if isinstance(proof, Proof):
        header |= {"steps": len(proof.steps), "entries": len(proof.entries)}
        has_lemmas = proof.steps["count"][proof.steps["kind"] == EXACT].any()
        header |= {"format_version": VERSION_WITH_LEVELS} if has_levels(proof) or has_lemmas else {}
        tables += _tables_of(proof)
    if proof:
        body = _compressed(tables)
    elif certificate.counterexample is not None:
        header["inputs"] = certificate.counterexample
    return b"\n".join([_FIRST_LINE, json.dumps(header).encode(), body])


def _tables_of(proof: Proof) -> list[NDArray[Any]]:
    entries, in_outline = proof.entries.view(_WHOLE_ENTRY), _in_outline(proof.steps)
    return [proof.steps, entries[in_outline], entries[~in_outline]]


def read_certificate(path: PathLike, outline: bool = False) -> Certificate:
    return decode_certificate(read_bytes(path), path, outline)


def decode_certificate(content: bytes, path: PathLike | None = None, outline: bool = False) -> Certificate:
    """Every number in the result is finite, and the steps own exactly the entries that there are.

    An `outline` of a proof has its splits and multipliers, which guide a search, but not the bulk of it.
    """
    first, header, body = (*content.split(b"\n", 2), b"", b"")[:3]
    if first.rstrip() == LOOP_FIRST_LINE:
        return decode_loop_certificate(content, path)
    if first.rstrip() != _FIRST_LINE:
        raise InputError("this is not a certificate. Write one with `verify --certificate FILE`.", path)
    try:
        fields = json.loads(header)
        if (version := fields["format_version"]) in range(FORMAT_VERSION, VERSION_IN_BULK + 1):
            return _certificate(fields, body, outline)
    except KeyError as error:
        raise InputError(f"the certificate is damaged: its header has no {error}.", path) from error
    except (ValueError, TypeError, OverflowError, RecursionError, zlib.error) as error:
        raise InputError(f"the certificate is damaged: {error}.", path) from error
    known = f"{FORMAT_VERSION} to {VERSION_IN_BULK}"
    mismatch = f"its format version is {version!r:.20}, but this program reads {known}."
    raise InputError(f"{mismatch} Write it again with `verify --certificate FILE`.", path)


def _certificate(fields: dict[str, Any], body: bytes, outline: bool) -> Certificate:
    claim, arithmetic, hashes = fields["claim"], fields["arithmetic"], tuple(map(str, fields["sha256"]))
    if claim not in ("unsat", "sat", "vacuous") or arithmetic not in get_args(Arithmetic):
        raise ValueError("its claim or its arithmetic is unknown")
    name = str(fields["requirement"]) if "requirement" in fields else None
    if claim == "unsat":
        proof = _any_proof(fields, tables := _Tables(body), outline)
        if not (outline or tables.are_all_taken()):
            raise ValueError("its length is not what its header says")
        return Certificate(arithmetic, proof, None, hashes, name)
    inputs = tuple(map(float, fields["inputs"])) if claim == "sat" else None
    if not all(map(math.isfinite, inputs or ())):
        raise ValueError("an input is not a finite number")
    return Certificate(arithmetic, None, inputs, hashes, name)


def _any_proof(fields: dict[str, Any], tables: "_Tables", outline: bool) -> AnyProof:
    version = fields["format_version"]
    if version == VERSION_IN_BULK:
        return _bulk_proof([list(map(operator.index, each)) for each in fields["enclosures"]], tables)
    if version == FORMAT_VERSION or (version == VERSION_WITH_LEVELS and "cuts" not in fields):
        return _proof(fields["steps"], fields["entries"], tables, outline)
    counts = list(map(operator.index, fields["cuts"]))
    if not (min(counts, default=0) > 0 and sum(counts) <= MOST_CUTS):
        raise ValueError(f"a proof has from 1 to {MOST_CUTS:,} cuts")
    cuts = tuple(tables.take(count, CUT) for count in counts)
    if not all(np.isfinite(each["point"]).all() for each in cuts):
        raise ValueError("a number is not finite")
    if "arguments" not in fields:
        return DiscreteProof(
            np.concatenate(cuts), _proof(fields["steps"], fields["entries"], tables, outline)
        )
    return PairProof(tuple(map(operator.index, fields["arguments"])), cuts)


def _bulk_proof(counts: list[list[int]], tables: "_Tables") -> BulkProof:
    if any(len(each) != 5 or min(each) < 0 for each in counts) or sum(map(sum, counts)) > MOST_ENTRIES:
        raise ValueError(f"each enclosure has five counts, and all have at most {MOST_ENTRIES:,} records")
    selections, parts = [], []
    for *lengths, steps, entries in counts:
        selections.append(Selection(*(tables.take(length, _NAME).astype(np.int64) for length in lengths)))
        parts.append(_proof(steps, entries, tables, outline=False))
    return BulkProof(tuple(selections), tuple(parts))


def _compressed(tables: Sequence[NDArray[Any]]) -> bytes:
    packer = zlib.compressobj(1)
    planes = (plane.tobytes() for table in tables for plane in _planes(table))
    return b"".join([*map(packer.compress, planes), packer.flush()])


def _proof(step_count: int, entry_count: int, tables: "_Tables", outline: bool) -> Proof:
    if not (0 <= step_count <= MOST_STEPS and 0 <= entry_count <= MOST_ENTRIES):
        raise ValueError(f"a proof has at most {MOST_STEPS:,} steps and {MOST_ENTRIES:,} entries")
    steps = tables.take(step_count, STEP)
    if steps["count"].sum(dtype=np.int64) != entry_count or (steps["kind"] > SPLIT_ABOVE).any():
        raise ValueError("a step is of no known kind, or has the wrong number of entries")
    if outline:
        steps["count"][steps["kind"] != COMBINE] = 0
    in_outline = _in_outline(steps)
    entries = np.empty(len(in_outline), ENTRY)
    for share in (in_outline, ~in_outline):
        entries.view(_WHOLE_ENTRY)[share] = tables.take(int(np.count_nonzero(share)), _WHOLE_ENTRY)
    if not all(np.isfinite(each).all() for each in (steps["point"], entries["first"], entries["second"])):
        raise ValueError("a number is not finite")
    return Proof(steps, entries)


def _in_outline(steps: NDArray[Any]) -> NDArray[np.bool_]:
    """Which entries belong to the steps that a new search can follow."""
    return np.repeat(steps["kind"] == COMBINE, steps["count"])


class _Tables:
    """A zlib stream, of which no more is unpacked than is asked for."""

    def __init__(self, body: bytes) -> None:
        self._unpacker, self._rest = zlib.decompressobj(), body

    def take(self, count: int, record: np.dtype) -> NDArray[Any]:
        table = np.empty(count, record)
        for plane in _planes(table) if count else ():  # a limit of 0 would mean none
            content, self._rest = self._unpacker.decompress(self._rest, count), self._unpacker.unconsumed_tail
            if len(content) < count:
                raise ValueError("it is cut short")
            plane[:] = np.frombuffer(content, np.uint8)
        return table

    def are_all_taken(self) -> bool:
        unpacker = self._unpacker
        return not unpacker.decompress(self._rest, 1) and unpacker.eof and not unpacker.unused_data


def _planes(table: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of the first byte of every record, then the second, and so on. Like bytes compress best."""
    return table.view(np.uint8).reshape(len(table), table.itemsize).T
