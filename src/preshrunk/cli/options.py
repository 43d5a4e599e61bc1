"""Options that mean the same in every command. Each is a decorator."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from preshrunk.model.verification import Verdict
from preshrunk.model.widths import parse_widths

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


COUNT = click.IntRange(min=1)
POSITIVE = FiniteRange(min=0, min_open=True)


def _widths(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not (widths := parse_widths(text)):
        raise click.BadParameter(f"{text!r} is not a list of positive widths, such as 30,20 or 4x50.")
    return widths


def _limits(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        lower, upper = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not two numbers, such as 0,1 or -inf,inf.") from None
    return lower, upper


def output(metavar: str, help: str) -> Callable[[Any], Any]:
    """The required `-o`."""
    return click.option("-o", "--output", type=PATH, required=True, metavar=metavar, help=help)


def timeout_each(more: str) -> Callable[[Any], Any]:
    help = f"Seconds for proving one input robust. {more}"
    return click.option("--timeout-each", type=POSITIVE, metavar="S", help=help)


def plant(required: bool) -> Callable[[Any], Any]:
    """`--plant` and `--steps`, which close a loop around the network."""
    file = click.option(
        "--plant",
        type=PATH,
        required=required,
        metavar="PLANT",
        help="One step of the system that the network steers: a TOML file of equations, or an ONNX file.",
    )
    steps = click.option(
        "--steps", type=int, required=required, metavar="K", help="How many steps the closed loop runs for."
    )
    return lambda command: file(steps(command))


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
    help="Real inputs, one in each row: .npy, .npz (x, and labels y) or .csv.",
)
first = click.option("--first", type=COUNT, metavar="N", help="Use only the first N inputs.")
epsilon = click.option(
    "--epsilon", type=FiniteRange(min=0), metavar="E", help="How far each value of an input may move."
)
valid_range = click.option(
    "--valid-range",
    callback=_limits,
    metavar="LOW,HIGH",
    help="The values that an input can take. By default those of pixels for 8-bit images, and else any.",
)
decision = click.option(
    "--decision",
    type=click.Choice(["argmax", "argmin"]),
    help="How outputs become a decision. Without it they are values, unless the network ends in Softmax.",
)
neurons = click.option("--neurons", type=COUNT, metavar="N", help="Use at most N hidden neurons.")
hidden = click.option(
    "--hidden", callback=_widths, metavar="A,B,...", help="Use these hidden widths, such as 30,20 or 4x50."
)
channels = click.option(
    "--channels",
    callback=_widths,
    metavar="A,B,...",
    help="Begin with convolutions of these channels, each halving the image's sides. --hidden follows them.",
)
min_agreement = click.option(
    "--min-agreement",
    type=FiniteRange(0, 1, min_open=True),
    metavar="A",
    help="Find the smallest network that agrees with the original on this share of inputs, such as 0.97.",
)
training_steps = click.option(
    "--training-steps", type=COUNT, metavar="N", help="Train each network for at most N steps."
)
window = click.option(
    "--window",
    metavar="A:B",
    help="Count unsafe states only at these steps: a range such as 10:20, one step, or last.",
)
arithmetic = click.option(
    "--arithmetic",
    type=click.Choice(["real", "float32"]),
    help="What a proof covers: the network over the reals, or every float32 run of its file.",
)
verifying_method = click.option(
    "--method",
    type=click.Choice(["branch-and-bound", "enumerate"]),
    default="branch-and-bound",
    metavar="M",
    help="branch-and-bound (the default, and the faster), or enumerate, which checks and counts star sets.",
)
gap = click.option(
    "--tolerance",
    type=FiniteRange(min=0),
    metavar="T",
    help="Stop when each proved figure is within T of the attained one. By default, 1/10,000 of its range.",
)
timeout = click.option("--timeout", type=POSITIVE, metavar="S", help="Wall-clock limit in seconds.")
threads = click.option(
    "--threads", type=COUNT, metavar="N", help="Cores to use. By default, all that the process may use."
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="K",
    help="Seed of every random choice, 0 by default.",
)
certificate = click.option(
    "--certificate", type=PATH, metavar="FILE", help="Write the proof or the counterexample, for `check`."
)
expect = click.option(
    "--expect", type=click.Choice([v.value for v in Verdict]), help="Exit with 1 on any other verdict."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
distance_timeout = click.option(
    "--distance-timeout",
    type=FiniteRange(min=0),
    metavar="S",
    help="Time for proving the distance from the original. By default 1, or 0 above 2,000 hidden neurons.",
)
