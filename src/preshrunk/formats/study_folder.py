"""The output folder of `study`. A cell is finished once its record is there."""

import csv
import io
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preshrunk.formats.files import PathLike, read_text, refuse_overwrite, write_atomically
from preshrunk.formats.json_lines import json_line
from preshrunk.model.errors import InputError

FORMAT_VERSION = 1
TABLE = "results.csv"

CellRecord = Mapping[str, Any]

_INDEX = "cells/index.json"


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    inputs: Collection[PathLike] = ()
    """Files that must never be overwritten."""

    def begin(self, keys: Collection[str]) -> set[str] | None:
        """Note the study's cells, and return those of the last run here, if there was one."""
        earlier = self._read(_INDEX)
        if earlier is None and (self.path / TABLE).exists():
            raise InputError(
                "this file is not a study's, and would be lost. Choose another folder.", self.path / TABLE
            )
        self.write(_INDEX, json_line({"format_version": FORMAT_VERSION, "cells": list(keys)}).encode())
        return None if earlier is None else set(earlier.get("cells", ()))

    def finished(self, key: str) -> CellRecord | None:
        record = self._read(f"cells/{key}.json")
        is_whole = record and (not record.get("file") or (self.path / record["file"]).is_file())
        return record if is_whole else None

    def store(self, key: str, record: CellRecord, network: bytes | None) -> CellRecord:
        """The record comes last, so that it never stands without its network."""
        file = network and f"networks/{key}.onnx"
        if file and network:
            self.write(file, network)
        content = json_line({"format_version": FORMAT_VERSION, "file": file, **record})
        self.write(f"cells/{key}.json", content.encode())
        return json.loads(content)

    def write_table(self, rows: Sequence[CellRecord]) -> Path:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow([*rows[0], "format_version"])
        table.writerows([*map(_as_cell, row.values()), FORMAT_VERSION] for row in rows)
        return self.write(TABLE, text.getvalue().encode(errors="replace"))

    def write(self, name: str, content: bytes) -> Path:
        refuse_overwrite(self.path / name, self.inputs)
        write_atomically(self.path / name, content)
        return self.path / name

    def _read(self, name: str) -> CellRecord | None:
        if not (path := self.path / name).exists():
            return None
        try:
            record = json.loads(read_text(path))
            if record["format_version"] == FORMAT_VERSION:
                return record
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise InputError(
            "this file is damaged, or of another version. Delete it to have it made again.", path
        )


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value
