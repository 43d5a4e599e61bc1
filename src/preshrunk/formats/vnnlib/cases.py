"""From everything that a file asserts to cases with one box each."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from preshrunk.formats.vnnlib.conjunction import Bound, Conjunction, merge_equal_boxes
from preshrunk.formats.vnnlib.missing_bounds import derive_missing_bounds
from preshrunk.model.polyhedron import PivotBudget
from preshrunk.model.query import Box, Case, all_of, any_of

MAX_EXTRA_CASES = 1024
"""How many more cases there may be than the file has alternatives."""
MAX_EXTRA_BOUNDS = 500_000
"""How many more bounds the cases may have than those alternatives spell out."""

_DERIVATION_STEPS = 500_000


class Unbounded(Exception):
    """An input lacks a bound, and none follows from the other conditions."""

    def __init__(self, index: int, upper: bool) -> None:
        self.index, self.upper = index, upper


def split_into_cases(asserted: Conjunction, input_size: int) -> tuple[Case, ...]:
    """The cases whose union is `asserted`, without those whose box is empty."""
    written = [len(alternative.lower) + len(alternative.upper) for alternative in _alternatives(asserted)]
    max_bounds = MAX_EXTRA_BOUNDS + sum(written)
    _fold_choices(asserted, min(MAX_EXTRA_CASES + len(written), max_bounds // (2 * input_size)))
    effort = PivotBudget(_DERIVATION_STEPS)
    cases = (_case(region, input_size, effort) for region in merge_equal_boxes(_expand(asserted)))
    return tuple(case for case in cases if case is not None)


def _alternatives(conjunction: Conjunction) -> Iterator[Conjunction]:
    for choice in conjunction.choices:
        for alternative in choice:
            yield alternative
            yield from _alternatives(alternative)


def _combinations(choice: list[Conjunction]) -> int:
    return sum(math.prod(map(_combinations, alternative.choices)) for alternative in choice)


def _fold_choices(conjunction: Conjunction, max_cases: int) -> None:
    """Keep the widest choices that fit. The others stay in the formula, under their bounding box."""
    choices, conjunction.choices, cases = conjunction.choices, [], 1
    for choice in sorted(choices, key=len, reverse=True):
        if cases * (combinations := _combinations(choice)) <= max_cases:
            cases *= combinations
            conjunction.choices.append(choice)
        else:
            conjunction.parts.append(any_of([alternative.formula() for alternative in choice]))
            conjunction.absorb(_bounding_box(choice))


def _bounding_box(choice: list[Conjunction]) -> Conjunction:
    boxes = [Conjunction(dict(alternative.lower), dict(alternative.upper)) for alternative in choice]
    for box, alternative in zip(boxes, choice, strict=True):
        for inner in alternative.choices:
            box.absorb(_bounding_box(inner))
    return Conjunction(
        _loosest([box.lower for box in boxes], min), _loosest([box.upper for box in boxes], max)
    )


def _loosest(sides: list[dict[int, Bound]], pick: Callable[[list[Bound]], Bound]) -> dict[int, Bound]:
    in_all = set(sides[0]).intersection(*sides[1:])
    return {index: (pick([side[index] for side in sides])[0], False) for index in in_all}


def _expand(conjunction: Conjunction) -> list[Conjunction]:
    """One conjunction for each way to make the choices."""
    if not conjunction.choices:
        return [conjunction]
    shared = [all_of(conjunction.parts)] if conjunction.parts else []
    regions = [Conjunction(conjunction.lower, conjunction.upper, shared)]
    for choice in conjunction.choices:
        options = [option for alternative in choice for option in _expand(alternative)]
        regions = [_both(region, option) for region in regions for option in options]
    return regions


def _both(first: Conjunction, second: Conjunction) -> Conjunction:
    both = Conjunction(dict(first.lower), dict(first.upper), list(first.parts))
    both.absorb(second)
    return both


def _case(region: Conjunction, input_size: int, effort: PivotBudget) -> Case | None:
    if len(region.lower) + len(region.upper) < 2 * input_size and not derive_missing_bounds(region, effort):
        return None
    if region.is_empty():
        return None
    lower, open_lower = _side(region.lower, input_size, upper=False)
    upper, open_upper = _side(region.upper, input_size, upper=True)
    return Case(Box(lower, upper, open_lower, open_upper), all_of(region.parts))


def _side(bounds: dict[int, Bound], size: int, upper: bool) -> tuple[tuple[Fraction, ...], frozenset[int]]:
    """The values of the bounds in the order of the inputs, and which are strict."""
    if len(bounds) < size:
        raise Unbounded(next(index for index in range(size) if index not in bounds), upper)
    values = tuple([bounds[index][0] for index in range(size)])
    return values, frozenset([index for index, (_, strict) in bounds.items() if strict])
