"""`preshrunk estimate`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.analysis.estimation import DEFAULT_SAMPLES
from preshrunk.api.checks import DEFAULT_TIMEOUT
from preshrunk.api.estimate import Estimation, estimate
from preshrunk.cli import options
from preshrunk.cli.terminal import progress, show
from preshrunk.cli.verify import given_networks, named_networks
from preshrunk.report.bounds_in_words import at_least, at_most, values


@click.command("estimate", context_settings={"default_map": {"timeout": DEFAULT_TIMEOUT}})
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="[NET] SPEC")
@named_networks
@click.option(
    "--samples",
    type=options.COUNT,
    default=DEFAULT_SAMPLES,
    show_default=True,
    metavar="N",
    help="How many uniform samples to draw.",
)
@click.option(
    "--confidence",
    type=options.FiniteRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    metavar="C",
    help="How often the interval is to hold the true share.",
)
@options.timeout
@options.threads
@options.seed
@options.as_json
def command(
    files: tuple[Path, ...], networks: dict[str, Path], as_json: bool, threads: int | None, **settings: Any
) -> None:
    """Measure the share of SPEC's region on which the network NET violates it, by sampling.

    Rare violations are reached by multilevel splitting. It stops after 30 s unless --timeout says otherwise.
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
