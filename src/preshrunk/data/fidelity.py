"""How closely a small network follows the original on a sample. Measured, never proved."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from preshrunk.formats.runnable import Runnable, run_on
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.deadline import Deadline
from preshrunk.model.decision import Decision
from preshrunk.model.readable import Readable

_SHORTEST_MEASURING, _FEWEST_ROWS = 0.3, 128  # seconds, and rows
_TAIL, _ROWS_FOR_A_LEAD = 0.005, 10_000
_Z = 1.959964  # the normal quantile of a two-sided 95% interval


@dataclass(frozen=True)
class Estimate:
    """A measured figure and its confidence interval, which is at 95% unless another is asked for."""

    value: float
    low: float
    high: float

    @staticmethod
    def share(hits: np.ndarray) -> "Estimate":
        """The share of true entries."""
        return Estimate.binomial(int(np.count_nonzero(hits)), len(hits))

    @staticmethod
    def binomial(hits: int, count: int, confidence: float = 0.95) -> "Estimate":
        """A share with Clopper and Pearson's interval, which covers at least as often as it says."""
        from scipy.special import betaincinv

        tail = (1 - confidence) / 2
        low = betaincinv(hits, count - hits + 1, tail) if hits else 0
        high = betaincinv(hits + 1, count - hits, 1 - tail) if hits < count else 1
        return Estimate(hits / count, float(low), float(high))

    @staticmethod
    def root_mean(squares: Floats) -> "Estimate":
        """The root of the mean, with the normal interval of that mean."""
        mean, half = float(squares.mean()), _Z * float(squares.std()) / math.sqrt(len(squares))
        return Estimate(math.sqrt(mean), math.sqrt(max(mean - half, 0)), math.sqrt(mean + half))

    def __format__(self, style: str) -> str:
        """`f"{estimate:.1%}"` is `97.5% (97.4% to 97.6%)`."""
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"

    def __str__(self) -> str:
        return format(self, ".4g")


@dataclass(frozen=True)
class Recall:
    """Of the inputs on which the original takes `decision`, those on which the small network does too."""

    decision: int
    name: str
    share: float
    """How often the original takes it."""
    recall: Estimate | None
    """None where the original never took it."""


@dataclass(frozen=True)
class Regret:
    """What disagreements cost by the original's own scores: its best, less that of the other's choice."""

    mean: float
    largest: float
    usual_lead: float
    """For scale: the median lead of the original's first choice over its second."""


@dataclass(frozen=True)
class Exceedance:
    """With 95% confidence, some output differs by more than `size` on at most `share` of such inputs."""

    size: float
    share: float

    @staticmethod
    def of(errors: Floats, size: float | None) -> "Exceedance":
        """With no `size`, it is the sample's own 99.5th percentile, which makes this a tolerance limit
        (Wilks).
        """
        from scipy.special import betaincinv

        count = len(errors)
        beyond = int(count * _TAIL) if size is None else int(np.count_nonzero(errors > size))
        size = float(np.partition(errors, -1 - beyond)[-1 - beyond]) if size is None else size
        return Exceedance(
            size, float(betaincinv(beyond + 1, count - beyond, 0.95)) if beyond < count else 1.0
        )


@dataclass(frozen=True, kw_only=True)
class Fidelity(Readable):
    samples: int
    rms_error: Estimate
    """In the outputs' own units, after any Softmax."""
    relative_error: Estimate | None
    """The same, over the standard deviation of the original's outputs. None where those are constant."""
    relative_errors: tuple[float | None, ...]
    """Each output's RMS error over its own standard deviation, so that a small one is not hidden."""
    largest_error: float
    worst_sample: int = field(repr=False)
    """The number of the sample that has it."""
    exceedance: Exceedance
    agreement: Estimate | None = None
    """None where the outputs are values. With several heads, all must agree."""
    regret: Regret | None = None
    """None where no disagreement was seen."""
    recalls: tuple[Recall, ...] = ()
    accuracy: Estimate | None = None
    """The small network's, where there are labels."""
    original_accuracy: Estimate | None = None

    @property
    def score(self) -> float:
        """A figure for ranking networks that were measured on the same inputs. Higher is closer."""
        return self.agreement.value if self.agreement else -self.rms_error.value

    @property
    def error(self) -> float:
        """The error with no unit: the share of disagreements, or else the error of the values."""
        return 1 - self.agreement.value if self.agreement else self.value_error

    @property
    def worst_error(self) -> float:
        """The largest of `relative_errors`, or 0 if every output is constant."""
        return max((error for error in self.relative_errors if error is not None), default=0.0)

    @property
    def value_error(self) -> float:
        """The RMS of the outputs' relative errors. Each counts the same, whatever its unit."""
        errors = [error for error in self.relative_errors if error is not None]
        return math.hypot(*errors) / math.sqrt(len(errors)) if errors else self.rms_error.value


