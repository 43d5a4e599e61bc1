"""A model as its user has it: a network's file, layers in memory, or a black box."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile, as_file, decode_network, is_onnx
from preshrunk.model.activations import Curve
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Box

Runnable = NetworkFile | Network | BlackBox
"""A file runs in onnxruntime. A network that has no file runs in float64."""

_ONLY_RUN = "it has smooth layers, attention or steps, which this command only runs. `verify` reads them."


def model_of(source: Runnable) -> Network | BlackBox:
    """What has the source's signature."""
    return source.network if isinstance(source, NetworkFile) else source


def network_of(source: Runnable) -> Network:
    """The graph, for work that cannot do without one."""
    if isinstance(source, BlackBox):
        raise InputError(
            f"this needs the network's layers, which cannot be read: {source.reason}", source.name
        )
    return source.network if isinstance(source, NetworkFile) else source


def fitted(sources: Sequence[Runnable], boxes: Sequence[Box]) -> tuple[Runnable, ...]:
    """The sources as they are best verified in this region, whose inputs are all of theirs in turn."""
    firsts = accumulate((model_of(source).input_size for source in sources), initial=0)
    return tuple(
        source.fitted(boxes, first) if isinstance(source, NetworkFile) else source
        for source, first in zip(sources, firsts, strict=False)
    )


def run_on(source: Runnable, inputs: Floats) -> Floats:
    return in_chunks(source, inputs) if isinstance(source, Network) else source.run(inputs)


def names_of(*sources: Runnable) -> list[str]:
    return [
        "the network" if isinstance(s, Network) else s.name if isinstance(s, BlackBox) else str(s.path)
        for s in sources
    ]


def notes_of(*sources: Runnable) -> tuple[str, ...]:
    """What the user should know of how their files were read."""
    return tuple(dict.fromkeys(note for s in sources if isinstance(s, NetworkFile) for note in s.notes))


def file_of(source: Runnable) -> NetworkFile | BlackBox:
    """What runs. A network that has no file is taken as its ONNX export."""
    return as_file(source) if isinstance(source, Network) else source


def decode_model(
    content: bytes, path: PathLike, threads: int = 1, needs_layers: bool = False
) -> NetworkFile | BlackBox:
    """A network if the file can be read as one, and else a black box if onnxruntime runs it.

    So is a file with curves or steps, unless its layers are needed. A student learns faster from its runs.
    """
    from preshrunk.formats.onnx.unread import onnx_black_box

    try:
        file = decode_network(content, path)
    except InputError as error:
        if not is_onnx(content, path):
            raise
        unread = error
    else:
        if not needs_layers and any(isinstance(layer.activation, Curve) for layer in file.network.layers):
            with suppress(InputError):
                return onnx_black_box(content, Path(path), _ONLY_RUN, threads)
        return file
    try:
        return onnx_black_box(content, Path(path), unread.cause, threads)
    except InputError as error:
        # An operator that is only unknown to the verifier is no fault. Any other reason is the better one.
        raise (error if unread.cause.startswith("unsupported") else unread) from None
