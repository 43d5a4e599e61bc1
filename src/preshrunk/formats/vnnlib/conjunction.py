"""Conditions that hold together, with the bounds on single inputs kept apart from the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from preshrunk.formats.vnnlib.numbers import in_range
from preshrunk.model.query import Constraint, Formula, Or, all_of, any_of, input_bound

Bound = tuple[Fraction, bool]
"""A value, and whether the comparison with it is strict."""


@dataclass(slots=True)
class Conjunction:
    """All of the bounds, all of `parts`, and one alternative from each of `choices`.

    An `or` is a choice only if its alternatives bound the inputs differently. Any other is among `parts`.
    """

    lower: dict[int, Bound] = field(default_factory=dict)
    upper: dict[int, Bound] = field(default_factory=dict)
    parts: list[Formula] = field(default_factory=list)
    choices: list[list["Conjunction"]] = field(default_factory=list)

    def bound(self, index: int, value: Fraction, upper: bool, strict: bool) -> None:
        bounds = self.upper if upper else self.lower
        if index in bounds:
            known = bounds[index][0]
            if not (strict if value == known else (value < known) == upper):
                return
        bounds[index] = value, strict

    def require(self, constraint: Constraint) -> None:
        if constraint.outputs or len(constraint.inputs) > 1:
            self.parts.append(constraint)
        elif constraint.inputs:
            ((index, coefficient),) = constraint.inputs
            self.bound(index, in_range(constraint.bound / coefficient), coefficient > 0, constraint.strict)
        elif not constraint.holds((), ()):
            self.parts.append(Or(()))

    def require_any(self, alternatives: Sequence["Conjunction"]) -> None:
        merged = merge_equal_boxes(alternatives)
        if len(merged) == 1:
            self.absorb(merged[0])
        elif merged:
            self.choices.append(merged)
        else:
            self.parts.append(Or(()))

    def absorb(self, other: "Conjunction") -> None:
        for index, (value, strict) in other.lower.items():
            self.bound(index, value, False, strict)
        for index, (value, strict) in other.upper.items():
            self.bound(index, value, True, strict)
        self.parts += other.parts
        self.choices += other.choices

    def is_empty(self) -> bool:
        """Whether the bounds alone leave no input."""
        for index, (low, low_is_strict) in self.lower.items():
            if index in self.upper:
                high, high_is_strict = self.upper[index]
                if low >= high and (low > high or low_is_strict or high_is_strict):
                    return True
        return False

    def bounds(self) -> list[Constraint]:
        return [
            input_bound(index, value, upper=bounds is self.upper, strict=strict)
            for bounds in (self.lower, self.upper)
            for index, (value, strict) in bounds.items()
        ]

    def formula(self) -> Formula:
        choices = [any_of([alternative.formula() for alternative in choice]) for choice in self.choices]
        return all_of([*self.bounds(), *self.parts, *choices])


def merge_equal_boxes(alternatives: Sequence[Conjunction]) -> list[Conjunction]:
    """The same union, with the alternatives that have the same bounds joined under one Or."""
    if len(alternatives) == 1:
        return list(alternatives)
    groups: dict[object, list[Conjunction]] = {}
    for each in alternatives:
        key = id(each) if each.choices else (_key(each.lower), _key(each.upper))
        groups.setdefault(key, []).append(each)
    for group in groups.values():
        if len(group) > 1:
            group[0].parts = [Or(tuple(all_of(each.parts) for each in group))]
    return [group[0] for group in groups.values()]


def _key(bounds: dict[int, Bound]) -> frozenset[object]:
    # Hashing a Fraction takes a modular inverse, and hashing its two integers does not.
    return frozenset([(index, value.as_integer_ratio(), strict) for index, (value, strict) in bounds.items()])
