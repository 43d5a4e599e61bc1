"""Where to split a region that its bound leaves open. Every choice is sound; a good one is fast."""

import numpy as np

from preshrunk.verifier import relaxations
from preshrunk.verifier.circuit import Circuit
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.simplex import Program, padded
from preshrunk.verifier.workspace import Workspace


@inlined
def _can_split(lower: float, upper: float, point: float) -> bool:
    return lower < point < upper


@kernel
def choose_split(circuit: Circuit, noises: int, program: Program, work: Workspace) -> int:
    """The variable to split, or -1 if none can be."""
    knobs = work.knobs
    rows, width, scores = len(circuit.variables), padded(noises + 1), work.scores
    scores[:noises] = 0.0
    best_neuron, best_neuron_score, all_blame = -1, 0.0, 0.0
    for row in range(noises - 1, circuit.inputs - 1, -1):
        variable = circuit.variables[row]
        if variable.settled:
            continue
        radius = program.generators[0, (rows + row) * width + row]
        s = work.sensitivities[row]
        blame = abs(s) * radius * (1.0 if s < 0 else knobs[6])
        if knobs[7] > 0:
            z = program.z[row]
            v = relaxations.chord(variable.kind, variable.lower, variable.upper) * z + radius * (
                1 + program.solution[row]
            )
            blame += knobs[7] * abs(s) * abs(v - relaxations.value(variable.kind, z))
        all_blame += blame
        if blame > best_neuron_score:
            best_neuron, best_neuron_score = row, blame
        blame += scores[row] * knobs[8]
        reach = 1e-300
        stop = row if knobs[8] > 0 else circuit.inputs
        for index in range(stop):
            reach += abs(program.generators[0, row * width + index])
        share = blame / reach
        for index in range(stop):
            scores[index] += share * abs(program.generators[0, row * width + index])
    best, best_score = -1, -1.0
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        lower, upper = work.box[0, index], work.box[1, index]
        score = (
            (scores[index] + knobs[9] * abs(work.sensitivities[index]) * variable.radius)
            * (upper - lower)
            / variable.radius
        )
        if score > best_score and _can_split(lower, upper, (lower + upper) / 2):
            best, best_score = index, score
    if best_neuron_score * knobs[10] > best_score:
        return best_neuron
    return best
