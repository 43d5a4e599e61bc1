"""Networks and unsafe conditions as rows: `z = weights · (earlier values) + bias`, and a value `f(z)`.

Leaks, clips and pools become ReLUs, tanh a sigmoid, and every step a STEP or a CEIL. This only rewrites, and
bounds nothing. The order in which rows are added is part of the certificate format.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Protocol

import numpy as np

from preshrunk.model.activations import (
    Activation,
    Clip,
    Curve,
    Identity,
    MaxPool,
    Relu,
    Sigmoid,
    Sin,
    Square,
    Tanh,
)
from preshrunk.model.arrays import Floats, Indices, round_up
from preshrunk.model.linear import Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Network
from preshrunk.model.query import And, Constraint, Formula, Or, constraints_of

# The kinds of variable, which name f. Up to CONDITION it is the identity. A PINNED input has one value.
INPUT, PINNED, IDENTITY, CONDITION, RELU, SIGMOID, SIN, SQUARE = range(8)
EXP, LOG, SQRT, RECIPROCAL, INVERSE_SQRT, CUBE, TAN, ATAN, ERF, GELU, GELU_TANH, SOFTPLUS, ELU = range(8, 21)
SILU, HARD_SWISH, ROOT, PROBABILITY, SATURATE, STEP, CEIL = range(21, 28)

KIND_OF: dict[Activation, int] = {
    Identity(): IDENTITY,
    Relu(): RELU,
    Sigmoid(): SIGMOID,
    Sin(): SIN,
    Square(): SQUARE,
    Curve("exp"): EXP,
    Curve("log"): LOG,
    Curve("sqrt"): SQRT,
    Curve("reciprocal"): RECIPROCAL,
    Curve("inverse_sqrt"): INVERSE_SQRT,
    Curve("cube"): CUBE,
    Curve("tan"): TAN,
    Curve("atan"): ATAN,
    Curve("erf"): ERF,
    Curve("gelu"): GELU,
    Curve("gelu_tanh"): GELU_TANH,
    Curve("softplus"): SOFTPLUS,
    Curve("elu"): ELU,
    Curve("silu"): SILU,
    Curve("hard_swish"): HARD_SWISH,
    Curve("root"): ROOT,
    Curve("probability"): PROBABILITY,
    Curve("saturate"): SATURATE,
    Curve("step"): STEP,
    Curve("ceil"): CEIL,
}
"""The activations that are one row each. The verifier and the checker each have a rule for all of these."""

# Multiplying out `or`s stops at this many conditions. Past it they become minima among the rows.
_MOST_CONDITIONS = 256
_MOST_DENSE_WEIGHTS = 2**16

Reading = tuple[LinearMap, Indices]
"""A linear map, and the variable that feeds each of its inputs."""


class Rows(Protocol):
    """Whatever stores the rows. Its first variables are the inputs."""

    def add(
        self, kind: int, readings: Sequence[Reading], bias: Floats | float = 0.0, error: Floats | None = None
    ) -> Indices:
        """Add a level, and give the variable of each row. No row reads a variable twice."""


def add_network(builder: Rows, network: Network) -> Indices:
    """Adds a network's rows, and gives the variables of its outputs."""
    values = [np.arange(network.input_size)]
    for layer in network.layers:
        values.append(_lower_layer(builder, layer, values))
    return values[-1]


def groups_of(unsafe: Formula) -> list[And]:
    """The formula as an `or` of at least one `and`, none of them empty."""
    return [And(tuple(group or [_ALWAYS])) for group in _groups(unsafe) or [[_NEVER]]]


def add_conditions(builder: Rows, groups: Sequence[And], outputs: Indices) -> list[int]:
    """Adds a row for each condition, and gives its group. Loosening strict ones only adds unsafe points."""
    _add_rows(builder, CONDITION, [part for group in groups for part in group.parts], outputs)
    return [number for number, group in enumerate(groups) for _ in group.parts]


