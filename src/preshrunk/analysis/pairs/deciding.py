"""From a property of two runs to a verdict. Any other problem goes to the verifier as it is."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from preshrunk.analysis.pairs.attack import PairAttack
from preshrunk.analysis.pairs.search import RiseSearch
from preshrunk.checker.pair_proofs import PairProblem
from preshrunk.formats.runnable import notes_of
from preshrunk.model.arrays import Floats
from preshrunk.model.cuts import PairProof
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.progress import quiet
from preshrunk.model.verification import NO_GRAPH_REASON, Point, Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.pairs import widened
from preshrunk.verifier.verdicts.deciding import Solver, decide

_NO_RULES = "there is no rule for the slopes of one of the network's layers, and an attack found no violation"
_WITHIN_ROUNDING = "it is violated, or all but violated, by less than rounding could cause"
_UNBOUNDED = "it holds over the reals, but the file's float32 rounding cannot be bounded in this region"
_FIRST_BOXES, _BOXES_FOR_A_BRANCH, _GROWTH = 20_000, 20, 4
_ATTACK_GROWTH = 3  # in boxes, from one attack on the search's suspects to the next
_SECONDS_BETWEEN_REPORTS = 0.2
_BLACK_BOX_ROUNDING = 1e-5  # of an output's size


def decide_any(
    problem: Problem, solve: Solver, deadline: Deadline, seed: int = 0, **settings: Any
) -> Verification:
    """As `decide`, which it leaves all to but comparisons of two runs."""
    if not problem.violations or problem.vacuous:
        return decide(problem, solve, deadline, seed, **settings)
    found = _Deciding(problem, deadline, seed, settings).verdict(solve)
    notes = notes_of(*problem.sources) + tuple(
        note for note in found.notes if note not in notes_of(*problem.sources)
    )
    return replace(found, arithmetic=problem.arithmetic, notes=notes, seconds=deadline.seconds)


class _Violated(Exception):
    def __init__(self, pair: Floats) -> None:
        self.pair = pair


class _Deciding:
    def __init__(self, problem: Problem, deadline: Deadline, seed: int, settings: Mapping[str, Any]) -> None:
        self._problem, self._pairs, self._deadline = problem, PairProblem(problem), deadline
        self._seed, self._settings, self._random = seed, settings, np.random.default_rng(seed)
        self._attacks = [PairAttack(problem, each, self._random) for each in problem.violations or ()]
        self._boxes, self._branches, self._most = 0, 0, settings.get("max_branches") or math.inf
        self._closest: Floats | None = None
        self._proof: PairProof | None = None

    def verdict(self, solve: Solver) -> Verification:
        try:
            for attack in self._attacks:
                if self._deadline.left:
                    self._examine(attack.suspects())
            found = self._proved(solve)
        except _Violated as violated:
            found = Verification(verdict=Verdict.SAT, counterexample=self._point(violated.pair))
        if found.verdict in (Verdict.UNKNOWN, Verdict.TIMED_OUT) and not found.closest:
            nearest = self._attacks[0].nearest if self._closest is None else self._closest
            found = replace(found, closest=None if nearest is None else self._point(nearest))
        return replace(found, branches=self._boxes + self._branches)

    def _proved(self, solve: Solver) -> Verification:
        """Cuts take turns with the verifier on two copies, which can only succeed where there is a margin."""
        if not self._problem.has_graph:
            return Verification(verdict=Verdict.UNKNOWN, reason=NO_GRAPH_REASON)
        has_margin = all(each.rise.least or each.rise.sides for each in self._problem.violations or ())
        turn = _FIRST_BOXES if has_margin else math.inf
        for _ in self._cutting() if self._pairs.has_rules else ():
            if not self._deadline.left or self._boxes + self._branches >= self._most:
                return Verification(verdict=Verdict.TIMED_OUT)
            if self._boxes >= turn:
                found, turn = self._on_two_copies(solve, turn // _BOXES_FOR_A_BRANCH), _GROWTH * turn
                if found.verdict is Verdict.UNSAT:
                    return found
        if self._proof and self._pairs.lacks_slack:
            return Verification(verdict=Verdict.UNKNOWN, reason=_UNBOUNDED)
        if self._proof:
            return Verification(verdict=Verdict.UNSAT, proof=self._proof, slack=self._pairs.reported_slack)
        found = self._on_two_copies(solve, self._most if has_margin else _FIRST_BOXES // _BOXES_FOR_A_BRANCH)
        if found.verdict is Verdict.UNSAT or (has_margin and found.verdict is Verdict.TIMED_OUT):
            return found
        return Verification(
            verdict=Verdict.UNKNOWN, reason=_WITHIN_ROUNDING if self._pairs.has_rules else _NO_RULES
        )

    def _cutting(self) -> Iterator[None]:
        """Yields after each batch. It ends with a proof, or once some violation has no argument left."""
        numbers, cuts = [], []
        for violation, attack in zip(self._pairs.violations, self._attacks, strict=True):
            for number, claims in enumerate(violation.arguments):
                found = []
                for claim in claims:
                    search = RiseSearch(self._pairs.network, claim)
                    yield from self._searching(search, attack)
                    if search.is_stuck:
                        break
                    found.append(search.cuts())
                else:
                    numbers.append(number)
                    cuts += found
                    break
            else:
                return
        self._proof = PairProof(tuple(numbers), tuple(cuts))

    def _searching(self, search: RiseSearch, attack: PairAttack) -> Iterator[None]:
        before, due, reported = self._boxes, _FIRST_BOXES // 100, self._deadline.seconds
        while not (search.is_done or search.is_stuck):
            yield
            search.advance(self._random)
            self._boxes = before + search.boxes
            if search.suspects is not None and (search.is_stuck or search.boxes >= due):
                size = search.suspects.shape[1] // 2
                swapped = np.roll(search.suspects, size, axis=1)  # for a step down
                self._examine(attack.suspects(np.vstack([search.suspects, swapped])))
                due = _ATTACK_GROWTH * search.boxes
            if self._deadline.seconds > reported + _SECONDS_BETWEEN_REPORTS:
                reported = self._deadline.seconds
                self._settings.get("progress", quiet)(
                    f"searching: {self._boxes:,} regions", search.closed_share
                )

    def _on_two_copies(self, solve: Solver, branches: float) -> Verification:
        try:
            _ = self._problem.posed
        except InputError:  # such as a condition on a Softmax that it cannot take
            return Verification(verdict=Verdict.UNKNOWN)
        settings = {**self._settings, "max_branches": None if branches == math.inf else int(branches)}
        found = decide(self._problem, solve, self._deadline, self._seed, **settings)
        self._branches += found.branches
        if not (point := found.counterexample):
            return found
        pair = np.array(point.inputs)
        if found.arithmetic == "real" and not (self._problem.covers_runs and self._pairs.has_rules):
            raise _Violated(pair)
        self._examine(pair[None], is_replayed=True)
        for attack in self._attacks:
            self._examine(attack.suspects(pair[None]))
        return Verification(verdict=Verdict.UNKNOWN)

    def _examine(self, pairs: Floats, is_replayed: bool = False) -> None:
        """Raise _Violated for a counterexample: one that the files show, and that rounding did not cause."""
        for pair in pairs:
            self._closest = pair if self._closest is None else self._closest
            if (is_replayed or self._problem.replay(pair)) and self._counts(pair):
                raise _Violated(pair)

    def _counts(self, pair: Floats) -> bool:
        if self._pairs.has_rules:
            return self._pairs.needs_no_slack or self._pairs.is_beyond_rounding(pair)
        outputs = self._problem.run(pair)
        errors = _BLACK_BOX_ROUNDING * np.abs(outputs).max() + 0 * outputs
        return self._problem.covers_runs and self._problem.violates(
            widened(self._problem.as_read, -errors), pair, outputs
        )

    def _point(self, pair: Floats) -> Point:
        return Point(tuple(pair.tolist()), tuple(self._problem.run(pair).tolist()))
