"""Which inputs are fitted, and which are kept back to choose and to measure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.abstraction.plan import inputs_used
from preshrunk.data.sampling import Sampler, evenly, uniform
from preshrunk.data.splitting import are_new, shuffled_ranks
from preshrunk.formats.samples import FRESH, HELD_OUT, Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Box

FOLDS = 5

_TWINS = "held-out rows, with a twin fitted without them"
_FRESH_PER_FITTED = 4  # samples of the domain
_MOST_NEURONS_FOR_TWINS = 4000


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Samples for a twin fitted without that `fold`. With no fold they are new to the result itself."""

    samples: Samples
    fold: int | None = None


HeldOutGroups = dict[str, list[HeldOutRows]]
"""By what they are, in words. Those under one name are pooled."""


class Holdout:
    """A small file of inputs is fitted whole, as every row helps, so twins must be measured in its place."""

    def __init__(
        self,
        network: Network,
        domain: Sequence[Box],
        given: Samples | None,
        *,
        test: Samples | None = None,
        refined_on: Samples | None = None,
        is_fitted: bool = True,
        seed: int = 0,
    ) -> None:
        random, most = np.random.default_rng([seed, 1]), inputs_used(network)
        self._domain = [uniform(domain)] if domain else []
        self._rows = given.inputs if given else np.empty((0, network.input_size))
        self._folds = shuffled_ranks(self._rows, random) % FOLDS
        self.choosing: HeldOutGroups = {}
        if given and not is_fitted:
            self.choosing["rows of the inputs"] = [HeldOutRows(given)]
        elif given and len(np.unique(self._folds)) == FOLDS:
            twins_cost_much = test is None and network.hidden_neurons > _MOST_NEURONS_FOR_TWINS
            can_spare_rows = twins_cost_much or np.count_nonzero(self._folds) >= most
            self.choosing = (
                self._spare_a_fold(given) if can_spare_rows and not refined_on else self._twins(given)
            )
        self.measuring = dict(self.choosing)
        if test:
            seen = [samples.inputs for samples in (given if is_fitted else None, refined_on) if samples]
            self.measuring = {"test inputs": [HeldOutRows(_unseen(test, seen))]}
        self._drawn = []
        for draw in self._domain:
            self._drawn.append(draw(random, max(len(self._rows), most // 2) if given else most))
            for trials in (self.choosing, self.measuring):
                fresh = Samples(draw(random, _FRESH_PER_FITTED * most))
                trials[FRESH] = [HeldOutRows(fresh)]

    def fitted(self, fold: int | None) -> Floats:
        return np.concatenate([self._real(fold), *self._drawn])

    def sampler(self, fold: int | None, vary: Callable[[Floats], Sampler]) -> Sampler:
        """A sampler for training: variations of the fitted rows, and the domain."""
        return evenly([vary(self._real(fold)), *self._domain] if len(self._rows) else self._domain)

    def _spare_a_fold(self, given: Samples) -> HeldOutGroups:
        rest = self._folds != 0
        self._rows, self._folds = self._rows[rest], self._folds[rest]
        return {HELD_OUT: [HeldOutRows(given.part(~rest))]}

    def _twins(self, given: Samples) -> HeldOutGroups:
        return {_TWINS: [HeldOutRows(given.part(self._folds == fold), fold) for fold in range(FOLDS)]}

    def _real(self, fold: int | None) -> Floats:
        return self._rows if fold is None else self._rows[self._folds != fold]


def _unseen(test: Samples, seen: Sequence[Floats]) -> Samples:
    is_new = are_new(test.inputs, seen)
    if not is_new.any():
        raise InputError("every row of --test-inputs is also fitted. Give other rows, or leave it out.")
    return test.part(is_new)
