"""The result of `abstract` and `refine`: a smaller network, with what was measured of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from preshrunk.abstraction import Abstraction, ExactRemoval, Method
from preshrunk.abstraction.exact import StableNeurons
from preshrunk.abstraction.holdout import FOLDS
from preshrunk.abstraction.refinement import Strategy, refine_until
from preshrunk.abstraction.refinement_goals import RefinementTargets
from preshrunk.abstraction.sizing import Sizer
from preshrunk.abstraction.theorem import SampledErrorBound, sampled_error_bound
from preshrunk.analysis.comparison import RegionDistance
from preshrunk.data.fidelity import Fidelity
from preshrunk.model.clock import Clock
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.readable import Readable
from preshrunk.model.verification import Verification


@dataclass(frozen=True, kw_only=True, eq=False)
class Abstracted(Readable):
    """A network with fewer neurons, and how close it is to the original."""

    network: Network = field(repr=False)
    original: Network = field(repr=False)
    method: Method | ExactRemoval
    measurements: Mapping[str, Fidelity]
    """By what they were measured on. No network is measured on inputs that it was fitted to."""
    kept: tuple[tuple[int, ...], ...] | None = None
    """For each layer that can shrink, which of the original's neurons or channels remain."""
    sampled_error_bound: SampledErrorBound | None = None
    """For the methods that leave kept neurons as they are. It covers the sampled inputs only."""
    distance: RegionDistance | None = None
    """Observed and proved over a whole region, for the file if one was written."""
    stable: StableNeurons | None = None
    """After exact removal."""
    distilled: bool | None = None
    """Whether the distillation was kept, if one was asked for."""
    restored: int = 0
    """Hidden neurons that refinement brought back."""
    properties: tuple[tuple[str, Verification], ...] = ()
    failure: str | None = None
    """Why refinement did not reach its goal. No file is then written."""
    path: Path | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    _job: Sizer = field(repr=False)
    _abstraction: Abstraction | None = field(default=None, repr=False)

    @property
    def fidelity(self) -> Fidelity | None:
        """The first measurement: on real inputs if there are any, and else on the domain."""
        return next(iter(self.measurements.values()), None)


def reduced(
    job: Sizer, size: int, goals: RefinementTargets | None, strategy: Strategy, folds: int
) -> Abstracted:
    """The abstraction of that size, with neurons restored until it meets any goals."""
    first = job.abstraction(size)
    if goals is None:
        return described(job, first, folds)
    refined = refine_until(first, goals.counterexamples, strategy)
    return replace(
        described(job, refined, folds),
        restored=refined.network.hidden_neurons - first.network.hidden_neurons,
        properties=tuple(goals.answers),
        failure=goals.failure,
    )


def distilled(result: Abstracted, size: int, clock: Clock, progress: Progress) -> Abstracted:
    """Trained further, if that brings it closer."""
    job = result._job
    tuned = job.distilled(job.of_size(size), clock, progress)
    if tuned is None:
        return replace(result, distilled=False)
    return replace(measured(job, tuned(None), tuned), kept=result.kept, distilled=True)


def described(job: Sizer, abstraction: Abstraction, folds: int = 1) -> Abstracted:
    """Measured, and with the neurons that it keeps."""
    small = abstraction.network
    return replace(
        measured(job, small, job.of_size(small.hidden_neurons), folds),
        kept=tuple(tuple(kept.tolist()) for kept in abstraction.kept),
        sampled_error_bound=sampled_error_bound(abstraction),
        _abstraction=abstraction,
    )


def measured(job: Sizer, small: Network, twins: Callable[[int], Network], folds: int = 1) -> Abstracted:
    """`twins` gives the like of `small` that was fitted without each fold of the inputs."""
    measurements = job.measure(
        lambda fold: small if fold is None else twins(fold), job.holdout.measuring, folds
    )
    return Abstracted(
        network=small, original=job.original, method=job.method, measurements=measurements, _job=job
    )


def notes_on(result: Abstracted, min_agreement: float | None) -> tuple[str, ...]:
    notes, fidelity = [], result.fidelity
    if fidelity is None:
        notes.append(
            f"Nothing was measured. That needs --domain, --test-inputs, or {FOLDS} different --inputs."
        )
    elif fidelity.agreement is None and result.original.output_size > 1:
        notes.append("The outputs were read as values. For agreement and accuracy, give --decision.")
    elif fidelity.agreement and min_agreement is not None and fidelity.agreement.low < min_agreement:
        notes.append(
            f"These {fidelity.samples:,} samples do not establish an agreement of {min_agreement:g}."
        )
    return tuple(notes)
