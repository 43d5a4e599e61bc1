"""A property restated for float32 execution: its inputs are float32, and its outputs may be flushed."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.arithmetic import SMALLEST_NORMAL
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Tensor
from preshrunk.model.query import Box, Case, Constraint, Formula, Query

_LARGEST = float(np.finfo(np.float32).max)
_FLUSHED = Fraction(SMALLEST_NORMAL)
_NAMES_SHOWN = 5


def in_float32(query: Query, inputs: Sequence[Tensor]) -> tuple[Query, tuple[str, ...]]:
    """The query whose unsafe cases cover those of a run, and notes for the user."""
    narrow = np.repeat([t.dtype == "float32" for t in inputs], [t.size for t in inputs])
    cases, moved = [], set()
    for case in query.cases:
        box, empty = _float32_box(case.box, narrow)
        cases.append(Case(box, _flushed(case.unsafe)))
        moved.update(empty)
    notes = []
    if moved:
        names = ", ".join(map(query.input_name, sorted(moved)[:_NAMES_SHOWN]))
        more = f" and {len(moved) - _NAMES_SHOWN} more" if len(moved) > _NAMES_SHOWN else ""
        notes.append(f"The bounds on {names}{more} hold no float32, so the nearest float32 is taken.")
    if not narrow.all():
        notes.append("The network has float64 inputs. Its float64 steps are bounded as if they were float32.")
    return replace(query, cases=tuple(cases)), tuple(notes)


def largest_inputs(query: Query) -> Floats:
    """The greatest magnitude that each input has in any case."""
    ends = [end for case in query.cases for end in case.box.outer]
    return np.abs(np.reshape(ends, (-1, query.input_size))).max(axis=0, initial=0)


def _float32_box(box: Box, narrow: np.ndarray) -> tuple[Box, list[int]]:
    """The box shrunk to the float32 values in it, and the inputs that have none, which take the nearest.

    Dropping a case that has none would prove it vacuously, which is never what its author meant.
    """
    outer_lower, outer_upper = box.outer
    lower = _first_inside(outer_lower, box.lower, box.open_lower, 1)
    upper = _first_inside(outer_upper, box.upper, box.open_upper, -1)
    empty = np.flatnonzero(narrow & (lower > upper)).tolist()
    for index in empty:
        lower[index], upper[index] = _nearest(np.array([float(box.lower[index]), float(box.upper[index])]))

    def exact(ends: Floats, stated: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        rows = zip(ends.tolist(), stated, narrow.tolist(), strict=True)
        return tuple(Fraction(end) if is_narrow else old for end, old, is_narrow in rows)

    still_open = (frozenset(i for i in ends if not narrow[i]) for ends in (box.open_lower, box.open_upper))
    return Box(exact(lower, box.lower), exact(upper, box.upper), *still_open), empty


def _first_inside(outer: Floats, exact: Sequence[Fraction], strict: frozenset[int], inward: int) -> Floats:
    """The float32 that is next to each bound on its inner side. `outer` is the float64 on its outer side."""
    values = _nearest(outer)
    outside = inward * values < inward * outer
    for index in np.flatnonzero(values == outer).tolist():
        outside[index] = index in strict or exact[index] != outer[index].item()
    with np.errstate(over="ignore", under="ignore"):
        stepped = np.nextafter(values.astype(np.float32), np.float32(inward * np.inf))
    return np.where(outside, stepped, values)


def _nearest(values: Floats) -> Floats:
    return values.clip(-_LARGEST, _LARGEST).astype(np.float32).astype(np.float64)


def _flushed(formula: Formula) -> Formula:
    """An exact operator, such as a last Relu, has no radius, but may still give 0 for a subnormal."""
    if not isinstance(formula, Constraint):
        return type(formula)(tuple(map(_flushed, formula.parts)))
    slack = _FLUSHED * sum(abs(coefficient) for _, coefficient in formula.outputs)
    if not formula.inputs and len(formula.outputs) == 1:
        # Flushing changes a threshold's truth only where zero meets it and some subnormal does not.
        zero_meets = formula.bound > 0 or (formula.bound == 0 and not formula.strict)
        if not zero_meets or formula.bound >= slack:
            return formula
    return replace(formula, bound=formula.bound + slack)
