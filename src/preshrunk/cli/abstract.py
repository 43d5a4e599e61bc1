"""`preshrunk abstract`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from preshrunk.abstraction.names import METHODS, STRATEGIES, name_of
from preshrunk.abstraction.theorem import SampledErrorBound
from preshrunk.analysis.fidelity import Fidelity
from preshrunk.api.abstract import Abstracted, abstract
from preshrunk.cli import options
from preshrunk.cli.terminal import notice, progress, show
from preshrunk.formats.answers import answer_record
from preshrunk.model.network import Network
from preshrunk.report.bounds_in_words import distance_lines

_GOAL_MISSED = 1


@click.command("abstract")
@click.argument("network", type=options.PATH, metavar="NET")
@options.output("OUT.onnx", "Where to write the small network.")
@options.inputs
@options.domain
@click.option(
    "--test-inputs", type=options.PATH, metavar="FILE", help="Inputs that are only measured on, never fitted."
)
@click.option(
    "--reduce", type=float, metavar="R", help="Remove this share of the hidden neurons, such as 0.8."
)
@options.neurons
@options.min_agreement
@click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    default="refit",
    metavar="M",
    help="refit (the default, and the most faithful); greedy-pruning, greedy-adding or variance, each of "
    "which may end in -lp, -syntactic or -lp-syntactic; deepabstract; bisimulation; or exact.",
)
@options.decision
@click.option("--distill", is_flag=True, help="Then distill briefly, if held-out inputs say that it helps.")
@click.option(
    "--agree-on",
    type=options.PATH,
    metavar="FILE",
    help="Then restore neurons until the result agrees with the original on all of these inputs.",
)
@click.option(
    "--agree-within", type=float, metavar="T", help="For --agree-on: how far any output may differ."
)
@click.option(
    "--property",
    "properties",
    type=options.PATH,
    multiple=True,
    metavar="SPEC",
    help="Then restore neurons until this property is proved. Repeat it for several.",
)
@click.option(
    "--refine-by",
    type=click.Choice(list(STRATEGIES)),
    default="gradient",
    help="How to pick the neurons to restore.",
)
@options.arithmetic
@options.timeout
@options.distance_timeout
@options.threads
@options.seed
@options.as_json
def command(network: Path, output: Path, as_json: bool, **settings: Any) -> None:
    """Remove hidden neurons from the network NET, with no training.

    Give --inputs or --domain, and one of --reduce, --neurons and --min-agreement. The exit status is 1, and
    nothing is written, if --agree-on or --property cannot be met.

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
    before, after = result.original.hidden_neurons, result.network.hidden_neurons
    widths = ", ".join(map(str, result.network.hidden_widths)) or "none"
    removed = 1 - after / before if before else 0
    yield (
        f"{result.path or 'Not written'}: {after:,} of {before:,} hidden neurons (layers: {widths}), "
        f"{removed:.1%} removed by {name_of(result.method)} in {result.seconds:.2f} s"
    )
    if result.stable:
        yield (
            f"On the domain, {result.stable.constant:,} neurons are proved constant and "
            f"{result.stable.linear:,} linear. {result.stable.unsettled:,} more are unsettled."
        )
    if result.distilled:
        yield "Distillation helped on held-out inputs, and was kept."
    elif result.distilled is not None:
        yield "Distillation did not help on held-out inputs, and was dropped."
    if result.restored:
        yield f"Refinement restored {result.restored:,} neurons."
    for name, answer in result.properties:
        yield f"{name}: {answer.verdict.in_words}" + (
            f", but VACUOUSLY: {answer.vacuous}" if answer.vacuous else ""
        )
    for on, fidelity in result.measurements.items():
        yield from _fidelity(on, fidelity)
    if result.sampled_error_bound:
        yield from _theorem(result.sampled_error_bound)
    if result.distance:
        yield ""
        yield from distance_lines(result.distance)


def _fidelity(on: str, fidelity: Fidelity) -> Iterator[str]:
    yield f"\nMeasured on {on} ({fidelity.samples:,} samples, 95% intervals):"
    if fidelity.agreement:
        yield f"  agreement      {fidelity.agreement:.1%}"
    if fidelity.accuracy and fidelity.original_accuracy:
        yield f"  accuracy       {fidelity.accuracy:.1%}"
        yield f"  the original's {fidelity.original_accuracy:.1%}"
    yield f"  RMS error      {fidelity.rms_error:.3g}"
    yield f"  largest error  {fidelity.largest_error:.3g}"
    lost = [str(item.decision) for item in fidelity.recalls if item.recall and item.recall.value == 0]
    if lost:
        yield f"  WARNING: it never matches the original's decision {', '.join(lost)}"


def _theorem(bound: SampledErrorBound) -> Iterator[str]:
    yield f"\nError theorem, in 1-norms, {bound.scope} ({bound.samples:,} samples):"
    yield f"  a = {bound.a:.3g}, b = {bound.b:.3g}, epsilon = {bound.epsilon:.3g}, eta = {bound.eta:.3g}"
    yield f"  {'layer':>7} {'neurons':>8} {'epsilon':>10} {'observed':>10} {'bound':>10}"
    for number, layer in enumerate(bound.layers, 1):
        name = "outputs" if number == len(bound.layers) else number
        figures = " ".join(f"{figure:>10.3g}" for figure in (layer.epsilon, layer.observed, layer.bound))
        yield f"  {name:>7} {layer.neurons:>8} {figures}"
