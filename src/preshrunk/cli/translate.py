"""`preshrunk translate`."""

from typing import Any

import click

from preshrunk.api.template import translate
from preshrunk.cli import options
from preshrunk.cli.template import show_written


@click.command("translate")
@click.argument("network", type=options.PATH, metavar="NET")
@click.argument("spec", type=options.PATH, metavar="REQUIREMENTS")
@options.output("DIR", "The folder for the VNN-LIB files.")
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Write each requirement as the VNN-LIB file DIR/NAME.vnnlib, for other verifiers.

    \b
    Example:
      preshrunk translate net.onnx requirements.toml -o properties
    """
    show_written(translate(**settings), as_json)
