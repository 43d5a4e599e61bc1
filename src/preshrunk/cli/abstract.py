"""`preshrunk abstract`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.abstraction.names import name_of
from preshrunk.abstraction.theorem import SampledErrorBound
from preshrunk.api.abstract import abstract
from preshrunk.api.abstracted import Abstracted
from preshrunk.cli import options
from preshrunk.cli.terminal import aligned, notice, progress, show
from preshrunk.formats.answers import answer_record
from preshrunk.model.network import Network
from preshrunk.report.bounds_in_words import distance_lines

_GOAL_MISSED = 1
_METHODS = (
    "refit, which is the most faithful; greedy-pruning, greedy-adding or variance, each of which may end in "
    "-lp, -syntactic or -lp-syntactic; deepabstract; bisimulation; or exact."
)


@click.command("abstract")
@click.argument("network", type=options.PATH, metavar="NET")
@options.output("OUT.onnx", "Where to write the small network.")
@click.option(
    "--property",
    "properties",
    type=options.PATH,
    multiple=True,
    metavar="SPEC",
    help="Then restore neurons until this property is proved. Repeat it for several.",
)
@options.options_of(abstract, method={"help": _METHODS}, distance_timeout={"default": None})
@options.as_json
def command(network: Path, output: Path, as_json: bool, **settings: Any) -> None:
    """Remove hidden neurons from the network NET, with no training.

    Give --inputs or --domain, and one of --reduce, --neurons and --min-agreement. The exit status is 1, and
    nothing is written, if --agree-on or --property cannot be met, or if the time runs out first.

    \b
    Example:
      preshrunk abstract net.onnx -o small.onnx --domain domain.vnnlib \\
          --decision argmax --reduce 0.8
    """
    with progress() as report:
        result = abstract(network, output, progress=report, announce=notice, **settings)
    show(as_json, _record(result), _in_words(result), result.notes)
    if result.failure:
        notice(f"Nothing was written: {result.failure}.")
        raise click.exceptions.Exit(_GOAL_MISSED)


def _record(result: Abstracted) -> dict[str, Any]:
    def size(network: Network) -> dict[str, Any]:
        return {"hidden_neurons": network.hidden_neurons, "hidden_widths": network.hidden_widths}

    return {
        "method": name_of(result.method),
        "original": size(result.original),
        "small": {"file": result.path and str(result.path), **size(result.network), "kept": result.kept},
        "measurements": [{"on": on, **asdict(fidelity)} for on, fidelity in result.measurements.items()],
        "sampled_error_bound": result.sampled_error_bound and asdict(result.sampled_error_bound),
        "distance": result.distance and asdict(result.distance),
        "stable": result.stable and asdict(result.stable),
        "distilled": result.distilled,
        "restored": result.restored,
        "properties": [{"name": name, **answer_record(answer)} for name, answer in result.properties],
        "failure": result.failure,
        "notes": result.notes,
        "seconds": result.seconds,
    }


def _in_words(result: Abstracted) -> Iterator[str]:
    from preshrunk.report import tables

    if result.network is result.original:  # the time ran out first
        return
    yield from _steps(result)
    for table in tables.measurements(result.measurements):
        yield from aligned(table)
    recalls = result.fidelity.recalls if result.fidelity else ()
    if lost := [str(each.decision) for each in recalls if each.recall and each.recall.value == 0]:
        yield f"WARNING: it never matches the original's decision {', '.join(lost)}."
    if result.sampled_error_bound:
        yield from _theorem(result.sampled_error_bound)
    if result.distance:
        yield ""
        yield from distance_lines(result.distance)
    if result.path:
        yield ""
        yield f"network: {result.path}"


def _steps(result: Abstracted) -> Iterator[str]:
    before, after = result.original.hidden_neurons, result.network.hidden_neurons
    widths = ",".join(map(str, result.network.hidden_widths)) or "none"
    yield (
        f"Kept {after:,} of {before:,} hidden neurons ({widths}): {1 - after / before if before else 0:.1%} "
        f"removed by {name_of(result.method)} in {result.seconds:.2f} s."
    )
    if stable := result.stable:
        yield (
            f"On the domain, {stable.constant:,} neurons are proved constant and {stable.linear:,} linear. "
            f"{stable.unsettled:,} more are unsettled."
        )
    if result.distilled:
        yield "Distillation helped on held-out inputs, and was kept."
    elif result.distilled is not None:
        yield "Distillation did not help on held-out inputs, or had no time, and was dropped."
    if result.restored:
        yield f"Refinement restored {result.restored:,} neurons."
    for name, answer in result.properties:
        yield f"{name}: {answer.summary}"


def _theorem(bound: SampledErrorBound) -> Iterator[str]:
    yield ""
    yield f"Error theorem, in 1-norms, {bound.scope} ({bound.samples:,} samples):"
    yield f"  a = {bound.a:.3g}, b = {bound.b:.3g}, epsilon = {bound.epsilon:.3g}, eta = {bound.eta:.3g}"
    yield f"  {'layer':>7} {'neurons':>8} {'epsilon':>10} {'observed':>10} {'bound':>10}"
    for number, layer in enumerate(bound.layers, 1):
        name = "outputs" if number == len(bound.layers) else number
        figures = " ".join(f"{figure:>10.3g}" for figure in (layer.epsilon, layer.observed, layer.bound))
        yield f"  {name:>7} {layer.neurons:>8} {figures}"
