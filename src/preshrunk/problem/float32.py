"""A property restated for float32 execution: its inputs are float32, and its outputs may be flushed."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.arithmetic import SMALLEST_NORMAL
from preshrunk.model.arrays import Floats, nearest_float32
from preshrunk.model.network import Tensor
from preshrunk.model.query import Box, Case, Constraint, Query, input_bound, rewritten

_LARGEST = float(np.finfo(np.float32).max)
_FLUSHED = Fraction(SMALLEST_NORMAL)


def with_float32_inputs(query: Query, inputs: Sequence[Tensor], inward: bool = False) -> Query:
    """The query on the inputs as the file reads them: each bound becomes the nearest float32.

    `inward` takes the float32 values between the bounds instead, which is what older certificates cover.
    """
    narrow = np.repeat([t.dtype == "float32" for t in inputs], [t.size for t in inputs])

    def rounded(constraint: Constraint) -> Constraint:
        if inward or constraint.outputs or len(constraint.inputs) != 1 or not narrow[constraint.inputs[0][0]]:
            return constraint
        ((index, weight),) = constraint.inputs
        limit = constraint.bound / weight
        nearest = nearest_float32(limit)
        return constraint if nearest == limit else input_bound(index, nearest, upper=weight > 0)

    cases = (Case(_float32_box(c.box, narrow, inward), rewritten(c.unsafe, rounded)) for c in query.cases)
    return replace(query, cases=tuple(cases))


def with_flushed_outputs(query: Query) -> Query:
    """An exact operator, such as a last Relu, has no radius, but may still give 0 for a subnormal."""
    return replace(query, cases=tuple(Case(c.box, rewritten(c.unsafe, _flushed)) for c in query.cases))


def largest_inputs(query: Query) -> Floats:
    """The greatest magnitude that each input has in any case."""
    ends = [end for case in query.cases for end in case.box.outer]
    return np.abs(np.reshape(ends, (-1, query.input_size))).max(axis=0, initial=0)


def _float32_box(box: Box, narrow: np.ndarray, inward: bool) -> Box:
    """An input that is left no value takes the nearest.

    Dropping its case would prove it vacuously, which is never what its author meant.
    """
    outer_lower, outer_upper = box.outer
    lower = _float32_ends(outer_lower, box.lower, box.open_lower, 1, inward)
    upper = _float32_ends(outer_upper, box.upper, box.open_upper, -1, inward)
    for index in np.flatnonzero(narrow & (lower > upper)).tolist():
        lower[index], upper[index] = _nearest(np.array([float(box.lower[index]), float(box.upper[index])]))

    def exact(ends: Floats, stated: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        rows = zip(ends.tolist(), stated, narrow.tolist(), strict=True)
        return tuple(Fraction(end) if is_narrow else old for end, old, is_narrow in rows)

    still_open = (frozenset(i for i in ends if not narrow[i]) for ends in (box.open_lower, box.open_upper))
    grids = (
        replace(grid, values=tuple(sorted(set(map(nearest_float32, grid.values)))))
        if grid.values and narrow[grid.index]
        else grid
        for grid in box.discrete
    )
    return Box(exact(lower, box.lower), exact(upper, box.upper), *still_open, discrete=tuple(grids))


def _float32_ends(
    outer: Floats, exact: Sequence[Fraction], strict: frozenset[int], inner_side: int, inward: bool
) -> Floats:
    """The float32 for each bound. `outer` is the float64 on its outer side."""
    values = _nearest(outer)
    excluded = (inner_side * values < inner_side * outer) & inward
    for index in np.flatnonzero(values == outer).tolist():
        is_exact = exact[index] == outer[index].item()
        excluded[index] = index in strict if is_exact else inward
    with np.errstate(over="ignore", under="ignore"):
        stepped = np.nextafter(values.astype(np.float32), np.float32(inner_side * np.inf))
    return np.where(excluded, stepped, values) + 0.0


def _nearest(values: Floats) -> Floats:
    return values.clip(-_LARGEST, _LARGEST).astype(np.float32).astype(np.float64)


def _flushed(constraint: Constraint) -> Constraint:
    slack = _FLUSHED * sum(abs(coefficient) for _, coefficient in constraint.outputs)
    if not constraint.inputs and len(constraint.outputs) == 1:
        # Flushing changes a threshold's truth only where zero meets it and some subnormal does not.
        zero_meets = constraint.bound > 0 or (constraint.bound == 0 and not constraint.strict)
        if not zero_meets or constraint.bound >= slack:
            return constraint
    return replace(constraint, bound=constraint.bound + slack)
