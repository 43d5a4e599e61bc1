"""What commands print: results on stdout, and notices and progress on stderr."""

import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from preshrunk.formats.json_lines import json_line
from preshrunk.model.progress import Progress, quiet

FORMAT_VERSION = 1
"""Of what --json prints, unless the record is also stored and has its own."""

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BEFORE_PROGRESS = 1.0
_SECONDS_BETWEEN_FRAMES = 0.1


def printable(text: str) -> str:
    """Names from a user's files stay text: they cannot move the cursor, recolour or reverse the line."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def notice(text: str) -> None:
    """A line for a person, on stderr. It appears above any progress that is showing."""
    if sys.stderr:
        print(printable(text), file=sys.stderr, flush=True)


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
        click.echo(printable("\n".join(lines)))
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
        self.finished = threading.Event()
        self.latest: tuple[str, float | None] = ("working", None)

    def report(self, activity: str, share: float | None) -> None:
        self.latest = activity, share

    def run(self) -> None:
        if self.finished.wait(_SECONDS_BEFORE_PROGRESS):
            return
        from rich import console, progress

        screen = console.Console(stderr=True, soft_wrap=True)
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(
            *columns, console=screen, transient=True, auto_refresh=False, redirect_stdout=False
        ) as bar:
            screen.show_cursor()  # Ctrl-C ends the process with no chance to restore it
            task = bar.add_task("", total=None)
            while not self.finished.wait(_SECONDS_BETWEEN_FRAMES):
                activity, share = self.latest
                bar.tasks[0].total = None if share is None else 1.0
                bar.update(task, description=printable(activity), completed=share or 0.0, refresh=True)
