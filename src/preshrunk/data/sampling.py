"""Where inputs come from. A sampler gives [count, input size] from a random generator."""

from collections.abc import Callable, Sequence

import numpy as np

from preshrunk.model.arrays import Floats, inside
from preshrunk.model.query import Box

Sampler = Callable[[np.random.Generator, int], Floats]


def uniform(boxes: Sequence[Box]) -> Sampler:
    """Uniform on the union of the boxes. If some pin more inputs than others, each kind gets its turn.

    All must have the same discrete inputs, whose values are then equally likely.
    """
    lower = np.array([box.outer[0] for box in boxes])
    upper = np.array([box.outer[1] for box in boxes])
    free = np.array([[low < high for low, high in zip(box.lower, box.upper, strict=True)] for box in boxes])
    for number, box in enumerate(boxes):  # each value of a discrete input gets a stretch of 1
        for grid in box.discrete:
            positions = grid.positions(box.lower[grid.index], box.upper[grid.index])
            lower[number, grid.index], upper[number, grid.index] = positions.start, positions.stop
    log_volume = np.log(np.where(free, upper - lower, 1)).sum(axis=1)
    chance = np.empty(len(boxes))
    for dimension in np.unique(free.sum(axis=1)):
        alike = free.sum(axis=1) == dimension
        volume = np.exp(log_volume[alike] - log_volume[alike].max())
        chance[alike] = volume / volume.sum() * alike.mean()

    def sample(random: np.random.Generator, count: int) -> Floats:
        if len(boxes) == 1:
            return random.uniform(lower[0], upper[0], (count, lower.shape[1]))
        points = np.empty((0, lower.shape[1]))
        while len(points) < count:
            chosen = random.choice(len(boxes), count, p=chance)
            drawn = random.uniform(lower[chosen], upper[chosen])
            # Where k boxes overlap, a point is drawn k times too often.
            overlaps = sum(inside(drawn, low, high) for low, high in zip(lower, upper, strict=True))
            points = np.concatenate([points, drawn[random.random(count) * overlaps < 1]])
        return points[:count]

    def on_grids(random: np.random.Generator, count: int) -> Floats:
        points = sample(random, count)
        for grid in boxes[0].discrete:
            points[:, grid.index] = grid.at(np.floor(points[:, grid.index]))
        return points

    return on_grids


def mixes(inputs: Floats) -> Sampler:
    """The inputs and points between pairs of them, which keep a student from learning few rows by heart."""

    def sample(random: np.random.Generator, count: int) -> Floats:
        first, second = inputs[random.integers(len(inputs), size=(2, count))]
        share = np.maximum(random.uniform(-0.15, 0.5, (count, 1)), 0)
        return first + share * (second - first)

    return sample


def evenly(samplers: Sequence[Sampler]) -> Sampler:
    """An equal share from each sampler, shuffled."""

    def sample(random: np.random.Generator, count: int) -> Floats:
        share = -(-count // len(samplers))
        return random.permutation(np.concatenate([draw(random, share) for draw in samplers]))[:count]

    return samplers[0] if len(samplers) == 1 else sample
