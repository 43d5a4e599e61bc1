"""A progress bar in a notebook, for work that proves to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

from preshrunk.model.progress import Progress

_SECONDS_BEFORE, _SECONDS_BETWEEN = 1.0, 0.2


def is_in_a_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


@contextmanager
def notebook_progress() -> Iterator[Progress]:
    """It is cleared at the end."""
    displays, handle, due = sys.modules["IPython"].display, None, time.monotonic() + _SECONDS_BEFORE

    def report(activity: str, share: float | None) -> None:
        nonlocal handle, due
        if time.monotonic() >= due:
            due, value = time.monotonic() + _SECONDS_BETWEEN, "" if share is None else f' value="{share:.3f}"'
            bar = displays.HTML(f"<progress{value}></progress> {escape(activity)}")
            if handle:
                handle.update(bar)
            else:
                handle = displays.display(bar, display_id=True)

    try:
        yield report
    finally:
        if handle:
            handle.update(displays.HTML(""))
