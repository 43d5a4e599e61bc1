"""Ridge regression through a monotone function."""

from collections.abc import Callable

import numpy as np

from preshrunk.abstraction.greedy import gram
from preshrunk.model.arrays import Floats

Link = Callable[[Floats], Floats]
"""A monotone function of [rows, units], scaled to a slope of at most about 1."""

_RIDGE = 1e-3
_ROUNDS = 10
_MOMENTUM = 0.8


def regress(features: Floats, start: Floats, target: Floats, link: Link | None) -> tuple[Floats, Floats]:
    """Weights and intercepts that bring `link(start + features @ weights + intercepts)` to `link(target)`.

    Each round is the same least-squares problem, aimed only at the error that passes the link. So a ReLU
    that should be off only has to stay off.
    """
    mean = features.mean(axis=0)
    features = features - mean
    solver = _solver(features)
    weights, intercepts = solver @ (target - start), (target - start).mean(axis=0)
    if link is not None:
        wanted, last_weights, last_intercepts = link(target), weights, intercepts
        for _ in range(_ROUNDS):
            ahead = weights + _MOMENTUM * (weights - last_weights)
            change = features @ ahead + (intercepts + _MOMENTUM * (intercepts - last_intercepts))
            change += wanted - link(start + change)
            last_weights, last_intercepts = weights, intercepts
            weights, intercepts = solver @ change, change.mean(axis=0)
    return weights, intercepts - mean @ weights


def _solver(features: Floats) -> Floats:
    """The matrix that takes targets to weights, through the smaller of the two Gram matrices."""
    if features.shape[1] > len(features):
        return _solver(features.T).T
    inverse = np.linalg.inv(gram(features, _RIDGE)) / len(features)
    return inverse.astype(features.dtype) @ features.T
