"""Sampling the pairs of inputs that a property of two runs speaks of."""

import numpy as np

from preshrunk.data.regions import storable
from preshrunk.model.arrays import Floats
from preshrunk.model.query import Box
from preshrunk.problem.pairs import Rise

_SHORTEST = 1e-3  # step, as a share of the longest


class PairSpace:
    """A pair is a row of both runs' inputs, which the network's input type can hold."""

    def __init__(self, rise: Rise, dtype: str) -> None:
        self._boxes, self._dtype, self.size = (rise.first, rise.second), dtype, len(rise.first.lower)
        (lower, upper), self._second = rise.first.closed(), rise.second.closed()
        least, most = Box(*rise.steps).outer
        self._first = np.maximum(lower, self._second[0] - most), np.minimum(upper, self._second[1] - least)
        self._first = np.minimum(*self._first), self._first[1]
        # Rounding the second run must not take a step beyond a limit that the boxes alone do not set.
        room = 2 * float(np.finfo(dtype).eps) * np.abs([lower, upper, *self._second]).max(axis=0)
        room = np.minimum(room, (most - least) / 2)
        self._steps = (
            least + room * ((least != 0) & (least > self._second[0] - upper)),
            most - room * ((most != 0) & (most < self._second[1] - lower)),
        )

    def sample(self, random: np.random.Generator, count: int) -> Floats:
        """Some lie on faces, and their steps are of every length."""
        places = random.uniform(-0.05, 1.05, (count, self.size))
        return self.stepped(self._first[0] + places * (self._first[1] - self._first[0]), random)

    def stepped(self, first: Floats, random: np.random.Generator) -> Floats:
        """Pairs from these inputs."""
        (least, most), count = self._steps, len(first)
        places = random.random(first.shape)
        places = np.where(random.random((count, 1)) < 0.3, places.round(), places)
        lengths = _SHORTEST ** random.uniform(-1, 1, (count, 1)).clip(0)
        steps = (least + places * (most - least)) * lengths
        for grid in self._boxes[1].discrete:  # a shorter step would be none
            if grid.values is None:
                steps[:, grid.index] = np.sign(steps[:, grid.index]) * np.ceil(np.abs(steps[:, grid.index]))
        return self.placed(first, steps)

    def around(self, pairs: Floats, random: np.random.Generator, count: int) -> Floats:
        """The pairs, and longer and shorter ones that share an end with them."""
        chosen = pairs[random.integers(len(pairs), size=count)]
        first, steps = chosen[:, : self.size], chosen[:, self.size :] - chosen[:, : self.size]
        before, after = 10 ** random.uniform(-1, 4, (2, count, 1)) * (random.random((2, count, 1)) < 0.7)
        stretched = self.placed(first - before * steps, (1 + before + after) * steps)
        return np.vstack(
            [self.placed(pairs[:, : self.size], pairs[:, self.size :] - pairs[:, : self.size]), stretched]
        )

    def moved(self, pairs: Floats, stride: float, random: np.random.Generator) -> Floats:
        """Each pair with some of its entries moved, by about that share of their ranges."""
        first, steps = pairs[:, : self.size], pairs[:, self.size :] - pairs[:, : self.size]
        shape = (2, *first.shape)
        moves = (
            stride
            * random.normal(size=shape)
            * (random.random(shape) < self.size ** -random.random((*shape[:2], 1)))
        )
        widths = [upper - lower for lower, upper in (self._first, self._steps)]
        return self.placed(first + moves[0] * widths[0], steps + 2 * moves[1] * widths[1])

    def placed(self, first: Floats, steps: Floats) -> Floats:
        """The nearest pairs to these inputs and steps."""
        first = self._held(first, self._boxes[0], self._first)
        return np.hstack([first, self._held(first + steps.clip(*self._steps), self._boxes[1], self._second)])

    def _held(self, points: Floats, box: Box, limits: tuple[Floats, Floats]) -> Floats:
        points = box.snapped(storable(points.clip(*limits), *limits, self._dtype))
        return points.astype(self._dtype).astype(np.float64)
