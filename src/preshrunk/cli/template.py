"""`preshrunk template`."""

from typing import Any

import click

from preshrunk.api.template import Written, template
from preshrunk.cli import options
from preshrunk.cli.terminal import show


@click.command("template")
@click.argument("network", type=options.PATH, metavar="NET")
@options.output("FILE", "The new requirements file, whose name ends in .toml.")
@options.options_of(template)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Write a requirements file for NET to start from.

    With --inputs it has their names and ranges. Check those, and add what must hold under [require].

    \b
    Example:
      preshrunk template net.onnx --inputs data.csv -o requirements.toml
    """
    show_written(template(**settings), as_json)


def show_written(written: Written, as_json: bool) -> None:
    paths = list(map(str, written.paths))
    show(as_json, {"paths": paths, "notes": written.notes}, paths, written.notes)
