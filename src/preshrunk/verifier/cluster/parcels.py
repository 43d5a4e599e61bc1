"""Tasks that travel together, so that a journey is worth its cost however small each turns out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from preshrunk.verifier.explorer import TURN, Explorer, Stopped, Task

_SECONDS, _SECONDS_IF_OTHERS_WAIT = 1.0, 0.03
_MOST_TASKS, _MOST_BYTES = 256, 2**25


@dataclass(frozen=True)
class Parcel:
    tasks: Sequence[Any]

    @property
    def promise(self) -> float:
        return min(task.promise for task in self.tasks)

    @property
    def share(self) -> float:
        return sum(task.share for task in self.tasks)

    @property
    def bytes(self) -> int:
        return sum(task.bytes for task in self.tasks)

    def rehung(self, move: Callable[[int], int]) -> "Parcel":
        return Parcel([task.rehung(move) for task in self.tasks])

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        left = explorer.errand(work_through, self.tasks)
        ways = max(1 + len(left) // _MOST_TASKS, 1 + Parcel(left).bytes // _MOST_BYTES)
        ways = max(ways, 4) if explorer.flags.others_wait[0] else ways
        return [Parcel(left[way::ways]) for way in range(min(ways, len(left)))]


def work_through(explorer: Explorer, tasks: Sequence[Any]) -> list[Any]:
    """Depth first from the most promising, which keeps what is left small."""
    stack = sorted(tasks, key=lambda task: -task.promise)
    end = time.monotonic() + (_SECONDS_IF_OTHERS_WAIT if explorer.flags.others_wait[0] else _SECONDS)
    while stack and not explorer.findings.are_final and time.monotonic() < end:
        try:
            stack[-1:] = sorted(stack[-1].advance(explorer, TURN), key=lambda task: -task.promise)
        except Stopped:
            break
    return stack
