"""The error that users are meant to read."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike

NO_MEMORY = "there is not enough memory for this job."
_SIGNS_OF_NO_MEMORY = (
    "bad_alloc",
    "bad allocation",
    "Failed to allocate",
    "RESOURCE_EXHAUSTED",
    "can't start new thread",
)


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


def is_lack_of_memory(error: BaseException) -> bool:
    """onnxruntime, JAX and threads each report it in their own way."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


def cause_of(error: BaseException) -> str:
    """Any failure in words, for work that goes on after one."""
    if isinstance(error, InputError):
        return str(error)
    return NO_MEMORY if is_lack_of_memory(error) else f"{type(error).__name__}: {error}"


def suggestion(name: str, known: Collection[str]) -> str:
    """For a name that is none of those."""
    from difflib import get_close_matches

    alike = get_close_matches(name.lower(), lowered := {each.lower(): each for each in known}, 1)
    listed = ", ".join(islice(known, 12)) + ", ..." * (len(known) > 12)
    return f"Did you mean {lowered[alike[0]]!r}?" if alike else f"There are {listed}."
