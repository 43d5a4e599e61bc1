"""`preshrunk repair`."""

from typing import Any

import click

from preshrunk.api.shrink import repair
from preshrunk.cli import options
from preshrunk.cli.shrink import run_and_show


@click.command("repair")
@click.argument("network", type=options.PATH, metavar="NET")
@click.argument("specs", nargs=-1, required=True, type=options.PATH, metavar="SPEC...")
@options.output("DIR", "The folder for model.onnx, model.c, their certificates, result.json and report.html.")
@options.options_of(repair)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Change the weights of NET as little as possible, so that it is proved to meet every SPEC.

    It keeps its shape, and if every property holds already it stays as it is. --domain or --inputs says where
    it should go on behaving as it did. The folder and the exit status are those of `shrink`.

    \b
    Example:
      preshrunk repair net.onnx prop_*.vnnlib --domain domain.vnnlib -o out
    """
    run_and_show(repair, as_json, settings)
