"""report.html: one file that works offline and prints well."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import asdict

import jinja2

from preshrunk import __version__
from preshrunk.report import tables
from preshrunk.report.bounds_in_words import at_most
from preshrunk.shrinking.closed_loop import LoopJob
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.record import FORMAT_VERSION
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
    return environment.get_template("report.html").render(
        result=result,
        tables=tables,
        at_most=at_most,
        checks=list(_check_commands(result)),
        networks=result.network and pictures.both_networks(job, result.network),
        loop=job.loop if isinstance(job, LoopJob) else None,
        runs=pictures.both_loops(job, result) if isinstance(job, LoopJob) and result.network else (),
        sizes=len(result.trials) > 1 and pictures.size_against_closeness(result),
        settings={name: value for name, value in asdict(result.settings).items() if value is not None},
        version=__version__,
        format_version=FORMAT_VERSION,
    )


def _check_commands(result: Shrunk) -> Iterator[str]:
    loop: list[object] = []
    if window := result.settings.window:
        plant = next((file.path for file in result.files if file.role == "plant"), "PLANT")
        loop = ["--plant", plant, "--steps", result.settings.steps, "--window", f"{window[0]}:{window[1]}"]
    for item in result.properties:
        if item.certificate:
            files = [result.path, item.path or "PROPERTY.vnnlib", result.folder / item.certificate]
            words = ["preshrunk", "check", *files, "--arithmetic", result.settings.arithmetic, *loop]
            yield shlex.join(map(str, words))
