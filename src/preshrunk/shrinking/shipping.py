"""The proved student as C, under the rule for its ONNX file: each certificate must stand for that C."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from preshrunk.formats import run_folder
from preshrunk.formats.c.bundle import CBundle
from preshrunk.formats.c.header import Interface
from preshrunk.formats.networks import NetworkFile
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.signals import Signals
from preshrunk.problem.regions import proved_region
from preshrunk.shrinking.certifying import CertificateFile, UncertifiedError, certify_again
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import VerifiedStudent
from preshrunk.shrinking.result import Shrunk

_USUAL_ROWS = 1024


def with_c(
    result: Shrunk, job: Job, proof: VerifiedStudent, certificates: Mapping[int, CertificateFile]
) -> tuple[Shrunk, dict[Path, bytes]]:
    """The result with the C's size, and the C's files. Where there can be none, a note says why."""
    settings, network = result.settings, proof.file.network
    try:
        bundle = CBundle.of(proof.file, settings.name, result.folder / run_folder.SOURCE)
        is_same = _are_same(bundle.file, proof.file, settings.arithmetic == "real")
        others = [] if is_same else certify_again(job, proof, certificates, bundle.file)
        interface = Interface(
            result.signals or Signals.numbered(network.input_size, network.output_size),
            tuple(
                proved_region(item.name, item.problem, found.slack)
                for item, found in zip(job.properties, proof.verifications, strict=True)
            ),
            result.proofs_are_about
            + ". They do NOT cover the rounding of this C" * (settings.arithmetic == "real"),
        )
        contents = bundle.contents(interface, job.usage.choosing[:_USUAL_ROWS])
    except (InputError, UncertifiedError) as error:
        cause = error.cause if isinstance(error, InputError) else f"it could not be proved: {error}"
        return replace(result, notes=(*result.notes, f"There is no {run_folder.SOURCE}, because {cause}")), {}
    notes = (
        f"{run_folder.SOURCE} rounds in its own way, so {path.as_posix()} is its proof." for path, _ in others
    )
    contents |= {result.folder / path: content for path, content in others}
    return replace(result, footprint=bundle.footprint, notes=(*result.notes, *notes)), contents


def _are_same(first: NetworkFile, second: NetworkFile, over_the_reals: bool) -> bool:
    """Whether a checker would be given the same problem for both."""

    def facts(file: NetworkFile) -> list[object]:
        if over_the_reals:
            return list(_facts(file.network))
        return [file.in_float32.gains, *_facts(file.in_float32.network)]

    return facts(first) == facts(second)


def _facts(network: Network) -> Iterator[object]:
    yield from ({tensor.dtype for tensor in network.inputs}, network.softmax, network.log_softmax)
    for layer in network.layers:
        yield [term.source for term in layer.terms]
        for part in (layer.activation, *(term.map for term in layer.terms)):
            yield type(part)
            yield from map(_comparable, vars(part).values())
        yield from map(_comparable, (layer.bias, layer.bias_radius))


def _comparable(value: object) -> object:
    return (value.shape, (value + 0).tobytes()) if isinstance(value, np.ndarray) else value
