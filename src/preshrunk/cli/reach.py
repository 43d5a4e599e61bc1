"""`preshrunk reach`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.api.deciding import full_record
from preshrunk.api.reach import Reach, reach
from preshrunk.cli import options
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import aligned, notice, progress, show
from preshrunk.cli.verify import conclude, requirement_lines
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
    unsat (none is reached), sat (one is, and the run follows), unknown or timed-out. A plant's
    [derivatives] are a differential equation, and the proof covers every instant, unless it has `substeps`.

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
    horizon = result.horizon
    return full_record(result) | {
        "steps": None if horizon.forever else horizon.steps,
        "window": [
            horizon.begins if result.is_continuous else horizon.first,
            None if horizon.forever else horizon.last,
        ],
        "continuous_time": result.is_continuous,
        "state_names": result.state_names,
        "control_names": result.control_names,
        "disturbance_names": result.disturbance_names,
        "invariants": [
            {"axes": box.axes, "lower": box.lower, "upper": box.upper} for box in result.invariants
        ],
        "starts_unsafe": result.starts_unsafe,
        "trajectory": result.trajectory and asdict(result.trajectory),
        "sets": [asdict(entry) for entry in result.sets],
    }


def _lines(result: Reach) -> Iterator[str]:
    yield result.verdict.value
    yield from requirement_lines(result)
    if result.trajectory:
        yield ""
        yield from _run(result)
    for box in result.invariants:
        yield ""
        yield "Every run is proved to come to this set, and to come back to it again and again, safely:"
        yield from aligned(
            [
                [_along(axis, result), _interval(*ends)]
                for axis, *ends in zip(box.axes, box.lower, box.upper, strict=True)
            ]
        )
    if result.sets:
        yield ""
        yield "Every run is proved to stay within:"
        rows = [[str(entry.step), *map(_interval, entry.lower, entry.upper)] for entry in result.sets]
        yield from aligned([["step", *result.state_names], *rows])


def _run(result: Reach) -> Iterator[str]:
    """A run up to its unsafe state, with every digit, so that it can be replayed."""
    run = result.trajectory
    assert run and result.counterexample
    end = run.unsafe_step or len(run.controls)
    rows: list[list[object]] = [[step, *run.states[step], *run.controls[step]] for step in range(end)]
    for row, slices in zip(rows, run.disturbances, strict=False):
        row += [
            " then ".join(map(str, values if len(set(values)) > 1 else values[:1]))
            for values in zip(*slices, strict=True)
        ]
    when = f"step {end}" if run.unsafe_time is None else f"time {run.unsafe_time}"
    heads = ["step", *result.state_names, *result.control_names, *result.disturbance_names]
    rows.append([end if run.unsafe_time is None else when, *result.counterexample.outputs])
    yield f"A run that is unsafe at {when}:"
    yield from aligned([heads, *([*map(str, row), *[""] * (len(heads) - len(row))] for row in rows)])


def _along(axis: tuple[float, ...], result: Reach) -> str:
    terms = (name if a == 1 else f"{a} {name}" for a, name in zip(axis, result.state_names, strict=True) if a)
    return " + ".join(terms).replace("+ -", "- ")


def _interval(lower: float, upper: float) -> str:
    """Rounded outwards, so that what is printed is proved too."""
    return f"[{at_least(lower)}, {at_most(upper)}]"
