"""One limit of time and branches, shared among many calls to the verifier."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Query
from preshrunk.model.verification import Verification
from preshrunk.problem.binding import Problem
from preshrunk.verifier.verdicts.deciding import decide


class Allowance(Deadline):
    """A limit of None is no limit. With one thread and no `timeout`, every run does the same."""

    def __init__(
        self,
        timeout: float | None = None,
        max_branches: int | None = None,
        threads: int | None = None,
        seed: int = 0,
        progress: Progress = quiet,
    ) -> None:
        super().__init__(timeout)
        self.branches, self.random = 0, np.random.default_rng(seed)
        self._max_branches = math.inf if max_branches is None else max_branches
        self._threads, self._seed, self._progress = threads, seed, progress

    @property
    def is_spent(self) -> bool:
        return not self.left or self.branches >= self._max_branches

    def report(self, activity: str) -> None:
        """Reports progress, as the share of the time that is spent."""
        self._progress(activity, min(self.seconds / self.limit, 1) if 0 < self.limit < math.inf else None)

    def solve(
        self,
        network: Network,
        query: Query,
        branches: float = math.inf,
        replay: Callable[[Floats], bool] | None = None,
    ) -> Verification:
        """Verify with about that many `branches`, or with what is left."""
        from preshrunk.verifier.solving import solve

        settings = self._settings(branches)
        return self._counted(solve(network, query, timeout=self.timeout, replay=replay, **settings))

    def decide(self, problem: Problem, branches: float = math.inf) -> Verification:
        """Settles a problem within the allowance, with its files having their say."""
        from preshrunk.verifier.solving import solve

        return self._counted(decide(problem, solve, self, **self._settings(branches)))

    def _settings(self, branches: float) -> dict[str, Any]:
        branches = max(1, min(branches, self._max_branches - self.branches))
        most = None if branches == math.inf else int(branches)
        return {"max_branches": most, "threads": self._threads, "seed": self._seed}

    def _counted(self, found: Verification) -> Verification:
        self.branches += max(found.branches, 1)
        return found
