"""A wall-clock limit that can be shared out."""

import math

from preshrunk.model.deadline import Deadline, Hurry

HIT_NOTE = "The time limit cut the work short, so the same seed may not give this network again."
SECONDS_TO_COMPILE = 2.5
"""About what a new training costs before its first step. Nothing can interrupt that."""

_SHORTEST_TRAINING = 0.5  # seconds; with less, the time spent on compiling is wasted
_TOLERATED_LAG = 0.15  # as a share of the time
_MOST_STEPS_A_SECOND = 2000


def steps_within(seconds: float, steps: int) -> int:
    """A schedule that fits is better than a long one that is hurried."""
    return math.ceil(min(steps, max(seconds, 1) * _MOST_STEPS_A_SECOND))


class Clock(Deadline):
    """A time limit that can be shared out. `hit` tells whether it has influenced the run."""

    def __init__(self, seconds: float | None, whole: "Clock | None" = None) -> None:
        super().__init__(seconds)
        self._whole = whole
        self.hit = False

    def part(self, share: float, at_least: float = 0.0) -> "Clock":
        """A clock for that share of the time that is left."""
        return Clock(max(self.left * share, at_least), self)

    def is_up(self, needed: float = 0.0) -> bool:
        """Whether no more than the `needed` seconds are left. A yes counts as the limit having been hit."""
        if self.left > needed:
            return False
        self._note_hit()
        return True

    def pace(self) -> Hurry:
        """Hurries a training schedule that lags behind the time, so that it still gets to cool down."""
        span: Clock | None = None

        def hurry(done: float) -> float:
            nonlocal span
            if not done or math.isinf(self.limit):
                return done
            # Timed from here, because the first steps also compile.
            span = span or self.part(1, _SHORTEST_TRAINING)
            if (due := 1 - span.left / span.limit / (1 - _TOLERATED_LAG)) > done:
                self._note_hit()
            return max(done, due)

        return hurry

    def _note_hit(self) -> None:
        self.hit = True
        if self._whole:
            self._whole._note_hit()
