"""The error that users are meant to read."""

from os import PathLike


class InputError(ValueError):
    """A file or an option that cannot be used. The message names the place, the cause and the way out."""

    def __init__(self, cause: str, path: str | PathLike[str] | None = None, line: int | None = None) -> None:
        self.cause, self.path, self.line = cause, path, line
        place = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)
