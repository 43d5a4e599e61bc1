"""How far a float32 evaluation of an affine map can stray from the exact one.

Multiplied out, each row is a sum of products of constants and at most one earlier value. If no product passes
through more than k roundings, the row errs by at most `relative_error(k)` times the sum of the products'
magnitudes. That holds in any order of summation, and wherever a scaling or an addend is moved to.
"""

from dataclasses import dataclass

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.model.arithmetic import SAFELY_FINITE, SMALLEST_NORMAL, relative_error
from preshrunk.model.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Rounding:
    """What each row of an affine map has been through since the last activation.

    No product passes through more than `roundings` steps that round, or `steps` that may underflow. No
    intermediate result exceeds `gain` times the largest value read (or 1, if that is more), and no error
    grows by more than `gain`. A gain of 0 marks a row that is simply zero.
    """

    roundings: Floats
    steps: Floats
    gain: Floats

    @staticmethod
    def of_copies(size: int) -> "Rounding":
        return Rounding(np.zeros(size), np.zeros(size), np.ones(size))

    @staticmethod
    def of_constants(constants: Ball) -> "Rounding":
        steps, magnitude = np.full(constants.shape, constants.steps, np.float64), constants.magnitude
        return Rounding(steps, steps, np.maximum(magnitude, magnitude != 0))

    def take(self, rows: Indices) -> "Rounding":
        return Rounding(*(np.where(rows >= 0, a[rows], 0) for a in (self.roundings, self.steps, self.gain)))

    def plus(self, other: "Rounding", rounds: bool) -> "Rounding":
        """The counts add up, because a runtime may accumulate the two sums as one."""
        gain = self.gain + other.gain
        if not rounds:
            return Rounding(np.maximum(self.roundings, other.roundings), self.steps + other.steps, gain)
        both = (self.gain != 0) & (other.gain != 0)
        return Rounding(self.roundings + other.roundings + both, self.steps + other.steps + both, gain)

    def times(self, factors: Ball) -> "Rounding":
        """Row by row."""
        return self._after(_products(factors.reshape(-1, 1)))

    def over(self, divisors: Ball) -> "Rounding":
        """A runtime may multiply by the rounded reciprocal."""
        step = _products(divisors.reshape(-1, 1))
        return self._after(Rounding(2 * step.roundings, 2 * step.steps, np.maximum(1 / divisors.least, 1)))

    def mapped(self, weight: Ball, outputs: int) -> "Rounding":
        """The rounding after dot products with the rows of `weight`, each serving a run of outputs."""
        worst = Rounding(*(a.max(initial=0)[None] for a in (self.roundings, self.steps, self.gain)))
        rows = weight.shape[0]
        return worst._after(_products(weight.reshape(rows, -1))).take(np.arange(rows).repeat(outputs // rows))

    def leaked(self, leak: float) -> "Rounding":
        """Rounding leak * z is the same as moving z, by 1 / leak times as much where it underflows."""
        if leak in (0, 1, -1):
            return self
        return self._after(Rounding(np.ones(1), np.ones(1), np.array([max(abs(leak), 1 / abs(leak))])))

    def rounded(self, roundings: float) -> "Rounding":
        """After a function with a relative error of so many units of roundoff."""
        return self._after(Rounding(np.array([float(roundings)]), np.ones(1), np.ones(1)))

    def widen(self, numbers: Ball, is_bias: bool = False) -> Ball:
        """A bias or a map's weights, with radii that cover the errors. A kernel's row serves many outputs."""
        if not self.steps.any():
            return Ball(numbers.mid, numbers.radius)

        def by_row(values: Floats) -> Floats:
            rows = numbers.shape[0]
            return values.reshape(rows, -1).max(axis=1).reshape(rows, *[1] * (len(numbers.shape) - 1))

        # A step can lose two operands and a result. The square is generous, and nothing at this scale.
        underflow = 8 * self.steps**2 * np.clip(self.gain, 1, SAFELY_FINITE) * SMALLEST_NORMAL
        rounding = by_row(relative_error(self.roundings)) * numbers.magnitude
        return numbers.widened(rounding + by_row(underflow) * (is_bias or numbers.support))

    def _after(self, step: "Rounding") -> "Rounding":
        return Rounding(self.roundings + step.roundings, self.steps + step.steps, self.gain * step.gain)


def _products(weight: Ball) -> Rounding:
    """One dot product for each row. Zeros cost nothing, and powers of two can only underflow."""
    absolute, terms = np.abs(weight.mid), np.count_nonzero(weight.support, axis=1)
    known = weight.steps == 0 and (weight.radius is None or ~weight.radius.any(axis=1))
    shifts = known & (np.frexp(absolute)[0] <= 0.5).all(axis=1)
    copies = known & (terms <= 1) & (absolute.max(axis=1, initial=0) == terms)
    return Rounding(
        np.maximum(terms - shifts, 0) + float(weight.steps),
        np.where(copies, 0.0, terms + weight.steps),
        np.maximum(weight.magnitude.sum(axis=1), 1),
    )
