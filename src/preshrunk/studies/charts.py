"""A study's charts. A panel runs along a sweep's last varying key, and each other combination has its own."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from preshrunk.report.figures import encode_figure
from preshrunk.studies.summary import Setting, grouped, label_of

_PANELS_ACROSS, _MOST_PANELS = 3, 48
_LEVEL_CHARACTERS = 40  # of all ticks together; more are slanted
_MARKERS = "os^vD"
_FOR_EACH_PROPERTY = (
    ("time.png", "seconds", "Median time to verify (s)"),
    ("relative-time.png", "relative_seconds", "Median time to verify (% of the original's)"),
    ("miss-rate.png", "miss_rates", "Miss rate"),
)


@matplotlib.rc_context({"text.parse_math": False})  # a file's name may hold a $
def charts(settings: Sequence[Setting]) -> dict[str, bytes]:
    """The study's figures, by file name."""
    panels = list(grouped(settings, lambda each: (each.sweep, each.values[:-1])).values())[:_MOST_PANELS]
    # A property keeps its colour in every panel, since they share a legend.
    properties = list(dict.fromkeys(name for setting in settings for name in setting.seconds))
    drawn = {"accuracy.png": _chart(panels, _draw_closeness)}
    for name, measure, label in _FOR_EACH_PROPERTY:
        if any(getattr(setting, measure) for setting in settings):
            drawn[name] = _chart(panels, partial(_draw_lines, properties, measure, label))
    return drawn


def _chart(panels: Sequence[Sequence[Setting]], draw: Callable[[Axes, Sequence[Setting]], None]) -> bytes:
    across, down = min(len(panels), _PANELS_ACROSS), math.ceil(len(panels) / _PANELS_ACROSS)
    figure = Figure(figsize=(4.6 * across + 1.4, 3.6 * down), layout="constrained")
    for place, settings in enumerate(panels, 1):
        panel, first = figure.add_subplot(down, across, place), settings[0]
        draw(panel, settings)
        ticks = ["".join(str(v) for _, v in setting.values[-1:] if v is not None) for setting in settings]
        is_crowded = len("".join(ticks)) > _LEVEL_CHARACTERS
        panel.set_xticks(range(len(settings)), ticks, rotation=30 if is_crowded else 0)
        panel.set_xlabel(first.values[-1][0] if first.values else "")
        panel.set_title(f"{first.sweep}\n{label_of(first.values[:-1])}".strip(), fontsize="medium")
        panel.grid(alpha=0.3)
    if keys := {name: line for panel in figure.axes for line in panel.lines if (name := line.get_gid())}:
        figure.legend(keys.values(), list(keys), loc="outside right center", frameon=False, fontsize="small")
    return encode_figure(figure)


def _draw_closeness(panel: Axes, settings: Sequence[Setting]) -> None:
    """Draws one measure for the whole panel, which may hold networks that decide and networks that do not."""
    decides = all(setting.measure == "agreement" for setting in settings if setting.cells)
    values = [setting.values_of("agreement" if decides else "rms_error") for setting in settings]
    panel.boxplot(values, positions=range(len(settings)), widths=0.5)
    panel.set_ylabel("Agreement with the original" if decides else "RMS error")


def _draw_lines(
    properties: Sequence[str], measure: str, label: str, panel: Axes, settings: Sequence[Setting]
) -> None:
    values = [getattr(setting, measure) for setting in settings]
    for index, name in enumerate(properties):
        if any(name in each for each in values):
            line, marker = [each.get(name, math.nan) for each in values], _MARKERS[index % len(_MARKERS)]
            panel.plot(line, color=f"C{index}", marker=marker, fillstyle="none", gid=name)
    if measure == "relative_seconds":
        panel.axhline(100, color="black", linewidth=1)
    if measure == "miss_rates":
        panel.set_ylim(-0.05, 1.05)
    elif any(value > 0 for each in values for value in each.values()):
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter("")
    panel.set_ylabel(label)
