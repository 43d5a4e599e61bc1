"""`preshrunk radius`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from preshrunk.analysis.robustness import Robustness
from preshrunk.api.radius import radius
from preshrunk.cli import options
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import notice, progress, show
from preshrunk.report.bounds_in_words import at_least, at_most


@click.command("radius")
@click.argument("network", type=options.PATH, metavar="NET")
@options.options_of(radius, timeout_each={"help": " It is 5 unless --timeout is given."})
@options.as_json
def command(network: Path, inputs: Path, as_json: bool, **settings: Any) -> None:
    """For each of --inputs, find the largest radius proved and the smallest broken, in --norm.

    Within a proved radius the network NET keeps the input's label, or its own decision (argmax by default)
    if the file has no labels. With --epsilon, find the share of the inputs that are proved robust at it.
    Moved inputs keep to --valid-range, or to the one box of --domain.

    \b
    Example:
      preshrunk radius net.onnx --inputs images.npz --first 20
    """
    load_numba()
    with progress() as report:
        result = radius(network, inputs, progress=report, announce=notice, **settings)
    show(as_json, _record(result), _in_words(result), result.notes)


def _record(result: Robustness) -> dict[str, Any]:
    at_epsilon = result.epsilon is not None
    return {
        "arithmetic": result.arithmetic,
        "decision": result.decision,
        "epsilon": result.epsilon,
        "norm": f"{result.norm:g}",
        "valid_range": result.valid_range.limits,
        "accuracy": result.accuracy,
        "proved_share": result.proved_share if at_epsilon else None,
        "broken_share": result.broken_share if at_epsilon else None,
        "radii": [vars(each) for each in result.radii],
        "seconds": result.seconds,
        "notes": result.notes,
    }


def _in_words(result: Robustness) -> Iterator[str]:
    yield from _radii(result) if result.epsilon is None else _shares(result)
    if result.accuracy is not None:
        yield f"The accuracy is {result.accuracy:.1%}. A misclassified input counts as broken."
    yield f"The decision is {result.decision}. Values are {result.valid_range}."
    if result.norm < math.inf:
        yield f"Distances are in the L{result.norm:g} norm."
    yield f"It took {result.seconds:.2f} s."


def _radii(result: Robustness) -> Iterator[str]:
    row = "{:>6} {:>8} {:>13} {:>13}".format
    yield row("input", "decision" if result.accuracy is None else "label", "proved", "broken")
    reached = [each for each in result.radii if each.seconds]
    for index, each in enumerate(reached):
        proved = "-" if each.proved is None else at_least(each.proved, 4)
        broken = "-" if each.broken is None else at_most(each.broken, 4)
        remark = "" if each.predicted == each.label else f"  taken for {each.predicted}"
        yield row(index, each.label, proved, broken) + remark
    if len(reached) < len(result.radii):
        yield f"The time ran out before the other {len(result.radii) - len(reached):,} inputs."


def _shares(result: Robustness) -> Iterator[str]:
    count = len(result.radii)
    proved, broken = round(result.proved_share * count), round(result.broken_share * count)
    yield f"At epsilon {result.epsilon:g}, of {count:,} inputs:"
    for name, part in (("proved robust", proved), ("broken", broken), ("unsettled", count - proved - broken)):
        yield f"  {name:<13} {part:>7,} {part / count:>7.1%}"
