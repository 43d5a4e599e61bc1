"""`preshrunk verify`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from preshrunk.api.deciding import Answer, full_record
from preshrunk.api.verify import verify
from preshrunk.cli import options
from preshrunk.cli.options import given_networks, named_networks
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import notice, progress, show
from preshrunk.formats.answers import standard_answer
from preshrunk.model.signals import readings
from preshrunk.model.verification import Point, slack_in_words

_UNEXPECTED_VERDICT = 1
_VALUES_SHOWN = 16
_REPAIR_NOTE = "`preshrunk repair` can change the weights a little, so that the property holds."


@click.command("verify")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="[NET] SPEC")
@named_networks
@options.options_of(verify)
@options.as_json
@options.expect
def command(
    files: tuple[Path, ...], networks: dict[str, Path], as_json: bool, expect: str | None, **settings: Any
) -> None:
    """Prove that the network NET meets the property SPEC, or find a counterexample.

    SPEC describes the unsafe case. The first line of stdout is unsat (the property holds), sat (it is
    violated, and a counterexample follows), unknown or timed-out.

    If SPEC is a requirements file, it says what must hold. The answer is unsat only if all of it does, and
    each requirement is then listed. --certificate names a folder, which gets NAME.cert for each.

    \b
    Example:
      preshrunk verify net.onnx property.vnnlib --timeout 60
    """
    given = given_networks(files[:-1], networks, "SPEC")
    load_numba()
    with progress() as report:
        answer = verify(given, files[-1], progress=report, announce=notice, **settings)
    lines = standard_answer(answer, answer.declared).splitlines()
    if answer.requirements or settings["serialise_assignments"]:
        lines = [lines[0], *requirement_lines(answer)]
    show(as_json, full_record(answer), lines)
    if answer.counterexample and sum(not declared.equal_to for declared in answer.declared) < 2:
        answer = replace(answer, notes=(*answer.notes, _REPAIR_NOTE))
    conclude(answer, expect)


def requirement_lines(answer: Answer) -> Iterator[str]:
    for name, each in answer.requirements.items():
        yield f"{name}: {each.verdict}: {each.statement}"
        if each.counterexample and each.signals:
            yield f"  at {readings(each.signals.inputs, each.counterexample.inputs)}"
            yield f"  it gives {readings(each.signals.outputs, each.counterexample.outputs)}"
        if each.slack is not None:
            yield f"  it holds {slack_in_words(each.slack)}"
        if each.vacuous or each.reason:
            yield f"  VACUOUS: {each.vacuous}" if each.vacuous else f"  reason: {each.reason}"


def conclude(answer: Answer, expect: str | None) -> None:
    """Say the answer in words, and exit with 1 if another was expected."""
    for line in _in_words(answer):
        notice(line)
    if expect not in (None, answer.verdict):
        notice(f"expected {expect}, but the verdict is {answer.verdict}")
        raise click.exceptions.Exit(_UNEXPECTED_VERDICT)


def _in_words(answer: Answer) -> Iterator[str]:
    yield answer.summary
    if answer.requirements:
        yield from (f"note: {note}" for note in answer.notes)
        return
    if answer.violation:
        yield f"the counterexample is unsafe because {answer.violation}"
    if answer.stars is not None:
        yield f"stars checked: {answer.stars:,}"
    if answer.reason:
        yield f"reason: {answer.reason}"
    if answer.closest:
        yield from _point("closest to a violation", answer.closest)
    if answer.runtime_violation and not answer.counterexample:
        heading = "WARNING: rounding makes the network violate the property when it is run at this point"
        yield from _point(heading, answer.runtime_violation)
    for note in answer.notes:
        yield f"note: {note}"


def _point(heading: str, point: Point) -> Iterator[str]:
    yield f"{heading}:"
    for label, values in (("inputs ", point.inputs), ("outputs", point.outputs)):
        rest = f", ... (--json has all {len(values)})" if len(values) > _VALUES_SHOWN else ""
        yield f"  {label} {', '.join(map(str, values[:_VALUES_SHOWN]))}{rest}"
