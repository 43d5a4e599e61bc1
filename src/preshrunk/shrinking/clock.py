"""A wall-clock limit that can be shared out."""

import math
import time


class Clock:
    """With no limit it never influences a run. `hit` tells whether it did."""

    def __init__(self, seconds: float | None, whole: "Clock | None" = None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._end = time.monotonic() + self._seconds
        self._whole = whole
        self.hit = False

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def part(self, share: float) -> "Clock":
        """A clock for that share of the time that is left."""
        return Clock(self.left * share, self)

    def is_up(self) -> bool:
        """Ask only where a yes changes what is done."""
        if not self.left:
            self._note_hit()
        return not self.left

    def hurry(self, done: float) -> float:
        """How far along a schedule must be to end in time. Work that would end in time is never hurried."""
        if math.isinf(self._seconds):
            return done
        due = 1 - 2 * self.left / self._seconds if self._seconds else 1
        if due > done:
            self._note_hit()
        return max(done, due)

    def _note_hit(self) -> None:
        self.hit = True
        if self._whole:
            self._whole._note_hit()
