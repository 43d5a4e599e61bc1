"""What each option means, and which values it takes.

A function's signature says which options it has, and their defaults. The command line is made from the two.
"""

import math
import numbers
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_args

from preshrunk.api.notebook import is_in_a_notebook, notebook_progress
from preshrunk.model.arithmetic import INTEGER_ARITHMETICS, Arithmetic
from preshrunk.model.errors import InputError
from preshrunk.model.widths import parse_widths
from preshrunk.training.recipe import LOSSES, PRESETS, TRANSFERS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

DEFAULT_TIMEOUT = 30.0
"""Of the functions whose figures go on improving for as long as they run."""


class Number(NamedTuple):
    """A kind of number. No test passes a NaN."""

    type: type
    words: str
    allows: Callable[[Any], bool]


COUNT = Number(int, "a whole number, 1 or more", lambda x: x >= 1)
SEED = Number(int, f"between 0 and {2**32 - 1}", lambda x: 0 <= x < 2**32)
SECONDS = Number(float, "a positive number of seconds", lambda x: 0 < x < math.inf)
POSITIVE = Number(float, "a positive number", lambda x: 0 < x < math.inf)
AMOUNT = Number(float, "a finite number, 0 or more", lambda x: 0 <= x < math.inf)
SHARE = Number(float, "a share above 0 and at most 1, such as 0.97", lambda x: 0 < x <= 1)
PROPER_SHARE = Number(float, "a share from 0 up to but not including 1, such as 0.8", lambda x: 0 <= x < 1)
NORM = Number(float, "1, 2 or inf", lambda x: x in (1, 2, math.inf))
CONFIDENCE = Number(float, "between 0 and 1, such as 0.95", lambda x: 0 < x < 1)


def _widths(text: str) -> tuple[int, ...]:
    if not (widths := parse_widths(text)):
        raise ValueError(f"{text!r} is not a list of positive widths, such as 30,20 or 4x50.")
    return widths


