"""A wall-clock limit."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Hurry = Callable[[float], float]
"""Given the share of the steps that are done, how far along the schedule to be. A time limit skips ahead."""


class Deadline:
    """The clock starts when this is made. A `timeout` of None is no limit."""

    def __init__(self, timeout: float | None) -> None:
        self.limit = math.inf if timeout is None else timeout
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Since the start."""
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return max(0.0, self.limit - self.seconds)

    @property
    def timeout(self) -> float | None:
        """What is left, to pass on to a function that takes None for no limit."""
        return None if self.limit == math.inf else self.left

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time that passes in here does not count."""
        before = self.seconds
        yield
        self._started = time.monotonic() - before
