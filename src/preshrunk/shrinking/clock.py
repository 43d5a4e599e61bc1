"""A wall-clock limit that can be shared out."""

import math

from preshrunk.model.deadline import Deadline
from preshrunk.training.loop import Hurry

_SHORTEST_TRAINING = 1.0  # seconds; with less, the time spent on compiling is wasted


class Clock(Deadline):
    """With no limit it never influences a run. `hit` tells whether it did."""

    def __init__(self, seconds: float | None, whole: "Clock | None" = None) -> None:
        super().__init__(seconds)
        self._whole = whole
        self.hit = False

    def part(self, share: float) -> "Clock":
        """A clock for that share of the time that is left."""
        return Clock(self.left * share, self)

    def is_up(self) -> bool:
        """A yes counts as the limit having been hit."""
        if not self.left:
            self._note_hit()
        return not self.left

    def pace(self) -> Hurry:
        """Hurries a training schedule so that it ends in time. One that would anyway is never hurried."""
        span: Clock | None = None

        def hurry(done: float) -> float:
            nonlocal span
            if not done or math.isinf(self.limit):
                return done
            # Timed from here, because the first steps also compile.
            span = span or Clock(max(self.left, _SHORTEST_TRAINING))
            if (due := 1 - 2 * span.left / span.limit) > done:
                self._note_hit()
            return max(done, due)

        return hurry

    def _note_hit(self) -> None:
        self.hit = True
        if self._whole:
            self._whole._note_hit()
