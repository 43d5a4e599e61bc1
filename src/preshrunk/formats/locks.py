"""One run at a time on an output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from preshrunk.formats.files import check_writable
from preshrunk.model.errors import InputError


@contextmanager
def lock(output: Path, is_folder: bool = True) -> Iterator[None]:
    """Refuses other runs meanwhile. The hidden file stays behind, and means nothing after the run."""
    file = output / ".lock" if is_folder else output.with_name(f".{output.name}.lock")
    check_writable(file.parent)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            "another run is writing here. Wait for it, or choose another output.", output
        ) from error
    except OSError as error:
        raise InputError(f"cannot be used as the output folder: {error.strerror}.", file.parent) from error
    with held:
        yield
