"""How long work tells its caller where it stands."""

import logging
from collections.abc import Callable

Progress = Callable[[str, float | None], None]
"""Called with what is being done, and the share of it that is done where that is known."""

log_warning: Callable[[str], None] = logging.getLogger("preshrunk").warning
"""The default for news that a user should get at once."""


def quiet(activity: str, share: float | None) -> None:
    """The default: report nothing."""
