"""report.html: one file that works offline and prints well."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from datetime import date
from functools import partial
from pathlib import Path

import jinja2

from preshrunk import __version__
from preshrunk.model.verification import slack_in_words
from preshrunk.report import tables
from preshrunk.report.bounds_in_words import at_most
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.result import Shrunk


def report_page(result: Shrunk, job: Job) -> str:
    from preshrunk.report import pictures  # matplotlib is slow to load, and bad input should not wait for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("preshrunk.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["finite"] = math.isfinite
    environment.filters.update(at_most=at_most, numbers=tables.numbers, grouped="{:,}".format)
    environment.filters.update(named=partial(tables.named, result.property_signals), slack=slack_in_words)
    environment.globals.update(tables=tables, version=__version__)
    return environment.get_template("report.html").render(
        result=result,
        original_name=Path(_file_of(result, "network") or "a network given in Python").name,
        today=date.today(),
        checks=list(_check_commands(result)),
        networks=result.network and pictures.both_networks(job, result),
        closed_loop=(loop := pictures.loop_of(job)),
        runs=pictures.both_loops(job, loop, result) if loop and result.network else (),
        sizes=len(result.trials) > 1 and pictures.size_against_closeness(result),
        settings={name: value for name, value in asdict(result.settings).items() if value is not None},
    )


def _file_of(result: Shrunk, role: str) -> str | None:
    return next((file.path for file in result.files if file.role == role), None)


def _check_commands(result: Shrunk) -> Iterator[str]:
    """`check` for a property that has a certificate. For any other, the command that verifies it."""
    if not result.path:
        return
    settings, options = result.settings, ["--arithmetic", result.settings.arithmetic]
    if settings.window:
        options += ["--plant", _argument(Path(_file_of(result, "plant") or "PLANT"))]
        first, last = settings.window
        options += ["--forever"] if settings.forever else ["--steps", str(settings.steps)]
        options += ["--window", f"{first}:{'' if settings.forever else last}"]
    for item in result.properties:
        command, files = "reach" if settings.window else "verify", [result.path, item.path or Path("SPEC")]
        if item.certificate:
            command, files = "check", [*files, result.folder / item.certificate]
        yield shlex.join(["preshrunk", command, *map(_argument, files), *options, "--expect", "unsat"])


def _argument(path: Path) -> str:
    """Forward slashes need no quotes in any shell, and a name with a dash in front is not an option."""
    return ("./" if str(path).startswith("-") else "") + path.as_posix()