def _limits(text: str) -> tuple[float, float]:
    try:
        lower, upper = map(float, text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is not two numbers, such as 0,1 or -inf,inf.") from None
    return lower, upper


class Option(NamedTuple):
    kind: Number | tuple[str, ...] | Callable[[str], Any]
    """A number, the names to choose from, or how text becomes its value. `bool` is a flag."""
    metavar: str | None
    help: str


OPTIONS = {
    # Where the network is used.
    "domain": Option(
        Path, "D.vnnlib", "The inputs on which the network is used: a VNN-LIB file that bounds inputs only."
    ),
    "inputs": Option(Path, "FILE", "Real inputs, one in each row: .npy, .npz (x, and labels y) or .csv."),
    "test_inputs": Option(Path, "FILE", "Inputs that are only measured on, never fitted."),
    "first": Option(COUNT, "N", "Use only the first N inputs."),
    "decision": Option(
        str,
        "RULE",
        "How outputs become a decision: argmax or argmin, with heads as in argmax:4,4, threshold:T for one "
        "output, or values for none. By default a classifier's own.",
    ),
    # Sizes.
    "neurons": Option(COUNT, "N", "Use at most N hidden neurons."),
    "parameters": Option(COUNT, "N", "Use at most N weights and biases."),
    "bytes": Option(COUNT, "N", "Use at most N bytes of flash for the constants of model.c."),
    "hidden": Option(_widths, "A,B,...", "Use these hidden widths, such as 30,20 or 4x50."),
    "channels": Option(
        _widths,
        "A,B,...",
        "Begin with convolutions of these channels, each halving the image's sides. --hidden follows them.",
    ),
    "reduce": Option(PROPER_SHARE, "R", "Remove this share of the hidden neurons, such as 0.8."),
    "min_agreement": Option(
        SHARE,
        "A",
        "The share of inputs on which decisions must agree. With no size, find the smallest that does.",
    ),
    "max_error": Option(
        POSITIVE,
        "E",
        "The most RMS error over an output's standard deviation. With no size, find the smallest.",
    ),
    "within": Option(
        POSITIVE, "D", "Also bound how often an output differs from the original's by more than D."
    ),
    "calls": Option(COUNT, "N", "Ask the original for about N inputs at most. By default its speed decides."),
    # Robustness.
    "robust_on": Option(
        Path,
        "FILE",
        "Train to be provably robust within --epsilon of inputs like these. SPEC is then optional.",
    ),
    "epsilon": Option(AMOUNT, "E", "How far each value of an input may move."),
    "norm": Option(NORM, "1|2|inf", "The norm in which a distance is measured."),
    "valid_range": Option(
        _limits,
        "LOW,HIGH",
        "The values that an input can take. By default those of pixels for 8-bit images, and else any.",
    ),
    # Closed loops.
    "plant": Option(
        Path, "PLANT", "The system that the network steers: a TOML file of equations, or one step as ONNX."
    ),
    "steps": Option(int, "K", "How many steps the closed loop runs for."),
    "forever": Option(bool, None, "In place of --steps: the closed loop must be safe for all time."),
    "window": Option(
        str,
        "A:B",
        "Count unsafe states only at these steps, and in continuous time between them: a range such as "
        "10:20, one step, or last.",
    ),
    "picture": Option(
        Path, "FILE", "Draw the proved sets, simulated runs and the unsafe set, as .png, .svg or .pdf."
    ),
    # Training. A Recipe checks its own fields.
    "training_steps": Option(COUNT, "N", "Train each network for at most N steps."),
    "preset": Option(PRESETS, None, "The settings to start from."),
    "loss": Option(LOSSES, None, "What the student learns. By default the first."),
    "temperature": Option(float, "T", "Of the soft loss, in the outputs' units."),
    "alpha": Option(float, "A", "The true labels' share of the loss."),
    "transfer": Option(TRANSFERS, None, "The inputs that NET labels."),
    "samples": Option(COUNT, "N", "Draw N samples."),
    "prune": Option(bool, None, "Start from NET, and prune it by magnitude with retraining."),
    "rate": Option(float, "R", "The learning rate."),
    "epochs": Option(int, "N", "With the thesis preset: at most N epochs."),
    "patience": Option(int, "N", "With the thesis preset: stop after N epochs with no gain."),
    "curves": Option(Path, "FILE", "Draw the learning curves: .png, .svg or .pdf."),
    # Abstraction.
    "distill": Option(bool, None, "Then distill briefly, if held-out inputs say that it helps."),
    "agree_on": Option(
        Path, "FILE", "Then restore neurons until the result agrees with the original on all of these inputs."
    ),
    "agree_within": Option(POSITIVE, "T", "For --agree-on: how far any output may differ."),
    "refine_by": Option(str, "M", "How to pick the neurons to restore: gradient, difference or look-ahead."),
    # Proofs.
    "arithmetic": Option(
        (*get_args(Arithmetic), *INTEGER_ARITHMETICS),
        None,
        "What a proof covers: the network over the reals, or every float32 run of its file. `shrink` and "
        "`repair` make an int16 or int8 network, and the other commands take one.",
    ),
    "method": Option(str, "M", "branch-and-bound, or enumerate, which is slower and counts star sets."),
    "via_abstraction": Option(bool, None, "First try small networks that enclose NET. It is usually slower."),
    "certificate": Option(Path, "FILE", "Write the proof or the counterexample, for `check`."),
    "reuse": Option(Path, "CERTIFICATE", "Start from the proof of an earlier network of the same shape."),
    "serialise_assignments": Option(
        Path, "DIR", "Write a counterexample as one ONNX tensor for each variable, in place of printing it."
    ),
    "result_file": Option(Path, "FILE", "Also write the answer as VNN-COMP reads it."),
    "tolerance": Option(
        AMOUNT,
        "T",
        "Stop when each proved figure is within T of the attained one. By default, 1/10,000 of its range.",
    ),
    "confidence": Option(CONFIDENCE, "C", "How often the interval is to hold the true share."),
    # C.
    "name": Option(str, "PREFIX", "What the names in the C begin with, as in PREFIX_run."),
    # Studies.
    "files": Option(Path, "DIR", "Where the study's paths start. By default, beside it."),
    "scheduler": Option(str, "ADDRESS", "Spread the work over this Dask cluster, as tcp://HOST:PORT."),
    # Limits.
    "timeout": Option(SECONDS, "S", "Wall-clock limit in seconds."),
    "timeout_each": Option(SECONDS, "S", "Seconds for proving one input robust."),
    "original_timeout": Option(SECONDS, "S", "Seconds for verifying each property on the original."),
    "distance_timeout": Option(
        AMOUNT, "S", "Time for proving the distance from the original. By default 1 at most."
    ),
    "sets_timeout": Option(
        AMOUNT,
        "S",
        "The most seconds to spend, after the verdict, on a proved box for each step. 0 skips them.",
    ),
    "threads": Option(COUNT, "N", "Cores to use. By default, all that the process may use."),
    "seed": Option(SEED, "K", "Seed of every random choice."),
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_option(name: str, value: Any) -> None:
    """Raise InputError if the option does not take this value."""
    kind = OPTIONS[name].kind if name in OPTIONS and value is not None else None
    if isinstance(kind, Number):
        is_number = isinstance(value, numbers.Integral if kind.type is int else numbers.Real)
        if not (is_number and kind.allows(value)):
            raise InputError(f"{flag_of(name)} must be {kind.words}, not {value}.")
    elif isinstance(kind, tuple) and value not in kind:
        *others, last = map(str, kind)
        raise InputError(f"{flag_of(name)} must be {', '.join(others)} or {last}, not {value!r}.")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Check a function's options before it does any work. In a notebook, also show its progress."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for name, value in options.items():
            check_option(name, value)
        if "progress" not in options and is_in_a_notebook() and "progress" in (function.__kwdefaults__ or ()):
            with notebook_progress() as options["progress"]:
                return function(*arguments, **options)
        return function(*arguments, **options)

    return call
