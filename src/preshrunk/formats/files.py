"""Writing files so that nothing is lost."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from preshrunk.model.errors import InputError

PathLike = str | os.PathLike[str]


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Stop if `output` is one of `inputs`, under any name."""
    if Path(output).exists() and any(Path(path).exists() and Path(path).samefile(output) for path in inputs):
        raise InputError("this file is an input, and would be overwritten. Choose another output.", output)


def write_atomically(path: PathLike, content: bytes) -> None:
    """Afterwards the file is either whole or as it was."""
    target = Path(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", path) from error
