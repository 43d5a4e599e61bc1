"""One run at a time on an output."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from preshrunk.formats.files import check_writable
from preshrunk.model.errors import InputError


@contextmanager
def lock(output: Path, is_folder: bool = True) -> Iterator[None]:
    """Refuses other runs meanwhile. The hidden file stays behind, and means nothing after the run."""
    file = output / ".lock" if is_folder else output.with_name(f".{output.name}.lock")
    with ExitStack() as held:
        # SQLite's lock is the one in the standard library that works everywhere and dies with its process.
        try:
            check_writable(file.parent)
            file.parent.mkdir(parents=True, exist_ok=True)
            database = held.enter_context(closing(sqlite3.connect(file, timeout=0)))
            database.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except InputError:
            raise
        except (OSError, ValueError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                cause = "another run is writing here. Wait for it, or choose another output."
                raise InputError(cause, output) from error
            reason = getattr(error, "strerror", error)
            raise InputError(f"cannot be used as the output folder: {reason}.", file.parent) from error
        yield
