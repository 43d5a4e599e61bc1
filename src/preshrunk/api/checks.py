"""Checks of the options that several functions take. They come before any long work."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

from preshrunk.api.sources import files_of
from preshrunk.formats.files import PathLike, check_file_name, check_writable, refuse_overwrite
from preshrunk.model.errors import InputError

DEFAULT_TIMEOUT = 30.0
"""Of the functions whose figures go on improving for as long as they run."""

_PICTURE_FORMATS = ("png", "svg", "pdf")


def check_limits(
    timeout: float | None = None, threads: int | None = None, seed: int = 0, **timeouts: float | None
) -> None:
    for name, seconds in {"timeout": timeout, **timeouts}.items():
        if seconds is not None and not 0 < seconds < math.inf:
            raise InputError(f"{name} must be a positive number of seconds, or None, not {seconds}.")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be between 0 and {2**32 - 1}, not {seed}.")


def check_amounts(**amounts: float | None) -> None:
    """Each is left out, or is a finite number that is not negative."""
    for name, amount in amounts.items():
        if amount is not None and not 0 <= amount < math.inf:
            raise InputError(f"{name} must be a finite number, 0 or more, not {amount}.")


def check_outputs(outputs: Iterable[PathLike | None], sources: Iterable[object]) -> None:
    """Each output that is given can be written, and is no other output, nor a file behind any source."""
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
