"""Networks and unsafe conditions as circuits. Leaks, clips and pools become ReLUs, and tanh a sigmoid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from preshrunk.model.activations import Activation, Clip, Identity, MaxPool, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.arrays import Floats, Indices, round_up
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network
from preshrunk.model.query import And, Constraint, Formula, Or, constraints_of
from preshrunk.verifier.circuits.building import Builder, Reading, diagonal
from preshrunk.verifier.circuits.circuit import CONDITION, IDENTITY, RELU, SIGMOID, SIN, SQUARE, Circuit

# Multiplying out `or`s stops at this many conditions. Past it they become minima inside the circuit.
_MOST_CONDITIONS = 256


@dataclass(frozen=True)
class LoweredNetwork:
    builder: Builder
    outputs: Indices


def lower_network(network: Network) -> LoweredNetwork:
    builder = Builder(network.input_size)
    values = [np.arange(network.input_size)]
    for layer in network.layers:
        values.append(_lower_layer(builder, layer, values))
    return LoweredNetwork(builder, values[-1])


def groups_of(unsafe: Formula) -> list[And]:
    """The formula as an `or` of at least one `and`, none of them empty."""
    return [And(tuple(group or [_ALWAYS])) for group in _groups(unsafe) or [[_NEVER]]]


def lower_groups(lowered: LoweredNetwork, groups: Sequence[And]) -> tuple[Circuit, Floats]:
    """The circuit and its weights' radii. Strict comparisons are loosened, which adds unsafe points."""
    builder = lowered.builder.copy()
    _add_rows(builder, CONDITION, [part for group in groups for part in group.parts], lowered.outputs)
    circuit, radii = builder.build()
    numbers = [number for number, group in enumerate(groups) for _ in group.parts]
    circuit.variables["group"][-len(numbers) :] = numbers
    return circuit, radii


def _nearest(exact: Fraction) -> tuple[float, float]:
    """The nearest float, and a bound on its distance."""
    value = exact.numerator / exact.denominator
    if value.as_integer_ratio() == (exact.numerator, exact.denominator):
        return value, 0.0
    return value, round_up(abs(exact - Fraction(value)))


def _lower_layer(builder: Builder, layer: Layer, values: Sequence[Indices]) -> Indices:
    readings: list[Reading] = []
    for number, term in enumerate(layer.terms):
        sources = values[term.source]
        if any(earlier.source == term.source for earlier in layer.terms[:number]):
            sources = builder.add(IDENTITY, [diagonal(sources)])
        readings.append((term.map, sources))
    readings = readings or [(Dense(np.zeros((len(layer.bias), 1))), values[0][:1])]
    direct = {Identity(): IDENTITY, Relu(): RELU, Sigmoid(): SIGMOID, Sin(): SIN, Square(): SQUARE}.get(
        layer.activation
    )
    result = builder.add(direct or IDENTITY, readings, layer.bias, layer.bias_radius)
    return result if direct else _lower_activation(builder, layer.activation, result)


def _lower_activation(builder: Builder, activation: Activation, z: Indices) -> Indices:
    match activation:
        case Relu(leak):
            positive = builder.add(RELU, [diagonal(z)])
            return builder.add(
                IDENTITY, [diagonal(z, leak), diagonal(positive, *_nearest(1 - Fraction(leak)))]
            )
        case Tanh():
            return builder.add(IDENTITY, [diagonal(builder.add(SIGMOID, [diagonal(z, 2)]), 2)], -1.0)
        case Clip(lower, upper):
            return _limit(builder, _limit(builder, z, lower, 1), upper, -1)
        case MaxPool(window):
            images = z.reshape(-1, window.input_positions)
            taps = -np.sort(-window.taps, axis=1)  # the padding comes last
            return _largest(builder, np.where(taps < 0, -1, images[:, taps]).reshape(-1, taps.shape[1]))
    raise TypeError(f"the verifier has no rule for {activation}")


def _limit(builder: Builder, z: Indices, limits: Floats, sign: float) -> Indices:
    """max(z, limits), or with a sign of -1 the minimum."""
    result, finite = z.copy(), np.isfinite(limits)
    if finite.any():
        excess = builder.add(RELU, [diagonal(z[finite], sign)], -sign * limits[finite])
        result[finite] = builder.add(IDENTITY, [diagonal(excess, sign)], limits[finite])
    return result


def _largest(builder: Builder, table: Indices, sign: float = 1.0) -> Indices:
    """The maximum of each row of variables, by a tournament. Rows may end in -1s, which are left out."""
    while table.shape[1] > 1:
        winners, rivals = table[:, ::2].copy(), table[:, 1::2]
        paired = np.nonzero(rivals >= 0)
        if len(paired[0]):
            winners[paired] = builder.maximum(winners[paired], rivals[paired], sign)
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
        groups = [group + choice for group in groups for choice in choices]
    return groups


def _add_extremes(builder: Builder, formulas: Sequence[Formula], outputs: Indices) -> dict[int, int]:
    """By its place in `formulas`, a variable for each `and` (its largest part) and each `or` (its smallest)."""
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


def _add_rows(builder: Builder, kind: int, formulas: Sequence[Formula], outputs: Indices) -> Indices:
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
    weights, radii = np.zeros((2, len(formulas), len(places)))
    for row, column, weight in entries:
        weights[row, column], radii[row, column] = _nearest(weight)
    bias, error = np.array(biases).T
    return builder.add(
        kind, [(Dense(weights, radii if radii.any() else None), np.array(list(places)))], bias, error
    )
