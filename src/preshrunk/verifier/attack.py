"""Look for counterexamples by sampling, and by gradient descent from the best samples."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.verifier import relaxations
from preshrunk.verifier.circuit import RELU, Circuit, first_condition, group_end
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.passes import (
    WIDTH,
    clear_pair,
    load_pair,
    pull_forward,
    push_back,
    store_pair,
)
from preshrunk.verifier.simd import where_less
from preshrunk.verifier.workspace import Workspace


@kernel
def _run_forward(circuit: Circuit, work: Workspace) -> None:
    """From the inputs in `work.activations`, every value, and every z in `work.arguments`."""
    for index in range(len(circuit.blocks)):
        block = circuit.blocks[index]
        pull_forward(circuit, block, work.activations, work.rows)
        for row in range(block.rows):
            place = block.first + row
            variable, sums = circuit.variables[place], load_pair(work.rows, row)
            a, b = sums[0] + variable.bias, sums[1] + variable.bias
            store_pair(work.arguments, place, (a, b))
            if variable.kind == RELU:
                a, b = where_less(a, 0.0, 0.0, a), where_less(b, 0.0, 0.0, b)
            store_pair(work.activations, place, (a, b))
            if variable.kind > RELU:
                for lane in range(WIDTH):
                    work.activations[place, lane] = relaxations.value(
                        variable.kind, work.arguments[place, lane]
                    )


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
def descend(
    circuit: Circuit, points: Floats, margins: Floats, steps: int, reach: float, work: Workspace
) -> None:
    """Move each point downhill, and leave the best that it met. Unsafe points have a margin of 0 or less.

    `points` has a multiple of 16 rows. The first step is `reach` times the region's width; later ones shrink.
    """
    for batch in range(0, len(points), WIDTH):
        for lane in range(WIDTH):
            margins[batch + lane] = np.inf
            for index in range(circuit.inputs):
                work.activations[index, lane] = points[batch + lane, index]
        for step in range(steps + 1):
            _run_forward(circuit, work)
            for lane in range(WIDTH):
                margin, aim = _nearest_group(circuit, work, lane, batch + lane - WIDTH // 4)
                if step < steps:
                    work.coefficients[aim, lane] = 1.0
                if margin < margins[batch + lane]:
                    margins[batch + lane] = margin
                    for index in range(circuit.inputs):
                        points[batch + lane, index] = work.activations[index, lane]
            if step < steps:
                _run_backward(circuit, work)
                _step(circuit, reach * 0.02 ** (step / steps), work)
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


def attack(
    circuit: Circuit, samples: int, steps: int, random: np.random.Generator, work: Workspace
) -> tuple[Floats, float]:
    """The most nearly unsafe point found in the circuit's region, and its margin."""
    inputs = circuit.variables[: circuit.inputs]
    lower, upper = inputs["lower"], inputs["upper"]
    # Stretching the samples past the box and clipping them puts many on faces and corners, where extremes lie.
    stretch = np.linspace(1, 3, samples)[:, None]
    shares = np.clip(0.5 + (random.random((samples, circuit.inputs)) - 0.5) * stretch, 0, 1)
    points, margins = lower + shares * (upper - lower), np.empty(samples)
    descend(circuit, points, margins, 0, 0.0, work)
    points = points[np.argsort(margins)[:WIDTH]]
    descend(circuit, points, margins, steps, 0.25, work)
    best = int(np.argmin(margins[:WIDTH]))
    return points[best], float(margins[best])
