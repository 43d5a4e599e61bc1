"""A network as its user has it: a file, or layers in memory."""

from preshrunk.formats.networks import NetworkFile, as_file
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.network import Network

Runnable = NetworkFile | Network
"""A file runs in onnxruntime. A network that has no file runs in float64."""


def network_of(source: Runnable) -> Network:
    return source.network if isinstance(source, NetworkFile) else source


def run_on(source: Runnable, inputs: Floats) -> Floats:
    return source.run(inputs) if isinstance(source, NetworkFile) else in_chunks(source, inputs)


def names_of(*sources: Runnable) -> list[str]:
    return [str(source.path) if isinstance(source, NetworkFile) else "the network" for source in sources]


def notes_of(*sources: Runnable) -> tuple[str, ...]:
    """What the user should know of how their files were read."""
    return tuple(dict.fromkeys(note for s in sources if isinstance(s, NetworkFile) for note in s.notes))


def file_of(source: Runnable) -> NetworkFile:
    """A network that has no file is taken as its ONNX export."""
    return source if isinstance(source, NetworkFile) else as_file(source)
