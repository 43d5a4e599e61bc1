"""`preshrunk batch`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from preshrunk.api.batch import BatchResults, batch
from preshrunk.cli import options
from preshrunk.cli.start_up import load_numba
from preshrunk.cli.terminal import notice, progress, show
from preshrunk.formats.results import ERROR, Row
from preshrunk.model.verification import Verdict

_WARNINGS = {
    "vacuous": "VACUOUS, and no evidence about the network",
    "runtime_violation": "rounding makes the network VIOLATE the property when it is run",
}


@click.command("batch")
@click.argument("instances", type=options.PATH, metavar="INSTANCES.csv")
@options.output("RESULTS.csv", "The table of results. One that exists is resumed.")
@options.options_of(batch, timeout={"help": " It is for each instance, in place of the list's."})
@options.as_json
def command(instances: Path, output: Path, as_json: bool, **settings: Any) -> None:
    """Verify every instance of a VNN-COMP list, whose rows are: network, property, seconds allowed.

    Counterexamples and reasons go to RESULTS.csv.details.jsonl. An instance that cannot be run gets the
    verdict error, and the run goes on.

    \b
    Example:
      preshrunk batch instances.csv -o results.csv --timeout 60
    """
    load_numba()
    with progress() as report:
        result = batch(instances, output, progress=report, announce=notice, on_row=_log, **settings)
    summary = _summary(result)
    show(as_json, summary, _lines(result, summary))


def _lines(result: BatchResults, summary: dict[str, Any]) -> Iterator[str]:
    kept = f" ({result.resumed} kept from an earlier run)" if result.resumed else ""
    yield f"{len(result.rows)} instances in {summary['seconds']:.2f} s{kept}"
    for verdict, count in summary["verdicts"].items():
        if count:
            yield f"{count:6}  {_in_words(verdict)}"
    for key, warning in _WARNINGS.items():
        if summary[key]:
            yield f"{summary[key]:6}  of them: {warning}"


def _summary(result: BatchResults) -> dict[str, Any]:
    counts = Counter(row.verdict for row in result.rows)
    return {
        "instances": len(result.rows),
        "resumed": result.resumed,
        "verdicts": {verdict: counts[verdict] for verdict in (*Verdict, ERROR)},
        **{key: sum(bool(row.details.get(key)) for row in result.rows) for key in _WARNINGS},
        "seconds": sum(row.seconds for row in result.rows),
    }


def _log(row: Row) -> None:
    remarks = [warning for key, warning in _WARNINGS.items() if row.details.get(key)]
    remarks += [row.details[key] for key in ("vacuous", "reason", "error") if row.details.get(key)]
    arithmetic = f"{row.details['arithmetic']} arithmetic, " if "arithmetic" in row.details else ""
    outcome = f"{_in_words(row.verdict)} ({arithmetic}{row.seconds:.3f} s)"
    notice(": ".join([f"{row.onnx}, {row.vnnlib}", outcome, *remarks]))


def _in_words(verdict: str) -> str:
    return "could not be run" if verdict == ERROR else Verdict(verdict).in_words
