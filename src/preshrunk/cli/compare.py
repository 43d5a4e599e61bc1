"""`preshrunk compare`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.analysis.comparison.agreement import Agreement
from preshrunk.api.compare import Comparison, compare
from preshrunk.cli import options
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import aligned, notice, progress, show
from preshrunk.report.bounds_in_words import at_least, both_figures, values

_DISAGREEMENTS_SHOWN = 8


@click.command("compare")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.options_of(compare)
@options.as_json
def command(a: Path, b: Path, as_json: bool, **settings: Any) -> None:
    """Find the largest difference between any output of the networks A and B, and prove a limit to it.

    Give --domain, or --inputs with --epsilon. The two figures are tightened until they meet, or until
    --timeout. With --decision, also prove a share on which the decisions agree.
    Beside --inputs, --domain is the box that the moved inputs keep to.

    \b
    Example:
      preshrunk compare net.onnx small.onnx --domain domain.vnnlib
    """
    load_numba()
    with progress() as report:
        result = compare(a, b, progress=report, announce=notice, **settings)
    record = {**asdict(result), "valid_range": result.valid_range and result.valid_range.limits}
    show(as_json, {"arithmetic": "real", **record}, _in_words(result, a, b), result.notes)


def _in_words(result: Comparison, a: Path, b: Path) -> Iterator[str]:
    yield "The largest difference of any output:"
    yield from both_figures(result)
    if result.agreement:
        yield from _agreement(result.agreement, a, b)
    if result.valid_range:
        yield f"Values are {result.valid_range}."
    yield f"It took {result.seconds:.2f} s."


def _agreement(agreed: Agreement, a: Path, b: Path) -> Iterator[str]:
    yield f"The share on which the decisions ({agreed.decision}) agree:"
    yield f"  sampled   {agreed.sampled:.2%}, with its 95% interval"
    yield f"  proved    at least {at_least(100 * agreed.proved, 4)}%"
    if not agreed.disagreements:
        return
    rows = [
        (str(each.first), str(each.second), f"{each.sampled_share:.2%}", values(each.example))
        for each in agreed.disagreements[:_DISAGREEMENTS_SHOWN]
    ]
    yield from aligned([(f"{a} decides", f"{b} decides", "Of the samples", "For example at"), *rows])
    if (rest := len(agreed.disagreements) - len(rows)) > 0:
        yield f"--json has {rest} more pairs of decisions."
    yield ""
