"""The common properties, built in Python. Each says what must hold, and returns the unsafe case as a Query.

A float counts as the decimal that Python prints for it, so 0.1 is one tenth, as it would be in a file.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.query import And, Box, Case, Constraint, Formula, Query, all_of, any_of, output_bound

Boxes = Box | Sequence[Box]
"""A box of inputs, or a union of boxes."""


def box(lower: ArrayLike, upper: ArrayLike) -> Box:
    """The inputs from `lower` to `upper`, both included. Arrays are flattened, and a number holds for all."""
    size = max(np.size(lower), np.size(upper))
    lows, highs = _floats(lower, size, "lower"), _floats(upper, size, "upper")
    for index, (low, high) in enumerate(zip(lows, highs, strict=True)):
        if not -math.inf < low <= high < math.inf:
            raise InputError(f"input {index} runs from {low} to {high}. Give finite bounds, the lower first.")
    return Box(tuple(map(_exact, lows)), tuple(map(_exact, highs)))


def ball(point: ArrayLike, epsilon: ArrayLike, valid_range: tuple[ArrayLike, ArrayLike]) -> Box:
    """The inputs within `epsilon` of the point in every coordinate, and within `valid_range`."""
    size = np.size(point)
    centres, radii = _floats(point, size, "point"), _floats(epsilon, size, "epsilon")
    floors, ceilings = (_floats(limit, size, "valid_range") for limit in valid_range)
    lower, upper = [], []
    for index, (centre, radius, floor, ceiling) in enumerate(
        zip(centres, radii, floors, ceilings, strict=True)
    ):
        if radius < 0 or not math.isfinite(abs(centre) + radius):
            raise InputError("the point and epsilon must be finite, and epsilon can't be negative.")
        if not floor <= centre <= ceiling:
            raise InputError(f"input {index} of the point is {centre}, outside [{floor}, {ceiling}].")
        middle, reach = _exact(centre), _exact(radius)
        lower.append(middle - reach if floor == -math.inf else max(middle - reach, _exact(floor)))
        upper.append(middle + reach if ceiling == math.inf else min(middle + reach, _exact(ceiling)))
    return Box(tuple(lower), tuple(upper))


def outputs_within(
    region: Boxes, *, outputs: int, lower: ArrayLike = -math.inf, upper: ArrayLike = math.inf
) -> Query:
    """Throughout the region, lower <= output <= upper for each of the network's `outputs`."""
    limits = zip(_floats(lower, outputs, "lower"), _floats(upper, outputs, "upper"), strict=True)
    breaches = []
    for index, (low, high) in enumerate(limits):
        if low > high or low == math.inf or high == -math.inf:
            raise InputError(f"output {index} can never lie between {low} and {high}.")
        if low > -math.inf:
            breaches.append(output_bound(index, _exact(low), upper=True, strict=True))
        if high < math.inf:
            breaches.append(output_bound(index, _exact(high), upper=False, strict=True))
    if not breaches:
        raise InputError("give a finite lower or upper limit for at least one output.")
    return _query(region, outputs, any_of(breaches))


def never_decides(region: Boxes, choice: int, *, outputs: int, decision: str = "argmax") -> Query:
    """Nowhere in the region does output `choice` win. A tie for first place counts as winning."""
    wins = [_scores_at_least(choice, rival, decision) for rival in _rivals(choice, outputs)]
    return _query(region, outputs, all_of(wins))


def always_decides(region: Boxes, choice: int, *, outputs: int, decision: str = "argmax") -> Query:
    """Throughout the region, output `choice` wins. A tie for first place counts as losing."""
    losses = [_scores_at_least(rival, choice, decision) for rival in _rivals(choice, outputs)]
    return _query(region, outputs, any_of(losses))


def robust_around(
    point: ArrayLike,
    epsilon: ArrayLike,
    label: int,
    *,
    outputs: int,
    decision: str = "argmax",
    valid_range: tuple[ArrayLike, ArrayLike] = (-math.inf, math.inf),
) -> Query:
    """Output `label` wins while each input stays within `epsilon` of the point, and within `valid_range`."""
    return always_decides(ball(point, epsilon, valid_range), label, outputs=outputs, decision=decision)


def domain_query(region: Boxes) -> Query:
    """The query that only bounds the inputs, as a domain's file does."""
    return _query(region, 0, And(()))


def _query(region: Boxes, outputs: int, unsafe: Formula) -> Query:
    boxes = region if isinstance(region, Sequence) else [region]
    if not all(isinstance(each, Box) for each in boxes) or len({len(each.lower) for each in boxes}) != 1:
        raise InputError("a region is box(lower, upper), or a list of such boxes over the same inputs.")
    return Query(len(boxes[0].lower), outputs, tuple(Case(each, unsafe) for each in boxes))


def _rivals(choice: int, outputs: int) -> list[int]:
    if outputs < 2:
        raise InputError("a decision needs at least two outputs. To limit one, use outputs_within.")
    if not isinstance(choice, Integral) or not 0 <= choice < outputs:
        raise InputError(f"there is no output {choice!r}: they are numbered from 0 to {outputs - 1}.")
    return [rival for rival in range(outputs) if rival != choice]


def _scores_at_least(first: int, second: int, decision: str) -> Constraint:
    sign = Fraction(Decision(decision).plain("this property").sign)
    return Constraint((), tuple(sorted([(int(first), -sign), (int(second), sign)])), Fraction(0))


def _floats(values: ArrayLike, size: int, name: str) -> list[float]:
    array = np.asarray(values, np.float64)
    if size < 1 or (array.ndim and array.size != size):
        raise InputError(f"{name} has {array.size} values. Give one number, or {size or 'more'} of them.")
    if np.isnan(array).any():
        raise InputError(f"{name} has a NaN.")
    return np.broadcast_to(array.ravel(), size).tolist()


@lru_cache(maxsize=4096)  # an image has few different values
def _exact(value: float) -> Fraction:
    return Fraction(*Decimal(repr(value)).as_integer_ratio())
