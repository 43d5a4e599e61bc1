"""The threads that share one pass over a network."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from preshrunk.problem.levels.bundles import Mask
from preshrunk.verifier.explorer import Explorer, Task

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stopped(Exception):
    """The search has ended, so the pass was dropped."""


def until_stopped(advance: Callable[[Any, Explorer, float], Sequence[Task]]) -> Callable[..., Sequence[Task]]:
    """For a task's `advance`: one that is stopped midway remains to be done."""

    @wraps(advance)
    def guarded(task: Task, explorer: Explorer, budget: float) -> Sequence[Task]:
        try:
            return advance(task, explorer, budget)
        except Stopped:
            return [task]

    return guarded


@dataclass(frozen=True)
class Crew:
    stop: Mask
    threads: int = 1

    def check(self) -> None:
        if self.stop[0]:
            raise Stopped

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        def checked(item: Item) -> Result:
            self.check()
            with np.errstate(all="ignore"):
                return work(item)

        if min(self.threads, len(items)) <= 1:
            return list(map(checked, items))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(checked, items))
