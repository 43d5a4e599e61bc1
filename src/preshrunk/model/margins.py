"""How near points come to an unsafe condition, in floats. It guides searches, and is no part of a proof."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.query import And, Constraint, Formula

_SMALLEST = float(np.finfo(np.float64).tiny)


def margins_of(formula: Formula, inputs: Floats, outputs: Floats) -> Floats:
    """Each row's margin: at most 0 where the formula holds, and infinite where its inputs rule that out."""
    if not isinstance(formula, Constraint):
        pick, neutral = (np.maximum, -np.inf) if isinstance(formula, And) else (np.minimum, np.inf)
        margins = np.full(len(inputs), neutral)
        for part in formula.parts:
            pick(margins, margins_of(part, inputs, outputs), out=margins)
        return margins
    excess = excess_of(formula, inputs, outputs)
    if formula.strict:
        excess[excess == 0] = _SMALLEST
    return excess if formula.outputs else np.where(excess <= 0, -np.inf, np.inf)


def excess_of(constraint: Constraint, inputs: Floats, outputs: Floats) -> Floats:
    """For each row, the constraint's left side less its bound."""
    excess = np.zeros(len(inputs))
    for terms, values in ((constraint.inputs, inputs), (constraint.outputs, outputs)):
        for index, weight in terms:
            excess += values[:, index] * (weight.numerator / weight.denominator)
    return excess - constraint.bound.numerator / constraint.bound.denominator
