"""Follow a proof step by step, or confirm a counterexample."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from preshrunk.checker.bounds import VARIABLE, Records
from preshrunk.checker.rules import combine, narrow_bounds
from preshrunk.checker.system import System, SystemBuilder
from preshrunk.checker.trees import Flaw, NumberedStep, TreeWalk
from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import (
    BOUNDS,
    COMBINE,
    ENTRY,
    EVERY_GROUP,
    EXACT,
    FOCUS,
    SLOPES,
    SPLIT_BELOW,
    Proof,
)
from preshrunk.model.level_proofs import BY_LEVELS, SYMBOLS, has_levels
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, Formula, Query, at_inputs
from preshrunk.problem.levels.sizes import unrolled_weights
from preshrunk.problem.lowering import CONDITION, add_network, groups_of
from preshrunk.problem.ties import merge_tied_inputs

if TYPE_CHECKING:
    from preshrunk.checker.lemmas import Lemmas
    from preshrunk.checker.levels.following import LevelCase
    from preshrunk.problem.levels.building import LevelBuilder

_STEPS_AT_ONCE = 4096
_MOST_UNROLLED = 2**21  # weights, for a counterexample


def check_proof(network: Network, query: Query, proof: Proof, progress: Progress = quiet) -> None:
    """Raises a Flaw unless the steps show that no case of the query is met, on the network's logits."""
    network, query, _ = merge_tied_inputs(network, query)
    lowered, steps = _Lowered(network), _steps_of(proof, progress)
    for case in query.cases:
        first = list(islice(steps, 1))
        if first and first[0][1:3] == (SYMBOLS, BY_LEVELS):
            lowered.by_levels(case).follow(steps)
        else:
            _Case(lowered, case).follow(chain(first, steps))
    if next(steps, None):
        raise Flaw("the proof has more cases than the property")


def holds_at(network: Network, unsafe: Formula, corner: tuple[Fraction, ...]) -> bool:
    """Whether the formula is certain to hold at these inputs, over the reals."""
    lowered, unsafe = _Lowered(network), at_inputs(unsafe, corner)
    if unrolled_weights(network) >= _MOST_UNROLLED:
        if lowered.by_levels(Case(Box(corner, corner), unsafe)).is_certainly_unsafe():
            return True
        if unrolled_weights(network) > 4 * _MOST_UNROLLED:
            return False
    case = _Case(lowered, Case(Box(corner, corner), unsafe))
    narrow_bounds(case.system, case.region, case.is_open, np.zeros(0, ENTRY))
    is_condition = case.system.rows["kind"] == CONDITION
    in_doubt = np.bincount(case.system.rows["group"][is_condition], case.region["most"][is_condition] >= 0)
    return not in_doubt.all() or lowered.is_possible(Box(corner, corner), unsafe) is True


def _steps_of(proof: Proof, progress: Progress) -> Iterator[NumberedStep]:
    start = 0
    at_once = 1 if has_levels(proof) else _STEPS_AT_ONCE
    for first in range(0, len(proof.steps), at_once):
        progress("Checking the proof", first / len(proof.steps))
        some = proof.steps[first : first + at_once].tolist()
        for number, (kind, subject, point, count) in enumerate(some, first):
            yield number, kind, subject, point, proof.entries[start : start + count]
            start += count


class _Lowered:
    """The network as rows and as levels. Each is made when it is first needed."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @cached_property
    def rows(self) -> tuple[SystemBuilder, Indices]:
        """With the variables of the outputs."""
        builder = SystemBuilder.of_inputs(self._network.input_size)
        return builder, add_network(builder, self._network)

    @cached_property
    def _levels(self) -> "LevelBuilder":
        from preshrunk.problem.levels.building import LevelBuilder

        return LevelBuilder.of(self._network)

    def by_levels(self, case: Case) -> "LevelCase":
        from preshrunk.checker.levels.following import LevelCase

        return LevelCase(self._levels, case)

    def is_possible(self, box: Box, formula: Formula) -> bool | None:
        from preshrunk.checker.exact import is_possible

        return is_possible(self.rows[0].joined(), self.rows[1], box, formula)


class _Case(TreeWalk[tuple[Records, Records]]):
    def __init__(self, lowered: _Lowered, case: Case) -> None:
        self._lowered, self._box, self._groups = lowered, case.box, groups_of(case.unsafe)
        self.system: System = lowered.rows[0].with_conditions(self._groups, lowered.rows[1])
        self.is_open = np.ones(len(self._groups), bool)
        self._lemmas: dict[int, Lemmas] = {}
        region = self.region = np.zeros(len(self.system.rows), VARIABLE)
        region["least"], region["most"], region["slack"] = -np.inf, np.inf, np.inf
        inputs = region[: len(case.box.lower)]
        inputs["least"], inputs["most"] = case.box.outer
        region["lower"], region["upper"] = region["least"], region["most"]

    @property
    def _is_open(self) -> Records:
        return self.is_open

    def _held_bytes(self, pending: list[tuple[Records, Records]]) -> int:
        return len(pending) * (self.region.nbytes + 256)

    def _resume(self, part: tuple[Records, Records]) -> None:
        self.region, self.is_open = part
        self._lemmas.clear()  # they were about another part

    def _finish(self) -> None:
        pass

    def _check_fit(self, kind: int, subject: int, entries: Records) -> None:
        limit = len(self._groups) if kind in (COMBINE, EXACT, FOCUS) else len(self.region)
        fits = 0 <= subject < limit or (kind == COMBINE and subject == EVERY_GROUP)
        self._require_within(fits, entries, len(self.region))

    def _divide(self, kind: int, subject: int, point: float) -> tuple[Records, Records]:
        region, is_open = self.region.view(np.float64).copy().view(VARIABLE), self.is_open.copy()
        if kind == FOCUS:
            self.is_open[:subject] = self.is_open[subject + 1 :] = is_open[subject] = False
            return region, is_open
        below, above = self.region[subject], region[subject]
        if kind != SPLIT_BELOW:
            below, above = above, below
        below["most"], below["upper"] = min(below["most"], point), min(below["upper"], point)
        above["least"], above["lower"] = max(above["least"], point), max(above["lower"], point)
        for part, groups in ((self.region, self.is_open), (region, is_open)):
            if part[subject]["least"] > part[subject]["most"]:
                groups[:] = False
        return region, is_open

    def _apply(self, number: int, kind: int, subject: int, entries: Records) -> None:
        if kind == BOUNDS:
            narrow_bounds(self.system, self.region, self.is_open, entries)
        elif kind == SLOPES:
            self.region["below"][entries["variable"]] = entries["first"]
            self.region["above"][entries["variable"]] = entries["second"]
        elif kind == COMBINE:
            combine(self.system, self.region, self.is_open, subject, entries)
        elif len(entries):
            from preshrunk.checker.lemmas import Lemmas

            lemmas = self._lemmas.setdefault(subject, Lemmas(self.system, subject))
            if not lemmas.learn(self.region, entries):
                raise Flaw("a lemma does not follow")
            self.is_open[subject] &= not lemmas.refute_the_group
        elif self._lowered.is_possible(self._inputs(), self._groups[subject]) is False:
            self.is_open[subject] = False

    def _inputs(self) -> Box:
        inputs = self.region[: len(self._box.lower)]
        return self._box.within(inputs["least"], inputs["most"])
