"""Samples in a CSV file, one on each row."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import numpy as np

from preshrunk.formats.files import PathLike
from preshrunk.formats.tables import Row, Table, column_names, is_number, parse_table
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Network

_LABEL_NAMES = ("label", "labels", "class", "target", "y")
_INDEX_NAMES = ("", "id", "index", "unnamed: 0")
_SUMMARY_NAMES = ("total", "sum", "mean", "average")
_ROWS_TO_TELL_TEXT = 20
_SURE_HEADER_WIDTH = 4
"""From this width on, a first row of 0, 1, 2, 3... is a header and no sample."""
_PLAIN = re.compile(r"[-+0-9.,eE ]*")
_DIGITS_WITHOUT_WORDS = re.compile(r"[\W_]*+[0-9][\W\d_]*")
_NUMBERED_INPUT = re.compile(r"x_?([0-9]{1,9})")


def parse_sample_table(text: str, path: PathLike, network: Network) -> tuple[Floats, Floats | None]:
    """The inputs as [samples, input size], and the labels if the header names a column of them."""
    size = network.input_size
    table = parse_table(text.replace("\N{MINUS SIGN}", "-"), path, partial(_is_sample, size=size))
    head = list(islice(table.rows, _ROWS_TO_TELL_TEXT))
    if not head:
        raise InputError("has no rows of numbers. Samples come as .npy, .npz or CSV.", path)
    with about(path, head[0].line):
        inputs, label = _columns(_header(head[0], table.above), head, network)
    numbers = _Numbers(table, path, len(head[0].cells), inputs if label is None else [*inputs, label])
    values = np.array([numbers.read(row) for row in chain(head, table.rows)])
    numbers.check_decimal_marks()
    return values[:, :size], None if label is None else values[:, size]


def _is_sample(cells: list[str], size: int) -> bool:
    """A row with a typing error, or with 1,234.5 or 3%, is reported, and not skipped as a title."""
    numbers = [cell for cell in cells if is_number(cell)]
    words = [cell for cell in cells if not is_number(cell)]
    if not words:
        return len(numbers) < _SURE_HEADER_WIDTH or not _counts_up(numbers, 0)
    if all(word.lower() in _LABEL_NAMES + _INDEX_NAMES for word in words):
        return bool(numbers) and not _counts_up(numbers, 0) and not _counts_up(numbers, 1)
    true_words = [word for word in words if not _DIGITS_WITHOUT_WORDS.fullmatch(word)]
    return len(cells) >= max(size, 2 * len(true_words))


def _counts_up(cells: list[str], start: int) -> bool:
    """pandas numbers the columns where they have no names."""
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _header(first: Row, above: Sequence[Row]) -> list[str]:
    """The name of each column of the first sample, or no names."""
    width = len(first.cells)
    headers = [names[:width] for names in map(column_names, above) if len(names) >= width]
    if not headers and width > 1 and _counts_up(first.cells, 0):
        advice = "Put a header of names in its place, or above it."
        raise InputError(f"{', '.join(first.cells)} could be a header or a sample. {advice}")
    # A title may stand above the header and units below it, so take the row with the most known names.
    return max(headers, key=lambda names: sum(map(_is_known_name, names)), default=[])


def _is_known_name(name: str) -> bool:
    return name in _LABEL_NAMES + _INDEX_NAMES[1:] or bool(_NUMBERED_INPUT.fullmatch(name))


def _columns(names: list[str], head: list[Row], network: Network) -> tuple[list[int], int | None]:
    """Which columns hold the inputs, in the network's order, and which the labels."""
    size, columns = network.input_size, list(range(len(head[0].cells)))
    if names and names[0] in _INDEX_NAMES:
        del columns[0]
    inputs = _named_inputs(names, network)
    labels = [names.index(name) for name in _LABEL_NAMES if name in names]
    # A column called y is as likely to be a coordinate, so it holds labels only if it is one too many.
    label = next((n for n in labels if n not in inputs and (names[n] != "y" or len(columns) > size)), None)
    inputs = inputs or [n for n in columns if n != label]
    if names and len(inputs) > size:  # remarks, names and dates
        inputs = [n for n in inputs if any(is_number(cell) for row in head for cell in row.cells[n : n + 1])]
    if len(inputs) != size:
        hint = " In a header, call labels 'label', row numbers 'index', or the inputs X_0, X_1 and so on."
        cause = f"has {len(inputs)} columns of inputs, but the network takes {size}."
        raise InputError(cause + hint * (len(inputs) > size))
    return inputs, label


def _named_inputs(names: list[str], network: Network) -> list[int]:
    """The columns named after the network's scalar inputs, or X_0, X_1..., if none is missing."""
    own = [tensor.name.lower() for tensor in network.inputs]
    if len(set(own)) == network.input_size and all(names.count(name) == 1 for name in own):
        return [names.index(name) for name in own]
    found = sorted((int(x[1]), n) for n, name in enumerate(names) if (x := _NUMBERED_INPUT.fullmatch(name)))
    from_0_or_1 = [list(range(start, start + network.input_size)) for start in (0, 1)]
    return [column for _, column in found] if [number for number, _ in found] in from_0_or_1 else []


class _Numbers:
    """Reads the chosen columns of each row, and keeps track of what points and commas can mean."""

    def __init__(self, table: Table, path: PathLike, width: int, columns: list[int]) -> None:
        self._table, self._path, self._width, self._columns = table, path, width, columns
        self._first_use: dict[str, tuple[int, str]] = {}
        self._decimal_marks: set[str] = set()

    def read(self, row: Row) -> Floats:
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
