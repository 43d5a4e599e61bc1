"""The decisions of `abstract` that rest on measuring: the size, and whether distilling helps."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from preshrunk.abstraction import Abstraction, Abstractor, ExactRemoval, Method
from preshrunk.abstraction.holdout import FOLDS, HeldOutGroups, Holdout
from preshrunk.data.costs import affordable_steps
from preshrunk.data.fidelity import Fidelity, compare_outputs, run_both
from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler, evenly
from preshrunk.data.variations import image_variations, shifted, strides_of, variations
from preshrunk.formats.networks import as_file
from preshrunk.formats.runnable import Runnable, network_of
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import SECONDS_TO_COMPILE, Clock
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.image import Image
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress

Networks = Callable[[int | None], Network]
"""The result for None, and for a fold the twin that was fitted without it."""

_DISTILLING_STEPS = 20_000
_SLOWER = 8  # a rate that suits most networks can silence a layer of very few neurons for good


@dataclass(frozen=True, eq=False)
class Sizer:
    source: Runnable
    name: str
    """Of the file that will be written, whose format decides what is measured."""
    method: Method | ExactRemoval
    holdout: Holdout
    decision: Decision | None
    seed: int
    clock: Clock
    _abstractors: dict[int | None, Abstractor] = field(default_factory=dict)
    _latest: dict[int | None, tuple[int, Abstraction]] = field(default_factory=dict)

    @property
    def original(self) -> Network:
        return network_of(self.source)

    def abstractor(self, fold: int | None = None) -> Abstractor:
        assert not isinstance(self.method, ExactRemoval)
        if fold not in self._abstractors:
            self._abstractors[fold] = Abstractor(
                self.original,
                self.holdout.fitted(fold),
                method=self.method,
                decision=self.decision,
                seed=self.seed,
            )
        return self._abstractors[fold]

    def abstraction(self, neurons: int, fold: int | None = None) -> Abstraction:
        if fold not in self._latest or self._latest[fold][0] != neurons:
            self._latest[fold] = neurons, self.abstractor(fold).within(neurons)
        return self._latest[fold][1]

    def of_size(self, neurons: int) -> Networks:
        return cache(lambda fold: self.abstraction(neurons, fold).network)

    def measure(self, networks: Networks, trials: HeldOutGroups, folds: int = 1) -> dict[str, Fidelity]:
        measured = {}
        for name, group in trials.items():
            parts = [trial.samples for trial in group[:folds]]
            files = (as_file(networks(trial.fold), self.name) for trial in group[:folds])
            each = self.clock.timeout and self.clock.left / (len(parts) * len(trials))
            runs = [
                run_both(self.source, file, part.inputs, each)
                for file, part in zip(files, parts, strict=True)
            ]
            rows, wanted, got = zip(*runs, strict=True)
            labels = [
                part.labels[own] for part, own in zip(parts, rows, strict=True) if part.labels is not None
            ]
            found = compare_outputs(
                np.concatenate(wanted),
                np.concatenate(got),
                self.decision,
                np.concatenate(labels) if labels else None,
            )
            measured[name] = replace(found, worst_sample=int(np.concatenate(rows)[found.worst_sample]))
        return measured

    def smallest_size(self, agreement: float, progress: Progress) -> int:
        """The fewest neurons whose whole confidence interval reaches `agreement`, or that never disagree."""
        if self.decision is None:
            raise InputError("--min-agreement needs decisions to agree on. Give --decision argmax or argmin.")
        trials = self._choosing("--min-agreement")
        too_few, enough = self.abstractor().subject.fewest_neurons - 1, self.original.hidden_neurons
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            progress(f"Trying {middle} neurons", None)
            shares = [found.agreement for found in self.measure(self.of_size(middle), trials, FOLDS).values()]
            if all(share and (share.low >= agreement or share.value == 1) for share in shares):
                enough = middle
            else:
                too_few = middle
        return enough

    def distilled(self, networks: Networks, clock: Clock, progress: Progress) -> Networks | None:
        """The networks after a short distillation, or None unless held-out inputs say that it helps."""
        trials = self._choosing("--distill")
        trainings = len({None, *(group[0].fold for group in trials.values())})
        from preshrunk.training.students import tuning_rate

        before = self.measure(networks, trials).values()
        error = max(each.value_error for each in before)
        for rate in dict.fromkeys([tuning_rate(error), max(tuning_rate(error) / _SLOWER, tuning_rate(0))]):
            if clock.is_up(trainings * SECONDS_TO_COMPILE):
                break
            # The result gets the same time as its twin, or the twin would say little about it.
            each = partial(Clock, clock.left / trainings, clock)
            tuned = cache(partial(self._tuned, networks, rate, each, progress))
            if _merit(self.measure(tuned, trials).values()) > _merit(before):
                return tuned
        return None

    def _tuned(
        self,
        networks: Networks,
        rate: float,
        timer: Callable[[], Clock],
        progress: Progress,
        fold: int | None,
    ) -> Network:
        from preshrunk.training.students import fine_tune

        hurry, small, sampler = timer().pace(), networks(fold), self.holdout.sampler(fold, self._vary)
        steps = affordable_steps(small, _DISTILLING_STEPS)
        return fine_tune(
            small,
            Original(self.source),
            sampler,
            self.decision,
            steps,
            self.seed,
            rate=rate,
            hurry=hurry,
            progress=progress,
        )

    def _vary(self, rows: Floats) -> Sampler:
        if Image.of(self.original):
            return image_variations(rows)
        return evenly([variations(rows), shifted(rows)]) if len(strides_of(rows)) else variations(rows)

    def _choosing(self, option: str) -> HeldOutGroups:
        if not self.holdout.choosing:
            raise InputError(
                f"{option} needs inputs to hold out. Give --domain, or --inputs with {FOLDS} or more "
                "different rows."
            )
        return self.holdout.choosing


def _merit(found: Collection[Fidelity]) -> tuple[float, float]:
    return sum(each.score for each in found), -sum(each.rms_error.value for each in found)
