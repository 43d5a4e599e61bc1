"""Samples in a CSV file, one on each row."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from preshrunk.formats.files import PathLike
from preshrunk.formats.tables import Row, Table, column_names, is_number, parse_table
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError

_LABEL_NAMES = ("label", "labels", "class", "target", "y")
_INDEX_NAMES = ("", "id", "index", "unnamed: 0")
_SURE_HEADER_WIDTH = 4
"""From this width on, a first row of 0, 1, 2, 3... is a header and no sample."""
_PLAIN = re.compile(r"[-+0-9.,eE ]*")
_NUMBERED_INPUT = re.compile(r"x_?([0-9]{1,9})")


def parse_sample_table(text: str, path: PathLike, input_size: int) -> tuple[Floats, Floats | None]:
    """The inputs as [samples, input_size], and the labels if the header names a column of them."""
    table = parse_table(
        text.replace("\N{MINUS SIGN}", "-"), path, lambda cells: _is_sample(cells, input_size)
    )
    first = next(table.rows, None)
    if first is None:
        raise InputError("has no rows of numbers. Samples come as .npy, .npz or CSV.", path)
    inputs, label = _columns(first, table.above, path, input_size)
    numbers = _Numbers(table, path, len(first.cells), inputs if label is None else [*inputs, label])
    values = np.array([numbers.read(row) for row in chain([first], table.rows)])
    numbers.check_decimal_marks()
    return values[:, :input_size], None if label is None else values[:, input_size]


def _is_sample(cells: list[str], size: int) -> bool:
    """A row with a typing error still counts, so that it is reported and not skipped as a title."""
    numbers = [cell for cell in cells if is_number(cell)]
    words = [cell for cell in cells if not is_number(cell)]
    if not words:
        return len(numbers) < _SURE_HEADER_WIDTH or not _counts_up(numbers, 0)
    if all(word.lower() in _LABEL_NAMES + _INDEX_NAMES for word in words):
        return bool(numbers) and not _counts_up(numbers, 0) and not _counts_up(numbers, 1)
    return len(cells) >= size and len(numbers) >= len(words)


def _counts_up(cells: list[str], start: int) -> bool:
    """pandas numbers the columns where they have no names."""
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _columns(first: Row, above: Sequence[Row], path: PathLike, size: int) -> tuple[list[int], int | None]:
    """Which columns hold the inputs, and which the labels. Names such as X_0 give the order."""
    width = len(first.cells)
    headers = [names[:width] for names in map(column_names, above) if len(names) >= width]
    names = max(headers, key=lambda names: any(name in names for name in _LABEL_NAMES), default=[])
    if not names and width > 1 and _counts_up(first.cells, 0):
        raise InputError(
            f"{', '.join(first.cells)} could be a header or a sample. Put a header of names in its place, "
            "or above it.",
            path,
            first.line,
        )
    inputs = [n for n in range(width) if n > 0 or not names or names[0] not in _INDEX_NAMES]
    label = next((names.index(name) for name in _LABEL_NAMES if name in names), None)
    # A column called y is as likely to be a coordinate, so it holds labels only if it is one too many.
    if label is not None and (names[label] != "y" or len(inputs) > size):
        inputs.remove(label)
    else:
        label = None
    if len(inputs) != size:
        hint = " If one of them holds labels, call it 'label' in a header." if len(inputs) > size else ""
        cause = f"has {len(inputs)} columns of inputs, but the network takes {size}.{hint}"
        raise InputError(cause, path, first.line)
    numbers = {n: int(match[1]) for n in inputs if names and (match := _NUMBERED_INPUT.fullmatch(names[n]))}
    return sorted(inputs, key=numbers.__getitem__) if len(numbers) == size else inputs, label


class _Numbers:
    """Reads the chosen columns of each row, and keeps track of what points and commas can mean."""

    def __init__(self, table: Table, path: PathLike, width: int, columns: list[int]) -> None:
        self._table, self._path, self._width, self._columns = table, path, width, columns
        self._first_use: dict[str, tuple[int, str]] = {}
        self._decimal_marks: set[str] = set()

    def read(self, row: Row) -> Floats:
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
        cause = f"{cell!r} in column {column + 1} is not a finite number, such as -0.5 or 1e-3."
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