def measure_fidelity(
    original: Runnable,
    small: Runnable,
    inputs: Floats,
    decision: Decision | None,
    labels: Indices | None = None,
    timeout: float | None = None,
    within: float | None = None,
) -> Fidelity:
    """Run both on `inputs`. The intervals hold if those are independent and were not fitted."""
    rows, wanted, got = run_both(original, small, inputs, timeout)
    found = compare_outputs(wanted, got, decision, None if labels is None else labels[rows], within)
    return replace(found, worst_sample=int(rows[found.worst_sample]))


def run_both(
    first: Runnable, second: Runnable, inputs: Floats, timeout: float | None
) -> tuple[Indices, Floats, Floats]:
    """Rows of the inputs, and each network's outputs there. Short of time, the rows are a random few."""
    if timeout is None:
        return np.arange(len(inputs)), run_on(first, inputs), run_on(second, inputs)
    deadline, order = (
        Deadline(max(timeout, _SHORTEST_MEASURING)),
        np.random.default_rng(0).permutation(len(inputs)),
    )
    parts: list[tuple[Floats, Floats]] = []
    done = 0
    while done < len(inputs) and deadline.left > deadline.seconds / 2:  # each part is half of all before it
        part = inputs[order[done : (done := done + max(done // 2, _FEWEST_ROWS))]]
        parts.append((run_on(first, part), run_on(second, part)))
    wanted, got = (np.vstack(outputs)[order[:done].argsort()] for outputs in zip(*parts, strict=True))
    return np.sort(order[:done]), wanted, got


def compare_outputs(
    wanted: Floats,
    got: Floats,
    decision: Decision | None,
    labels: Indices | None = None,
    within: float | None = None,
) -> Fidelity:
    """Measures fidelity from the original's outputs and the small network's."""
    squares, variances = np.square(got - wanted), (wanted - wanted[0]).var(axis=0)
    by_row, by_output = squares.mean(axis=1), zip(squares.mean(axis=0), variances, strict=True)
    agreement = accuracy = original_accuracy = regret = None
    recalls: tuple[Recall, ...] = ()
    if decision is not None:
        before, after = decision.choices(wanted), decision.choices(got)
        agreement, regret = Estimate.share((before == after).all(axis=1)), _regret(decision, wanted, got)
        recalls = tuple(_recall(decision, choice, before, after) for choice in range(max(wanted.shape[1], 2)))
        if labels is not None and not decision.heads:
            accuracy, original_accuracy = (Estimate.share(own[:, 0] == labels) for own in (after, before))
    return Fidelity(
        samples=len(wanted),
        rms_error=Estimate.root_mean(by_row),
        relative_error=Estimate.root_mean(by_row / variances.mean()) if variances.any() else None,
        relative_errors=tuple(
            math.sqrt(square / variance) if variance else None for square, variance in by_output
        ),
        largest_error=math.sqrt(squares.max()),
        worst_sample=int(squares.max(axis=1).argmax()),
        exceedance=Exceedance.of(np.sqrt(squares.max(axis=1)), within),
        agreement=agreement,
        regret=regret,
        recalls=recalls,
        accuracy=accuracy,
        original_accuracy=original_accuracy,
    )


def _recall(decision: Decision, choice: int, before: Indices, after: Indices) -> Recall:
    taken = before == choice
    recall = Estimate.share(after[taken] == choice) if taken.any() else None
    return Recall(choice, decision.name_of(choice), np.count_nonzero(taken) / len(taken), recall)


def _regret(decision: Decision, wanted: Floats, got: Floats) -> Regret | None:
    losses, leads = [], []
    for theirs, ours in zip(decision.scores(wanted), decision.scores(got), strict=True):
        differs = np.flatnonzero(theirs.argmax(axis=1) != (picked := ours.argmax(axis=1)))
        losses.append(theirs[differs].max(axis=1) - theirs[differs, picked[differs]])
        leads.append(np.ptp(np.sort(theirs[:_ROWS_FOR_A_LEAD], axis=1)[:, -2:], axis=1))
    lost = np.concatenate(losses)
    return Regret(float(lost.mean()), float(lost.max()), float(np.median(leads))) if len(lost) else None
