"""Look for counterexamples by sampling, and by gradient descent from the best samples."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.lowering import INPUT, RELU
from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Table, first_condition, group_end
from preshrunk.verifier.circuits.jit import entry_point, inlined, kernel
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

FEW_INPUTS = 16
STEPS, FEW_STEPS = 40, 6
_SAMPLES_FOR_EACH_STEP = WIDTH


@kernel
def run_forward(circuit: Circuit, activations: Table, arguments: Table, rows: Table) -> None:
    """From the inputs in `activations`, every value. Every z goes to `arguments` first."""
    for index in range(len(circuit.blocks)):
        block = circuit.blocks[index]
        pull_forward(circuit, block, activations, rows)
        for row in range(block.rows):
            place = block.first + row
            variable, sums = circuit.variables[place], load_pair(rows, row)
            a, b = sums[0] + variable.bias, sums[1] + variable.bias
            store_pair(arguments, place, (a, b))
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
                z = load_pair(work.arguments, place)
                a, b = where_less(0.0, z[0], a, 0.0), where_less(0.0, z[1], b, 0.0)
            store_pair(work.rows, row, (a, b))
            clear_pair(work.coefficients, place)
            if kind > RELU:
                for lane in range(WIDTH):
                    work.rows[row, lane] *= relaxations.derivative(kind, work.arguments[place, lane])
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
            if work.arguments[index, lane] > work.arguments[largest, lane]:
                largest = index
        if circuit.variables[first].lower <= 0:
            if group == skip or (work.arguments[largest, lane] < least and not 0 <= skip < group):
                aim = largest
            least, group = min(least, work.arguments[largest, lane]), group + 1
        first = end
    return least, aim


@entry_point
def descend(circuit: Circuit, points: Floats, margins: Floats, steps: int, work: Workspace) -> None:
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
            run_forward(circuit, work.activations, work.arguments, work.rows)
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
    """About the vector operations of an attack of STEPS."""
    return STEPS * (8 if free_inputs <= FEW_INPUTS else 32) * (len(circuit.columns) + 6 * circuit.inputs)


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
        descend(circuit, points, margins, 0, work)
        points = points[np.argsort(margins)[:WIDTH]]
    if start is not None:
        points[: WIDTH // 2] = np.clip(
            start + shifts[: WIDTH // 2] * np.linspace(0, 1, WIDTH // 2)[:, None], lower, upper
        )
    descend(circuit, points, margins, steps // 2 if is_few else steps, work)
    best = int(np.argmin(margins[:WIDTH]))
    return points[best], float(margins[best])
