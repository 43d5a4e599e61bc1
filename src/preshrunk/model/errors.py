"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike


class InputError(ValueError):
    """A file or an option that cannot be used. The message names the place, the cause and the way out."""

    def __init__(self, cause: str, path: str | PathLike[str] | None = None, line: int | None = None) -> None:
        self.cause, self.path, self.line = cause, path, line
        place = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)


@contextmanager
def about(path: str | PathLike[str] | None, line: int | None = None) -> Iterator[None]:
    """Makes that the place of any InputError within that names none."""
    try:
        yield
    except InputError as error:
        if error.path is not None:
            raise
        raise InputError(error.cause, path, line) from error
