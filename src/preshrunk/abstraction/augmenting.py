"""More inputs from few."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.training.sampling import Sampler, mixes

_FEW_ENTRIES = 64


def variations(inputs: Floats) -> Sampler:
    """Inputs like the given ones, for the original to label.

    Mixes of short inputs fill the space between them. Long ones, such as images, leave most directions
    unexplored, so there up to half of the entries jump past those of another input.
    """

    def crossings(random: np.random.Generator, count: int) -> Floats:
        first, second = inputs[random.integers(len(inputs), size=(2, count))]
        jumps = random.random(first.shape, np.float32) < random.random((count, 1), np.float32) / 2
        return first + jumps * (2 * (second - first))

    return mixes(inputs) if inputs.shape[1] <= _FEW_ENTRIES else crossings
