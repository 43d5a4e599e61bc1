"""Conditions that no input can meet, because a Clip, a ReLU, a sigmoid or a tanh keeps an output in range.

Where an output saturates at its limit the margin is zero, and no rounded bound can show this.
"""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from preshrunk.model.activations import Clip, Identity, Relu
from preshrunk.model.arithmetic import SMALLEST_NORMAL
from preshrunk.model.linear import Dense, LinearMap
from preshrunk.model.network import Network
from preshrunk.model.query import Case, Constraint, Query, rewritten

_NEVER = Constraint((), (), Fraction(-1))
_MOST_LAYERS_BACK = 8


class _Limit(NamedTuple):
    value: Fraction
    is_attained: bool = True


def without_saturated(query: Query, network: Network) -> Query:
    """The query with a false constraint in place of each that asks for an output beyond its limit."""

    last = network.layers[-1]
    if last.activation == Identity() and any(_mixes(term.map) for term in last.terms):
        return query

    @cache
    def limit(output: int, sign: int) -> _Limit | None:
        return _least(network, len(network.layers), output, sign, _MOST_LAYERS_BACK)

    def checked(constraint: Constraint) -> Constraint:
        least, is_attained = Fraction(0), True
        for output, weight in constraint.outputs:
            if constraint.inputs or not (end := limit(output, 1 if weight > 0 else -1)):
                return constraint
            least, is_attained = least + abs(weight) * end.value, is_attained and end.is_attained
        is_beyond = least > constraint.bound or (
            least == constraint.bound and (constraint.strict or not is_attained)
        )
        return _NEVER if constraint.outputs and is_beyond else constraint

    return replace(query, cases=tuple(Case(c.box, rewritten(c.unsafe, checked)) for c in query.cases))


def _mixes(linear: LinearMap) -> bool:
    """A quick test, which is true only if every output reads several values."""
    return (
        isinstance(linear, Dense)
        and linear.inputs > 1
        and np.count_nonzero(linear.weight) == linear.weight.size
    )


def _least(network: Network, value: int, entry: int, sign: int, layers_back: int) -> _Limit | None:
    """A lower limit of `sign` times one entry of a value."""
    if not value or not layers_back:
        return None
    layer = network.layers[value - 1]
    match layer.activation:
        case squash if squash.asymptotes:
            return _Limit(Fraction(min(sign * end for end in squash.asymptotes)), is_attained=False)
        case Relu(leak) if leak <= 0 and sign > 0:
            return _Limit(Fraction(0))
        case Clip(lower, upper) if np.isfinite(end := lower[entry] if sign > 0 else -upper[entry]):
            return _Limit(Fraction(0 if 0 < end < SMALLEST_NORMAL else end))  # it may be flushed
        case Identity() if (row := layer.readings).weights[entry] == 1 and row.is_exact[entry]:
            source, place, weight = int(row.source[entry]), int(row.entry[entry]), Fraction(row.weight[entry])
            if inner := _least(network, source, place, sign if weight > 0 else -sign, layers_back - 1):
                return inner._replace(value=abs(weight) * inner.value + sign * Fraction(layer.bias[entry]))
    return None
