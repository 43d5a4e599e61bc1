"""Conflict-driven clause learning (CDCL), with clauses that arrive between searches.

A literal is a variable's number, from 1, or its negative. Every clause that is learnt follows from the
earlier ones by unit propagation alone, which is how the checker confirms it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

Clause = list[int]

_GROWTH, _RESCALE = 1.05, 1e100
_CONFLICTS_IN_A_TURN = 100


class ClauseSolver:
    def __init__(self, on_learning: Callable[[Clause], None]) -> None:
        self.is_refuted = False
        self.phases: dict[int, int] = {}
        """For each variable, the literal that it last had, and is given first."""
        self._on_learning = on_learning
        self._watchers: defaultdict[int, list[Clause]] = defaultdict(list)
        self._activity: defaultdict[int, float] = defaultdict(float)
        self._bump = 1.0
        self._true: dict[int, tuple[int, Clause | None]] = {}  # by literal, its level and its reason
        self._trail: list[int] = []
        self._levels: list[int] = []  # where each decision stands in the trail
        self._propagated = 0

    def add(self, clause: Sequence[int]) -> None:
        self._undo(0)
        left = [literal for literal in clause if -literal not in self._true]
        if not left:
            self.is_refuted = True
        elif not any(literal in self._true for literal in left):
            self._attach(left, is_unit=len(left) == 1)

    def solve(self) -> list[int] | None:
        """A literal for each variable that meets all clauses. None if refuted, or if its turn is over."""
        conflicts = 0
        while not self.is_refuted:
            if conflict := self._propagate():
                self._learn_from(conflict)
                if (conflicts := conflicts + 1) > _CONFLICTS_IN_A_TURN:
                    self._undo(0)
                    break
                continue
            free = [each for each in self.phases if each not in self._true and -each not in self._true]
            if not free:
                return list(self._trail)
            # With no conflict in between, the order holds for a run of decisions.
            for variable in sorted(free, key=self._activity.__getitem__, reverse=True):
                if variable not in self._true and -variable not in self._true:
                    self._levels.append(len(self._trail))
                    self._assign(self.phases[variable], None)
                    if conflict := self._propagate():
                        self._learn_from(conflict)
                        conflicts += 1
                        break
        return None

    def _assign(self, literal: int, reason: Clause | None) -> None:
        self._true[literal], self.phases[abs(literal)] = (len(self._levels), reason), literal
        self._trail.append(literal)

    def _attach(self, clause: Clause, is_unit: bool) -> None:
        """It watches its first two literals. If it `is_unit`, all but the first are false."""
        for literal in clause[:2] if len(clause) > 1 else ():
            self._watchers[literal].append(clause)
        if is_unit:
            self._assign(clause[0], clause)

    def _undo(self, level: int) -> None:
        if level < len(self._levels):
            for literal in self._trail[self._levels[level] :]:
                del self._true[literal]
            del self._trail[self._levels[level] :], self._levels[level:]
            self._propagated = len(self._trail)

    def _propagate(self) -> Clause | None:
        """Gives a clause that has become false, if there is one."""
        true = self._true
        while self._propagated < len(self._trail):
            false, self._propagated = -self._trail[self._propagated], self._propagated + 1
            watching, self._watchers[false] = self._watchers[false], []
            for number, clause in enumerate(watching):
                if clause[0] == false:
                    clause[:2] = clause[1], false
                others = () if clause[0] in true else range(2, len(clause))
                if spare := next((place for place in others if -clause[place] not in true), 0):
                    clause[1], clause[spare] = clause[spare], false
                self._watchers[clause[1]].append(clause)
                if not spare and -clause[0] in true:
                    self._watchers[false] += watching[number + 1 :]
                    return clause
                if not spare and clause[0] not in true:
                    self._assign(clause[0], clause)
        return None

    def _learn_from(self, conflict: Clause) -> None:
        """Resolves back to the first unique implication point, and jumps to where that clause is a unit."""
        if not self._levels:
            self.is_refuted = True
            return
        seen, earlier, waiting, reason = set[int](), Clause(), 0, conflict
        trail = reversed(self._trail)
        while True:
            for literal in reason:
                if abs(literal) not in seen and (level := self._true[-literal][0]):
                    seen.add(abs(literal))
                    self._activity[abs(literal)] += self._bump
                    waiting += level == len(self._levels)
                    earlier += [literal] * (level < len(self._levels))
            pivot = next(literal for literal in trail if abs(literal) in seen)
            if not (waiting := waiting - 1):
                break
            reason = self._true[pivot][1] or []
        clause = [-pivot, *sorted(earlier, key=lambda literal: -self._true[-literal][0])]
        self._undo(self._true[-clause[1]][0] if earlier else 0)
        self._on_learning(clause)
        self._attach(clause, is_unit=True)
        self._bump *= _GROWTH
        if self._bump > _RESCALE:
            self._activity.update({variable: each / _RESCALE for variable, each in self._activity.items()})
            self._bump /= _RESCALE
