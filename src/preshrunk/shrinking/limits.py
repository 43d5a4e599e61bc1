"""Limits on single outputs that apply wherever a network is used. A last Clip meets them by construction.

With many inputs that costs no closeness, where training for a proof over the whole box would cost much.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain

import numpy as np

from preshrunk.data.original import Original
from preshrunk.model.activations import Clip
from preshrunk.model.arrays import Floats, round_up
from preshrunk.model.network import Signature
from preshrunk.model.query import Box, Case, Constraint, Formula, Or, Query

_FEWEST_INPUTS = 9
_SMALLEST_GAP = 2.0**-100


def with_limits(original: Original, queries: Sequence[Query], used: tuple[Floats, Floats]) -> Original:
    """The original with an ending that keeps the queries' limits. `used` are the corners of its inputs."""
    signature, own = original.signature, original.ending.limits
    if signature.input_size < _FEWEST_INPUTS:
        return original
    lower, upper = own.lower.copy(), own.upper.copy()
    probabilities = set(chain(*signature.softmax))
    for case in (case for query in queries for case in _fitting(query, signature) if covers(case.box, used)):
        for constraint in _alternatives(case.unsafe):
            (output, weight), *others = constraint.outputs
            if not (others or constraint.inputs or output in probabilities):
                if weight > 0:  # low values are unsafe
                    lower[output] = max(
                        lower[output], _just_above(constraint.bound / weight, constraint.strict)
                    )
                else:
                    upper[output] = min(
                        upper[output], -_just_above(constraint.bound / -weight, constraint.strict)
                    )
    is_new = (lower != own.lower).any() or (upper != own.upper).any()
    return replace(original, limits=Clip(lower, upper)) if is_new and (lower <= upper).all() else original


def _fitting(query: Query, signature: Signature) -> Sequence[Case]:
    """Its cases, unless it is about another network, which is reported later."""
    return (
        query.cases
        if (query.input_size, query.output_size) == (signature.input_size, signature.output_size)
        and not query.nonlinear
        else ()
    )


def covers(box: Box, used: tuple[Floats, Floats]) -> bool:
    """Up to the rounding of real inputs to float32."""
    with np.errstate(over="ignore"):
        (lower, upper), (least, most) = np.array(box.outer, np.float32), np.array(used, np.float32)
    return bool((lower <= least).all() and (most <= upper).all())


def _alternatives(unsafe: Formula) -> Iterator[Constraint]:
    """The conditions on outputs that are each unsafe by themselves."""
    if isinstance(unsafe, Constraint):
        yield from [unsafe] if unsafe.outputs else []
    elif isinstance(unsafe, Or) or len(unsafe.parts) == 1:
        for part in unsafe.parts:
            yield from _alternatives(part)


def _just_above(limit: Fraction, may_equal: bool) -> float:
    """The first normal float32 that is safe."""
    with np.errstate(over="ignore"):
        value = np.float32(round_up(limit))
    while np.isfinite(value) and not (
        Fraction(float(value)) > limit or (may_equal and float(value) == limit)
    ):
        value = np.nextafter(value, np.float32(np.inf))
    return _SMALLEST_GAP if 0 < value < _SMALLEST_GAP else float(value)
