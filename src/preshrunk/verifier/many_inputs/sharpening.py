"""The work on a case's own bounds, in stages of jobs. After each round it offers a tree on the new bounds."""

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from preshrunk.model.certificate import LEAF
from preshrunk.verifier.circuits.bounds import UNDECIDED_ROWS
from preshrunk.verifier.circuits.circuit import Circuit, Records
from preshrunk.verifier.circuits.journal import second_slot
from preshrunk.verifier.explorer import Explorer
from preshrunk.verifier.many_inputs.lemmas import (
    AT_ONCE,
    in_jobs,
    keys_of,
    lemmas_of,
    level_circuit,
    levels_to_sharpen,
)
from preshrunk.verifier.many_inputs.prover import Prover, cost_of
from preshrunk.verifier.many_inputs.reducing import cheapest_form, pass_cost, refine_in_place, stays_open
from preshrunk.verifier.many_inputs.seeding import Seeds
from preshrunk.verifier.many_inputs.tree import Ledger, Tree
from preshrunk.verifier.problem import Problem

Job = Callable[[Explorer], None]

_FIRST_SUBPROBLEMS, _GROWTH = 100, 4  # for each lemma, round by round
_JOB_BYTES = 2**28
# Lemmas get as much work as the tree when they take this share off a range. That goes with its square.
_EVEN_NARROWING, _LEAST_SHARE, _MOST_SHARE = 0.045, 0.04, 10
_HOPELESS_DEPTH = 100  # a tree as deep as this is unlikely to end on the present bounds
_WORTH_RESTARTING = 0.85  # the new root bound as a share of the old