def diagonal(sources: Indices, weight: float = 1.0, radius: float = 0.0) -> Reading:
    size = len(sources)
    identity = Sparse.select(np.arange(size), size)
    return replace(
        identity, weight=np.full(size, weight), radius=np.full(size, radius) if radius else None
    ), sources


def _nearest(exact: Fraction) -> tuple[float, float]:
    """The nearest float, and a bound on its distance."""
    value = exact.numerator / exact.denominator
    if value.as_integer_ratio() == (exact.numerator, exact.denominator):
        return value, 0.0
    return value, round_up(abs(exact - Fraction(value)))


def _lower_layer(builder: Rows, layer: Layer, values: Sequence[Indices]) -> Indices:
    readings: list[Reading] = []
    for number, term in enumerate(layer.terms):
        sources = values[term.source]
        if any(earlier.source == term.source for earlier in layer.terms[:number]):
            sources = builder.add(IDENTITY, [diagonal(sources)])
        readings.append((term.map, sources))
    readings = readings or [(Dense(np.zeros((len(layer.bias), 1))), values[0][:1])]
    direct = KIND_OF.get(layer.activation)
    result = builder.add(direct or IDENTITY, readings, layer.bias, layer.bias_radius)
    return result if direct else _lower_activation(builder, layer.activation, result)


def _lower_activation(builder: Rows, activation: Activation, z: Indices) -> Indices:
    match activation:
        case Relu(leak):
            positive = builder.add(RELU, [diagonal(z)])
            return builder.add(
                IDENTITY, [diagonal(z, leak), diagonal(positive, *_nearest(1 - Fraction(leak)))]
            )
        case Tanh():
            return builder.add(IDENTITY, [diagonal(builder.add(SIGMOID, [diagonal(z, 2)]), 2)], -1.0)
        case Curve("floor"):
            return builder.add(IDENTITY, [diagonal(builder.add(CEIL, [diagonal(z, -1)]), -1)])
        case Curve("round"):  # the error lets a tie go either way
            return builder.add(CEIL, [diagonal(z)], -0.5, np.full(len(z), 2.0**-60))
        case Curve("sign"):
            above, below = (builder.add(STEP, [diagonal(z, side)]) for side in (1, -1))
            return builder.add(IDENTITY, [diagonal(above), diagonal(below, -1)])
        case Clip(lower, upper):
            return _limit(builder, _limit(builder, z, lower, 1), upper, -1)
        case MaxPool(window):
            images = z.reshape(-1, window.input_positions)
            taps = -np.sort(-window.taps, axis=1)  # the padding comes last
            largest = _largest(builder, np.where(taps < 0, -1, images[:, taps]).reshape(-1, taps.shape[1]))
            # Windows with one tap may share it, and then a row could read that variable twice.
            is_shared = len(np.unique(largest)) < len(largest)
            return builder.add(IDENTITY, [diagonal(largest)]) if is_shared else largest
    raise TypeError(f"there is no rule for {activation}")


def _limit(builder: Rows, z: Indices, limits: Floats, sign: float) -> Indices:
    """max(z, limits), or with a sign of -1 the minimum."""
    result, finite = z.copy(), np.isfinite(limits)
    if finite.any():
        excess = builder.add(RELU, [diagonal(z[finite], sign)], -sign * limits[finite])
        result[finite] = builder.add(IDENTITY, [diagonal(excess, sign)], limits[finite])
    return result


def _maximum(builder: Rows, left: Indices, right: Indices, sign: float) -> Indices:
    """The larger of each pair, or with a sign of -1 the smaller."""
    excess = builder.add(RELU, [diagonal(left, sign), diagonal(right, -sign)])
    return builder.add(IDENTITY, [diagonal(right), diagonal(excess, sign)])


