"""What `--robust-on` asks for, and how much of it can be proved of each network."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.robustness import robustness
from preshrunk.data.fidelity import Estimate
from preshrunk.data.original import Original
from preshrunk.data.regions import ValidRange
from preshrunk.data.sampling import Sampler
from preshrunk.data.splitting import are_new
from preshrunk.data.variations import image_variations, strides_of, variations
from preshrunk.formats.runnable import Runnable
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import Clock
from preshrunk.model.decision import Decision
from preshrunk.model.progress import Progress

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
    original: RobustShares | None
    """None for a black box, of which nothing can be proved."""
    small: RobustShares

    @property
    def in_words(self) -> str:
        return (
            f"is proved robust at epsilon {self.epsilon:g} around {self.small.proved.value:.0%} of "
            f"{self.samples} held-out inputs"
        )

    @property
    def notes(self) -> Iterator[str]:
        if self.small.unsettled or (self.original and self.original.unsettled):
            yield (
                f"Each input had {self.seconds_each:.2g} s for its proof of robustness. With a longer "
                "--timeout-each, some that are unsettled may be proved."
            )
        if self.original and self.small.proved.value < self.original.proved.value:
            yield "The small network is proved robust around FEWER inputs than the original."


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustnessRequest:
    """The decision should stay the same within `epsilon` of inputs like the `samples`."""

    samples: Samples
    decision: Decision
    epsilon: float
    valid: ValidRange
    seconds_each: float

    def sampler(self, more: Samples | None, training: Floats) -> Sampler:
        """Variations of the training rows and of `more`, through which no held-out row can come back."""
        if more:
            # The same row may have been saved in two precisions.
            is_new = are_new(more.inputs.astype(np.float32), [self.samples.inputs.astype(np.float32)])
            training = np.concatenate([training, more.inputs[is_new]])
        return image_variations(training) if len(strides_of(training)) else variations(training)

    def compare(
        self,
        original: Original,
        small: Runnable,
        held_out: Samples,
        clock: Clock,
        threads: int,
        seed: int,
        progress: Progress,
    ) -> RobustComparison:
        """Measures both networks' robustness. Without labels, both must keep the original's decision."""
        rows = np.random.default_rng([seed, 6]).permutation(len(held_out.inputs))[:_MEASURED_ROWS]
        inputs, given = held_out.inputs[rows], held_out.labels
        labels = self.decision.of(original.logits(inputs)) if given is None else given[rows]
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
            original=shares(original.source, "original") if original.graph else None,
            small=shares(small, "small network"),
        )
