"""A study's table, summed up over its seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean, median
from typing import Any, TypeVar

from preshrunk.formats.study_folder import CellRecord

T = TypeVar("T")


@dataclass(frozen=True)
class Setting:
    """The cells of a sweep that differ only in their seeds."""

    sweep: str
    values: tuple[tuple[str, Any], ...]
    """Of the keys that vary in the sweep."""
    rows: tuple[CellRecord, ...]

    @property
    def label(self) -> str:
        return label_of(self.values)

    @property
    def cells(self) -> list[CellRecord]:
        """One row of each that did not fail."""
        return list({row["cell"]: row for row in self.rows if row["status"] == "done"}.values())

    @property
    def failed(self) -> int:
        return sum(row["status"] != "done" for row in self.rows)

    @property
    def measure(self) -> str:
        return "rms_error" if all(row["agreement"] is None for row in self.rows) else "agreement"

    def values_of(self, column: str) -> list[float]:
        """A column's value for each cell that has one."""
        return [row[column] for row in self.cells if row[column] is not None]

    def totals(self, column: str) -> list[float]:
        """A column's sum over all properties, for each cell."""
        return [sum(row[column] or 0 for row in rows) for rows in self._verified_by("cell").values()]

    @property
    def seconds(self) -> dict[str, float]:
        """The median for each property."""
        return self._each_property(median, lambda row: row["seconds"])

    @property
    def relative_seconds(self) -> dict[str, float]:
        """Each cell's time to verify, in percent of the original's."""
        return self._each_property(
            median,
            lambda row: 100 * row["seconds"] / row["original_seconds"] if row["original_seconds"] else None,
        )

    @property
    def miss_rates(self) -> dict[str, float]:
        """For each property that the original meets, the share of students on which it is not proved."""
        return self._each_property(
            mean, lambda row: float(row["verdict"] != "unsat") if row["original_verdict"] == "unsat" else None
        )

    def _each_property(
        self, average: Callable, value: Callable[[CellRecord], float | None]
    ) -> dict[str, float]:
        found = {
            name: [number for number in map(value, rows) if number is not None]
            for name, rows in self._verified_by("property").items()
        }
        return {name: average(values) for name, values in found.items() if values}

    def _verified_by(self, key: str) -> dict[str, list[CellRecord]]:
        return grouped((row for row in self.rows if row["verdict"]), lambda row: row[key])


def settings_of(sweep: str, varying: Sequence[str], rows: Iterable[CellRecord]) -> list[Setting]:
    groups = grouped(rows, lambda row: tuple((key, row[key]) for key in varying))
    return [Setting(sweep, values, tuple(own)) for values, own in groups.items()]


def typical_student(settings: Iterable[Setting]) -> CellRecord | None:
    """The median one of the closest setting."""

    def distance(row: CellRecord) -> float:
        return -row["agreement"] if row["agreement"] is not None else row["rms_error"] or 0

    middles = [sorted(cells, key=distance)[len(cells) // 2] for each in settings if (cells := each.cells)]
    return min(middles, key=distance, default=None)


def label_of(values: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values if value is not None)


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
