"""The least rise in fractions, where weights cancel exactly, as in relu(x) - relu(x - 1)."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import compress, product

import numpy as np

from preshrunk.checker.zonotopes import Ends, Weights


class ExactRise:
    """For layers with exact weights. Many boxes share their secants, so answers are kept."""

    def __init__(self, layers: Sequence[Sequence[Weights]]) -> None:
        self._layers = layers
        self._known: dict[bytes, Fraction | None] = {}

    def least(self, secants: Sequence[Ends | None], steps: Ends, most_undecided: int) -> Fraction | None:
        """Of the first output on one box, or None if too many secants are undecided."""
        key = b"".join(end.tobytes() for each in (*secants, steps) if each for end in each)
        if key not in self._known:
            undecided = [
                (number, neuron)
                for number, each in enumerate(secants)
                if each
                for neuron in np.flatnonzero(each[0] != each[1]).tolist()
            ]
            corners = (set(compress(undecided, ends)) for ends in product((0, 1), repeat=len(undecided)))
            rises = (self._at(secants, at_most, steps) for at_most in corners)
            self._known[key] = min(rises) if len(undecided) <= most_undecided else None
        return self._known[key]

    def _at(self, secants: Sequence[Ends | None], at_most: set[tuple[int, int]], steps: Ends) -> Fraction:
        """With these secants at their upper ends, and the rest at their lower."""
        factors: dict[int, dict[int, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
        factors[len(self._layers)][0] = Fraction(1)
        for number in reversed(range(len(self._layers))):
            for neuron, factor in factors[number + 1].items():
                if secant := secants[number]:
                    factor *= Fraction(secant[(number, neuron) in at_most][neuron])
                for matrix in self._layers[number] if factor else ():
                    column = matrix.weights[:, neuron]
                    for read in np.flatnonzero(column).tolist():
                        factors[matrix.source][read] += factor * Fraction(column[read])
        return sum((c * Fraction(steps[c < 0][index]) for index, c in factors[0].items()), Fraction(0))
