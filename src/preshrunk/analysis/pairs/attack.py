"""A search for a pair of runs that violates a property. It needs only the outputs."""

import numpy as np

from preshrunk.data.pair_space import PairSpace
from preshrunk.model.arrays import Floats
from preshrunk.model.margins import margins_of
from preshrunk.problem.binding import Problem
from preshrunk.problem.pairs import Violation

_SAMPLES, _CLIMBERS, _TRIES = 2048, 8, 48
_MOST_VALUES = 2**19  # of inputs, among the samples
_SECONDS_FOR_SAMPLES = 0.1  # of a black box
_STRIDES: tuple[float, ...] = (0.5, 0.25, 0.1, 0.05, 0.02, 0.005, 0.001, 1e-4)


class PairAttack:
    """Against one way to violate the property. A pair is a row of both runs' inputs."""

    def __init__(self, problem: Problem, violation: Violation, random: np.random.Generator) -> None:
        self._problem, self._unsafe, self._random = problem, violation.case.unsafe, random
        self.pairs = PairSpace(violation.rise, min(tensor.dtype for tensor in problem.inputs))
        self.nearest: Floats | None = None

    def suspects(self, starts: Floats | None = None) -> Floats:
        """Pairs that violate it in float64, the worst first. With `starts`, it looks near those."""
        pairs, random = self.pairs, self._random
        affordable = int(
            _SECONDS_FOR_SAMPLES / max(getattr(self._problem.sources[0], "seconds_each", 0), 1e-9)
        )
        count = max(min(_SAMPLES, _MOST_VALUES // pairs.size, affordable), _CLIMBERS)
        found = pairs.sample(random, count) if starts is None else pairs.around(starts, random, count // 4)
        found, margins = self._best(found)
        is_violated = margins[0] <= 0
        if starts is None:
            strides = _STRIDES[:2] if is_violated else _STRIDES
        else:  # a violation in a small box must grow beyond rounding
            strides = _STRIDES if is_violated else _STRIDES[2::2]
        for stride in strides:
            tried = pairs.moved(found.repeat(min(_TRIES, count // _CLIMBERS), axis=0), stride, random)
            found, margins = self._best(np.vstack([found, tried]))
        self.nearest = found[0] if np.isfinite(margins[0]) else self.nearest
        return found[margins <= 0]

    def _best(self, pairs: Floats) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            margins = margins_of(self._unsafe, pairs, self._problem.outputs(pairs, as_run=False))
        # A pair that ties for an exact order leads nowhere.
        margins = np.where(np.isnan(margins) | (margins == np.finfo(np.float64).tiny), np.inf, margins)
        best = np.argsort(margins, kind="stable")[:_CLIMBERS]
        return pairs[best], margins[best]
