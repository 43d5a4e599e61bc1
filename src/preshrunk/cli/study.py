"""`preshrunk study`."""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import TYPE_CHECKING, Any

import click

import preshrunk
from preshrunk.cli import options
from preshrunk.cli.terminal import aligned, notice, progress, show

if TYPE_CHECKING:
    from preshrunk.api.study import Studied
    from preshrunk.studies.summary import Setting


@click.command("study")
@click.argument("file", type=options.PATH, metavar="STUDY.toml")
@options.output("DIR", "The folder for the table, the networks and the figures. A run resumes from it.")
@options.option("files")
@options.option("scheduler")
@options.option("threads")
@options.as_json
def command(file: Path, as_json: bool, **settings: Any) -> None:
    """Shrink and verify over the grid of settings in STUDY.toml.

    A second run does only the cells that DIR lacks. A cell that fails is a row with its reason, and does not
    change the exit status. A study file needs at least:

    \b
      network = "net.onnx"
      domain = "domain.vnnlib"
      neurons = [50, 100]

    \b
    Example:
      preshrunk study study.toml -o out
    """
    with progress() as report:
        result = preshrunk.study(file, progress=report, announce=notice, **settings)
    record = {
        **{key: getattr(result, key) for key in ("cells", "ran", "failed", "seconds")},
        "table": str(result.table),
        "figures": list(map(str, result.figures)),
    }
    reasons = dict.fromkeys(row["reason"] for row in result.rows if row["status"] != "done")
    show(as_json, record, _lines(result), [f"a cell failed: {reason}" for reason in reasons])


def _lines(result: "Studied") -> Iterator[str]:
    yield f"{result.cells:,} cells, {result.failed:,} failed. {result.ran:,} ran in {result.seconds:.0f} s."
    header = (
        "Sweep",
        "Setting",
        "Done",
        "Failed",
        "Mean closeness",
        "Median s to verify",
        "Original's",
        "Miss rate",
    )
    yield from aligned([header, *map(_summary, result.settings)])
    yield ""
    yield f"table:   {result.table}"
    yield f"figures: {result.figures[0].parent}"


def _summary(setting: "Setting") -> tuple[str, ...]:
    closeness, misses = setting.values_of(setting.measure), setting.miss_rates.values()
    seconds = setting.totals("seconds"), setting.totals("original_seconds")
    style = "{:.2%} agree" if setting.measure == "agreement" else "{:.3g} RMS"
    return (
        setting.sweep,
        setting.label,
        str(len(setting.cells)),
        str(setting.failed),
        style.format(mean(closeness)) if closeness else "",
        *(f"{median(totals):.3g}" if any(totals) else "" for totals in seconds),
        f"{mean(misses):.2f}" if misses else "",
    )
