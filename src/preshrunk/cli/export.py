"""`preshrunk export`."""

from dataclasses import asdict
from typing import Any

import click

from preshrunk.api.export import export
from preshrunk.cli import options
from preshrunk.cli.terminal import notice, progress, show
from preshrunk.formats.answers import answer_record

_NOT_PROVED = 1
_FORMAT_VERSION = 1


@click.command("export")
@click.argument("network", type=options.PATH, metavar="NET")
@click.argument("specs", nargs=-1, type=options.PATH, metavar="[SPEC]...")
@options.output("FILE.c", "The C source. FILE.h and the test program FILE_test.c are written beside it.")
@options.options_of(export)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Write the network NET as C99 that needs no heap and no library.

    Any SPEC is first proved of that very C, and gives the header its proved domain. If one cannot be proved,
    nothing is written and the exit status is 1. `check` and `verify` take the C file in place of NET.

    \b
    Example:
      preshrunk export net.onnx property.vnnlib -o model.c
    """
    with progress() as report:
        result = export(progress=report, announce=notice, **settings)
    record = {
        "format_version": _FORMAT_VERSION,
        "files": list(map(str, result.files)),
        **asdict(result.footprint),
        "properties": {name: answer_record(answer) for name, answer in result.answers.items()},
        "notes": result.notes,
    }
    verdicts = [
        f"{name}: {answer.verdict}" for name, answer in result.answers.items() if not answer.is_proved
    ]
    show(as_json, record, [result.summary, *verdicts], result.notes)
    if not result:
        raise click.exceptions.Exit(_NOT_PROVED)
