"""A command's options, made from the signature of the function that it calls."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from preshrunk.api.options import OPTIONS, Number, check_option, flag_of
from preshrunk.api.sources import NetworkSources
from preshrunk.model.verification import Verdict

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)
"""Unchecked, because the readers say better what is wrong with a file."""

_OTHER_FLAGS = {"serialise_assignments": ["--assignments"]}


def option(name: str, default: Any = None, required: bool = False, help: str = "") -> Decorator:
    """An option from the API's table. A `help` that begins with a space goes after the table's."""
    kind, metavar, usual = OPTIONS[name]
    help = usual + help if help[:1] in " " else help
    if default and isinstance(default, str | int | float):
        help += f" By default {default}."
    flags = [flag_of(name), *_OTHER_FLAGS.get(name, ()), name]
    if kind is bool:
        return click.option(*flags, is_flag=True, help=help)

    def check(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        check_option(name, value)
        return default if value is None else value

    if isinstance(kind, Number):
        parse: Any = kind.type
    else:
        parse = click.Choice(kind) if isinstance(kind, tuple) else PATH if kind is Path else kind
    return click.option(*flags, type=parse, callback=check, required=required, metavar=metavar, help=help)


def options_of(function: Callable[..., Any], **changes: dict[str, Any] | None) -> Decorator:
    """An option for each of the function's parameters that the table has.

    `changes` gives a parameter other arguments for `option`, or with None leaves it out.
    """

    def decorate(command: Any) -> Any:
        for name, parameter in reversed(list(inspect.signature(function).parameters.items())):
            if name in OPTIONS and (change := changes.get(name, {})) is not None:
                is_required = parameter.default is parameter.empty
                usual = {"required": True} if is_required else {"default": parameter.default}
                command = option(name, **usual | change)(command)
        return command

    return decorate


def output(metavar: str, help: str) -> Decorator:
    """The required `-o`."""
    return click.option("-o", "--output", type=PATH, required=True, metavar=metavar, help=help)


expect = click.option(
    "--expect", type=click.Choice([v.value for v in Verdict]), help="Exit with 1 on any other verdict."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")


def _named_files(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path:
            raise click.BadParameter(f"{pair!r} is not of the form NAME=FILE.")
        if name in files:
            raise click.BadParameter(f"{name} is given twice.")
        files[name] = Path(path)
    return files


named_networks = click.option(
    "--network",
    "networks",
    multiple=True,
    callback=_named_files,
    metavar="NAME=FILE",
    help="In place of NET: the file of a network that SPEC declares. Give one for each.",
)


def given_networks(files: tuple[Path, ...], named: dict[str, Path], rest: str) -> NetworkSources:
    """The networks of a command line: NET, which comes before the arguments `rest`, or those of --network."""
    if len(files) != (0 if named else 1):
        many = " It takes one property; `batch` verifies many." if rest == "SPEC" and len(files) > 1 else ""
        raise click.UsageError(f"Give NET {rest}, or {rest} with --network NAME=FILE.{many}")
    if named:
        return named
    # VNN-COMP passes several networks as one argument, written as in its instance lists.
    if not str(files[0]).startswith("[("):
        return files[0]
    from preshrunk.formats.instances import parse_networks

    return parse_networks(str(files[0]), Path())
