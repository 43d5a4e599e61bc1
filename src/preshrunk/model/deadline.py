"""A wall-clock limit."""

import ctypes
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

Result = TypeVar("Result")

Hurry = Callable[[float], float]
"""Given the share of the steps that are done, how far along the schedule to be. A time limit skips ahead."""


class Deadline:
    """The clock starts when this is made. A `timeout` of None is no limit."""

    def __init__(self, timeout: float | None) -> None:
        self.limit = math.inf if timeout is None else timeout
        self._started = time.monotonic()

    def __reduce__(self) -> tuple[type["Deadline"], tuple[float | None]]:
        """Another machine has another clock, so it gets the time that is left."""
        return Deadline, (self.timeout,)

    @property
    def seconds(self) -> float:
        """The time since the start."""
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

    def run(self, work: Callable[[], Result]) -> Result | None:
        """The result of work that watches no clock, or None if the time runs out first.

        The work is then stopped as Ctrl-C would stop it: once the library call that it is in returns.
        """
        if self.limit == math.inf:
            return work()
        outcome: Future[Result] = Future()
        may_end = threading.Lock()  # so that the thread's number cannot have gone to another

        def attempt() -> None:
            with suppress(_OutOfTime):
                try:
                    outcome.set_result(work())
                except (Exception, KeyboardInterrupt, SystemExit) as error:
                    outcome.set_exception(error)
                with may_end:
                    pass

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        try:
            wait([outcome], min(self.left, threading.TIMEOUT_MAX))
        finally:
            with may_end:
                if not (is_done := outcome.done()):
                    stop = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    stop(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_OutOfTime))
        return outcome.result() if is_done else None


class _OutOfTime(BaseException):
    """Stops work that has outlasted its deadline. No handler of errors catches it."""
