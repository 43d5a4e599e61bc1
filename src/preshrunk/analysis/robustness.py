"""How far an input can move, in the L∞, L2 or L1 norm, before the decision changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from preshrunk.analysis.norm_balls import distance, settle_ball
from preshrunk.data.regions import ValidRange
from preshrunk.formats.runnable import Runnable, network_of, notes_of, run_on
from preshrunk.formats.samples import Samples
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.decision import ARGMAX, Decision
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.properties import always_decides
from preshrunk.model.readable import Readable
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.binding import Problem, bind
from preshrunk.verifier.allowance import Allowance
from preshrunk.verifier.verdicts.rounding_search import RoundingSearch

_TOLERANCE = 0.01
"""The gap between a proved and a broken radius, as a share of the broken one."""

_SHORTEST_TURN = 0.25  # seconds; with less, no input would be settled
_FIRST_BRANCHES = 64
_FIRST_RADIUS, _SMALLEST_RADIUS, _LARGEST_RADIUS = 1e-2, 1e-9, 1e6  # in multiples of the inputs' size


@dataclass(frozen=True, kw_only=True)
class Radius:
    """What is known around one input."""

    label: int
    """The decision that must stay: the input's label if it has one, and else the network's own."""
    predicted: int
    proved: float | None
    """Within this distance `label` always wins outright. None where nothing is proved."""
    broken: float | None
    """The distance of the counterexample, if one was found."""
    counterexample: tuple[float, ...] | None = field(repr=False)
    seconds: float
    by_rounding: bool = False
    """Whether the counterexample needs the file's rounding, and is none over the reals."""


@dataclass(frozen=True, kw_only=True)
class Robustness(Readable):
    radii: tuple[Radius, ...]
    epsilon: float | None
    valid_range: ValidRange
    decision: Decision
    accuracy: float | None
    """None where the inputs have no labels."""
    notes: tuple[str, ...]
    arithmetic: Arithmetic = "real"
    norm: float = math.inf

    @property
    def proved_share(self) -> float:
        """With an epsilon, the share of the inputs that are proved robust at it."""
        return float(np.mean([radius.proved is not None for radius in self.radii]))

    @property
    def broken_share(self) -> float:
        """Likewise, those with a counterexample. A misclassified input is its own."""
        return float(np.mean([radius.broken is not None for radius in self.radii]))

    @property
    def seconds(self) -> float:
        return sum(radius.seconds for radius in self.radii)


