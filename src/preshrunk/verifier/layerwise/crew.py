"""The threads that share one pass over a network."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from preshrunk.problem.levels.bundles import Mask
from preshrunk.verifier.explorer import Stopped

Item = TypeVar("Item")
Result = TypeVar("Result")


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