class Sharpener:
    def __init__(self, problem: Problem, full: Circuit, slot: int, ledger: Ledger) -> None:
        self.tree: Tree | None = None  # the best so far
        self.is_refuted = False
        self._problem, self._full, self._ledger = problem, full, ledger
        self._slot, self._lock = slot, threading.Lock()  # in the journal, after all that is known of `full`
        self._level: Circuit | None = None
        self._lemmas_have_begun, self._lemmas_tried, self._narrowed = False, 0.0, 0.0

    @property
    def is_due(self) -> bool:
        """Whether its jobs go before the tree's. Lemmas get time in proportion to how much they narrow."""
        if not (self.tree and self._lemmas_have_begun):
            return True
        narrowing = self._narrowed / self._lemmas_tried if self._lemmas_tried else _EVEN_NARROWING / 2
        share = min(max((narrowing / _EVEN_NARROWING) ** 2, _LEAST_SHARE), _MOST_SHARE)
        share *= 1 + (self.tree.depth / _HOPELESS_DEPTH) ** 2
        return self._ledger.on_trees > max(self._ledger.on_bounds / share, self.tree.head_start)

    def stages(self, seeds: Seeds) -> Iterator[list[Job]]:
        """Ask for a stage only when all jobs of the one before have ended."""
        if not (seeds.lemmas or seeds.groups):
            yield [self._plant]
        if levels_to_sharpen(self._full):
            yield [self._refine]
        if seeds.lemmas:
            yield from self._lemma_stages(0, seeds)
        if levels_to_sharpen(self._full) or not self.tree:
            yield [partial(self._plant, seeds=seeds)]
        self._lemmas_have_begun, subproblems = True, _FIRST_SUBPROBLEMS
        while levels_to_sharpen(self._full) and subproblems < self._most_subproblems:
            self._lemmas_tried, self._narrowed = self._lemmas_tried / 4, self._narrowed / 4
            yield from self._lemma_stages(subproblems, None)
            yield [self._plant]
            subproblems *= _GROWTH

    @property
    def _most_subproblems(self) -> int:
        """In one job. Half of them stay as leaves, each with four float32 for a row, in two copies."""
        rows = len(self.tree.circuit.variables) - self.tree.circuit.inputs if self.tree else 1
        return _JOB_BYTES // (16 * rows)

    def _lemma_stages(self, subproblems: int, seeds: Seeds | None) -> Iterator[list[Job]]:
        """That many subproblems for each lemma on average, or else those of the seeds."""
        for level in levels_to_sharpen(self._full):
            yield [partial(self._open_level, level)]
            if self._level is not None and (jobs := self._lemma_jobs(self._level, subproblems, seeds)):
                yield jobs
                yield [self._propagate]

    def _lemma_jobs(self, level: Circuit, subproblems: int, seeds: Seeds | None) -> list[Job]:
        """The most valuable comes last, and is taken first."""
        lemmas = lemmas_of(level, self._full)
        if seeds:
            lemmas = lemmas[[key in seeds.lemmas for key in keys_of(lemmas, level)]]
            shares = [(lemmas[first : first + AT_ONCE], 0) for first in range(0, len(lemmas), AT_ONCE)]
        else:
            shares = [
                (some, min(budget, self._most_subproblems)) for some, budget in in_jobs(lemmas, subproblems)
            ]
        return [partial(self._sharpen, level, some, budget, seeds) for some, budget in reversed(shares)]

    def _open_level(self, level: int, explorer: Explorer) -> None:
        explorer.journal.cursor[0] = self._slot
        self._level = level_circuit(self._full, level, explorer.workspace(self._problem))
        self._slot = int(explorer.journal.cursor[0])

    def _sharpen(
        self, level: Circuit, lemmas: Records, subproblems: int, seeds: Seeds | None, explorer: Explorer
    ) -> None:
        # Booked ahead, so that the other threads do not all start on lemmas meanwhile.
        self._ledger.on_bounds += (booked := cost_of(level, subproblems))
        prover = explorer.memory("lemmas", level, lambda: Prover(level, self._full))
        cuts = prover.prove(lemmas, subproblems, seeds, explorer.workspace(self._problem))
        explorer.credit(cost := cost_of(level, prover.bounded))
        explorer.branches += prover.bounded
        neurons = self._full.variables[level.variables["origin"][lemmas["index"]]]
        lost = lemmas["width"] - np.maximum(neurons["upper"] - neurons["lower"], 0)
        with self._lock:
            self._ledger.on_bounds += cost - booked
            if not seeds:
                self._lemmas_tried += len(lemmas)
                self._narrowed += (lost / lemmas["width"]).sum()
            for cut in cuts:
                explorer.journal.amend(cut, "slot", self._slot)
                self._slot = second_slot(cut)

    def _propagate(self, explorer: Explorer) -> None:
        """Carry the lemmas of one level to the later ones."""
        if self.tree:
            self._ledger.on_bounds += len(self._full.blocks) * pass_cost(self.tree.circuit)
        explorer.journal.cursor[0] = self._slot
        if stays_open(self._full, self._problem.radii, explorer.workspace(self._problem), UNDECIDED_ROWS):
            self._slot = int(explorer.journal.cursor[0])
            self._refine(explorer)
        else:
            self._close(explorer)

    def _refine(self, explorer: Explorer) -> None:
        explorer.journal.cursor[0] = self._slot
        if refine_in_place(self._full, self._problem.radii, explorer.workspace(self._problem)):
            self._slot = int(explorer.journal.cursor[0])
        else:
            self._close(explorer)

    def _close(self, explorer: Explorer) -> None:
        explorer.journal.add(int(explorer.journal.cursor[0]), LEAF)
        self.is_refuted = True

    def _plant(self, explorer: Explorer, seeds: Seeds | None = None) -> None:
        """Start a tree on the present bounds, which replaces the old one if its root is clearly better."""
        explorer.journal.cursor[0] = self._slot
        circuit = cheapest_form(self._full, explorer.workspace(self._problem))
        if circuit is None:
            self._close(explorer)
            return
        tree = Tree(self._problem, self._full, circuit, self._ledger)
        tree.plant(seeds, explorer)
        rival = self.tree if self._lemmas_have_begun else None
        if not tree.stack:
            self.is_refuted = True
        elif not rival or tree.root_bound > _WORTH_RESTARTING * rival.root_bound:
            # The balance starts afresh, or the new tree would pay for what idle threads spent on the old.
            self.tree, self._ledger.on_trees, self._ledger.on_bounds = tree, 0.0, 0.0
