"""The results of a batch: a CSV table, and beside it a file of JSON lines with each row's details."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from preshrunk.formats.answers import FORMAT_VERSION
from preshrunk.formats.files import PathLike, read_text, write_atomically
from preshrunk.formats.json_lines import json_line
from preshrunk.model.errors import InputError
from preshrunk.model.verification import Verdict

COLUMNS = ("onnx", "vnnlib", "verdict", "seconds")
ERROR = "error"
"""The verdict of an instance that could not be run."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_FOREIGN = "exists, and is not a file of `preshrunk batch`. Choose another output, or remove it."


@dataclass(frozen=True)
class Row:
    """`details` has the keys of `verify --json`, or `error`, and what the row was computed from."""

    onnx: str
    vnnlib: str
    verdict: str
    seconds: float
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)


def cell(path: str) -> str:
    """The path as written. One that a spreadsheet would run as a formula gets ./ and names the same file."""
    return f"./{path}" if path.startswith(_FORMULA_STARTS) else path


class ResultsFile:
    def __init__(self, path: PathLike) -> None:
        self.table = Path(path)
        self.details = Path(f"{self.table}.details.jsonl")

    def read(self) -> list[Row]:
        """The rows that an earlier run finished."""
        details = self._read_details()
        header, _, body = _text(self.table).partition("\n")
        if (header or body) and header.replace('"', "") != ",".join(COLUMNS):
            raise InputError(f"{_FOREIGN} Its first line is not {','.join(COLUMNS)}.", self.table)
        reader = csv.reader(_whole_lines(body))
        try:
            return [_row(cells, details) for cells in reader if "".join(cells).strip()]
        except (ValueError, csv.Error) as error:
            cause = f"this is not a row of {','.join(COLUMNS)}. Remove the line, or choose another output."
            raise InputError(cause, self.table, reader.line_num + 1) from error

    def replace(self, rows: Sequence[Row]) -> None:
        write_atomically(self.table, _csv([COLUMNS, *map(_cells, rows)]))
        write_atomically(self.details, b"".join(_record(row) for row in rows if row.details))

    def append(self, row: Row) -> None:
        """The table comes last, so that a row in it always has its details."""
        for path, content in ((self.details, _record(row)), (self.table, _csv([_cells(row)]))):
            try:
                with path.open("ab") as file:
                    file.write(content)
            except OSError as error:
                raise InputError(f"cannot be written: {error.strerror}.", path) from error

    def _read_details(self) -> dict[tuple[str, ...], Mapping[str, Any]]:
        text = _text(self.details)
        start = json_line({"format_version": FORMAT_VERSION}).removesuffix("}\n")
        if not start.startswith(text[: len(start)]):
            raise InputError(_FOREIGN, self.details)
        try:
            records = [json.loads(line) for line in _whole_lines(text)]
            return {(record["onnx"], record["vnnlib"], record["verdict"]): record for record in records}
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(_FOREIGN, self.details) from error


def _text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise InputError(_FOREIGN, path)
        return read_text(path) if path.exists() and path.stat().st_size else ""
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", path) from error


def _whole_lines(text: str) -> list[str]:
    """A last line with no end was cut short."""
    return [f"{line}\n" for line in text.split("\n")[:-1]]


def _row(cells: list[str], details: Mapping[tuple[str, ...], Mapping[str, Any]]) -> Row:
    onnx, vnnlib, verdict, seconds = cells
    if verdict not in (*Verdict, ERROR) or not math.isfinite(float(seconds)):
        raise ValueError(cells)
    return Row(onnx, vnnlib, verdict, float(seconds), details.get((onnx, vnnlib, verdict), {}))


def _cells(row: Row) -> tuple[str, ...]:
    return row.onnx, row.vnnlib, row.verdict, str(row.seconds)


def _record(row: Row) -> bytes:
    known = {"format_version": FORMAT_VERSION, "onnx": row.onnx, "vnnlib": row.vnnlib, "verdict": row.verdict}
    return json_line(known | dict(row.details)).encode()


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
