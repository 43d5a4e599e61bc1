"""Follow a proof step by step, or confirm a counterexample."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from preshrunk.checker.bounds import VARIABLE, Records
from preshrunk.checker.exact import is_possible
from preshrunk.checker.rules import combine, narrow_bounds
from preshrunk.checker.system import System, SystemBuilder
from preshrunk.model.certificate import (
    BOUNDS,
    COMBINE,
    ENTRY,
    EVERY_GROUP,
    EXACT,
    FOCUS,
    LEAF,
    SLOPES,
    SPLIT_BELOW,
    Proof,
)
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box, Case, Formula, Query, at_inputs
from preshrunk.problem.lowering import CONDITION, add_network, groups_of
from preshrunk.problem.ties import merge_tied_inputs

_MOST_PENDING_BYTES = 2**30
_STEPS_AT_ONCE = 4096

_Step = tuple[int, int, int, float, Records]
"""Its number, kind, subject, point and entries."""


class Flaw(Exception):
    """Why a certificate does not stand."""


def check_proof(network: Network, query: Query, proof: Proof, progress: Progress = quiet) -> None:
    """Raises a Flaw unless the steps show that no case of the query is met, on the network's logits."""
    network, query, _ = merge_tied_inputs(network, query)
    lowered, steps = _Lowered(network), _steps_of(proof, progress)
    for case in query.cases:
        _Case(lowered, case).follow(steps)
    if next(steps, None):
        raise Flaw("the proof has more cases than the property")


def holds_at(network: Network, unsafe: Formula, corner: tuple[Fraction, ...]) -> bool:
    """Whether the formula is certain to hold at these inputs, over the reals."""
    lowered, unsafe = _Lowered(network), at_inputs(unsafe, corner)
    case = _Case(lowered, Case(Box(corner, corner), unsafe))
    narrow_bounds(case.system, case.region, case.is_open, np.zeros(0, ENTRY))
    is_condition = case.system.rows["kind"] == CONDITION
    in_doubt = np.bincount(case.system.rows["group"][is_condition], case.region["most"][is_condition] >= 0)
    return not in_doubt.all() or lowered.is_possible(Box(corner, corner), unsafe) is True


def _steps_of(proof: Proof, progress: Progress) -> Iterator[_Step]:
    start = 0
    for first in range(0, len(proof.steps), _STEPS_AT_ONCE):
        progress("Checking the proof", first / len(proof.steps))
        some = proof.steps[first : first + _STEPS_AT_ONCE].tolist()
        for number, (kind, subject, point, count) in enumerate(some, first):
            yield number, kind, subject, point, proof.entries[start : start + count]
            start += count


class _Lowered:
    def __init__(self, network: Network) -> None:
        self.builder = SystemBuilder.of_inputs(network.input_size)
        self.outputs = add_network(self.builder, network)

    def is_possible(self, box: Box, formula: Formula) -> bool | None:
        return is_possible(self.builder.joined(), self.outputs, box, formula)


class _Case:
    """One case, and the part of it that the next step is about: a region, and the groups still open there."""

    def __init__(self, lowered: _Lowered, case: Case) -> None:
        self._lowered, self._box, self._groups = lowered, case.box, groups_of(case.unsafe)
        self.system: System = lowered.builder.with_conditions(self._groups, lowered.outputs)
        self.is_open = np.ones(len(self._groups), bool)
        region = self.region = np.zeros(len(self.system.rows), VARIABLE)
        region["least"], region["most"], region["slack"] = -np.inf, np.inf, np.inf
        inputs = region[: len(case.box.lower)]
        inputs["least"], inputs["most"] = case.box.outer
        region["lower"], region["upper"] = region["least"], region["most"]

    def follow(self, steps: Iterator[_Step]) -> None:
        """Take one tree's steps. The part in hand and the pending ones always cover what is not refuted."""
        pending: list[tuple[Records, Records]] = []
        for number, kind, subject, point, entries in steps:
            try:
                self._check_fit(kind, subject, entries)
                if kind >= FOCUS:
                    pending.append(self._divide(kind, subject, point))
                    if len(pending) * (self.region.nbytes + 256) > _MOST_PENDING_BYTES:
                        raise Flaw("the tree is too deep to follow in 1 GiB")
                elif any(self.is_open.tolist()):
                    self._apply(kind, subject, entries)
            except Flaw as flaw:
                raise Flaw(f"at step {number}, {flaw}") from None
            if kind == LEAF:
                if not pending:
                    return
                self.region, self.is_open = pending.pop()
        raise Flaw("the proof ends before it covers the whole property")

    def _check_fit(self, kind: int, subject: int, entries: Records) -> None:
        """The compiled code trusts every index."""
        limit = len(self._groups) if kind in (COMBINE, EXACT, FOCUS) else len(self.region)
        fits = 0 <= subject < limit or (kind == COMBINE and subject == EVERY_GROUP)
        if not fits or (len(entries) and entries["variable"].max() >= len(self.region)):
            raise Flaw("a neuron or a disjunct is named that these files do not have")

    def _divide(self, kind: int, subject: int, point: float) -> tuple[Records, Records]:
        """Keep the first of two parts, and give the second."""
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

    def _apply(self, kind: int, subject: int, entries: Records) -> None:
        if kind == BOUNDS:
            narrow_bounds(self.system, self.region, self.is_open, entries)
        elif kind == SLOPES:
            self.region["below"][entries["variable"]] = entries["first"]
            self.region["above"][entries["variable"]] = entries["second"]
        elif kind == COMBINE:
            combine(self.system, self.region, self.is_open, subject, entries)
        elif kind == EXACT:
            if self._lowered.is_possible(self._inputs(), self._groups[subject]) is False:
                self.is_open[subject] = False
        else:
            raise Flaw(f"a leaf leaves disjunct {self.is_open.argmax()} of the unsafe case unrefuted")

    def _inputs(self) -> Box:
        inputs = self.region[: len(self._box.lower)]
        return self._box.within(inputs["least"], inputs["most"])
