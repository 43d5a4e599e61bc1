"""Adam on α and β. It only suggests."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats
from preshrunk.problem.levels.bundles import Lanes
from preshrunk.verifier.layerwise.alpha_beta import DualPass, Lagrangian, Multipliers
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.tuning import FINAL_RATE, RATE

_MOMENTUM, _MEMORY = 0.5, 0.9
_HOPELESS = 8  # a gap so many times what the steps have gained will not close


class Ascent(NamedTuple):
    lanes: Multipliers
    """The best that each lane met."""
    bounds: Floats
    coefficients: Lanes
    preactivations: Lanes
    """Both are means over the steps. For the inputs that is near the relaxation's minimiser."""


def ascend(
    lagrangian: Lagrangian, lanes: Multipliers, members: Lanes | None, steps: int, crew: Crew
) -> Ascent:
    """`members` is 1 for the conditions of each lane's group, if it is to be refuted. `lanes` is used up."""
    inputs = lagrangian.graph.levels[0].size
    best = Multipliers(lanes.rows, lanes.aims.copy(), lanes.numbers.copy(), lanes.sides)
    bounds, is_split = np.full(lanes.aims.shape[1], -np.inf), lanes.sides[inputs:] != 0
    numbers, against = lanes.numbers[inputs:], -lanes.sides[inputs:].astype(np.float32)
    most = np.where(is_split, np.float32(np.inf), np.float32(1))
    mean, square, scale = np.zeros_like(numbers), np.zeros_like(numbers), np.ones_like(numbers)
    means, weights = np.zeros_like(lanes.numbers), np.zeros_like(lanes.numbers)
    for step in range(steps + 1):
        found = lagrangian.bound(lanes, crew)
        np.copyto(best.numbers, lanes.numbers, where=found.bounds > bounds)
        np.copyto(best.aims, lanes.aims, where=found.bounds > bounds)
        bounds, coefficients = np.maximum(bounds, found.bounds), found.coefficients[inputs:]
        if step == 0:
            first, sizes = bounds, np.abs(coefficients)
            # A β is on the scale of the coefficient that it competes with.
            scale = np.where(is_split, sizes + numbers + sizes.mean(axis=0) if len(sizes) else 1, scale)
        is_hopeless = step >= steps // 4 > 2 and (-bounds > _HOPELESS * (bounds - first)).all()
        if step == steps or (members is not None and ((bounds > 0).all() or is_hopeless)):
            break
        lagrangian.follow(found, crew)
        if members is not None:
            recency = np.float32(max(1 / (step + 1), 0.15))
            means += (found.preactivations - means) * recency
            weights += (found.coefficients - weights) * recency
            _reweigh(lanes.aims, members, found, 0.3 * 0.05 ** (step / steps))
        gradient = found.preactivations[inputs:] * np.where(is_split, against, np.maximum(coefficients, 0))
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient * gradient - square)
        unbiased = (1 - _MEMORY ** (step + 1)) ** 0.5 / (1 - _MOMENTUM ** (step + 1))
        rate = RATE * FINAL_RATE ** (step / steps) * unbiased
        numbers += rate * scale * mean / (np.sqrt(square) + 1e-20)
        np.fmin(np.fmax(numbers, 0, out=numbers), most, out=numbers)
    return Ascent(best, bounds, weights, means)


def _reweigh(aims: Lanes, members: Lanes, found: DualPass, rate: float) -> None:
    """Shift a group's weight to the conditions that are furthest from holding."""
    excess = np.nan_to_num(found.aimed - (aims * found.aimed).sum(axis=0)) * members
    aims[:] = np.maximum(aims + rate * excess / (np.abs(excess).max(axis=0) + 1e-30), 0)
    aims /= aims.sum(axis=0) + 1e-30


def first_multipliers(lagrangian: Lagrangian, group: int) -> tuple[Lanes, Lanes, NDArray[np.int8]]:
    """One lane: all weight on the group's condition with the best bound, CROWN's slopes, and no splits."""
    graph, numbers = lagrangian.graph, lagrangian.first_numbers
    aims = np.zeros(len(graph.groups), np.float32)
    lowest = lagrangian.bounds.lower[graph.levels[-1].span]
    aims[np.where(graph.groups == group, lowest, -np.inf).argmax()] = 1
    return aims, numbers, np.zeros(len(numbers), np.int8)