def _largest(builder: Rows, table: Indices, sign: float = 1.0) -> Indices:
    """The maximum of each row of variables, by a tournament. Rows may end in -1s, which are left out."""
    while table.shape[1] > 1:
        winners, rivals = table[:, ::2].copy(), table[:, 1::2]
        paired = np.nonzero(rivals >= 0)
        if len(paired[0]):
            winners[paired] = _maximum(builder, winners[paired], rivals[paired], sign)
        table = winners
    return table[:, 0]


_ALWAYS = Constraint((), (), Fraction(1))
_NEVER = replace(_ALWAYS, bound=Fraction(-1))


def _groups(formula: Formula) -> list[list[Formula]]:
    """The formula as an `or` of `and`s."""
    if isinstance(formula, Constraint):
        return [[formula]]
    if isinstance(formula, Or):
        return [group for part in formula.parts for group in _groups(part)]
    groups: list[list[Formula]] = [[]]
    most = max(_MOST_CONDITIONS, 3 * sum(1 for _ in constraints_of(formula)))
    for choices in map(_groups, formula.parts):
        if len(choices) * sum(map(len, groups)) + len(groups) * sum(map(len, choices)) > most:
            return [list(formula.parts)]
        if len(choices) == 1:
            for group in groups:
                group += choices[0]
        else:
            groups = [group + choice for group in groups for choice in choices]
    return groups


def _add_extremes(builder: Rows, formulas: Sequence[Formula], outputs: Indices) -> dict[int, int]:
    """By its place in `formulas`, a variable for each `and` (its largest part) and `or` (its smallest)."""
    variables: dict[int, int] = {}
    for kind, sign, neutral in ((And, 1, _ALWAYS), (Or, -1, _NEVER)):
        nested = {
            row: formula.parts or (neutral,)
            for row, formula in enumerate(formulas)
            if isinstance(formula, kind)
        }
        if nested:
            sizes = np.array([len(parts) for parts in nested.values()])
            table = np.full((len(nested), sizes.max()), -1)
            parts = [part for parts in nested.values() for part in parts]
            table[np.arange(sizes.max()) < sizes[:, None]] = _add_rows(builder, IDENTITY, parts, outputs)
            variables.update(zip(nested, _largest(builder, table, sign).tolist(), strict=True))
    return variables


def _add_rows(builder: Rows, kind: int, formulas: Sequence[Formula], outputs: Indices) -> Indices:
    """For each formula, a variable that is at most 0 where it holds."""
    extremes = _add_extremes(builder, formulas, outputs)
    places: dict[int, int] = {0: 0}
    entries, biases = [], []
    for row, formula in enumerate(formulas):
        if isinstance(formula, Constraint):
            terms = [*formula.inputs, *((int(outputs[index]), weight) for index, weight in formula.outputs)]
            biases.append(_nearest(-formula.bound))
        else:
            terms = [(extremes[row], Fraction(1))]
            biases.append((0.0, 0.0))
        entries += [(row, places.setdefault(variable, len(places)), weight) for variable, weight in terms]
    bias, error = np.array(biases).T
    return builder.add(
        kind, [(_matrix(entries, len(formulas), len(places)), np.array(list(places)))], bias, error
    )


def _matrix(entries: Sequence[tuple[int, int, Fraction]], outputs: int, inputs: int) -> Dense | Sparse:
    """A matrix from the row, the column and the weight of each entry, in the order of the rows."""
    rows, columns = np.array([entry[:2] for entry in entries], np.int64).reshape(-1, 2).T
    weights, radii = np.array([_nearest(weight) for *_, weight in entries]).reshape(-1, 2).T
    if outputs * inputs > _MOST_DENSE_WEIGHTS:
        starts = np.searchsorted(rows, np.arange(outputs + 1))
        return Sparse(weights, columns, starts, inputs, radii if radii.any() else None)
    table = np.zeros((2, outputs, inputs))
    table[:, rows, columns] = weights, radii
    return Dense(table[0], table[1] if radii.any() else None)
