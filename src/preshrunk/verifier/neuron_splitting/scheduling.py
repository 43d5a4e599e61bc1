"""The search of one case with many inputs: it shares the threads between a tree and the work on bounds."""

import threading
from collections.abc import Sequence
from functools import partial

from preshrunk.verifier.bound_tightening.stages import BoundTightening, Chore
from preshrunk.verifier.bounds.convex_hull import choose_planes
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.neuron_splitting.seeding import Seeds
from preshrunk.verifier.neuron_splitting.tree import Ledger, Part, Tree
from preshrunk.verifier.obligation import Obligation


class NeuronSplitting:
    """The search of one case. It stands in the queue once, as a ticket, for each thread that it can use."""

    def __init__(self, obligation: Obligation, full: Circuit, slot: int, threads: int, hint: int) -> None:
        choose_planes(full)
        self.bytes = full.weights.nbytes
        self._ledger = Ledger()
        self._tightening = BoundTightening(obligation, full, slot, self._ledger)
        self._stages = self._tightening.stages(Seeds.of(obligation.guide, hint))
        self._jobs = next(self._stages)
        self._jobs_left = len(self._jobs)
        self._lock, self._threads, self._tickets, self._running = threading.Lock(), threads, 1, 0
        self._is_over = False

    @property
    def promise(self) -> float:
        return self._ledger.on_trees + self._ledger.on_bounds

    @property
    def share(self) -> float:
        return tree.share if (tree := self._tightening.tree) else 1.0

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        with self._lock:
            job = self._next_job(budget)
            self._running += 1
        try:
            if job:
                job(explorer)
        except OverflowError:
            self._is_over = True
            raise
        with self._lock:
            self._running -= 1
            waiting = 0 if self._is_over else self._jobs_due + self._parts_due
            tickets = max(min(self._threads, waiting + self._running) - (self._tickets - 1), 0)
            self._tickets += tickets - 1
            assert self._tickets or self._is_over
            return [self] * tickets

    @property
    def _jobs_due(self) -> int:
        return len(self._jobs) if self._tightening.is_due else 0

    @property
    def _parts_due(self) -> int:
        """While the work on bounds is behind, the tree is likely to be replaced, and gets only one thread."""
        if not (tree := self._tightening.tree):
            return 0
        is_behind = self._jobs_left and self._tightening.is_due
        return min(len(tree.stack), not tree.in_flight) if is_behind else len(tree.stack)

    def _next_job(self, budget: float) -> Chore | None:
        tree = self._tightening.tree
        if self._is_over:
            return None
        if self._jobs_due:
            return partial(self._run_stage_job, self._jobs.pop())
        return partial(self._grow, tree, tree.take(), budget) if tree and self._parts_due else None

    def _grow(self, tree: Tree, part: Part, budget: float, explorer: Explorer) -> None:
        left = tree.advance(part, budget, explorer)
        with self._lock:
            del tree.in_flight[id(part)]
            tree.put(left)
            self._is_over |= not (tree.stack or tree.in_flight)

    def _run_stage_job(self, job: Chore, explorer: Explorer) -> None:
        job(explorer)
        with self._lock:
            self._is_over |= self._tightening.is_refuted
            self._jobs_left -= 1
            if not (self._jobs_left or self._is_over):
                self._jobs = next(self._stages, [])
                self._jobs_left = len(self._jobs)
