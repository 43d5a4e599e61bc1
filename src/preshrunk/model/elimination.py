"""Exact consequences of linear constraints, by Fourier-Motzkin elimination in integers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from preshrunk.model.query import Constraint


class OutOfEffort(Exception):
    """The question is too large to settle within the allowance."""


@dataclass
class Effort:
    """An allowance of elementary steps. Unlike a clock, it gives the same answer on every run."""

    steps: int

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfEffort


class _Row(NamedTuple):
    """terms · variables <= bound, summed from the constraints whose bits are set in `sources`."""

    terms: dict[int, int]
    bound: int
    strict: bool
    sources: int


def contradictory(constraints: Iterable[Constraint], effort: Effort) -> bool:
    """Whether no real inputs and outputs meet all of the constraints."""
    return any(row.bound < 0 or (row.bound == 0 and row.strict) for row in _eliminate(constraints, effort))


def implied_bounds(constraints: Iterable[Constraint], index: int, effort: Effort) -> list[Constraint]:
    """Bounds on one input that follow from the constraints, the tightest among them."""
    return [
        Constraint(((index, Fraction(row.terms[index])),), (), Fraction(row.bound), row.strict)
        for row in _eliminate(constraints, effort, keep=index)
        if row.terms
    ]


def _eliminate(constraints: Iterable[Constraint], effort: Effort, keep: int | None = None) -> list[_Row]:
    """What the constraints say once every variable but `keep` is gone. Output j is variable ~j."""
    rows = [_integer_row(constraint, number, effort) for number, constraint in enumerate(constraints)]
    uses = Counter(variable for row in rows for variable in row.terms if variable != keep)
    order = sorted(uses, key=uses.__getitem__)
    turn = {variable: position for position, variable in enumerate(order)}
    waiting: dict[int, list[_Row]] = defaultdict(list)
    for position, variable in enumerate([*order, None]):
        for row in rows:
            waiting[min((turn[v] for v in row.terms if v != keep), default=len(order))].append(row)
        if variable is not None:
            rows = _cancel(waiting.pop(position, []), variable, position + 1, effort)
    return waiting[len(order)]


def _cancel(rows: list[_Row], variable: int, eliminated: int, effort: Effort) -> list[_Row]:
    """Add each row that bounds the variable from above to each that bounds it from below."""
    above = [row for row in rows if row.terms[variable] > 0]
    below = [row for row in rows if row.terms[variable] < 0]
    effort.spend(len(above) * len(below) // 8)
    return [
        _add(first, -second.terms[variable], second, first.terms[variable], effort)
        for first in above
        for second in below
        # Chernikov's rule: a sum of more constraints than this follows from the other sums.
        if (first.sources | second.sources).bit_count() <= eliminated + 1
    ]


def _add(first: _Row, first_factor: int, second: _Row, second_factor: int, effort: Effort) -> _Row:
    words = 1 + (first_factor.bit_length() + second_factor.bit_length()) // 256
    effort.spend((len(first.terms) + len(second.terms)) * words**2)
    terms = {variable: first_factor * c for variable, c in first.terms.items()}
    for variable, c in second.terms.items():
        terms[variable] = terms.get(variable, 0) + second_factor * c
    bound = first_factor * first.bound + second_factor * second.bound
    common = math.gcd(bound, *terms.values()) or 1
    return _Row(
        {variable: c // common for variable, c in terms.items() if c},
        bound // common,
        first.strict or second.strict,
        first.sources | second.sources,
    )


def _integer_row(constraint: Constraint, number: int, effort: Effort) -> _Row:
    terms = [*constraint.inputs, *((~j, c) for j, c in constraint.outputs)]
    effort.spend(len(terms) + 1)
    scale = math.lcm(constraint.bound.denominator, *(c.denominator for _, c in terms))
    return _Row(
        {variable: c.numerator * (scale // c.denominator) for variable, c in terms},
        constraint.bound.numerator * (scale // constraint.bound.denominator),
        constraint.strict,
        1 << number,
    )
