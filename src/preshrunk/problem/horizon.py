"""How long a loop runs, and when its property counts."""

from dataclasses import dataclass

from preshrunk.model.errors import InputError
from preshrunk.model.loop_evidence import MAX_STEPS

_SHOWN_OF_FOREVER = 100  # steps from the window's first, for sets, pictures and training


@dataclass(frozen=True)
class Horizon:
    """The loop runs for `steps` steps. An unsafe state counts at the steps `first` to `last`.

    In continuous time it counts between them too. If it is `forever`, `steps` and `last` are only for show.
    """

    steps: int
    first: int
    last: int
    opening: str
    """The window's first step as it was given, which is empty if it was left out."""
    forever: bool = False

    @staticmethod
    def of(
        steps: int | None, window: str | tuple[int, int] | None = None, forever: bool = False
    ) -> "Horizon":
        """`window` is a pair of steps, "A:B", "A:", ":B", one step, or "last". By default it is all steps."""
        if forever == (steps is not None):
            raise InputError("give either --steps, the number of steps that the loop runs for, or --forever.")
        text = (
            ":".join(map(str, window))
            if isinstance(window, tuple | list)
            else ":"
            if window is None
            else window
        )
        first, colon, last = (part.strip() for part in text.replace("last", str(steps)).partition(":"))
        if forever and (last or not colon):
            raise InputError(f"with --forever a --window has no end, as in 10:, but this is {text!r}.")
        ends = (first or "0", last or str(steps or 0)) if colon else (first, first)
        if not all(end.isdecimal() and len(end) < 10 for end in ends):
            raise InputError(f"--window is a range of steps such as 10:20, one step, or last, not {text!r}.")
        begin, end = map(int, ends)
        if steps is None:
            steps = end = min(begin + _SHOWN_OF_FOREVER, MAX_STEPS)
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"--steps must be between 1 and {MAX_STEPS:,}, not {steps}.")
        if not max(begin, 1) <= end <= steps:
            raise InputError(f"--window must lie within steps 1 to {steps}, in order, not {begin} to {end}.")
        return Horizon(steps, max(begin, 1), end, first and str(begin), forever)

    def require_steps(self) -> None:
        """Stop if the window is one that only continuous time has."""
        if self.opening == "0":
            raise InputError(
                "--window must begin at step 1 or later. In discrete time step 0 does not count."
            )

    @property
    def begins(self) -> int:
        """The number of periods after which continuous time counts."""
        return int(self.opening or 0)

    @property
    def window(self) -> range:
        return range(self.first, self.last + 1)

    @property
    def in_words(self) -> str:
        if self.forever:
            return f"all steps from {self.first} on"
        return f"step {self.last}" if self.first == self.last else f"steps {self.first} to {self.last}"

    def times_in_words(self, period: float) -> str:
        start = f"from time {self.begins * period:g}" if self.begins else "after the start"
        if self.forever:
            return f"every instant {start}, forever"
        if self.begins == self.last:
            return f"time {self.last * period:g}"
        return f"every instant {start} up to time {self.last * period:g}"
