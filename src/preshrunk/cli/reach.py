"""`preshrunk reach`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.api.reach import Reach, reach
from preshrunk.cli import options
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import aligned, notice, progress, show
from preshrunk.cli.verify import conclude
from preshrunk.formats.answers import answer_record
from preshrunk.problem.closed_loop import Trajectory
from preshrunk.report.bounds_in_words import at_least, at_most


@click.command("reach")
@click.argument("controller", type=options.PATH)
@click.argument("spec", type=options.PATH)
@options.options_of(reach)
@options.as_json
@options.expect
def command(controller: Path, spec: Path, as_json: bool, expect: str | None, **settings: Any) -> None:
    """Prove that CONTROLLER keeps the plant out of the unsafe states, or find a run that reaches one.

    In SPEC, X bounds the starting states and Y describes the unsafe states. The first line of stdout is
    unsat (none is reached), sat (one is, and the run follows), unknown or timed-out. The proof is about the
    discrete-time model given, not about continuous time.

    \b
    Example:
      preshrunk reach controller.onnx in_lane.vnnlib --plant car.toml --steps 30
    """
    load_numba()
    with progress() as report:
        result = reach(controller, spec, progress=report, announce=notice, **settings)
    show(as_json, _record(result), _lines(result))
    if settings["picture"] and result.state_names:  # it has none if the time ran out while reading
        notice(f"wrote {settings['picture']}")
    conclude(result, expect)


def _record(result: Reach) -> dict[str, Any]:
    return answer_record(result) | {
        "steps": result.horizon.steps,
        "window": [result.horizon.first, result.horizon.last],
        "state_names": result.state_names,
        "control_names": result.control_names,
        "starts_unsafe": result.starts_unsafe,
        "trajectory": result.trajectory and asdict(result.trajectory),
        "sets": [asdict(entry) for entry in result.sets],
    }


def _lines(result: Reach) -> Iterator[str]:
    yield result.verdict.value
    if result.trajectory:
        yield ""
        yield f"A run that is unsafe at step {result.trajectory.unsafe_step}:"
        yield from aligned([["step", *result.state_names, *result.control_names], *_run(result.trajectory)])
    if result.sets:
        yield ""
        yield "Every run is proved to stay within:"
        rows = [[str(entry.step), *map(_interval, entry.lower, entry.upper)] for entry in result.sets]
        yield from aligned([["step", *result.state_names], *rows])


def _run(trajectory: Trajectory) -> list[list[str]]:
    """The rows of a run up to its unsafe state, with every digit, so that it can be replayed."""
    end = trajectory.unsafe_step or len(trajectory.controls)
    controls = [*trajectory.controls[:end], ("",) * len(trajectory.controls[0])]
    return [list(map(str, (step, *trajectory.states[step], *controls[step]))) for step in range(end + 1)]


def _interval(lower: float, upper: float) -> str:
    """Rounded outwards, so that what is printed is proved too."""
    return f"[{at_least(lower)}, {at_most(upper)}]"
