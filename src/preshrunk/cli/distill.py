"""`preshrunk distill`."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

import click

from preshrunk.api.distill import Distilled, distill
from preshrunk.cli import options
from preshrunk.cli.terminal import aligned, progress, show
from preshrunk.model.size import ModelSize
from preshrunk.training.recipe import Recipe


@click.command("distill")
@click.argument("network", type=options.PATH, metavar="NET")
@options.output("OUT.onnx", "The file for the student.")
@options.options_of(distill)
@options.options_of(Recipe, samples={"help": " Train on these alone."})
@options.option("threads")
@options.as_json
def command(as_json: bool, threads: int | None, **settings: Any) -> None:
    """Train a small network to follow NET. Nothing is proved about it: `shrink` does that.

    \b
    Example:
      preshrunk distill net.onnx -o small.onnx --hidden 50,50,50,50 \\
          --domain domain.vnnlib --decision argmin
    """
    recipe = Recipe(**{field.name: settings.pop(field.name) for field in fields(Recipe)})
    with progress() as report:
        result = distill(recipe=recipe, progress=report, **settings)
    show(as_json, _record(result), _lines(result), result.notes)


def _record(result: Distilled) -> dict[str, Any]:
    return {
        "path": str(result.path),
        "hidden_widths": result.network.hidden_widths,
        "original_hidden_widths": result.original_size.hidden_widths,
        "recipe": asdict(result.recipe),
        **asdict(result.economy),
        "measurements": [{"on": on, **asdict(fidelity)} for on, fidelity in result.measurements.items()],
        "curve": [asdict(score) for score in result.curve],
        "hit_time_limit": result.hit_time_limit,
        "notes": result.notes,
        "seconds": result.seconds,
    }


def _lines(result: Distilled) -> Iterator[str]:
    from preshrunk.report import tables

    economy, small = result.economy, result.network
    yield (
        f"Trained {','.join(map(str, small.hidden_widths))} "
        f"({ModelSize.of(small).beside(result.original_size)}) "
        f"for {result.curve[-1].steps:,} steps in {result.seconds:.1f} s."
    )
    compression = f"Compression {economy.compression:.3g}×; speed-up" if economy.compression else "Speed-up"
    yield f"{compression} {economy.speed_up:.2g}× in onnxruntime."
    for table in tables.measurements(result.measurements):
        yield from aligned(table)
    yield ""
    yield f"network: {result.path}"
