"""From any multipliers to a rigorous bound.

Multiply each row `z = weights · values + bias` by a number and add them up. What is left is a sum of terms in
one variable each, and the sum of their minima bounds the group's weighted conditions from below. If that is
positive, no point of the region meets them all. Nothing is assumed of the multipliers.
"""

import numpy as np

from preshrunk.verifier import relaxations
from preshrunk.verifier.circuit import CONDITION, TINY, Circuit, rounding
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.simd import all_zero, item, load, multiply_add, store, total
from preshrunk.verifier.workspace import Workspace


@inlined
def _take_coefficient(work: Workspace, index: int) -> float:
    coefficient = total(load(work.coefficients, (index, 0)))
    store(work.coefficients, (index, 0), 0.0)
    work.sensitivities[index] = coefficient
    return coefficient


@kernel
def certify(circuit: Circuit, group: tuple[int, int], work: Workspace) -> tuple[float, float]:
    """The bound that `work.multipliers` prove, and how much of it was given up to errors and rounding.

    `work.multipliers` come in as additions to the chords' multipliers, and leave as the whole ones.
    """
    bound = size = doubt = 0.0
    for index in range(len(circuit.blocks) - 1, -1, -1):
        block = circuit.blocks[index]
        store(work.rows, (0, 0), 0.0)
        for place in range(block.first, block.first + block.rows):
            variable, term = circuit.variables[place], 0.0
            if variable.kind == CONDITION:
                multiplier = max(work.multipliers[place], 0.0) if group[0] <= place < group[1] else 0.0
            else:
                kind, lower, upper = variable.kind, variable.lower, variable.upper
                coefficient = _take_coefficient(work, place)
                multiplier = coefficient * relaxations.chord(kind, lower, upper) + work.multipliers[place]
                term = relaxations.lowest(kind, lower, upper, coefficient, multiplier)
                doubt += 0.0 * coefficient  # `min` may drop a NaN; this keeps it
            work.rows[0, place - block.first] = work.multipliers[place] = multiplier
            bound += term + multiplier * variable.bias
            size += abs(term)
            doubt += abs(multiplier) * variable.slack
        multipliers = load(work.rows, (0, 0))
        if not all_zero(multipliers):
            for entry in range(block.start, block.stop):
                column = item(circuit.columns, entry)
                sums = multiply_add(
                    load(circuit.weights, (entry, 0)), multipliers, load(work.coefficients, (column, 0))
                )
                store(work.coefficients, (column, 0), sums)
    for index in range(circuit.inputs):
        coefficient = _take_coefficient(work, index)
        term = coefficient * (
            circuit.variables[index].upper if coefficient < 0 else circuit.variables[index].lower
        )
        bound += term
        size += abs(term)
    doubt += rounding(circuit) * (size + doubt) + TINY
    bound -= doubt
    return (bound, doubt) if abs(bound) < np.inf else (-np.inf, 0.0)


@inlined
def widen_to_unrefuted(circuit: Circuit, bound: float, work: Workspace) -> None:
    """Grow `work.box` to hold the part of the region that the last certified bound, not positive, leaves open.

    Away from the corner where it is attained, the bound rises by each input's sensitivity.
    """
    for index in range(circuit.inputs):
        variable, sensitivity = circuit.variables[index], work.sensitivities[index]
        lower, upper = variable.lower, variable.upper
        reach = -bound / abs(sensitivity)
        reach += rounding(circuit) * (reach + abs(lower) + abs(upper)) + TINY
        if sensitivity > 0 and lower + reach < upper:
            upper = lower + reach
        elif sensitivity < 0 and upper - reach > lower:
            lower = upper - reach
        work.box[0, index], work.box[1, index] = (
            min(work.box[0, index], lower),
            max(work.box[1, index], upper),
        )
