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
    """Train an oversized network on XOR, shrink it, and prove a property on the small one. Needs no files.

    \b
    Example:
      preshrunk demo -o out
    """
    run_and_show(demo, as_json, settings)
