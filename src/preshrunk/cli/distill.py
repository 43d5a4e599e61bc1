"""`preshrunk distill`."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import click

import preshrunk
from preshrunk.cli import options
from preshrunk.cli.terminal import aligned, progress, show
from preshrunk.training.recipe import LOSSES, PRESETS, TRANSFERS, Recipe

if TYPE_CHECKING:
    from preshrunk.api.distill import Distilled


@click.command("distill")
@click.argument("network", type=options.PATH, metavar="NET")
@options.output("OUT.onnx", "The file for the student.")
@options.domain
@options.inputs
@options.decision
@options.hidden
@options.neurons
@options.channels
@click.option("--preset", type=click.Choice(PRESETS), default=PRESETS[0], help="By default the first.")
@click.option("--loss", type=click.Choice(LOSSES), help="What the student learns. By default the first.")
@click.option(
    "--temperature", type=options.POSITIVE, metavar="T", help="Of the soft loss, in the outputs' units."
)
@click.option(
    "--alpha",
    type=options.FiniteRange(0, 1),
    default=0.0,
    metavar="A",
    help="The true labels' share of the loss.",
)
@click.option(
    "--transfer",
    type=click.Choice(TRANSFERS),
    default=TRANSFERS[0],
    help="The inputs that NET labels. By default the first.",
)
@click.option("--samples", type=options.COUNT, metavar="N", help="Train on a fixed set of N inputs.")
@click.option("--prune", is_flag=True, help="Start from NET, and prune it by magnitude with retraining.")
@click.option("--rate", type=options.POSITIVE, metavar="R", help="The learning rate.")
@options.training_steps
@click.option("--epochs", type=options.COUNT, metavar="N", help="With the thesis preset: at most N epochs.")
@click.option(
    "--patience", type=options.COUNT, metavar="N", help="With the thesis preset: stop after N with no gain."
)
@click.option(
    "--curves", type=options.PATH, metavar="FILE", help="Draw the learning curves: .png, .svg or .pdf."
)
@options.timeout
@options.threads
@options.seed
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
        result = preshrunk.distill(recipe=recipe, progress=report, **settings)
    show(as_json, _record(result), _lines(result), result.notes)


def _record(result: "Distilled") -> dict[str, Any]:
    return {
        "path": str(result.path),
        "hidden_widths": result.network.hidden_widths,
        "original_hidden_widths": result.original.hidden_widths,
        "recipe": asdict(result.recipe),
        **asdict(result.economy),
        "measurements": [{"on": on, **asdict(fidelity)} for on, fidelity in result.measurements.items()],
        "curve": [asdict(score) for score in result.curve],
        "hit_time_limit": result.hit_time_limit,
        "notes": result.notes,
        "seconds": result.seconds,
    }


def _lines(result: "Distilled") -> Iterator[str]:
    from preshrunk.report import tables

    economy, small = result.economy, result.network
    yield (
        f"Trained {small.hidden_neurons} neurons ({','.join(map(str, small.hidden_widths))}), from "
        f"{result.original.hidden_neurons}, for {result.curve[-1].steps:,} steps in {result.seconds:.1f} s."
    )
    yield (
        f"Compression {economy.compression:.3g}× ({economy.original_parameters:,} to {economy.parameters:,} "
        f"parameters); speed-up {economy.speed_up:.2g}× in onnxruntime."
    )
    for table in tables.measurements(result.measurements):
        yield from aligned(table)
    yield ""
    yield f"network: {result.path}"
