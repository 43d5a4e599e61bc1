"""Samples in a CSV file, one on each row."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import numpy as np

from preshrunk.formats.csv_columns import (
    INDEX_NAMES,
    LABEL_NAMES,
    MAYBE_LABEL_NAMES,
    choose_columns,
    column_key,
    is_known_name,
)
from preshrunk.formats.files import PathLike
from preshrunk.formats.tables import CsvRow, CsvTable, is_number, parse_table
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Signature, Tensor

_SUMMARY_NAMES = ("total", "sum", "mean", "average")
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none", "?")
_SURE_HEADER_WIDTH = 4
"""From this width on, a first row of 0, 1, 2, 3... is a header and no sample."""
_PLAIN = re.compile(r"[-+0-9.,eE ]*")
_DIGITS_WITHOUT_WORDS = re.compile(r"[\W_]*+[0-9][\W\d_]*")


def parse_sample_table(text: str, path: PathLike, network: Signature) -> tuple[Floats, Floats | None]:
    """The inputs as [samples, input size], and the labels if the header names a column of them."""
    size = network.input_size
    table, head, names = _opened(text, path, size, network.inputs)
    with about(path, head[0].line):
        inputs, label = choose_columns([name.lower() for name in names], len(head[0].cells), network)
    numbers = _Numbers(table, path, len(head[0].cells), inputs if label is None else [*inputs, label])
    values = np.array([numbers.read(row) for row in chain(head, table.rows)])
    numbers.check_decimal_marks()
    return values[:, :size], None if label is None else values[:, size]


def input_columns_in(text: str, path: PathLike) -> int:
    """How many of a table's columns are neither labels nor an index."""
    _, head, names = _opened(text, path, 1, ())
    return len(head[0].cells) - sum(name.lower() in LABEL_NAMES + INDEX_NAMES for name in names)


def input_names_in(text: str, path: PathLike, network: Signature) -> list[str]:
    """What a table's header calls the network's inputs, if it has one."""
    _, head, names = _opened(text, path, network.input_size, network.inputs)
    with about(path, head[0].line):
        inputs, _ = choose_columns([name.lower() for name in names], len(head[0].cells), network)
    return [names[column] for column in inputs] if names else []


def _opened(
    text: str, path: PathLike, size: int, tensors: Sequence[Tensor]
) -> tuple[CsvTable, list[CsvRow], list[str]]:
    """The table, its first two samples, and the names of its columns."""
    table = parse_table(text.replace("\N{MINUS SIGN}", "-"), path, partial(_is_sample, size=size))
    if not (head := list(islice(table.rows, 2))):
        raise InputError("has no rows of numbers. Samples come as .npy, .npz or CSV.", path)
    with about(path, head[0].line):
        return table, head, _header(head, table.above, tensors)


def _is_sample(cells: list[str], size: int) -> bool:
    """A row with a typing error, or with 1,234.5 or 3%, is reported, and not skipped as a title."""
    numbers = [cell for cell in cells if is_number(cell)]
    words = [cell for cell in cells if not is_number(cell)]
    if not words:
        return len(numbers) < _SURE_HEADER_WIDTH or not _counts_up(numbers, 0)
    if numbers and all(word.lower() in LABEL_NAMES + MAYBE_LABEL_NAMES + INDEX_NAMES for word in words):
        return not _counts_up(numbers, 0) and not _counts_up(numbers, 1)
    true_words = [
        w for w in words if w.lower() not in _MISSING_VALUES and not _DIGITS_WITHOUT_WORDS.fullmatch(w)
    ]
    return (len(cells) >= size or not true_words) and len(cells) >= 2 * len(true_words)


def _counts_up(cells: list[str], start: int) -> bool:
    """pandas numbers the columns where they have no names."""
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _header(head: Sequence[CsvRow], above: Sequence[CsvRow], tensors: Sequence[Tensor]) -> list[str]:
    """The name of each column of the first sample, or no names."""
    first, width = head[0].cells, len(head[0].cells)
    headers = [[cell.lstrip("# ") for cell in row.cells[:width]] for row in above if len(row.cells) >= width]
    is_like_the_next = width == 2 and not any(mark in cell for cell in head[-1].cells for mark in ".,")
    if (
        not headers
        and width > 1
        and (_counts_up(first, 0) or (_counts_up(first, 1) and not is_like_the_next))
    ):
        advice = "Put a header of names in its place, or above it."
        raise InputError(f"{', '.join(first[:8])} could be a header or a sample. {advice}")
    # A title may stand above the header and units below it, so take the row with the most known names.
    own = {column_key(tensor.name) for tensor in tensors}

    def known(names: list[str]) -> int:
        return sum(column_key(name) in own or is_known_name(name.lower()) for name in names)

    return max(headers, key=known, default=[])


class _Numbers:
    """Reads the chosen columns of each row, and keeps track of what points and commas can mean."""

    def __init__(self, table: CsvTable, path: PathLike, width: int, columns: list[int]) -> None:
        self._table, self._path, self._width, self._columns = table, path, width, columns
        self._first_use: dict[str, tuple[int, str]] = {}
        self._decimal_marks: set[str] = set()

    def read(self, row: CsvRow) -> Floats:
        if row.cells[0].lower() in _SUMMARY_NAMES:
            raise InputError(f"the row {row.cells[0]!r} is no sample. Remove it.", self._path, row.line)
        if len(row.cells) != self._width:
            cause = f"has {len(row.cells)} values, but the first sample has {self._width}."
            raise InputError(cause, self._path, row.line)
        cells = [row.cells[column] for column in self._columns]
        text = " ".join(cells)
        for mark in ".,":
            if mark not in self._decimal_marks and mark in text:
                marked = [cell for cell in cells if mark in cell]
                self._first_use.setdefault(mark, (row.line, marked[0]))
                if not all(map(self._table.may_have_thousands, marked)):
                    self._decimal_marks.add(mark)
        with suppress(ValueError):
            values = np.array([c.replace(",", ".") for c in cells] if "," in text else cells, np.float64)
            if _PLAIN.fullmatch(text) and np.isfinite(values).all():
                return values
        column = next(n for n in self._columns if not _is_finite(row.cells[n]))
        cell = row.cells[column][:40]
        cause = f"{cell!r} in column {column + 1} is not a plain finite number, such as -1200.5 or 1e-3."
        raise InputError(cause if cell else f"column {column + 1} is empty.", self._path, row.line)

    def check_decimal_marks(self) -> None:
        if len(self._first_use) > 1 or self._first_use.keys() != self._decimal_marks:
            line, cell = max(self._first_use.values())
            raise InputError(
                f"it is unclear whether {cell[:40]} has decimals or thousands. Put commas between cells, "
                "use decimal points, and leave thousands unmarked.",
                self._path,
                line,
            )


def _is_finite(cell: str) -> bool:
    return is_number(cell) and np.isfinite(float(cell.replace(",", ".")))
