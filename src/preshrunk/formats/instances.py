"""A VNN-COMP instance list: on each row a network, a property and a timeout."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from preshrunk.formats.files import PathLike, read_text
from preshrunk.formats.tables import CsvRow, CsvTable, column_names, is_number, parse_table
from preshrunk.model.errors import InputError, about

MAX_LIST_BYTES = 2**26

_FILE = re.compile(r"\.(?:onnx|nnet|vnnlib)(?:\.gz)?(?:['\"]\)\])?$", re.IGNORECASE)
_NAMES = (r"onnx|net|model", r"vnn.?lib|prop|spec", r"time.?(?:out|limit)")
_PAIR = r"""\(\s*['"]([^'"]+)['"]\s*,\s*['"]([^'"]+)['"]\s*\)"""
_LAYOUT = "Each row is: network, property, and optionally a timeout in seconds."


@dataclass(frozen=True, kw_only=True)
class Instance:
    """One row. `onnx` and `vnnlib` are as written, and `network` and `spec` are the files they lead to."""

    onnx: str
    vnnlib: str
    network: Path | Mapping[str, Path]
    spec: Path
    timeout: float | None
    line: int

    @property
    def networks(self) -> list[Path]:
        return list(self.network.values()) if isinstance(self.network, Mapping) else [self.network]


def read_instances(path: PathLike) -> tuple[Instance, ...]:
    """The rows of the list. Paths are absolute or relative to it, and are not checked for existence."""
    table = parse_table(read_text(path, MAX_LIST_BYTES), path, _is_instance)
    columns, width = _layout(table.above)
    instances = tuple(_instance(row, table, columns, width, Path(path)) for row in table.rows)
    if not instances:
        raise InputError(f"no row names a network (.onnx) and a property (.vnnlib). {_LAYOUT}", path)
    return instances


def parse_networks(cell: str, folder: Path) -> Path | dict[str, Path]:
    """The file that a network cell names, or the file for each name in [('f', 'a.onnx'), ('g', 'b.onnx')]."""
    if not re.fullmatch(rf"\[\s*(?:{_PAIR}\s*(?:,\s*)?)+\]", cell):
        return _resolve(cell, folder)
    pairs = re.findall(_PAIR, cell)
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"{cell} gives one name to two networks.")
    return {name: _resolve(file, folder) for name, file in pairs}


def _is_instance(cells: list[str]) -> bool:
    """A title may mention a file, but only among other words."""
    files = [cell for cell in cells if _FILE.search(cell)]
    has_timeout = len(cells) == 3 and is_number(cells[2]) and not any(" " in cell for cell in cells)
    return has_timeout or len(files) > 1 or any(" " not in cell for cell in files)


def _layout(above: Sequence[CsvRow]) -> tuple[Sequence[int | None], int]:
    """The columns of the network, the property and the timeout, and how many columns there are."""
    for names in map(column_names, above):
        columns = [next((n for n, name in enumerate(names) if re.match(word, name)), None) for word in _NAMES]
        if None not in columns[:2]:
            return ([*columns[:2], 2], 3) if len(names) == 2 else (columns, len(names))
    return range(3), 3


def _instance(
    row: CsvRow, table: CsvTable, columns: Sequence[int | None], width: int, path: Path
) -> Instance:
    if len(row.cells) > width:
        cause = f"has {len(row.cells)} cells. {_LAYOUT} Any other column needs a name in a header."
        raise InputError(cause, path, row.line)
    onnx, vnnlib, timeout = (
        row.cells[column] if column is not None and column < len(row.cells) else "" for column in columns
    )
    with about(path, row.line):
        if not onnx or not vnnlib:
            raise InputError(f"the {'property' if onnx else 'network'} is missing. {_LAYOUT}")
        network, spec = parse_networks(onnx, path.parent), _resolve(vnnlib, path.parent)
        seconds = _seconds(timeout, table) if timeout else None
    return Instance(onnx=onnx, vnnlib=vnnlib, network=network, spec=spec, timeout=seconds, line=row.line)


def _seconds(cell: str, table: CsvTable) -> float:
    if table.may_have_thousands(cell):
        raise InputError(f"the timeout {cell} could have decimals or thousands. Write whole seconds.")
    seconds = float(cell.replace(",", ".")) if is_number(cell) else math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"the timeout {cell[:40]!r} is not a positive number of seconds.")
    return seconds


def _resolve(written: str, folder: Path) -> Path:
    """A list that was written on Windows has backslashes."""
    return folder / written.replace("\\", "/")
