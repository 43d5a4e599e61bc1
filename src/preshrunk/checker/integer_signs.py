"""Claims about two runs of an integer network that follow from the signs of its weights alone.

Each of its roundings and saturations is a fixed function that never reverses an order. So it keeps such a
claim exactly, where a bound on rounding that takes the two runs apart would be wide.
"""

from dataclasses import replace

import numpy as np

from preshrunk.model.arithmetic import LIBRARY_ERROR, SMALLEST_NORMAL, relative_error
from preshrunk.model.ending import Ending
from preshrunk.model.integers import IntegerNetwork
from preshrunk.problem.pairs import Rise


def slack_by_signs(network: IntegerNetwork, claim: Rise) -> float:
    """By how much the file can break a claim that the sum never falls. Infinite unless the signs show it."""
    if claim.sum.inputs or claim.least > 0 or (claim.least == 0 and claim.strict):
        return np.inf
    conversion, ending = network.conversion, network.ending or Ending.plain(len(network.steps))
    least, most = claim.steps
    moves = np.array([[step > 0 for step in most], [step < 0 for step in least]])[:, conversion.order]
    moves = _times(moves, conversion.scales)
    for layer in network.layers:
        up, down = (replace(layer.map, weight=np.sign(sign * layer.map.weight).clip(0)) for sign in (1, -1))
        moves = up.apply(moves.astype(float)) + down.apply(moves[::-1].astype(float)) > 0
    factors = np.zeros(len(network.steps))
    for output, factor in claim.sum.outputs:
        factors[output] = factor
    may_rise, may_fall = _times(moves, np.sign(factors) * np.sign(network.steps) * np.sign(ending.scales))
    if may_fall.any() or any(moves[:, list(group)].any() for group in network.signature.softmax):
        return np.inf
    # Only the sigmoid, which is approximated, can reverse an order.
    scales, is_squashed = np.abs(ending.scales), [squash.is_approximated for squash in ending.squashes]
    errors = (
        2 * LIBRARY_ERROR * scales + relative_error(2) * (scales + np.abs(ending.offsets)) + SMALLEST_NORMAL
    )
    return float(2 * np.abs(factors) @ (errors * is_squashed * may_rise))


def _times(moves: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Whether each value may rise and may fall, after it is multiplied with its factor."""
    return (moves & (factors > 0)) | (moves[::-1] & (factors < 0))
