"""The branch-and-bound driver: a queue of tasks, threads that work on it, and a clock."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from preshrunk.model.progress import Progress
from preshrunk.model.query import Case
from preshrunk.verifier.explorer import TURN, Explorer, Flags, Stopped, Task
from preshrunk.verifier.findings import OVERFLOW_REASON, Findings
from preshrunk.verifier.recording.journal import Journal
from preshrunk.verifier.witness import Examiner

_QUEUE_BYTES = 96 * 2**20
_SECONDS_BETWEEN_REPORTS = 0.1


class Search:
    def __init__(
        self,
        examiner: Examiner,
        cases: Sequence[Case],
        opening: Callable[[Case, int], Task],
        threads: int,
        seed: int,
        max_branches: int | None,
        journal: Journal,
        new_explorer: Callable[..., Explorer] = Explorer,
    ) -> None:
        self.findings = Findings(len(cases))
        self.exhausted = False  # no task is left
        self.explorers: list[Explorer] = []
        self._examiner, self._threads, self._seed, self._max_branches = examiner, threads, seed, max_branches
        self._cases, self._order = len(cases), itertools.count()
        # Every case gets a first look before any gets a long search.
        self._queue: list[tuple[float, int, Task]] = [
            (-math.inf, number, opening(case, threads)) for number, case in enumerate(cases)
        ]
        self._queue_bytes, self._journal, self._new_explorer = 0, journal, new_explorer
        self._running: dict[Explorer, Task] = {}
        self._changed, self._ended = threading.Condition(), threading.Event()
        self._flags = Flags()
        self._workers: list[threading.Thread] = []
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
                progress(f"searching: {self.branches:,} regions", self._closed_share())
        finally:
            with self._changed:
                self._end()
            for worker in self._workers:
                worker.join()
        if self._error:
            raise self._error

    def _closed_share(self) -> float:
        with self._changed:
            tasks = {
                id(task): task for task in (*self._running.values(), *(entry[-1] for entry in self._queue))
            }
        return max(1 - sum(task.share for task in tasks.values()) / self._cases, 0)

    def _end(self) -> None:
        self._flags.stop[0] = True
        self._ended.set()
        self._changed.notify_all()

    def _add_worker(self) -> None:
        seed, journal = (self._seed, len(self._workers)), self._journal.for_thread()
        self.explorers.append(
            self._new_explorer(self._examiner, self.findings, self._flags, seed, journal, self._threads)
        )
        self._workers.append(threading.Thread(target=self._work, args=self.explorers[-1:], daemon=True))
        self._workers[-1].start()

    def _work(self, explorer: Explorer) -> None:
        try:
            with np.errstate(all="ignore"):  # what overflows is a suggestion, or is caught by the kernels
                while task := self._take(explorer):
                    self._give_back(explorer, self._advance(task, explorer))
        except BaseException as error:
            self._error = error
            with self._changed:
                self._end()

    def _advance(self, task: Task, explorer: Explorer) -> Sequence[Task]:
        try:
            return explorer.advance(task, TURN)
        except Stopped:
            return [task]
        except OverflowError:
            self.findings.give_up(OVERFLOW_REASON)
            return []

    def _take(self, explorer: Explorer) -> Task | None:
        with self._changed:
            while not self._ended.is_set():
                self._flags.others_wait[0] = len(self._queue) + len(self._running) < self._threads
                if self._queue:
                    task = self._running[explorer] = heapq.heappop(self._queue)[-1]
                    self._queue_bytes -= task.bytes
                    return task
                if self._running:
                    self._changed.wait()
                else:
                    self.exhausted = True
                    self._end()
        return None

    def _give_back(self, explorer: Explorer, tasks: Sequence[Task]) -> None:
        with self._changed:
            if self._ended.is_set():
                return
            del self._running[explorer]
            for task in tasks:
                # With the queue full, the newest task comes first. That is depth first, and empties it.
                is_full = self._queue_bytes > _QUEUE_BYTES
                key = (
                    (-math.inf, -1 - next(self._order))
                    if is_full
                    else (task.promise, self._cases + next(self._order))
                )
                heapq.heappush(self._queue, (*key, task))
                self._queue_bytes += task.bytes
            is_spent = self._max_branches is not None and self.branches >= self._max_branches
            if self.findings.are_final or (is_spent and self._queue):
                self._end()
                return
            while len(self._workers) < min(self._threads, len(self._queue) + len(self._running)):
                self._add_worker()
            self._changed.notify(max(len(self._queue) - 1, 0))  # this thread takes one itself
