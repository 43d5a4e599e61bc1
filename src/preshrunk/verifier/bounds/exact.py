"""Exact arithmetic, for margins of exactly zero, which no rounded bound can settle."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.query import And, Box, Constraint, Formula
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.circuits.lowering import LoweredNetwork

_MOST_PRODUCTS = 200_000
_CONSTANT = -1

LinearForm = dict[int, Fraction]
"""Coefficients on inputs, on neurons of unknown phase, and on the constant 1."""


class _Ranges:
    """Every variable as a linear form, and the exact range of every symbol in those forms."""

    def __init__(self, box: Box) -> None:
        self.box = box
        self.ranges = dict(enumerate(zip(box.lower, box.upper, strict=True)))
        self.ranges[_CONSTANT] = Fraction(1), Fraction(1)
        self.forms: list[LinearForm] = [
            {_CONSTANT: low} if low == high else {index: Fraction(1)}
            for index, (low, high) in enumerate(zip(box.lower, box.upper, strict=True))
        ]
        self.products = 0

    def combine(self, terms: Iterable[tuple[int, Fraction]], constant: Fraction) -> LinearForm:
        form: LinearForm = defaultdict(Fraction, {_CONSTANT: constant})
        for variable, weight in terms:
            self.products += len(self.forms[variable])
            for symbol, coefficient in self.forms[variable].items():
                form[symbol] += weight * coefficient
        return form

    def least(self, form: LinearForm, sign: int = 1) -> Fraction:
        ends = (sign * c * self.ranges[symbol][sign * c < 0] for symbol, c in form.items())
        return sum(ends, Fraction(0))

    def add_relu(self, form: LinearForm) -> None:
        low, high, symbol = self.least(form), -self.least(form, -1), len(self.forms)
        self.ranges[symbol] = Fraction(0), high
        self.forms.append({} if high <= 0 else form if low >= 0 else {symbol: Fraction(1)})

    def may_hold(self, formula: Formula, outputs: list[int]) -> bool:
        if not isinstance(formula, Constraint):
            combine = all if isinstance(formula, And) else any
            return combine(self.may_hold(part, outputs) for part in formula.parts)
        form = self.combine([*formula.inputs, *((outputs[j], c) for j, c in formula.outputs)], -formula.bound)
        least = self.least(form)
        if least != 0:
            return least < 0
        open_ends = (self.box.open_lower if c > 0 else self.box.open_upper for c in form.values())
        on_open_face = any(
            c and symbol in ends for (symbol, c), ends in zip(form.items(), open_ends, strict=True)
        )
        return not formula.strict and not on_open_face


def may_hold(lowered: LoweredNetwork, box: Box, unsafe: Formula, stop: NDArray[np.bool_]) -> bool | None:
    """Whether the formula may hold in the box. False is a proof, and on a single point so is True.

    None where the network is too large for this, is not piecewise linear, or has inexact weights.
    """
    circuit, radii = lowered.builder.build()
    variables = circuit.variables
    if radii.any() or variables["error"].any() or variables["kind"].max() > RELU:
        return None
    if not (np.isfinite(circuit.weights).all() and np.isfinite(variables["bias"]).all()):
        return None
    state = _Ranges(box)
    for first, rows, start, end, _ in circuit.blocks.tolist():
        for row in range(rows):
            if state.products > _MOST_PRODUCTS or stop[0]:
                return None
            entries = start + np.flatnonzero(circuit.weights[start:end, row])
            weights = map(Fraction, circuit.weights[entries, row].tolist())
            terms = zip(circuit.columns[entries].tolist(), weights, strict=True)
            form = state.combine(terms, Fraction(variables["bias"][first + row]))
            if variables["kind"][first + row] == RELU:
                state.add_relu(form)
            else:
                state.forms.append(form)
    return state.may_hold(unsafe, lowered.outputs.tolist())
