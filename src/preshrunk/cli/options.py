"""Options that mean the same in every command. Each is a decorator."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path, readable=False)
"""Unchecked, because the readers say better what is wrong with a file."""


class FiniteRange(click.FloatRange):
    """A FloatRange that also refuses NaN, which no comparison catches, and the infinities."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def _widths(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise click.BadParameter(f"{text!r} is not a list of positive widths, such as 50,50,50.")
    return tuple(int(part) for part in parts)


def output(metavar: str, help: str) -> Callable[[Any], Any]:
    """The required `-o`."""
    return click.option("-o", "--output", type=PATH, required=True, metavar=metavar, help=help)


domain = click.option(
    "--domain",
    type=PATH,
    metavar="D.vnnlib",
    help="The inputs on which the network is used: a VNN-LIB file that bounds inputs only.",
)
inputs = click.option(
    "--inputs",
    type=PATH,
    metavar="FILE",
    help="Real inputs, in place of or beside the domain: .npy, .npz (x, and labels y) or .csv.",
)
decision = click.option(
    "--decision",
    type=click.Choice(["argmax", "argmin"]),
    help="How outputs become a decision. Without it they are values, unless the network ends in Softmax.",
)
neurons = click.option(
    "--neurons", type=click.IntRange(min=1), metavar="N", help="Use at most N hidden neurons."
)
hidden = click.option("--hidden", callback=_widths, metavar="A,B,...", help="Use these hidden widths.")
min_agreement = click.option(
    "--min-agreement",
    type=FiniteRange(0, 1, min_open=True),
    metavar="A",
    help="Find the smallest network that agrees with the original on this share of inputs, such as 0.97.",
)
arithmetic = click.option(
    "--arithmetic",
    type=click.Choice(["real"]),
    help="Read the network as a function on the reals, even where the property declares float32.",
)
timeout = click.option(
    "--timeout", type=FiniteRange(min=0, min_open=True), metavar="S", help="Wall-clock limit in seconds."
)
threads = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Cores to use. By default, all that the process may use.",
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="K", help="Seed of every random choice."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
