"""The branch-and-bound driver: a queue of open regions, threads that work on it, and a clock."""

import heapq
import itertools
import threading
import time
from collections.abc import Sequence

import numpy as np

from preshrunk.model.progress import Progress
from preshrunk.model.query import Case
from preshrunk.verifier.exploring import Explorer
from preshrunk.verifier.findings import Findings
from preshrunk.verifier.problem import Problem, Region
from preshrunk.verifier.witness import Examiner

_QUEUE_BYTES = 96 * 2**20
# Work is counted in vector operations, not seconds, so that one thread always does the same.
_LONG_TURN, _SHORT_TURN = 1e7, 1e6
_SECONDS_BETWEEN_REPORTS = 0.1


class Search:
    def __init__(
        self, examiner: Examiner, cases: Sequence[Case], threads: int, seed: int, max_branches: int | None
    ) -> None:
        self.findings = Findings()
        self.exhausted = False  # every region was refuted, or is among the findings' doubts
        self._examiner, self._threads, self._seed, self._max_branches = examiner, threads, seed, max_branches
        self._unopened, self._share_of_case = list(reversed(cases)), 1 / max(len(cases), 1)
        self._queue: list[tuple[float, int, Region]] = []
        self._order, self._queue_bytes, self._busy, self._open_share = itertools.count(), 0, 0, 1.0
        self._changed, self._ended = threading.Condition(), threading.Event()
        self._stop = np.zeros(1, np.bool_)  # the kernels watch this
        self._workers: list[threading.Thread] = []
        self.explorers: list[Explorer] = []
        self._error: BaseException | None = None

    @property
    def branches(self) -> int:
        return sum(explorer.branches for explorer in self.explorers)

    def run(self, deadline: float, progress: Progress) -> None:
        """Search until there is an answer or the time is up. This thread only waits, so Ctrl-C reaches it."""
        try:
            with self._changed:
                self._add_worker()
            while not self._ended.wait(min(_SECONDS_BETWEEN_REPORTS, deadline - time.monotonic())):
                if time.monotonic() >= deadline:
                    break
                progress(f"searching: {self.branches:,} regions", min(max(1 - self._open_share, 0), 1))
        finally:
            with self._changed:
                self._end()
            for worker in self._workers:
                worker.join()
        self._stop[0] = False
        if self._error:
            raise self._error

    def _end(self) -> None:
        self._stop[0] = True
        self._ended.set()
        self._changed.notify_all()

    def _add_worker(self) -> None:
        random = np.random.default_rng([self._seed, len(self._workers)])
        self.explorers.append(Explorer(self._examiner, self.findings, self._stop, random))
        self._workers.append(threading.Thread(target=self._work, args=self.explorers[-1:], daemon=True))
        self._workers[-1].start()

    def _work(self, explorer: Explorer) -> None:
        try:
            while (task := self._take()) is not None:
                region = task
                if isinstance(region, Case):
                    region = Region(Problem(self._examiner.lowered, region), None, self._share_of_case)
                others_wait = len(self._queue) + len(self._unopened) < self._threads - 1
                self._give_back(region, explorer.explore(region, _SHORT_TURN if others_wait else _LONG_TURN))
        except BaseException as error:
            self._error = error
            with self._changed:
                self._end()

    def _take(self) -> Region | Case | None:
        with self._changed:
            while not self._ended.is_set():
                # Every case gets a first look before any gets a long search, while there is room for that.
                if self._unopened and (self._queue_bytes < _QUEUE_BYTES or not self._queue):
                    self._busy += 1
                    return self._unopened.pop()
                if self._queue:
                    region = heapq.heappop(self._queue)[-1]
                    self._queue_bytes -= region.bytes
                    self._busy += 1
                    return region
                if not self._busy:
                    self.exhausted = True
                    self._end()
                else:
                    self._changed.wait()
        return None

    def _give_back(self, region: Region, parts: Sequence[Region]) -> None:
        with self._changed:
            if self._ended.is_set():
                return
            self._busy -= 1
            self._open_share += sum(part.share for part in parts) - region.share
            for part in parts:
                # The most promising region comes first. With the queue full, the newest does, which empties it.
                promise = part.promise if self._queue_bytes < _QUEUE_BYTES else -np.inf
                heapq.heappush(self._queue, (promise, -next(self._order), part))
                self._queue_bytes += part.bytes
            spent = self._max_branches is not None and self.branches >= self._max_branches
            if self.findings.are_final or (spent and (self._queue or self._unopened)):
                self._end()
            elif len(self._queue) > 1 and len(self._workers) < self._threads:
                self._add_worker()
            self._changed.notify_all()
