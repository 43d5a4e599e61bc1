"""The Lagrangian bound: from any multipliers to a rigorous bound (after Dvijotham et al., 2018).

Multiply each row `z = weights · values + bias` by a number and add them up. What is left is a sum of terms in
one variable each, and the sum of their minima is a lower bound. Nothing is assumed of the multipliers, so
whatever suggests them need not be trusted.
"""

import math

import numpy as np

from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.propagation import narrow
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Record, Span, rounding
from preshrunk.verifier.circuits.simd import all_zero, item, load, multiply_add, store, total
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.recording.journal import is_recording
from preshrunk.verifier.recording.steps import coarse_slope

OWN_LINES = math.nan  # as a slope: that of the line which back-substitution would take


@inlined
def _take_coefficient(work: Workspace, index: int) -> float:
    coefficient = work.sensitivities[index] = total(load(work.coefficients, (index, 0)))
    store(work.coefficients, (index, 0), 0.0)
    return coefficient


@inlined
def _slope(variable: Record, index: int, coefficient: float, work: Workspace) -> float:
    """A neuron's slope in the bound. It stays in `work.slopes`, for the journal."""
    slope = work.slopes[index]
    if math.isnan(slope):
        slope = variable.high_slope if coefficient < 0 else variable.low_slope
    work.slopes[index] = coarse_slope(variable, slope) if is_recording(work.journal) else slope
    return work.slopes[index]


@kernel
def lagrangian_bound(circuit: Circuit, aims: Span, work: Workspace) -> tuple[float, float]:
    """A lower bound on the sum of beta * z over the range `aims`, and how much of it was lost to errors.

    The aims lie in one level. Conditions count only with a positive beta, so a positive bound refutes their
    group. Every other row's multiplier is its slope times the coefficient of its value, plus its beta.
    """
    bound = size = doubt = 0.0
    for number in range(len(circuit.blocks) - 1, -1, -1):
        block = circuit.blocks[number]
        store(work.rows, (0, 0), 0.0)
        for index in range(block.first, min(block.first + block.rows, aims[1])):
            variable, multiplier, term = circuit.variables[index], 0.0, 0.0
            if index >= aims[0]:
                multiplier = max(work.betas[index], 0.0) if variable.kind == CONDITION else work.betas[index]
            elif variable.kind != CONDITION:
                coefficient = _take_coefficient(work, index)
                multiplier = coefficient * _slope(variable, index, coefficient, work) + work.betas[index]
                if coefficient != 0 or multiplier != 0:
                    term = relaxations.lowest(
                        variable.kind, variable.lower, variable.upper, coefficient, multiplier
                    )
                doubt += 0.0 * coefficient  # `min` may drop a NaN; this keeps it
            work.rows[0, index - block.first] = multiplier
            bound += term + multiplier * variable.bias
            size += abs(term)
            doubt += abs(multiplier) * variable.slack
        multipliers = load(work.rows, (0, 0))
        if not all_zero(multipliers):
            for entry in range(block.start, block.stop):
                place = item(circuit.columns, entry), 0
                sums = multiply_add(
                    load(circuit.weights, (entry, 0)), multipliers, load(work.coefficients, place)
                )
                store(work.coefficients, place, sums)
    for index in range(circuit.inputs):
        coefficient, variable = _take_coefficient(work, index), circuit.variables[index]
        term = coefficient * (variable.upper if coefficient < 0 else variable.lower)
        bound += term
        size += abs(term)
    doubt += rounding(circuit) * (size + doubt) + TINY
    bound -= doubt
    return (bound, doubt) if abs(bound) < np.inf else (-np.inf, 0.0)


@inlined
def clip_inputs(circuit: Circuit, bound: float, work: Workspace) -> bool:
    """Cut off the inputs at which the last certified bound, though not positive itself, becomes so.

    Away from the corner where it is attained, the bound rises by each input's sensitivity. False if that
    cuts nothing.
    """
    clipped = False
    for index in range(circuit.inputs):
        variable, sensitivity = circuit.variables[index], work.sensitivities[index]
        lower, upper, reach = variable.lower, variable.upper, -bound / abs(sensitivity)
        reach += rounding(circuit) * (reach + abs(lower) + abs(upper)) + TINY
        if sensitivity > 0:
            narrow(variable, lower, lower + reach, work)
        elif sensitivity < 0:
            narrow(variable, upper - reach, upper, work)
        clipped |= variable.lower > lower or variable.upper < upper
    return clipped
