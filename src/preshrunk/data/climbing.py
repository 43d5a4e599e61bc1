"""High values of any function of a network's outputs, by sampling and then hill climbing.

The verifier's attack sees only logits, and only the condition that is nearest to failing.
"""

from collections.abc import Callable, Sequence

import numpy as np

from preshrunk.data.regions import affordable_points, samples_of, storable
from preshrunk.formats.black_box import BlackBox
from preshrunk.model.arrays import Floats, Indices, in_chunks, inside
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.query import Box

STRIDES = np.geomspace(0.5, 1e-3, 24)
"""As shares of the box's widths."""

_CLIMBERS = 8
_SECONDS_TO_CLIMB = 0.5


def peaks(
    scores: Callable[[Floats], Floats],
    network: Network | BlackBox,
    boxes: Sequence[Box],
    starts: Floats,
    random: np.random.Generator,
    samples: int = 2**15,
) -> Floats:
    """For each column of `scores(points)`, the best point found in the boxes, the `starts` included."""
    deadline, samples = Deadline(_SECONDS_TO_CLIMB), min(samples, affordable_points(network))
    points = np.vstack([starts, samples_of(network, boxes, random, samples)])
    table = in_chunks(scores, points)
    count = -(-_CLIMBERS // table.shape[1])
    leaders = table.argmax(axis=0)[None] if count == 1 else np.argsort(-table, axis=0, kind="stable")[:count]
    points, aims = points[leaders.ravel()], np.arange(leaders.size) % leaders.shape[1]
    lower, upper = _boxes_around(points, boxes)
    points, heights = storable(points, lower, upper, network.dtype), table[leaders.ravel(), aims]
    if tries := samples // (2 * len(STRIDES) * len(points)):
        points, heights = climb(scores, points, aims, (lower, upper), network.dtype, tries, random, deadline)
    winners = heights.reshape(leaders.shape).argmax(axis=0)
    return points.reshape(*leaders.shape, -1)[winners, np.arange(len(winners))]


def climb(
    scores: Callable[[Floats], Floats],
    points: Floats,
    aims: Indices,
    limits: tuple[Floats, Floats],
    dtype: str,
    tries: int,
    random: np.random.Generator,
    deadline: Deadline,
) -> tuple[Floats, Floats]:
    """Move each point uphill in its own column of `scores`, and give the points and their heights."""
    (lower, upper), climbers = limits, np.arange(len(points))
    heights = in_chunks(scores, points)[climbers, aims]
    for stride in STRIDES:
        if not deadline.left:
            break
        moves = stride * (upper - lower) * random.uniform(-1, 1, (tries, *points.shape))
        tried = storable((points + moves).clip(lower, upper), lower, upper, dtype)
        reached = in_chunks(scores, tried.reshape(-1, points.shape[1]))
        reached = reached.reshape(tries, len(points), -1)[:, climbers, aims]
        best = reached.argmax(axis=0), climbers
        points = np.where((reached[best] > heights)[:, None], tried[best], points)
        heights = np.maximum(heights, reached[best])
    return points, heights


def _boxes_around(points: Floats, boxes: Sequence[Box]) -> tuple[Floats, Floats]:
    """The corners of a box that holds each point."""
    owners = np.array([inside(points, *box.outer) for box in boxes]).argmax(axis=0)
    lower, upper = np.array([boxes[owner].outer for owner in owners]).swapaxes(0, 1)
    return lower, upper
