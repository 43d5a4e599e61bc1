"""Whole weights for one layer, which change its sums as little as they can on a sample.

A weight's rounding error is made up for by the weights that are not yet rounded, as in GPTQ (Frantar et al.,
2023).
"""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.linear import Convolution, Dense

_DAMPING = 1e-4
_MOST_COMPENSATED = 2048  # weights of one neuron
_MOST_PATCH_VALUES = 2**23


def whole_weights(linear: Dense | Convolution, values: Floats, largest: int) -> Floats:
    """For a map that reads rows like `values`.

    Each weight keeps its sign and a zero stays, because a requirement may rest on either.
    """
    rows = linear.weight.reshape(len(linear.weight), -1)
    least, most = -largest * (rows < 0), largest * (rows > 0)
    whole = np.rint(rows).clip(least, most)
    if rows.shape[1] <= _MOST_COMPENSATED:
        covariance = np.atleast_2d(np.cov(_patches(linear, values).T, ddof=0))
        order = np.argsort(-covariance.diagonal(), kind="stable")
        ridge = (_DAMPING * covariance.diagonal().mean() + 1) * np.eye(len(order))
        factor = np.linalg.cholesky(np.linalg.inv(covariance[np.ix_(order, order)] + ridge)).T
        left = rows[:, order]
        for place, column in enumerate(order):
            whole[:, column] = np.rint(left[:, place]).clip(least[:, column], most[:, column])
            errors = (left[:, place] - whole[:, column]) / factor[place, place]
            left[:, place:] -= np.outer(errors, factor[place, place:])
    return whole.reshape(linear.weight.shape) + 0.0


def _patches(linear: Dense | Convolution, values: Floats) -> Floats:
    """Rows of what one neuron's weights are multiplied with."""
    if isinstance(linear, Dense):
        return values
    taps = linear.window.taps
    some = values[: max(_MOST_PATCH_VALUES // (taps.size * linear.input_channels), 1)]
    images = np.pad(some.reshape(len(some), linear.input_channels, -1), ((0, 0), (0, 0), (0, 1)))
    return images[:, :, taps].swapaxes(1, 2).reshape(-1, linear.weight[0].size)
