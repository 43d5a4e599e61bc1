"""Shrinking for robustness around real inputs, and measuring how much of it can be proved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.binding import Runnable, network_of
from preshrunk.analysis.fidelity import Estimate
from preshrunk.analysis.regions import ValidRange
from preshrunk.analysis.robustness import robustness
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.progress import Progress
from preshrunk.shrinking.clock import Clock
from preshrunk.training.imitation import TransferSet
from preshrunk.training.provability import Provability
from preshrunk.training.sampling import Sampler
from preshrunk.training.shifting import image_variations, strides_of, variations

_MEASURED_ROWS = 100
_SHORTEST_TURN = 0.02  # seconds


@dataclass(frozen=True, kw_only=True)
class RobustShares:
    """How one network fared around the held-out inputs. A misclassified input counts as broken."""

    accuracy: Estimate | None
    """None where the inputs have no labels."""
    proved: Estimate
    broken: float
    unsettled: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class RobustComparison:
    """Both networks on the same inputs, with the same time for each. Measured, and no bound on others."""

    epsilon: float
    valid_range: str
    samples: int
    seconds_each: float
    original: RobustShares
    small: RobustShares

    @property
    def in_words(self) -> str:
        return (
            f"is proved robust at epsilon {self.epsilon:g} around {self.small.proved.value:.0%} of "
            f"{self.samples} held-out inputs"
        )

    @property
    def notes(self) -> Iterator[str]:
        if self.original.unsettled or self.small.unsettled:
            yield (
                f"Each input had {self.seconds_each:.2g} s for its proof of robustness. With a longer "
                "--timeout-each, some that are unsettled may be proved."
            )
        if self.small.proved.value < self.original.proved.value:
            yield "The small network is proved robust around FEWER inputs than the original."


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustGoal:
    """The decision should stay the same within `epsilon` of inputs like the `samples`."""

    original: Runnable
    samples: Samples
    more: Samples | None
    """Further inputs, for training alone."""
    decision: Decision
    epsilon: float
    valid: ValidRange
    seconds_each: float

    def sampler(self, training: Floats) -> Sampler:
        """From the samples that are set aside for training. Those held out cannot come back with `more`."""
        if self.more:
            known = {row.tobytes() for row in _comparable(self.samples.inputs)}
            new = [row.tobytes() not in known for row in _comparable(self.more.inputs)]
            training = np.concatenate([training, self.more.inputs[new]])
        return image_variations(training) if len(strides_of(training)) else variations(training)

    def objective(self, transfer: TransferSet, steps: int) -> Provability:
        return Provability(transfer, self.decision, self.epsilon, (self.valid.lower, self.valid.upper), steps)

    def compare(
        self, small: Runnable, held_out: Samples, clock: Clock, threads: int, seed: int, progress: Progress
    ) -> RobustComparison:
        """Without labels, it is the original's decision that both networks must keep."""
        rows = np.random.default_rng([seed, 6]).permutation(len(held_out.inputs))[:_MEASURED_ROWS]
        inputs, given = held_out.inputs[rows], held_out.labels
        labels = self.decision.of(network_of(self.original).logits(inputs)) if given is None else given[rows]
        turn = min(self.seconds_each, max(clock.left / (2 * len(rows)), _SHORTEST_TURN))

        def shares(source: Runnable, name: str) -> RobustShares:
            found = robustness(
                source,
                Samples(inputs, labels),
                self.epsilon,
                decision=self.decision,
                valid_range=self.valid,
                timeout_each=turn,
                threads=threads,
                seed=seed,
                progress=lambda _, done: progress(f"Measuring the robustness of the {name}", done),
            )
            outcomes = [
                (r.predicted == r.label, r.proved is not None, r.broken is not None) for r in found.radii
            ]
            right, proved, broken = np.transpose(outcomes)
            return RobustShares(
                accuracy=None if given is None else Estimate.share(right),
                proved=Estimate.share(proved),
                broken=found.broken_share,
                unsettled=float((~proved & ~broken).mean()),
                seconds=found.seconds,
            )

        return RobustComparison(
            epsilon=self.epsilon,
            valid_range=str(self.valid),
            samples=len(rows),
            seconds_each=turn,
            original=shares(self.original, "original"),
            small=shares(small, "small network"),
        )


def _comparable(inputs: Floats) -> np.ndarray:
    """The same row may have been saved in two precisions, or with a negative zero."""
    return inputs.astype(np.float32) + 0
