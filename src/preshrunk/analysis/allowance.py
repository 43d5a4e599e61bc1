"""One limit of time and branches, shared among many calls to the verifier."""

import math
import time
from collections.abc import Callable

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.query import Query
from preshrunk.model.verification import Verification


class Allowance:
    """The clock starts when this is made. A limit of None is no limit."""

    def __init__(
        self, timeout: float | None, max_branches: int | None, threads: int | None, seed: int
    ) -> None:
        self.branches = 0
        self._timeout = math.inf if timeout is None else timeout
        self._max_branches = math.inf if max_branches is None else max_branches
        self._threads, self._seed, self._started = threads, seed, time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def share(self) -> float | None:
        """How much of it is spent, if it has a limit."""
        if self._timeout == self._max_branches == math.inf:
            return None
        return (
            1.0 if self.is_spent() else max(self.seconds / self._timeout, self.branches / self._max_branches)
        )

    @property
    def seconds_left(self) -> float | None:
        return None if self._timeout == math.inf else max(0.0, self._timeout - self.seconds)

    def is_spent(self, count_branches: bool = True) -> bool:
        return self.seconds >= self._timeout or (count_branches and self.branches >= self._max_branches)

    def solve(
        self,
        network: Network,
        query: Query,
        branches: float = math.inf,
        replay: Callable[[Floats], bool] | None = None,
    ) -> Verification:
        """Verify with about that many `branches`, or with what is left."""
        from preshrunk.verifier import solve

        branches = max(1, min(branches, self._max_branches - self.branches))
        found = solve(
            network,
            query,
            timeout=self.seconds_left,
            max_branches=None if branches == math.inf else int(branches),
            threads=self._threads,
            seed=self._seed,
            replay=replay,
        )
        self.branches += max(found.branches, 1)
        return found
