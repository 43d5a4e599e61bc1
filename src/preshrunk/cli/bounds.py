"""`preshrunk bounds`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.analysis.extremes import Range
from preshrunk.api.bounds import Bounds, bounds
from preshrunk.cli import options
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import notice, progress, show
from preshrunk.report.bounds_in_words import at_least, at_most


@click.command("bounds")
@click.argument("network", type=options.PATH, metavar="NET")
@options.options_of(bounds)
@options.as_json
def command(network: Path, domain: Path, as_json: bool, **settings: Any) -> None:
    """Prove the range of each output of the network NET over --domain, beside the range that is attained.

    The two are tightened until they meet, or until --timeout.

    \b
    Example:
      preshrunk bounds net.onnx --domain domain.vnnlib --timeout 10
    """
    load_numba()
    with progress() as report:
        result = bounds(network, domain, progress=report, announce=notice, **settings)
    show(as_json, {"arithmetic": "real", **asdict(result)}, _in_words(result), result.notes)


def _in_words(result: Bounds) -> Iterator[str]:
    yield from _table("output", result.outputs)
    if result.logits:
        yield ""
        yield "Before the Softmax, from which those follow:"
        yield from _table("logit", result.logits)
    gap = "logit's gap" if result.logits else "gap"
    ending = f"Every {gap} is within the tolerance" if result.converged else "Gaps remain"
    yield f"{ending} after {result.seconds:.2f} s. The proofs are over the reals."


def _table(heading: str, ranges: Sequence[Range]) -> Iterator[str]:
    row = "{:>6} {:>14} {:>14} {:>14} {:>14}".format
    yield row(heading, "proved from", "attained from", "attained to", "proved to")
    for index, each in enumerate(ranges):
        attained = (f"{end.attained:.6g}" for end in (each.lower, each.upper))
        yield row(index, at_least(each.lower.proved), *attained, at_most(each.upper.proved))
