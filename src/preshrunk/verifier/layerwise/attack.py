"""Projected gradient descent (Madry et al., 2018) on sixteen points at once, in float32."""

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.bundles import Bundle, Lanes, Mask
from preshrunk.problem.levels.graph import LevelGraph
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.kernels import activate

_POINTS = 16


class ForwardRun:
    """The conditions at some points, [input, point]. Variables that are not `wanted` must be zero there."""

    def __init__(self, graph: LevelGraph, points: Floats, wanted: Mask, crew: Crew) -> None:
        self._graph, self._is_live, self._slopes = graph, wanted.copy(), {}
        values = {0: (inputs := Bundle.of(np.arange(len(points)), points.shape[1], np.float32))}
        inputs.data[:, : points.shape[1]] = points
        for number, level in enumerate(graph.levels[1:], 1):
            crew.check()
            _, rows, data = sums = level.forward_on(values, np.flatnonzero(wanted[level.span]), inputs.data)
            graph.forget(values, number)
            self._slopes[number] = slopes = np.empty(
                (level.size * (level.kind >= RELU), data.shape[1]), np.float32
            )
            is_live = self._is_live[level.span] if level.kind >= RELU else np.empty(level.size, np.bool_)
            kept = activate(level.kind, sums, level.bias, slopes, is_live)
            values[number] = Bundle(np.array([0, kept]), rows[:kept], data[:kept])
        self.conditions = np.zeros((level.size, data.shape[1]))
        self.conditions[rows[:kept]] = data[:kept]
        self.margins = np.nan_to_num(np.maximum.reduceat(self.conditions, graph.first_conditions), nan=np.inf)
        """[group, point]: the largest of its conditions."""

    def gradient(self, groups: Indices) -> Lanes:
        """By the inputs, of each point's margin for its own group."""
        graph = self._graph
        aims = np.where(graph.groups[:, None] == groups, self.conditions, -np.inf).argmax(axis=0)
        start = Bundle.of(rows := np.unique(aims), len(groups), np.float32)
        start.data[:] = rows[:, None] == aims
        gradient = np.zeros((graph.levels[0].size, len(groups)), np.float32)
        for number, (_, rows, data) in graph.backward(len(graph.levels) - 1, start, self._is_live):
            if number == 0:
                gradient[rows] = data
            elif graph.levels[number].kind >= RELU:
                data *= self._slopes[number].take(rows, axis=0)
        return gradient


def attack(
    graph: LevelGraph,
    box: tuple[Floats, Floats],
    groups: Indices,
    steps: int,
    wanted: Mask,
    random: np.random.Generator,
    crew: Crew,
    start: Floats | None = None,
) -> tuple[Floats, float]:
    """The point that came nearest to being unsafe by one of these groups, and its margin."""
    lower, upper = (end[:, None] for end in box)
    # Stretching samples past the box and clipping them puts many on faces and corners, where extremes lie.
    shifts = (random.random((len(lower), _POINTS)) - 0.5) * (upper - lower) * np.linspace(0, 4, _POINTS)
    points, best, least = np.clip((lower + upper) / 2 + shifts, lower, upper), box[0], np.inf
    if start is not None:
        points[:, ::2] = np.clip(start[:, None] + shifts[:, ::2] / 4, lower, upper)
    # The nearest group at the start is often not the one that can be reached, so some points take others.
    ranks = np.maximum(np.arange(_POINTS) - _POINTS // 4, 0) % len(groups)
    for step in range(steps + 1):
        run = ForwardRun(graph, points, wanted, crew)
        margins = run.margins[groups]
        if margins.min() < least:
            best, least = points[:, margins.min(axis=0).argmin()], float(margins.min())
        if step == steps or (least < 0 < step):
            break
        if step == 0:
            aims = groups[np.argsort(margins.min(axis=1), kind="stable")[ranks]]
        length = min(max(0.25, 3 / steps), 1) * 0.05 ** (step / steps) * (upper - lower)
        points = np.clip(points - length * np.sign(np.nan_to_num(run.gradient(aims))), lower, upper)
    return best.copy(), least
