"""The attack: projected gradient descent (PGD; Madry et al., 2018) from the best of some samples."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.problem.lowering import INPUT, RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Table, first_condition, group_end
from preshrunk.verifier.circuits.passes import (
    WIDTH,
    clear_pair,
    load_pair,
    pull_forward,
    push_back,
    store_pair,
)
from preshrunk.verifier.circuits.simd import where_less
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.tuning import FEW_INPUTS, PGD_STEPS

_SAMPLES_FOR_EACH_STEP = WIDTH


@kernel
def run_forward(circuit: Circuit, activations: Table, preactivations: Table, rows: Table) -> None:
    """Evaluates the circuit on the inputs in `activations`, and keeps each z in `preactivations`."""
    for index in range(len(circuit.blocks)):
        block = circuit.blocks[index]
        pull_forward(circuit, block, activations, rows)
        for row in range(block.rows):
            place = block.first + row
            variable, sums = circuit.variables[place], load_pair(rows, row)
            a, b = sums[0] + variable.bias, sums[1] + variable.bias
            store_pair(preactivations, place, (a, b))
            if variable.kind == RELU:
                a, b = where_less(a, 0.0, 0.0, a), where_less(b, 0.0, 0.0, b)
            store_pair(activations, place, (a, b))
            if variable.kind > RELU:
                for lane in range(rows.shape[1]):
                    activations[place, lane] = relaxations.value(variable.kind, activations[place, lane])


@kernel
def _run_backward(circuit: Circuit, work: Workspace) -> None:
    """Carry the gradients in `work.coefficients` back to the inputs."""
    for index in range(len(circuit.blocks) - 1, -1, -1):
        block = circuit.blocks[index]
        for row in range(block.rows):
            place = block.first + row
            kind, (a, b) = circuit.variables[place].kind, load_pair(work.coefficients, place)
            if kind == RELU:
                z = load_pair(work.preactivations, place)
                a, b = where_less(0.0, z[0], a, 0.0), where_less(0.0, z[1], b, 0.0)
            store_pair(work.rows, row, (a, b))
            clear_pair(work.coefficients, place)
            if kind > RELU:
                for lane in range(WIDTH):
                    work.rows[row, lane] *= relaxations.derivative(kind, work.preactivations[place, lane])
        push_back(circuit, block, work.rows, work.coefficients)


@inlined
def _nearest_group(circuit: Circuit, work: Workspace, lane: int, skip: int) -> tuple[float, int]:
    """The least of the groups' largest conditions, and the condition to lower.

    Lanes aim at different groups, since the nearest at the start is often not the one that can be reached.
    """
    first, least, aim, group = first_condition(circuit), np.inf, len(circuit.variables) - 1, 0
    while first < len(circuit.variables):
        end, largest = group_end(circuit, first), first
        for index in range(first, end):
            if work.preactivations[index, lane] > work.preactivations[largest, lane]:
                largest = index
        if circuit.variables[first].lower <= 0:
            if group == skip or (work.preactivations[largest, lane] < least and not 0 <= skip < group):
                aim = largest
            least, group = min(least, work.preactivations[largest, lane]), group + 1
        first = end
    return least, aim


@entry_point
def pgd(circuit: Circuit, points: Floats, margins: Floats, steps: int, work: Workspace) -> None:
    """Move each point downhill, and leave the best that it met. Unsafe points have a margin of 0 or less.

    `points` has a multiple of 16 rows. The first step is a quarter of the region's width; later ones shrink.
    """
    for row in range(len(points)):
        margins[row] = np.inf
    for batch in range(0, len(points), WIDTH):
        if work.stop[0]:
            return
        for lane in range(WIDTH):
            for index in range(circuit.inputs):
                work.activations[index, lane] = points[batch + lane, index]
        for step in range(steps + 1):
            run_forward(circuit, work.activations, work.preactivations, work.rows)
            for lane in range(WIDTH):
                margin, aim = _nearest_group(
                    circuit, work, lane, WIDTH - 1 - lane if lane >= WIDTH // 4 else -1
                )
                if step < steps:
                    work.coefficients[aim, lane] = 1.0
                if margin < margins[batch + lane]:
                    margins[batch + lane] = margin
                    for index in range(circuit.inputs):
                        points[batch + lane, index] = work.activations[index, lane]
            if step < steps:
                _run_backward(circuit, work)
                _step(circuit, max(0.25, 3 / steps) * 0.02 ** (step / steps), work)
            if work.stop[0]:
                break


@inlined
def _step(circuit: Circuit, length: float, work: Workspace) -> None:
    for index in range(circuit.inputs):
        lower, upper = circuit.variables[index].lower, circuit.variables[index].upper
        for lane in range(WIDTH):
            gradient = work.coefficients[index, lane]
            move = length * (upper - lower) * ((gradient < 0) - (gradient > 0))
            work.activations[index, lane] = min(max(work.activations[index, lane] + move, lower), upper)
        clear_pair(work.coefficients, index)


def attack_cost(circuit: Circuit, free_inputs: int) -> int:
    """About the vector operations of an attack of PGD_STEPS."""
    return PGD_STEPS * (8 if free_inputs <= FEW_INPUTS else 32) * (len(circuit.columns) + 6 * circuit.inputs)


def attack(
    circuit: Circuit, steps: int, start: Floats | None, random: np.random.Generator, work: Workspace
) -> tuple[Floats, float]:
    """The most nearly unsafe point found, and its margin. Half of the tries begin near `start`."""
    inputs = circuit.variables[: circuit.inputs]
    lower, upper = inputs["lower"], inputs["upper"]
    # Samples find much among few inputs, and next to nothing among many.
    is_few = np.count_nonzero(inputs["kind"] == INPUT) <= FEW_INPUTS
    samples = _SAMPLES_FOR_EACH_STEP * steps if is_few else WIDTH
    # Stretching samples past the box and clipping them puts many on faces and corners, where extremes lie.
    shifts = (random.random((samples, circuit.inputs)) - 0.5) * (upper - lower)
    points = np.clip((lower + upper) / 2 + shifts * np.linspace(1, 3, samples)[:, None], lower, upper)
    margins = np.empty(samples)
    if samples > WIDTH:
        pgd(circuit, points, margins, 0, work)
        points = points[np.argsort(margins)[:WIDTH]]
    if start is not None:
        points[: WIDTH // 2] = np.clip(
            start + shifts[: WIDTH // 2] * np.linspace(0, 1, WIDTH // 2)[:, None], lower, upper
        )
    pgd(circuit, points, margins, steps // 2 if is_few else steps, work)
    best = int(np.argmin(margins[:WIDTH]))
    return points[best], float(margins[best])
