"""The files behind arguments that may be paths or objects."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from preshrunk.formats.files import suffix_of
from preshrunk.formats.networks import NetworkFile, external_data_files


def path_of(source: object) -> Path | None:
    """The file behind an argument, if it has one."""
    if isinstance(source, NetworkFile):
        return Path(source.path)
    return Path(source) if isinstance(source, str) or hasattr(source, "__fspath__") else None


def files_of(sources: Iterable[object]) -> Iterator[Path]:
    """Every file behind these arguments, with the external data of ONNX files, for which it reads them."""
    for path in dict.fromkeys(filter(None, map(path_of, sources))):
        yield path
        if suffix_of(path) == ".onnx":
            yield from external_data_files(path)
