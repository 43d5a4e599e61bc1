"""What commands print: results on stdout, and notices and progress on stderr."""

import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import click

from preshrunk.formats.json_lines import json_line
from preshrunk.model.progress import Progress, quiet

FORMAT_VERSION = 1
"""Of what --json prints, unless the record is also stored and has its own."""

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_SECONDS_BEFORE_PROGRESS = 1.0
_SECONDS_BETWEEN_FRAMES = 0.1


def printable(text: str) -> str:
    """Names from a user's files stay text: they cannot move the cursor, or end or recolour a line."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def _fitted(text: str, stream: TextIO | None) -> str:
    """Wraps text to a terminal's width. A table's rows, which have wider gaps, stay whole."""
    if not (stream and stream.isatty()):
        return text
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(line if "  " in line.lstrip() else wrapper.fill(line) for line in text.split("\n"))


def notice(text: str) -> None:
    """A line for a person, on stderr. It appears above any progress that is showing."""
    if sys.stderr:
        print(_fitted(printable(text), sys.stderr), file=sys.stderr, flush=True)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A table's lines, after an empty one."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def show(as_json: bool, record: Mapping[str, Any], lines: Iterable[str], notes: Iterable[str] = ()) -> None:
    """A command's result: its record or else its lines on stdout, and its notes on stderr."""
    if as_json:
        click.echo(json_line({"format_version": FORMAT_VERSION, **record}), nl=False)
    else:
        click.echo(_fitted("\n".join(map(printable, lines)), sys.stdout))
    for note in notes:
        notice(f"note: {note}")


@contextmanager
def progress() -> Iterator[Progress]:
    """Shows the latest report on a terminal, once the work has proved to be long, and then clears it."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield quiet
        return
    line = _ProgressLine()
    line.start()
    try:
        yield line.report
    finally:
        line.finished.set()
        line.join()


class _ProgressLine(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.finished, self.began = threading.Event(), time.monotonic()
        self.latest: tuple[str, float | None] = ("Starting", None)

    def report(self, activity: str, share: float | None) -> None:
        self.latest = activity, share

    def run(self) -> None:
        if self.finished.wait(_SECONDS_BEFORE_PROGRESS):
            return
        from rich import console, progress, table

        screen = console.Console(stderr=True, soft_wrap=True)
        # The words come last and take what is left, so the bar stands still while they change.
        words = progress.TextColumn(
            "{task.description}", markup=False, table_column=table.Column(ratio=1, no_wrap=True)
        )
        columns = (
            progress.TimeElapsedColumn(),
            progress.BarColumn(screen.width // 5),
            progress.TaskProgressColumn(),
            words,
        )
        with progress.Progress(
            *columns, console=screen, expand=True, transient=True, auto_refresh=False, redirect_stdout=False
        ) as bar:
            screen.show_cursor()  # Ctrl-C ends the process with no chance to restore it
            task = bar.add_task("", total=None, visible=False)
            bar.tasks[0].start_time = self.began
            while not self.finished.wait(_SECONDS_BETWEEN_FRAMES):
                activity, share = self.latest
                # rich's clock stops for good at a full bar, unless it is told that there is more to come.
                bar.tasks[0].total, bar.tasks[0].finished_time = None if share is None else 1.0, None
                bar.update(
                    task, description=printable(activity), completed=share or 0.0, visible=True, refresh=True
                )
