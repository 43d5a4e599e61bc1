"""One limit of time and branches, shared among many calls to the verifier."""

import math
from collections.abc import Callable

from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.query import Query
from preshrunk.model.verification import Verification


class Allowance(Deadline):
    """A limit of None is no limit."""

    def __init__(
        self, timeout: float | None, max_branches: int | None, threads: int | None, seed: int
    ) -> None:
        super().__init__(timeout)
        self.branches = 0
        self._max_branches = math.inf if max_branches is None else max_branches
        self._threads, self._seed = threads, seed

    @property
    def share(self) -> float | None:
        """How much of it is spent, if it has a limit."""
        if self.limit == self._max_branches == math.inf:
            return None
        return 1.0 if self.is_spent() else max(self.seconds / self.limit, self.branches / self._max_branches)

    def is_spent(self, count_branches: bool = True) -> bool:
        return not self.left or (count_branches and self.branches >= self._max_branches)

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
            timeout=self.timeout,
            max_branches=None if branches == math.inf else int(branches),
            threads=self._threads,
            seed=self._seed,
            replay=replay,
        )
        self.branches += max(found.branches, 1)
        return found
