"""A property of two runs as the checker takes it: its claims, its slack, and whether some cuts prove it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.checker.integer_signs import slack_by_signs
from preshrunk.checker.pair_regions import take_last
from preshrunk.checker.rises import RiseChecker
from preshrunk.checker.zonotopes import Zonotopes
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import model_of, network_of
from preshrunk.model.arithmetic import (
    LOG_SOFTMAX_ERROR,
    SMALLEST_NORMAL,
    SOFTMAX_RELATIVE_ERROR,
    relative_error,
)
from preshrunk.model.arrays import Floats
from preshrunk.model.cuts import UNCUT, PairProof
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Saturation
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Query
from preshrunk.problem.binding import Problem
from preshrunk.problem.pair_outputs import without_softmax
from preshrunk.problem.pairs import Rise, Violation, violations_of, widened
from preshrunk.problem.slopes import has_slopes

_SLACK_BOXES, _SLACK_WORK = 256, 2**24


@dataclass(frozen=True, eq=False)
class PairProblem:
    """The claims hold exactly over the reals. The file keeps them to within `slack`."""

    problem: Problem

    @property
    def network(self) -> Network:
        return self._without_softmax(self.problem.as_read)[0]

    @cached_property
    def has_rules(self) -> bool:
        """Whether the checker can bound this network's slopes."""
        if not (self.problem.has_graph and self.problem.violations):
            return False
        is_whole = len(self.violations) == len(self.problem.violations)
        return is_whole and all(has_slopes(layer.activation) for layer in self.network.layers)

    @cached_property
    def violations(self) -> tuple[Violation, ...]:
        """On the outputs of `network`."""
        return violations_of(self._without_softmax(self._with_room or self.problem.as_read)[1]) or ()

    @property
    def needs_no_slack(self) -> bool:
        """Whether the claims cover every float32 run as they are."""
        return self._with_room is not None

    @cached_property
    def slack(self) -> float | None:
        """By how much rounding can break a claim, in the outputs' units.

        None if there is no file, or no need.
        """
        if not self.problem.files or self.needs_no_slack:
            return None
        return max((self._slack_of(each.rise) for each in self.problem.violations or ()), default=0.0)

    def _slack_of(self, claim: Rise) -> float:
        apart = 2 * sum(abs(float(c)) * self._errors[j] for j, c in claim.sum.outputs)
        integers = self.problem.files[0].integers
        return min(apart, slack_by_signs(integers, claim)) if integers else apart

    @property
    def lacks_slack(self) -> bool:
        """Whether the verdict needs a bound on rounding, and there is none."""
        rounds = any(isinstance(layer.activation, Saturation) for layer in self.network.layers)
        return (self.problem.covers_runs or rounds) and self.slack == np.inf

    @property
    def reported_slack(self) -> float | None:
        """A proof over the reals alone stands without one."""
        return None if self.slack == np.inf else self.slack

    def is_beyond_rounding(self, pair: Floats) -> bool:
        """Whether the files' outputs here violate the property by more than rounding could have caused."""
        runs = pair.reshape(2, -1)
        errors = self._errors_on(runs, runs).ravel()
        if not np.isfinite(errors).all():
            return False
        return self.problem.violates(widened(self.problem.as_read, -errors), pair, self.problem.run(pair))

    def flaw_in(self, proof: PairProof, progress: Progress = quiet) -> str | None:
        if not self.has_rules or len(proof.arguments) != len(self.violations):
            return "the proof is about another property of two runs"
        arguments = [
            each.arguments[n : n + 1] for each, n in zip(self.violations, proof.arguments, strict=True)
        ]
        claims = [claim for argument in arguments for each in argument for claim in each]
        if not all(arguments) or len(claims) != len(proof.cuts):
            return "the proof is about another property of two runs"
        for number, (claim, cuts) in enumerate(zip(claims, proof.cuts, strict=True)):
            report = partial(progress, "Checking the proof", number / len(claims))
            if flaw := _flaw_in_cuts(RiseChecker(self.network, claim), cuts, report):
                return f"in claim {number}, {flaw}"
        return "float32 may overflow in this region" if self.lacks_slack else None

    @cached_property
    def _with_room(self) -> Query | None:
        """In float32, the query with rounding paid for, if each of its conditions has the margin for that."""
        if self.problem.arithmetic != "float32" or not np.isfinite(self._errors).all():
            return None
        roomy = widened(self.problem.as_read, np.tile(self._errors, 2))
        return roomy if all(each.rise.least < 0 for each in violations_of(roomy) or ()) else None

    def _without_softmax(self, query: Query) -> tuple[Network, Query]:
        return without_softmax(network_of(self.problem.sources[0]), query)

    @cached_property
    def _errors(self) -> Floats:
        """For each output, how far the file can be from the reals anywhere. Smaller boxes give less."""
        ends = np.reshape([case.box.outer for case in self.problem.as_read.cases], (-1, self._inputs))
        lower, upper = ends.min(axis=0)[None], ends.max(axis=0)[None]
        most = _SLACK_WORK // (self._inputs * max(network_of(self.problem.sources[0]).multiply_adds, 1))
        for axis in np.resize(np.flatnonzero(lower < upper), min(_SLACK_BOXES, most or 1).bit_length() - 1):
            middles, count = lower[:, axis] / 2 + upper[:, axis] / 2, len(lower)
            lower, upper = np.tile(lower, (2, 1)), np.tile(upper, (2, 1))
            upper[:count, axis] = lower[count:, axis] = middles
        return self._errors_on(lower, upper).max(axis=0)

    @property
    def _inputs(self) -> int:
        return self.problem.stated.input_size // 2

    def _errors_on(self, lower: Floats, upper: Floats) -> Floats:
        source = self.problem.sources[0]
        network, unbounded = network_of(source), np.full((len(lower), model_of(source).output_size), np.inf)
        if isinstance(source, NetworkFile):
            try:
                network = source.in_float32.network
            except InputError:
                return unbounded
            if source.in_float32.may_overflow(np.maximum(-lower, upper).max(axis=0)):
                return unbounded
        if not all(has_slopes(layer.activation) for layer in network.layers):
            return unbounded
        with np.errstate(all="ignore"):
            zonotopes = Zonotopes(network, np.flatnonzero((lower < upper).any(axis=0)))
            errors, logits = zonotopes.spreads(lower, upper)
        for group in map(list, network.softmax):
            # A Softmax moves by at most half of what its logits do, and its logarithm by twice.
            moved, own = (
                errors[:, group].max(axis=1, keepdims=True),
                SOFTMAX_RELATIVE_ERROR + relative_error(len(group)),
            )
            reach = 2 * logits[:, group].max(axis=1, keepdims=True) + len(group)
            errors[:, group] = (
                2 * moved + own + LOG_SOFTMAX_ERROR * reach if network.log_softmax else moved / 2 + own
            )
        return errors + SMALLEST_NORMAL


def _flaw_in_cuts(checker: RiseChecker, cuts: NDArray[Any], report: Callable[[], None]) -> str | None:
    """The boxes in hand always cover what is not yet shown."""
    region, step, left = checker.region, checker.boxes_at_once, len(cuts)
    pending = [(np.zeros(1, np.int64), region.lower[None], region.upper[None])]
    while pending:
        numbers, lower, upper = take_last(pending, step)
        left -= len(numbers)
        if left < 0 or numbers.max() >= len(cuts):
            return "the cuts are no tree"
        records = cuts[numbers]
        is_cut = records["input"] != UNCUT
        if not (is_cut.all() or checker.examine(lower[~is_cut], upper[~is_cut]).holds.all()):
            return "an uncut box is not shown to meet it"
        (axes, points), lower, upper = (
            (records[field][is_cut] for field in ("input", "point")),
            lower[is_cut],
            upper[is_cut],
        )
        if not region.can_cut(lower, upper, axes, points):
            return "a cut lies outside its box"
        if len(axes):
            parts = (records["first_part"][is_cut].astype(np.int64)[:, None] + np.arange(2)).ravel()
            pending.append((parts, *region.halves(lower, upper, axes, points)))
        report()
    return None
