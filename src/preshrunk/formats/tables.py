"""CSV files as people save them: any usual separator, empty rows, and a title or a header above the data."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from preshrunk.formats.files import PathLike
from preshrunk.model.errors import InputError

_SEPARATORS = "\t;|, "
_ROWS_TO_COMPARE = 20
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:e[+-]?[0-9]++)?|nan|inf)", re.IGNORECASE)


class CsvRow(NamedTuple):
    """The cells have no spaces around them, and the last one is not empty."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class CsvTable:
    """`above` has the rows before the data, such as a title and a header. `rows` can be read once."""

    above: tuple[CsvRow, ...]
    rows: Iterator[CsvRow]
    separator: str

    def may_have_thousands(self, cell: str) -> bool:
        """1,200 may be over a thousand. So may 1.200 in the locales that end a cell with a semicolon."""
        marks = ",." if self.separator == ";" else ","
        return re.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}", cell) is not None


def parse_table(text: str, path: PathLike, is_data: Callable[[list[str]], bool]) -> CsvTable:
    """The data start at the first row that `is_data` accepts. Rows that start with # are never data."""
    lines = text.split("\n")

    def data_rows_with(separator: str) -> int:
        first = islice(_rows(lines, separator, path, strict=False), _ROWS_TO_COMPARE)
        return sum(len(row.cells) > 1 and is_data(row.cells) for row in first)

    counts = {separator: data_rows_with(separator) for separator in _SEPARATORS}
    separator = max(counts, key=counts.__getitem__) if any(counts.values()) else ","
    rows = _rows(lines, separator, path)
    above: list[CsvRow] = []
    for row in rows:
        if not _is_comment(row) and is_data(row.cells):
            data = chain([row], (later for later in rows if not _is_comment(later)))
            return CsvTable(tuple(above), data, separator)
        above.append(row)
    return CsvTable(tuple(above), iter(()), separator)


def is_number(cell: str) -> bool:
    """Whether the cell spells a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def column_names(header: CsvRow) -> list[str]:
    """The header's cells in lower case, without a leading #."""
    return [cell.lstrip("# ").lower() for cell in header.cells]


def _is_comment(row: CsvRow) -> bool:
    return row.cells[0].startswith("#") and not re.fullmatch(r"#N/A|#[A-Z/0]+[!?]|##+", row.cells[0])


def _rows(lines: Iterable[str], separator: str, path: PathLike, strict: bool = True) -> Iterator[CsvRow]:
    for number, line in enumerate(lines, start=1):
        try:  # one line at a time, so that a stray quote can't swallow the rows after it
            reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
            cells = list(map(str.strip, next(reader)))
        except csv.Error as error:
            if strict:
                raise InputError(f"this line is not CSV: {error}.", path, number) from None
            continue
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield CsvRow(number, cells)
