"""`preshrunk check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.api.check import Check, check
from preshrunk.cli import options
from preshrunk.cli.options import given_networks, named_networks
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import notice, progress, show

_DOES_NOT_STAND = 1


@click.command("check")
@click.argument("files", nargs=-1, type=options.PATH, metavar="[NET]")
@click.argument("spec", type=options.PATH)
@click.argument("certificate", type=options.PATH)
@named_networks
@options.options_of(check, certificate=None)
@options.as_json
@options.expect
def command(
    files: tuple[Path, ...], networks: dict[str, Path], as_json: bool, expect: str | None, **settings: Any
) -> None:
    """Check that CERTIFICATE shows its claim of the network NET and the property SPEC, without the verifier.

    The exit status is 0 if it does, 1 if it does not, and 2 if a file cannot be read. The claim is that the
    property holds, or that it is violated, and the first line of stdout says which. --expect unsat accepts
    only a proof. For a certificate from `reach`, give the same --plant, --steps or --forever, and
    --window.

    With a requirements file, CERTIFICATE may be a folder. It must then have NAME.cert for every requirement.

    \b
    Example:
      preshrunk check net.onnx property.vnnlib proof.cert
    """
    given = given_networks(files, networks, "SPEC CERTIFICATE")
    load_numba()
    with progress() as report:
        result = check(given, progress=report, **settings)
    lines = [result.summary, *(f"{name}: {each.summary}" for name, each in result.requirements.items())]
    show(as_json, _record(result), lines, result.notes)
    if result.stands and expect not in (None, result.claim):
        notice(f"expected {expect}, but the certificate shows {result.claim}")
    if not result.stands or expect not in (None, result.claim):
        raise click.exceptions.Exit(_DOES_NOT_STAND)


def _record(result: Check) -> dict[str, Any]:
    parts = {name: _record(each) for name, each in result.requirements.items()}
    return {"stands": result.stands, **asdict(result), "requirements": parts}
