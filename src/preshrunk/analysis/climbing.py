"""High values of any function of a network's outputs, by sampling and then hill climbing.

The verifier's attack sees only logits, and only the condition that is nearest to failing.
"""

from collections.abc import Callable, Sequence

import numpy as np

from preshrunk.analysis.regions import affordable_points, samples_of, storable
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.query import Box
from preshrunk.training.sampling import in_chunks, inside

_CLIMBERS = 8
_STRIDES = np.geomspace(0.5, 1e-3, 24)  # as shares of the box's widths


def peaks(
    scores: Callable[[Floats], Floats],
    network: Network,
    boxes: Sequence[Box],
    starts: Floats,
    random: np.random.Generator,
) -> Floats:
    """For each column of `scores(points)`, the best point found in the boxes, the `starts` included."""
    points = np.vstack([starts, samples_of(network, boxes, random)])
    ranks = np.argsort(-in_chunks(scores, points), axis=0, kind="stable")
    leaders = ranks[: -(-_CLIMBERS // ranks.shape[1])]
    points, aims = points[leaders.ravel()], np.arange(leaders.size) % leaders.shape[1]
    lower, upper = _boxes_around(points, boxes)
    points, climbers = storable(points, lower, upper, network.dtype), np.arange(len(points))
    heights = in_chunks(scores, points)[climbers, aims]
    tries = affordable_points(network) // (2 * len(_STRIDES) * len(points))
    for stride in _STRIDES if tries else ():
        moves = stride * (upper - lower) * random.uniform(-1, 1, (tries, *points.shape))
        tried = storable((points + moves).clip(lower, upper), lower, upper, network.dtype)
        reached = in_chunks(scores, tried.reshape(-1, network.input_size))
        reached = reached.reshape(tries, len(points), -1)[:, climbers, aims]
        best = reached.argmax(axis=0), climbers
        points = np.where((reached[best] > heights)[:, None], tried[best], points)
        heights = np.maximum(heights, reached[best])
    winners = heights.reshape(leaders.shape).argmax(axis=0)
    return points.reshape(*leaders.shape, -1)[winners, np.arange(len(winners))]


def _boxes_around(points: Floats, boxes: Sequence[Box]) -> tuple[Floats, Floats]:
    """The corners of a box that holds each point."""
    owners = np.array([inside(points, *box.outer) for box in boxes]).argmax(axis=0)
    lower, upper = np.array([boxes[owner].outer for owner in owners]).swapaxes(0, 1)
    return lower, upper
