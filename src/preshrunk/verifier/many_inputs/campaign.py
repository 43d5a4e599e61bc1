"""The search of one case with many inputs: a main tree, lemmas and attacks, which share the threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import LEAF
from preshrunk.verifier.attack import attack_cost
from preshrunk.verifier.circuits.bounds import NO_BLOCKS, UNDECIDED_BLOCKS
from preshrunk.verifier.circuits.circuit import Circuit, Records, limits_of
from preshrunk.verifier.circuits.journal import Journal, second_slot
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.many_inputs.ascent import BATCH
from preshrunk.verifier.many_inputs.frontier import Splitter, Subproblems, roots
from preshrunk.verifier.many_inputs.lemmas import Prover, level_circuit, levels_to_sharpen, neurons_of
from preshrunk.verifier.many_inputs.reducing import cheapest_form, pass_cost, refine_in_place, stays_open
from preshrunk.verifier.many_inputs.seeding import Seeds
from preshrunk.verifier.many_inputs.splitting import EXHAUSTED, STEPS
from preshrunk.verifier.problem import Problem

Job = Callable[[Explorer], None]

_ATTACK_SHARE = 0.08
_FIRST_LEMMA_BATCHES, _LEMMA_GROWTH, _LEMMA_BYTES = 10, 5, 2**28
_TREE_BYTES = 2**29
_NEURONS_PER_JOB = 4
_HEAD_START = 12  # batches of the main tree before any lemma
_WORTH_RESTARTING = 0.85  # the new root bound as a share of the old
_SHARED_ABOVE, _SEEDS_AT_ONCE = 3 * BATCH, 16 * BATCH


def _batch_cost(circuit: Circuit) -> int:
    return 2 * (STEPS + 2) * pass_cost(circuit)


@dataclass
class _Tree:
    circuit: Circuit
    limits: Records  # on the full circuit
    gains: Floats
    root_bound: float = 0.0
    groups: int = 1
    stack: list[Subproblems] = field(default_factory=list)
    in_flight: list[Subproblems] = field(default_factory=list)


class Campaign:
    """It stands in the queue once for each thread that it can keep busy."""

    def __init__(
        self,
        problem: Problem,
        full: Circuit,
        slot: int,
        threads: int,
        by_simplex: Callable[[Problem, Records, int, float], Task],
        hint: int,
    ) -> None:
        self._seeds = Seeds.of(problem.guide, hint)
        self._problem, self._full, self._threads, self._by_simplex = problem, full, threads, by_simplex
        self._lock, self._tickets, self._running, self._is_over = threading.Lock(), 1, 0, False
        self._slot = slot  # in the journal, after all that is known of `full`
        self._tree: _Tree | None = None
        self._handed_over: list[Task] = []
        self._level: Circuit | None = None
        self._stages = self._plan()
        self._jobs, self._jobs_left = next(self._stages), 1
        self._tree_work = self._lemma_work = self._attack_work = 0.0
        self._width_before, self._width_lost = 0.0, 0.0
        self.bytes = full.weights.nbytes

    @property
    def promise(self) -> float:
        return self._tree_work + self._lemma_work

    @property
    def share(self) -> float:
        tree = self._tree
        return sum(part.shares.sum() for part in tree.stack + tree.in_flight) / tree.groups if tree else 1.0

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
            waiting = 0 if self._is_over else len(self._jobs) + len(self._tree.stack if self._tree else ())
            tickets = max(min(self._threads, waiting + self._running) - (self._tickets - 1), 0)
            self._tickets += tickets - 1
            assert self._tickets or self._is_over
            tasks, self._handed_over = self._handed_over, []
        return tasks + [self] * tickets

    def _next_job(self, budget: float) -> Job | None:
        if self._is_over:
            return None
        # Lemmas get time in proportion to how much they have been narrowing the bounds.
        narrowing = self._width_lost / self._width_before if self._width_before else 0.02
        lemmas_are_due = self._lemma_work < self._tree_work * min(max(100 * narrowing**2, 0.04), 5)
        tree = self._tree
        if self._jobs and (
            not tree
            or not tree.stack
            or (lemmas_are_due and self._tree_work > _HEAD_START * _batch_cost(tree.circuit))
        ):
            return partial(self._run_job, self._jobs.pop())
        if not tree or not tree.stack:
            return None
        given, batches = tree.stack.pop(), 1 + int(4 * budget / _batch_cost(tree.circuit))
        if sum(part.tables.nbytes for part in tree.stack) > _TREE_BYTES:
            # One at a time, the stack grows by one subproblem for each level, and not by sixteen.
            *others, last = range(len(given))
            tree.stack += [given.select(np.array(others))] if others else []
            given, batches = given.select(np.array([last])), 1
        tree.in_flight.append(given)
        return partial(self._grow, tree, given, batches)

    def _grow(self, tree: _Tree, given: Subproblems, batches: int, explorer: Explorer) -> None:
        left = self._split(tree, given, batches, explorer)
        with self._lock:
            tree.in_flight.remove(given)
            tree.stack += left
            self._is_over |= tree is self._tree and not tree.stack and not tree.in_flight

    def _split(self, tree: _Tree, given: Subproblems, batches: int, explorer: Explorer) -> list[Subproblems]:
        problem, centre = self._problem, self._full.variables["centre"][: self._full.inputs]
        splitter = explorer.memory("splitting", tree, lambda: Splitter(tree.circuit, centre, tree.gains))
        left = splitter.advance(given, batches, explorer.workspace(problem))
        explorer.branches += splitter.bounded
        self._tree_work += -(-splitter.bounded // BATCH) * _batch_cost(tree.circuit)
        explorer.try_point(problem, splitter.pool.best_point, float(splitter.pool.best[0]))
        # Curves can be split for ever. Once each has had its turn, the simplex converges faster.
        undecided = np.count_nonzero(~tree.circuit.variables["settled"][tree.circuit.inputs :])
        exhausted = (left.headers["split"] == EXHAUSTED) | (left.headers["depth"] > undecided)
        regions = [
            self._by_simplex(
                problem,
                left.limits(number, tree.circuit, tree.limits),
                int(left.headers["slot"][number]),
                left.shares[number] / tree.groups,
            )
            for number in np.flatnonzero(exhausted).tolist()
        ]
        with self._lock:
            self._handed_over += regions
        rest = np.flatnonzero(~exhausted)
        parts = [
            left.select(part) for part in np.array_split(rest, 1 + (len(rest) > _SHARED_ABOVE)) if len(part)
        ]
        if parts and self._attack_work + attack_cost(self._full) < _ATTACK_SHARE * self.promise:
            self._attack_work += attack_cost(self._full)
            explorer.attack(problem, problem.within(tree.limits), splitter.pool.best_point)
        return parts

    def _run_job(self, job: Job, explorer: Explorer) -> None:
        job(explorer)
        with self._lock:
            self._jobs_left -= 1
            if not self._jobs_left:
                self._jobs = next(self._stages, [])
                self._jobs_left = len(self._jobs)

    def _plan(self) -> Iterator[list[Job]]:
        """The work on the bounds, in stages. A stage starts when all jobs of the one before have ended."""
        yield [partial(self._propagate, NO_BLOCKS)]
        if self._seeds.lemmas:
            yield from self._lemma_stages(levels_to_sharpen(self._full), 1, self._seeds)
        yield [self._plant]
        batches = _FIRST_LEMMA_BATCHES
        while (
            levels := levels_to_sharpen(self._full)
        ) and batches * 32 * BATCH * self._table_rows < _LEMMA_BYTES:
            self._width_before, self._width_lost = self._width_before / 4, self._width_lost / 4
            yield from self._lemma_stages(levels, batches, None)
            yield [self._plant]
            batches *= _LEMMA_GROWTH

    def _lemma_stages(self, levels: list[int], batches: int, seeds: Seeds | None) -> Iterator[list[Job]]:
        for level in levels:
            yield [partial(self._open_level, level)]
            if (circuit := self._level) is not None:
                neurons = neurons_of(circuit)
                parts = np.array_split(neurons, -(-len(neurons) // _NEURONS_PER_JOB))
                yield [partial(self._sharpen, circuit, part, batches, seeds) for part in parts]
                yield [partial(self._propagate, UNDECIDED_BLOCKS)]

    @property
    def _table_rows(self) -> int:
        return len(self._tree.circuit.variables) - self._tree.circuit.inputs if self._tree else 0

    def _open_level(self, level: int, explorer: Explorer) -> None:
        explorer.journal.cursor[0] = self._slot
        self._level = level_circuit(self._full, level, explorer.workspace(self._problem))
        self._slot = int(explorer.journal.cursor[0])

    def _sharpen(
        self, level: Circuit, neurons: Indices, batches: int, seeds: Seeds | None, explorer: Explorer
    ) -> None:
        prover = explorer.memory("lemmas", level, lambda: Prover(level, self._full.inputs))
        for index in neurons.tolist():
            neuron = self._full.variables[level.variables["origin"][index]]
            width, prover.bounded = float(neuron["upper"] - neuron["lower"]), 0
            prover.sharpen(index, neuron, batches, explorer.workspace(self._problem), seeds)
            explorer.branches += prover.bounded
            self._lemma_work += (prover.bounded // BATCH + 12) * _batch_cost(level)
            if seeds:
                continue
            self._width_before += 1
            self._width_lost += 1 - max(float(neuron["upper"] - neuron["lower"]), 0) / width
        with self._lock:
            while prover.cuts:
                explorer.journal.amend(cut := prover.cuts.pop(), "slot", self._slot)
                self._slot = second_slot(cut)

    def _propagate(self, effort: int, explorer: Explorer) -> None:
        full, radii, work = self._full, self._problem.radii, explorer.workspace(self._problem)
        if self._tree:
            self._lemma_work += len(full.blocks) * pass_cost(self._tree.circuit)
        explorer.journal.cursor[0] = self._slot
        if not (stays_open(full, radii, work, effort) and refine_in_place(full, radii, work)):
            self._close(explorer.journal)
        self._slot = int(explorer.journal.cursor[0])

    def _close(self, journal: Journal) -> None:
        journal.add(int(journal.cursor[0]), LEAF)
        self._is_over = True

    def _plant(self, explorer: Explorer) -> None:
        """Start a tree on the present bounds, which replaces the old one if its root is clearly better."""
        explorer.journal.cursor[0] = self._slot
        circuit = cheapest_form(self._full, explorer.workspace(self._problem))
        if circuit is None:
            self._close(explorer.journal)
            return
        tree, groups = (
            _Tree(circuit, limits_of(self._full), np.zeros((len(circuit.variables), 2))),
            roots(circuit),
        )
        tree.groups = len(groups)
        groups.note_roots(circuit, explorer.journal)
        for first in range(0, len(groups), BATCH):
            tree.stack += self._split(
                tree, groups.select(np.arange(first, min(first + BATCH, len(groups)))), 1, explorer
            )
        tree.root_bound = min((part.worst_bound for part in tree.stack), default=0.0)
        if self._seeds.groups and not self._tree:
            tree.stack = [part for old in tree.stack for part in self._seeded(old, circuit, explorer)]
        with self._lock:
            if not tree.stack:
                self._is_over = True
            elif not self._tree or tree.root_bound > _WORTH_RESTARTING * self._tree.root_bound:
                self._tree = tree

    def _seeded(self, groups: Subproblems, circuit: Circuit, explorer: Explorer) -> Iterator[Subproblems]:
        for number, group in enumerate(circuit.variables["group"][groups.headers["first"]].tolist()):
            root = groups.select(np.array([number]))
            leaves = self._seeds.leaves(
                root, self._seeds.groups.get(group), circuit, explorer.workspace(self._problem)
            )
            yield from map(
                leaves.select, np.array_split(np.arange(len(leaves)), -(-len(leaves) // _SEEDS_AT_ONCE))
            )
