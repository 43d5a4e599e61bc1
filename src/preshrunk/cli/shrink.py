"""`preshrunk shrink`."""

from collections.abc import Callable, Iterator
from typing import Any

import click

from preshrunk.api.shrink import shrink
from preshrunk.cli import options
from preshrunk.cli.terminal import aligned, notice, progress, show
from preshrunk.shrinking.record import result_record
from preshrunk.shrinking.result import Shrunk

_NOT_ACHIEVED = 1


@click.command("shrink")
@click.argument("network", type=options.PATH, metavar="NET")
@click.argument("specs", nargs=-1, type=options.PATH, metavar="SPEC...")
@options.output("DIR", "The folder for model.onnx, model.c, their certificates, result.json and report.html.")
@options.options_of(
    shrink, timeout_each={"help": " Used by --robust-on for both networks, and 0.25 by default."}
)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Make a small network that follows NET, and prove that it meets every SPEC.

    DIR/model.onnx is written only if every property is proved on that very file. Otherwise the exit status is
    1, and the best attempt is DIR/unproved.onnx. The proofs are about the small network, not about NET.
    With --plant, NET is a controller, and each SPEC is about the closed loop, as in `reach`.

    \b
    Example:
      preshrunk shrink net.onnx prop_*.vnnlib --domain domain.vnnlib \\
          --decision argmin --neurons 100 -o out
      preshrunk shrink net.onnx --robust-on images.npz --epsilon 0.03 -o out
    """
    run_and_show(shrink, as_json, settings)


def run_and_show(function: Callable[..., Shrunk], as_json: bool, settings: dict[str, Any]) -> None:
    """Call `shrink` or a function like it, print its result, and exit with 1 unless it succeeded."""
    with progress() as report:
        result = function(progress=report, announce=notice, **settings)
    show(as_json, result_record(result), _lines(result))
    if not result.outcome.is_success:
        raise click.exceptions.Exit(_NOT_ACHIEVED)


def _lines(result: Shrunk) -> Iterator[str]:
    from preshrunk.formats.run_folder import REPORT, SOURCE
    from preshrunk.report import tables
    from preshrunk.report.bounds_in_words import distance_lines

    yield result.summary
    if result.contradiction:
        place = tables.named(result.property_signals, result.contradiction.inputs, "inputs")
        yield f"No output is safe at the input {place}."
    elif result.properties:
        yield (
            "The proofs are about "
            f"{result.proofs_are_about}{', not about the original' * (not result.is_unchanged)}."
        )
        yield from aligned(tables.verdicts(result))
    if result.robustness:
        yield from aligned(tables.robustness(result.robustness))
        yield f"These proofs are over the reals. Values are {result.robustness.valid_range}."
    for table in tables.measurements(result.measurements, result.signals):
        yield from aligned(table)
    if result.distance:
        yield ""
        yield from distance_lines(result.distance)
    if result.trials:
        yield from aligned(tables.trials(result))
    yield ""
    yield from (f"note: {note}" for note in result.notes)  # these are findings, and so not for stderr
    if result.path:
        yield f"network: {result.path}"
    if result.footprint:
        yield f"C:       {result.folder / SOURCE} ({result.footprint.in_words})"
    yield f"report:  {result.folder / REPORT}"
