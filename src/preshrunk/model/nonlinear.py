"""Products and absolute values in a property. Each counts as one more output, so conditions stay linear.

A sum maps keys to coefficients: input i has the key i, output j the key ~j, and the constant None.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from preshrunk.model.errors import InputError

MAX_DEGREE = 64

Summands = tuple[tuple[int | None, Fraction], ...]
Coefficient = Mapping[int | None, Fraction]


class NonlinearTerm(NamedTuple):
    """The product of two sums, or with one sum its absolute value. They may hold earlier terms."""

    sums: tuple[Summands, ...]

    @property
    def outputs(self) -> list[int]:
        return [~key for each in self.sums for key, _ in each if key is not None and key < 0]

    def value(self, inputs: Any, outputs: Any, number: Callable[[Fraction], Any]) -> Any:
        """From anything that gives a variable's value by its index. `number` converts a coefficient."""
        first, *rest = (
            sum(
                number(c) * (1 if key is None else inputs[key] if key >= 0 else outputs[~key])
                for key, c in each
            )
            for each in self.sums
        )
        return first * rest[0] if rest else abs(first)


def with_terms(
    terms: Sequence[NonlinearTerm], inputs: Any, outputs: Any, number: Callable[..., Any]
) -> list[Any]:
    """The outputs, followed by the terms' values."""
    values = list(outputs)
    for term in terms:
        values.append(term.value(inputs, values, number))
    return values


class NonlinearTerms:
    """Collects the terms of one property, and numbers them as the outputs from `first` on."""

    def __init__(self, first: int) -> None:
        self.first = first
        self._keys: dict[NonlinearTerm, int] = {}
        self._degrees: dict[int | None, int] = {None: 0}

    @property
    def found(self) -> tuple[NonlinearTerm, ...]:
        return tuple(self._keys)

    def product(self, left: Coefficient, right: Coefficient) -> dict[int | None, Fraction]:
        """Of two sums that are not constant."""
        return self._entered(left, right)

    def absolute(self, total: Coefficient) -> dict[int | None, Fraction]:
        return self._entered(total)

    def _entered(self, *sums: Coefficient) -> dict[int | None, Fraction]:
        tidy = (tuple(sorted(((k, c) for k, c in each.items() if c), key=repr)) for each in sums)
        term = NonlinearTerm(tuple(sorted(tidy, key=repr)))
        degree = sum(max(self._degrees.get(key, 1) for key, _ in each) for each in term.sums)
        if degree > MAX_DEGREE:
            raise InputError(f"it multiplies more than the limit of {MAX_DEGREE} variables together.")
        key = self._keys.setdefault(term, ~(self.first + len(self._keys)))
        self._degrees[key] = degree
        return {key: Fraction(1)}
