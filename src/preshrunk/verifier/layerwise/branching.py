"""Which neurons a subproblem's gap is due to, to split them or to tighten their bounds. It only suggests."""

from typing import NamedTuple

import numpy as np

from preshrunk.problem.levels.bundles import Lanes
from preshrunk.verifier.layerwise.alpha_beta import Lagrangian
from preshrunk.verifier.layerwise.ascent import Ascent
from preshrunk.verifier.layerwise.kernels import LOWER, UPPER

_CHOICES = 4


class Split(NamedTuple):
    place: int
    """Among the Lagrangian's variables."""
    price: float
    """The β that the child below starts with, or the negative of that of the child above."""


def splits_for(lagrangian: Lagrangian, found: Ascent, lane: int) -> tuple[Split, ...]:
    """The best few, by the rule of `neuron_splitting/branching.py`."""
    places = np.flatnonzero(lagrangian.is_relu & (found.lanes.sides[:, lane] == 0))
    lower, upper = lagrangian.facts[places, LOWER], lagrangian.facts[places, UPPER]
    coefficients, z = found.coefficients[places, lane], found.preactivations[places, lane]
    skew, height = (upper + lower) / (upper - lower), lower * upper / (lower - upper)
    narrowness = 1 + skew**2 * np.where(skew < 0, 1, 3)
    distance = 1 + 5 * np.clip(z / lower, 0, 1) + 2 * np.clip(z / upper, 0, 1)
    weights = np.where(coefficients < 0, -coefficients, 0.04 * coefficients)
    scores = np.nan_to_num(weights * height * narrowness * distance)
    best = np.argpartition(-scores, _CHOICES)[:_CHOICES] if len(scores) > _CHOICES else np.arange(len(scores))
    best = best[np.argsort(-scores[best], kind="stable")]
    prices = np.nan_to_num(-2 * np.minimum(coefficients[best], 0) * skew[best])
    return tuple(map(Split, places[best].tolist(), prices.tolist()))


def stakes_of(lagrangian: Lagrangian, found: Ascent, lane: int) -> Lanes:
    """[neuron, side]: about how much of the gap lies in each ReLU's lower bound, and in its upper one."""
    ends, coefficients = lagrangian.facts[:, [LOWER, UPPER]], found.coefficients[:, lane]
    width = ends[:, 1] - ends[:, 0]
    weights = np.where(coefficients < 0, -coefficients, 0.3 * coefficients) * lagrangian.is_relu
    return np.nan_to_num((weights * -ends.prod(axis=1) / width**2)[:, None] * np.abs(ends[:, ::-1]))
