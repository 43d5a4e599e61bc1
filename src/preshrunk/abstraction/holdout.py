"""Which inputs are fitted, and which are kept back to choose and to measure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.abstraction.plan import inputs_used, row_kinds
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Box
from preshrunk.training.sampling import Sampler, evenly, uniform
from preshrunk.training.shifting import variations

FOLDS = 5

_TWINS = "held-out rows of the inputs, for twins of the same size fitted without them"
_FRESH_PER_FITTED = 4
_MOST_NEURONS_FOR_TWINS = 4000


@dataclass(frozen=True, eq=False)
class Trial:
    """Samples for a twin fitted without that `fold`. With no fold they are new to the result itself."""

    samples: Samples
    fold: int | None = None


Trials = dict[str, list[Trial]]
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
        self._folds = _folds(self._rows, random)
        self.choosing: Trials = {}
        if given and not is_fitted:
            self.choosing["the inputs"] = [Trial(given)]
        elif given and len(np.unique(self._folds)) == FOLDS:
            rest = self._folds != 0
            twins_cost_much = test is None and network.hidden_neurons > _MOST_NEURONS_FOR_TWINS
            if refined_on is None and (rest.sum() >= most or twins_cost_much):
                self.choosing["held-out rows of the inputs"] = [Trial(given.part(~rest))]
                self._rows, self._folds = self._rows[rest], self._folds[rest]
            else:
                self.choosing[_TWINS] = [Trial(given.part(self._folds == k), k) for k in range(FOLDS)]
        self.measuring = dict(self.choosing)
        if test:
            seen = [samples.inputs for samples in (given if is_fitted else None, refined_on) if samples]
            self.measuring = {"the test inputs": [Trial(_unseen(test, seen))]}
        self._drawn = []
        for draw in self._domain:
            self._drawn.append(draw(random, max(len(self._rows), most // 2) if given else most))
            for trials in (self.choosing, self.measuring):
                fresh = Samples(draw(random, _FRESH_PER_FITTED * most))
                trials["fresh uniform samples of the domain"] = [Trial(fresh)]

    def fitted(self, fold: int | None) -> Floats:
        return np.concatenate([self._real(fold), *self._drawn])

    def sampler(self, fold: int | None) -> Sampler:
        """For training."""
        return evenly([variations(self._real(fold))] * bool(len(self._rows)) + self._domain)

    def _real(self, fold: int | None) -> Floats:
        return self._rows if fold is None else self._rows[self._folds != fold]


def _folds(rows: Floats, random: np.random.Generator) -> Indices:
    """Copies of a row stay together, or the held-out ones would not be new."""
    kinds = row_kinds(rows)
    return random.permutation(int(kinds.max(initial=0)) + 1)[kinds] % FOLDS


def _unseen(test: Samples, seen: Sequence[Floats]) -> Samples:
    kinds, count = row_kinds(np.concatenate([test.inputs, *seen])), len(test.inputs)
    is_new = ~np.isin(kinds[:count], kinds[count:])
    if not is_new.any():
        raise InputError("every row of --test-inputs is also fitted. Give other rows, or leave it out.")
    return test.part(is_new)
