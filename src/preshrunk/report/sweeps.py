"""A study's table, summed up over its seeds and drawn."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, median
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from preshrunk.report.figures import encode_figure

Row = Mapping[str, Any]

_PANELS_ACROSS, _MOST_PANELS = 3, 48


@dataclass(frozen=True)
class Setting:
    """The cells of a sweep that differ only in their seeds."""

    sweep: str
    values: tuple[tuple[str, Any], ...]
    """Of the keys that vary in the sweep."""
    rows: tuple[Row, ...]

    @property
    def label(self) -> str:
        return _label(self.values)

    @property
    def cells(self) -> list[Row]:
        """One row of each that did not fail."""
        return list({row["cell"]: row for row in self.rows if row["status"] == "done"}.values())

    @property
    def failed(self) -> int:
        return sum(row["status"] != "done" for row in self.rows)

    @property
    def measure(self) -> str:
        return "rms_error" if all(row["agreement"] is None for row in self.rows) else "agreement"

    @property
    def closeness(self) -> list[float]:
        return [row[self.measure] for row in self.cells if row[self.measure] is not None]

    @property
    def total_seconds(self) -> list[float]:
        """For each cell, over all properties."""
        return [sum(row["seconds"] for row in rows) for rows in self._verified_by("cell").values()]

    @property
    def seconds(self) -> dict[str, float]:
        """The median for each property."""
        return self._each_property(median, lambda row: row["seconds"])

    @property
    def relative_seconds(self) -> dict[str, float]:
        """The same, in percent of the original's."""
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

    def _each_property(self, average: Callable, value: Callable[[Row], float | None]) -> dict[str, float]:
        found = {
            name: [v for v in map(value, rows) if v is not None]
            for name, rows in self._verified_by("property").items()
        }
        return {name: average(values) for name, values in found.items() if values}

    def _verified_by(self, key: str) -> dict[str, list[Row]]:
        return _grouped((row for row in self.rows if row["verdict"]), lambda row: row[key])


def settings_of(sweep: str, varying: Sequence[str], rows: Iterable[Row]) -> list[Setting]:
    groups = _grouped(rows, lambda row: tuple((key, row[key]) for key in varying))
    return [Setting(sweep, values, tuple(own)) for values, own in groups.items()]


@matplotlib.rc_context({"text.parse_math": False})
def sweep_figures(settings: Sequence[Setting]) -> dict[str, bytes]:
    """By file name. A panel runs along a sweep's last varying key, and each other combination has its own."""
    panels = list(_grouped(settings, lambda each: (each.sweep, each.values[:-1])).values())[:_MOST_PANELS]
    figures = {"accuracy.png": _figure(panels, _draw_closeness)}
    for name, measure, label in (
        ("time.png", "seconds", "Median time to verify (s)"),
        ("relative-time.png", "relative_seconds", "Median time to verify (% of the original's)"),
        ("miss-rate.png", "miss_rates", "Miss rate"),
    ):
        if any(getattr(setting, measure) for setting in settings):
            figures[name] = _figure(panels, _lines_of(measure, label))
    return figures


Drawing = Callable[[Axes, Sequence[Setting]], None]


def _figure(panels: Sequence[Sequence[Setting]], draw: Drawing) -> bytes:
    across, down = min(len(panels), _PANELS_ACROSS), -(-len(panels) // _PANELS_ACROSS)
    figure = Figure(figsize=(4.6 * across + 1.4, 3.6 * down), layout="constrained")
    for place, settings in enumerate(panels, 1):
        panel, first = figure.add_subplot(down, across, place), settings[0]
        draw(panel, settings)
        ticks = [_label(setting.values[-1:], named=False) for setting in settings]
        panel.set_xticks(range(len(settings)), ticks, rotation=30 if len("".join(ticks)) > 40 else 0)
        panel.set_xlabel(first.values[-1][0] if first.values else "")
        panel.set_title(f"{first.sweep}\n{_label(first.values[:-1])}".strip(), fontsize="medium")
        panel.grid(alpha=0.3)
    if keys := {name: line for panel in figure.axes for line in panel.lines if (name := line.get_gid())}:
        figure.legend(keys.values(), list(keys), loc="outside right center", frameon=False, fontsize="small")
    return encode_figure(figure)


def _draw_closeness(panel: Axes, settings: Sequence[Setting]) -> None:
    panel.boxplot([setting.closeness for setting in settings], positions=range(len(settings)), widths=0.5)
    decides = any(setting.measure == "agreement" for setting in settings)
    panel.set_ylabel("Agreement with the original" if decides else "RMS error")


def _lines_of(measure: str, label: str) -> Drawing:
    def draw(panel: Axes, settings: Sequence[Setting]) -> None:
        values = [getattr(setting, measure) for setting in settings]
        names = dict.fromkeys(name for setting in settings for name in setting.seconds)
        for index, name in enumerate(names):
            if any(name in each for each in values):
                line = [each.get(name, float("nan")) for each in values]
                panel.plot(line, color=f"C{index}", marker="os^vD"[index % 5], fillstyle="none", gid=name)
        if measure == "relative_seconds":
            panel.axhline(100, color="black", linewidth=1)
        if measure == "miss_rates":
            panel.set_ylim(-0.05, 1.05)
        elif any(value > 0 for each in values for value in each.values()):
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter("")
        panel.set_ylabel(label)

    return draw


def _label(values: Iterable[tuple[str, Any]], named: bool = True) -> str:
    return ", ".join(f"{key} {value}" if named else str(value) for key, value in values if value is not None)


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
