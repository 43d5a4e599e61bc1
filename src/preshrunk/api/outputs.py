"""Checks of the files that a function is to write. They come before any long work."""

import os
from collections.abc import Iterable
from pathlib import Path

from preshrunk.api.sources import files_of
from preshrunk.formats.files import PathLike, check_file_name, check_writable, refuse_overwrite
from preshrunk.model.errors import InputError

_PICTURE_FORMATS = ("png", "svg", "pdf")


def check_outputs(outputs: Iterable[PathLike | None], sources: Iterable[object]) -> None:
    """Raise InputError unless each output can be written, and is neither another output nor an input."""
    sources, taken = list(sources), set()
    for path in (Path(output) for output in outputs if output is not None):
        check_file_name(path)
        refuse_overwrite(path, files_of(sources))
        check_writable(path.parent)
        name = os.path.realpath(path).casefold()  # macOS and Windows ignore case
        if name in taken:
            raise InputError("two outputs have this name. They need a file each.", path)
        taken.add(name)


def picture_format(path: PathLike) -> str:
    if (kind := Path(path).suffix[1:].lower()) not in _PICTURE_FORMATS:
        raise InputError("a picture's name must end in .png, .svg or .pdf.", path)
    return kind
