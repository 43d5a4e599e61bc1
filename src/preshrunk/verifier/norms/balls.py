"""The least value of a linear form on the part of an L1 or L2 ball that lies in a box."""

from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import Floats, sum_error

_TINY, _RESCALINGS = 1e-140, 6


@dataclass(frozen=True, eq=False)
class NormBall:
    centre: Floats
    radius: float
    norm: int
    lower: Floats
    upper: Floats

    def least(self, forms: Floats) -> Floats:
        """A proved lower bound for each row, by weak duality with one multiplier on the norm."""
        gains, room = np.abs(forms), self._room(forms)
        price = self._price(gains, room)
        if self.norm == 1:
            fall = (np.maximum(gains - price, 0) * room).sum(axis=1) + price[:, 0] * self.radius
        else:
            # Each term is the largest value of gain * move - price * move² / 2, which is flat at its peak.
            moves = np.minimum(gains / price, room)
            fall = (moves * (gains - price * moves / 2)).sum(axis=1) + price[:, 0] * self.radius**2 / 2
        size = gains @ np.abs(self.centre) + (gains * room).sum(axis=1) + fall
        return forms @ self.centre - fall - sum_error(2 * len(self.centre) + 16) * size - _TINY

    def lowest_point(self, form: Floats) -> Floats:
        """About where the form is least."""
        gains, room = np.abs(form), self._room(form)
        if self.norm == 1:
            order, moves = np.argsort(-gains), np.empty(len(form))
            moves[order] = (self.radius - (np.cumsum(room[order]) - room[order])).clip(0, room[order])
        else:
            moves = np.minimum(gains / self._price(gains[None], room[None])[0], room)
        return self.centre - np.sign(form) * moves

    def _room(self, forms: Floats) -> Floats:
        """How far each input can move in the direction that lowers the form."""
        return np.where(forms > 0, self.centre - self.lower, self.upper - self.centre)

    def _price(self, gains: Floats, room: Floats) -> Floats:
        """The multiplier for each row. Any positive one is sound."""
        if self.norm == 1:  # the gain of the input at which the radius runs out
            order = np.argsort(-gains, axis=1)
            is_paid = np.cumsum(np.take_along_axis(room, order, 1), axis=1) < self.radius
            return np.where(is_paid, 0, np.take_along_axis(gains, order, 1)).max(axis=1, keepdims=True)
        price = np.linalg.norm(gains * (room > 0), axis=1, keepdims=True) / self.radius + _TINY
        for _ in range(_RESCALINGS):  # what the box stops some inputs from using goes to the others
            used = np.linalg.norm(np.minimum(gains / price, room), axis=1, keepdims=True)
            price = price * used / self.radius + _TINY
        return price
