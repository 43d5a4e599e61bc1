"""How long work tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]
"""Called with what is being done, and the share of it that is done where that is known."""


def quiet(activity: str, share: float | None) -> None:
    """The default: report nothing."""
