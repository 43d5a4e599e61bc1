"""`preshrunk demo`."""

from typing import Any

import click

from preshrunk.api.demo import demo
from preshrunk.cli import options
from preshrunk.cli.shrink import run_and_show


@click.command("demo")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default="preshrunk-demo",
    show_default=True,
    metavar="DIR",
    help="The folder for the example, the small network and the report.",
)
@options.options_of(demo)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Shrink a model of the stress in a pipe to C, and prove its requirements. It needs no files.

    \b
    Example:
      preshrunk demo -o out
    """
    run_and_show(demo, as_json, settings)
