"""`preshrunk inspect`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from preshrunk.cli import options
from preshrunk.cli.terminal import show

if TYPE_CHECKING:
    from preshrunk.api.inspect import Fit, NetworkSummary, PropertySummary, SampleSummary
    from preshrunk.model.network import Tensor

_VALUES_SHOWN = 10


@click.command("inspect")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE...")
@options.as_json
def command(files: tuple[Path, ...], as_json: bool) -> None:
    """Say what each network is, what each property demands, how samples are read, and whether they fit.

    A property that does not fit is part of the answer, so the exit status is still 0.

    \b
    Example:
      preshrunk inspect net.onnx property.vnnlib inputs.csv
    """
    from preshrunk.api.inspect import inspect

    inspection = inspect(*files)
    paragraphs = [*map(_network, inspection.networks), *map(_property, inspection.properties)]
    paragraphs += map(_samples, inspection.samples)
    blocks = [[first, *(f"  {line}" for line in rest)] for first, *rest in paragraphs]
    blocks.append(list(map(_fit, inspection.fits)))
    show(as_json, asdict(inspection), [line for block in blocks if block for line in ("", *block)][1:])


def _network(network: "NetworkSummary") -> Iterator[str]:
    sizes = _sizes(network.input_size, network.output_size)
    yield f"{network.name}: a network with {sizes}, and {_count(network.hidden_neurons, 'hidden neuron')}"
    yield f"Takes {_tensors(network.inputs)}"
    ending = ["LogSoftmax" if network.log_softmax else "Softmax"] if network.softmax else []
    yield f"Layers: {', '.join([*network.layers, *ending])}"
    yield f"Gives {_tensors(network.outputs)}"
    yield from (f"Note: {note}" for note in network.notes)


def _property(summary: "PropertySummary") -> Iterator[str]:
    if summary.is_domain:
        yield f"{summary.name}: a domain of {_count(summary.input_size, 'input')}"
    else:
        yield f"{summary.name}: a property of {_sizes(summary.input_size, summary.output_size)}"
    for network in summary.networks:
        hidden = f", has {_tensors(network.hidden)} inside" if network.hidden else ""
        same = f". It is the same file as {network.equal_to}" if network.equal_to else ""
        ends = f"takes {_tensors(network.inputs)}{hidden} and gives {_tensors(network.outputs)}"
        yield f"Network {network.name} {ends}{same}"
    yield summary.description
    if summary.vacuous:
        yield f"Vacuous: it holds for any network, because {summary.vacuous}."


def _samples(samples: "SampleSummary") -> Iterator[str]:
    labels = "with labels" if samples.has_labels else "with no labels"
    yield f"{samples.name}: {_count(samples.count, 'sample')} for {samples.network}, {labels}"
    yield f"Values run from {samples.least:g} to {samples.most:g}"
    first = [f"{value:g}" for value in samples.first[:_VALUES_SHOWN]]
    yield f"The first is {', '.join(first)}{', ...' if len(samples.first) > _VALUES_SHOWN else ''}"


def _fit(fit: "Fit") -> str:
    networks = " and ".join(fit.networks)
    return (
        f"{fit.property} fits {networks}"
        if fit.fits
        else f"{fit.property} does not fit {networks}: {fit.reason}"
    )


def _tensors(tensors: Sequence["Tensor"]) -> str:
    return ", ".join(f"{t.name} ({t.dtype} [{', '.join(map(str, t.shape))}])" for t in tensors)


def _sizes(inputs: int, outputs: int) -> str:
    return f"{_count(inputs, 'input')} and {_count(outputs, 'output')}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
