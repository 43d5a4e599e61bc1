"""`preshrunk estimate`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.api.estimate import Estimation, estimate
from preshrunk.cli import options
from preshrunk.cli.options import given_networks, named_networks
from preshrunk.cli.terminal import progress, show
from preshrunk.report.bounds_in_words import at_least, at_most, values


@click.command("estimate")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="[NET] SPEC")
@named_networks
@options.options_of(estimate)
@options.option("threads")
@options.as_json
def command(
    files: tuple[Path, ...], networks: dict[str, Path], as_json: bool, threads: int | None, **settings: Any
) -> None:
    """Measure the share of SPEC's region on which the network NET violates it, by sampling.

    Rare violations are reached by multilevel splitting.
    Finding no violation does not show that there is none: for that, use verify.

    \b
    Example:
      preshrunk estimate net.onnx property.vnnlib --confidence 0.99
    """
    given = given_networks(files[:-1], networks, "SPEC")
    with progress() as report:
        result = estimate(given, files[-1], progress=report, **settings)
    show(as_json, asdict(result), _in_words(result), result.notes)


def _in_words(result: Estimation) -> Iterator[str]:
    interval = f"{100 * result.confidence:g}% interval {at_least(result.low, 3)} to {at_most(result.high, 3)}"
    yield f"Share of the region that violates the property: {result.share:.3g} ({interval})"
    yield f"Violations among {result.samples:,} uniform samples: {result.violations:,}"
    if result.method == "splitting":
        yield f"The share is from multilevel splitting: {result.runs} runs through {result.levels} levels."
        yield "That can miss a narrow violation elsewhere, so the upper end is from the uniform samples."
    if result.example:
        yield f"The worst violation that was met is at the input {values(result.example.inputs)}."
    else:
        yield "No violation was met. There may still be one: `preshrunk verify` settles that."
    yield f"It took {result.seconds:.2f} s."
