"""Telling the user why a first run is slow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event


class _Once(event.Listener):
    def __init__(self, announce: Callable[[str], None], message: str) -> None:
        self._announce, self._unsaid = announce, [message]

    def on_start(self, _: Any) -> None:
        while self._unsaid:
            self._announce(self._unsaid.pop())

    def on_end(self, _: Any) -> None:
        pass


def announcing_compilation(announce: Callable[[str], None], what: str) -> AbstractContextManager:
    """Within it, `announce` is told once if a kernel has to be compiled."""
    message = f"Compiling {what} for this processor. This happens once, and takes about 20 s."
    return event.install_listener("numba:compile", _Once(announce, message))
