"""A case with discrete inputs as several cases, which leave out only what lies between their values."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from numpy.typing import NDArray

from preshrunk.model.cuts import UNCUT
from preshrunk.model.query import Case, Query


def parts_of(case: Case, index: int, point: float) -> tuple[Case, Case] | None:
    """The case with that input at most the point, and with it above. None unless both have some value."""
    box, limit = case.box, Fraction(point)
    if all(grid.index != index for grid in box.discrete) or not box.lower[index] <= limit < box.upper[index]:
        return None
    below = replace(box, upper=(*box.upper[:index], limit, *box.upper[index + 1 :])).on(box.discrete)
    above = replace(
        box, lower=(*box.lower[:index], limit, *box.lower[index + 1 :]), open_lower=box.open_lower | {index}
    ).on(box.discrete)
    assert below and above  # the box's own bounds are among the values
    return Case(below, case.unsafe), Case(above, case.unsafe)


def uncut_cases(query: Query, cuts: NDArray[Any]) -> Query | None:
    """The query with its cases cut as the records say, or None if they are no cuts of it."""
    waiting, uncut = dict(enumerate(query.cases)), []
    for number, (index, point, first) in enumerate(cuts.tolist()):
        if not (case := waiting.pop(number, None)):
            return None
        if index == UNCUT:
            uncut.append(case)
        elif first in waiting or first + 1 in waiting or not (parts := parts_of(case, index, point)):
            return None
        else:
            waiting[first], waiting[first + 1] = parts
    return None if waiting else replace(query, cases=tuple(uncut))