def robustness(
    source: Runnable,
    samples: Samples,
    epsilon: float | None,
    *,
    norm: float = math.inf,
    decision: Decision = ARGMAX,
    valid_range: ValidRange | None = None,
    arithmetic: Arithmetic | None = None,
    timeout_each: float | None = None,
    max_branches_each: int | None = None,
    timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> Robustness:
    """Settle each input at `epsilon`, or with None search for its largest radius.

    `timeout` is for all inputs together, and is shared evenly among those that are left.
    """
    deadline, inputs = Deadline(timeout), samples.inputs
    valid = (valid_range or ValidRange.of(inputs)).require(inputs)
    predicted = decision.of(run_on(source, inputs))
    labels = predicted if samples.labels is None else samples.labels
    radii, classifier = [], _Classifier(source, decision, valid, arithmetic, seed, norm)
    for index, (point, label, own) in enumerate(
        zip(inputs, labels.tolist(), predicted.tolist(), strict=True)
    ):
        if not (left := deadline.left):
            break
        progress(f"input {index + 1:,} of {len(inputs):,}", index / len(inputs))
        turn = min(timeout_each or math.inf, left, max(left / (len(inputs) - index), _SHORTEST_TURN))
        allowance = Allowance(turn, max_branches_each, threads, seed)
        radii.append(_Around(classifier, point, label, allowance).settle(own, epsilon))
    unsettled = cache(partial(Radius, proved=None, broken=None, counterexample=None, seconds=0.0))
    rest = zip(labels[len(radii) :].tolist(), predicted[len(radii) :].tolist(), strict=True)
    radii += [unsettled(label=label, predicted=own) for label, own in rest]
    rounded = sum(radius.by_rounding for radius in radii)
    note = (
        f"Rounding is the cause of {rounded:,} counterexample(s), which the file gives only when it is run."
    )
    accuracy = None if samples.labels is None else float((predicted == labels).mean())
    return Robustness(
        radii=tuple(radii),
        epsilon=epsilon,
        valid_range=valid,
        decision=decision,
        accuracy=accuracy,
        notes=notes_of(source) + (note,) * bool(rounded),
        arithmetic=arithmetic or "real",
        norm=norm,
    )


class _Classifier:
    """Asks whether a label always wins within a distance of a point."""

    def __init__(
        self,
        source: Runnable,
        decision: Decision,
        valid: ValidRange,
        arithmetic: Arithmetic | None,
        seed: int,
        norm: float,
    ) -> None:
        from preshrunk.verifier.one_pass import OnePass

        self._source, self._decision, self.valid, self.norm = source, decision, valid, norm
        self._network = network_of(source)
        self._one_pass = OnePass(self._network)
        self._arithmetic, self._random = arithmetic, np.random.default_rng(seed)
        self._by_label: dict[int, Problem] = {}

    def ask(
        self, point: Floats, label: int, epsilon: float, allowance: Allowance, branches: float
    ) -> Verification:
        if epsilon and self.norm < math.inf:
            in_box = self._problem(point, label, epsilon)
            return settle_ball(in_box, point, epsilon, int(self.norm), allowance, branches)
        if label not in self._by_label:
            self._by_label[label] = self._problem(point, label, epsilon)
        if self._is_plainly_robust(self._by_label[label], point, epsilon, allowance):
            return Verification(verdict=Verdict.UNSAT)
        return allowance.decide(self._problem(point, label, epsilon), branches)

    def _is_plainly_robust(self, like: Problem, point: Floats, epsilon: float, deadline: Deadline) -> bool:
        """Whether one pass of bounds and a few runs show robustness. `like` is about the same label."""
        lower, upper = self.valid.outer(point, epsilon)
        if like.arithmetic != "real":
            return False
        if not (self._one_pass.margins(like.query.cases[0].unsafe, lower, upper, deadline) > 0).all():
            return False
        search = RoundingSearch(like, like.stated.cases[0].unsafe, lower, upper)
        return not (like.covers_runs and like.files and len(search.suspects(None, self._random, deadline)))

    def _problem(self, point: Floats, label: int, epsilon: float) -> Problem:
        box, outputs = self.valid.around(point, epsilon), self._network.output_size
        query = always_decides(box, label, outputs=outputs, decision=self._decision)
        return bind(query, self._source, arithmetic=self._arithmetic)


@dataclass(eq=False)
class _Around:
    classifier: _Classifier
    point: Floats
    label: int
    allowance: Allowance
    proved: float | None = None
    broken: float | None = None
    counterexample: tuple[float, ...] | None = None
    by_rounding: bool = False

    def settle(self, predicted: int, epsilon: float | None) -> Radius:
        if predicted != self.label:
            self._ask(0.0)
        if self.broken is None and epsilon is None:
            self._search()
        elif self.broken is None and epsilon is not None:
            self._ask(epsilon)
        return Radius(
            label=self.label,
            predicted=predicted,
            proved=self.proved,
            broken=self.broken,
            counterexample=self.counterexample,
            seconds=self.allowance.seconds,
            by_rounding=self.by_rounding,
        )

    def _ask(self, epsilon: float, branches: float = math.inf) -> Verdict:
        if self.allowance.is_spent:
            return Verdict.TIMED_OUT
        found = self.classifier.ask(self.point, self.label, epsilon, self.allowance, branches)
        if found.verdict is Verdict.UNSAT:
            self.proved = epsilon
        elif found.counterexample:
            self.counterexample, self.by_rounding = found.counterexample.inputs, bool(found.runtime_violation)
            self.broken = min(
                epsilon, distance(np.array(self.counterexample), self.point, self.classifier.norm)
            )
            if self.proved is not None and self.proved >= self.broken:  # over the reals only
                self.proved = None
        return found.verdict

    def _search(self) -> None:
        """Close in from both sides on the radii that a budget leaves open. Then raise the budget."""
        size = float(np.abs(self.point).max()) or 1.0
        valid = self.classifier.valid
        everything = float(
            np.linalg.norm(
                np.maximum(self.point - valid.lower, valid.upper - self.point), self.classifier.norm
            )
        )
        largest, branches = min(everything * (1 + 1e-12), _LARGEST_RADIUS * size), _FIRST_BRANCHES
        while True:
            open_radii: dict[float, Verdict] = {}
            while not self.allowance.is_spent and (
                epsilon := next(self._worth_asking(list(open_radii), size, largest), None)
            ):
                if (verdict := self._ask(epsilon, branches)) in (Verdict.TIMED_OUT, Verdict.UNKNOWN):
                    open_radii[epsilon] = verdict
            if self.allowance.is_spent or Verdict.TIMED_OUT not in open_radii.values():
                break
            branches *= 4
        if self.proved is None and self.broken != 0:
            self._ask(0.0)

    def _worth_asking(self, open_radii: list[float], size: float, largest: float) -> Iterator[float]:
        low, high = self.proved or 0.0, math.inf if self.broken is None else self.broken
        inside = sorted(radius for radius in open_radii if low < radius < high)
        stretches = [(low, inside[0]), (inside[-1], high)] if inside else [(low, high)]
        # Beside a wide open stretch, a fine search would be wasted.
        least = max(0.25 * (1 - inside[0] / inside[-1]), 5 * _TOLERANCE) if inside else _TOLERANCE
        for start, end in sorted(stretches, key=lambda pair: pair[0] / pair[1] if pair[1] else 1):
            if end == math.inf:
                if start < largest:
                    yield min(_rounded(4 * start or _FIRST_RADIUS * size), largest)
            elif end - start > max(least * end, _SMALLEST_RADIUS * size):
                yield _rounded(math.sqrt(start * end) or end / 4)


def _rounded(radius: float) -> float:
    """To seven digits, so that what is printed is what was proved."""
    return float(f"{radius:.7g}")
