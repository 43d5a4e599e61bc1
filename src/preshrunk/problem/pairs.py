"""A property of two runs of one network, as claims about how much a sum of its outputs rises between them.

The first run is at a, and the second at b = a + δ. Two copies that are bounded apart never show an exact
order, because its margin is zero where they meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from operator import gt, sub
from typing import NamedTuple

from preshrunk.model.arrays import Floats
from preshrunk.model.grid import Grid
from preshrunk.model.query import Box, Case, Coefficients, Constraint, Query, conjuncts, rewritten
from preshrunk.problem.lowering import groups_of

Vector = tuple[Fraction, ...]


class RunSum(NamedTuple):
    """inputs · x + outputs · y, in one run."""

    inputs: Coefficients
    outputs: Coefficients

    def times(self, factor: Fraction | int) -> "RunSum":
        return RunSum(*(tuple((index, c * factor) for index, c in terms) for terms in self))


class Side(NamedTuple):
    """A condition that one run of an unsafe pair meets: its sum is at most the bound."""

    run: int
    sum: RunSum
    bound: Fraction
    strict: bool


@dataclass(frozen=True)
class Rise:
    """That `sum` at b, less `sum` at a, is at least `least`, for each pair that meets the sides.

    In a claim about a `moving` input, δ is a step up that input alone: to its next value if it is discrete,
    and else one of no length. The rise is then per unit of δ.
    """

    sum: RunSum
    least: Fraction
    strict: bool
    """Whether it must be more than `least`."""
    sides: tuple[Side, ...]
    first: Box
    second: Box
    steps: tuple[Vector, Vector]
    """The least and the greatest δ."""
    moving: int | None = None


@dataclass(frozen=True)
class Violation:
    """One way to violate the property: an `and` of its conditions."""

    case: Case
    rise: Rise
    """It is impossible if this holds."""
    crossing: tuple[Side, ...]
    """If the rise is that of a sum which crosses a level, these two sides say so."""

    @cached_property
    def arguments(self) -> tuple[tuple[Rise, ...], ...]:
        """Each is some claims that together rule it out. The numbering is part of the certificate format."""
        along_axes = self._along_axes()
        is_all_said = along_axes and self.rise.least == 0 and not self._moves_for_sure
        return (along_axes,) if is_all_said else tuple(filter(None, (along_axes, (self.rise,))))

    def _along_axes(self) -> tuple[Rise, ...]:
        """Go from a to b one input at a time.

        A sum that falls, or falls through a level, does so on some step.
        """
        rise, (least, most) = self.rise, self.rise.steps
        needs_more = rise.strict and rise.least == 0
        if rise.least > 0 or (needs_more and not (self._moves_for_sure or self._must_move)):
            return ()
        sides = self.crossing if rise.least == 0 and not needs_more else ()
        hull, claims = _hull(rise.first, rise.second), []
        upward = replace(rise, least=Fraction(0), strict=needs_more, sides=sides, first=hull, second=hull)
        swapped = tuple(side._replace(run=1 - side.run) for side in sides)
        downward = replace(upward, sum=rise.sum.times(-1), sides=swapped)
        for index, (low, high) in enumerate(zip(least, most, strict=True)):
            claims += [replace(upward, moving=index)] * (high > 0) + [replace(downward, moving=index)] * (
                low < 0
            )
        return tuple(claims)

    @property
    def _moves_for_sure(self) -> bool:
        return any(low > 0 or high < 0 for low, high in zip(*self.rise.steps, strict=True))

    @property
    def _must_move(self) -> bool:
        """Whether a condition such as a < b rules out δ = 0."""
        size = len(self.rise.first.lower)
        conditions = (part for part in conjuncts(self.case.unsafe) if isinstance(part, Constraint))
        return any(_step_of(part, size) and part.strict and part.bound == 0 for part in conditions)


def violations_of(query: Query) -> tuple[Violation, ...] | None:
    """Every way to violate the query, or None unless each compares the two runs."""
    if not query.is_of_two_runs or not query.cases:
        return None
    found = []
    for case in query.cases:
        for group in groups_of(case.unsafe):
            conditions = [part for part in group.parts if isinstance(part, Constraint)]
            compared = _comparison(conditions, query.input_size // 2, query.output_size // 2)
            if not compared:
                return None
            if region := _region(case.box, conditions):
                total, least, strict, sides, crossing = compared
                found.append(
                    Violation(Case(case.box, group), Rise(total, least, strict, sides, *region), crossing)
                )
    return tuple(found)


def _comparison(
    conditions: Sequence[Constraint], inputs: int, outputs: int
) -> tuple[RunSum, Fraction, bool, tuple[Side, ...], tuple[Side, ...]] | None:
    """The rise that contradicts the conditions, their sides, and the two sides that it comes from, if it
    does.
    """
    rises: list[tuple[RunSum, Fraction, bool, tuple[Side, ...]]] = []
    sides: list[Side] = []
    for condition in (condition for condition in conditions if condition.outputs):
        scale = 1 / max(abs(c) for _, c in condition.outputs)
        halves = zip(_halves(condition.inputs, inputs), _halves(condition.outputs, outputs), strict=True)
        (first, second), bound = (RunSum(*half).times(scale) for half in halves), condition.bound * scale
        if first == second.times(-1):
            rises.append((second, bound, not condition.strict, ()))
        elif not (any(first) and any(second)):
            sides.append(Side(int(any(second)), second if any(second) else first, bound, condition.strict))
    firsts = {side.sum.times(-1): side for side in sides if side.run == 0}
    for side in sides:
        if side.run and (other := firsts.get(side.sum)):
            rises.append(
                (side.sum, side.bound + other.bound, not (side.strict or other.strict), (other, side))
            )
    if not rises:
        return None
    total, least, strict, crossing = min(rises, key=lambda rise: rise[1:3])
    return total, least, strict, tuple(sides), crossing


def _halves(terms: Coefficients, size: int) -> tuple[Coefficients, Coefficients]:
    return tuple((i, c) for i, c in terms if i < size), tuple((i - size, c) for i, c in terms if i >= size)


def _step_of(condition: Constraint, size: int) -> tuple[int, Fraction] | None:
    """The input and the factor, if the condition is on one entry of δ."""
    match condition:
        case Constraint(((i, a), (j, b)), ()) if j == i + size and a == -b:
            return i, b
    return None


def _region(box: Box, conditions: Sequence[Constraint]) -> tuple[Box, Box, tuple[Vector, Vector]] | None:
    """Closed boxes around a, b and δ, or None if no pair meets the conditions."""
    size = len(box.lower) // 2
    first, second = (
        Box(
            box.lower[start : start + size],
            box.upper[start : start + size],
            discrete=tuple(
                replace(g, index=g.index - start) for g in box.discrete if 0 <= g.index - start < size
            ),
        )
        for start in (0, size)
    )
    least, most = list(map(sub, second.lower, first.upper)), list(map(sub, second.upper, first.lower))
    for condition in conditions:
        if step := _step_of(condition, size):
            index, limit = step[0], condition.bound / step[1]
            if step[1] > 0:
                most[index] = min(most[index], limit)
            else:
                least[index] = max(least[index], limit)
    return None if any(map(gt, least, most)) else (first, second, (tuple(least), tuple(most)))


def _hull(first: Box, second: Box) -> Box:
    """A box that holds both.

    An input is discrete in it if both runs keep to the same values, or to one each.
    """
    lower, upper = tuple(map(min, first.lower, second.lower)), tuple(map(max, first.upper, second.upper))
    grids = {grid.index: grid for grid in first.discrete if grid in second.discrete}
    for index, ends in enumerate(zip(first.lower, first.upper, second.lower, second.upper, strict=True)):
        if ends[0] == ends[1] != ends[2] == ends[3]:
            grids[index] = Grid(index, (lower[index], upper[index]))
    return Box(lower, upper, discrete=tuple(grids[index] for index in sorted(grids)))


def widened(query: Query, errors: Floats) -> Query:
    """With each condition met wherever outputs that are this far off may meet it.

    Negative errors narrow it.
    """

    def moved(constraint: Constraint) -> Constraint:
        return replace(
            constraint,
            bound=constraint.bound + sum(abs(c) * Fraction(errors[j]) for j, c in constraint.outputs),
        )

    return replace(query, cases=tuple(Case(case.box, rewritten(case.unsafe, moved)) for case in query.cases))
