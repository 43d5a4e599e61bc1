"""Proofs that learn. A lemma names phases of some neurons that cannot all hold where a group does.

A literal is +k where neuron k has z > 0, and -k where it has z <= 0. A lemma follows from multipliers, or
from the earlier lemmas by unit propagation.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from preshrunk.checker.bounds import VARIABLE, Records
from preshrunk.checker.rules import combine
from preshrunk.checker.system import System
from preshrunk.problem.lowering import RELU


class Lemmas:
    """Those of one group, in one region and its parts."""

    def __init__(self, system: System, group: int) -> None:
        self._system, self._group = system, group
        self._by_literal: defaultdict[int, list[frozenset[int]]] = defaultdict(list)
        self._known: set[int] | None = set()
        """The literals that hold wherever the group does, or None once it is shown to hold nowhere."""

    @property
    def refute_the_group(self) -> bool:
        return self._known is None

    def learn(self, region: Records, entries: Records) -> bool:
        """Adds the lemma, unless it does not follow. An entry gives a neuron's side, and then its β."""
        sided = entries[entries["first"] != 0]
        if self._known is None or (self._system.rows["kind"][sided["variable"]] != RELU).any():
            return self._known is None
        lemma = frozenset(neuron if side > 0 else -neuron for neuron, side, _ in sided.tolist())
        if self._consequences(lemma) is not None and not self._is_refuted(region, lemma, entries):
            return False
        for literal in lemma:
            self._by_literal[literal].append(lemma)
        if len(left := lemma - self._known) <= 1:
            self._known = self._consequences(-literal for literal in left) if left else None
        return True

    def _consequences(self, assumed: Iterable[int]) -> set[int] | None:
        """All that unit propagation gives, or None if it gives a contradiction."""
        true, pending = set(self._known or ()), list(assumed)
        while pending:
            if -(literal := pending.pop()) in true:
                return None
            if literal not in true:
                true.add(literal)
                for lemma in self._by_literal[literal]:
                    if not (left := lemma - true):
                        return None
                    if len(left) == 1:
                        pending.append(-min(left))
        return true

    def _is_refuted(self, region: Records, lemma: frozenset[int], entries: Records) -> bool:
        part, multipliers = region.view(np.float64).copy().view(VARIABLE), entries.copy()
        on, off = [each for each in lemma if each > 0], [-each for each in lemma if each < 0]
        for least, most in (("least", "most"), ("lower", "upper")):
            part[least][on], part[most][off] = np.maximum(part[least][on], 0), np.minimum(part[most][off], 0)
        is_open, multipliers["first"] = np.ones(self._group + 1, bool), 0
        combine(self._system, part, is_open, self._group, multipliers)
        return not is_open[self._group]
