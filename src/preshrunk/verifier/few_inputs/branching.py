"""Where to split a region that its linear program leaves open. Every choice is sound; a good one is fast."""

from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.jit import kernel
from preshrunk.verifier.circuits.simd import LANES, absolute, load, multiply_add, store
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.few_inputs.linear_program import Relaxation, reach_of

# Splitting an input narrows every later neuron at once, which splitting a neuron does not.
_NEURON_HANDICAP = 0.7


@kernel
def choose_split(circuit: Circuit, noises: int, relaxation: Relaxation, work: Workspace) -> tuple[int, float]:
    """The variable to split and where, or -1 if nothing can be.

    Each neuron is blamed for the slack in its relaxation, and passes that on to the noises that widen it.
    """
    scores, generators = work.scores, relaxation.program.generators
    for start in range(0, noises, LANES):
        store(scores, start, 0.0)
    best, best_point, best_score = -1, 0.0, -1.0
    for index in range(noises - 1, circuit.inputs - 1, -1):
        variable, row, sensitivity = (
            circuit.variables[index],
            index - circuit.inputs,
            work.sensitivities[index],
        )
        if variable.settled:
            continue
        # A line from below can touch a ReLU where it matters. The chord from above cannot.
        blame = abs(sensitivity) * relaxation.value_generators[row, index] * (1.0 if sensitivity < 0 else 0.5)
        point = relaxations.split_point(variable.kind, variable.lower, variable.upper)
        score = (blame + scores[index]) * _NEURON_HANDICAP
        if score > best_score and variable.lower < point < variable.upper:
            best, best_point, best_score = index, point, score
        share = (blame + scores[index]) / (reach_of(relaxation.program, row, index) + variable.slack)
        for start in range(0, index, LANES):
            store(
                scores,
                start,
                multiply_add(share, absolute(load(generators, (row, start))), load(scores, start)),
            )
    for index in range(circuit.inputs):
        lower, upper = circuit.variables[index].lower, circuit.variables[index].upper
        # The radius is from before clipping, which has done some of the work already.
        score, point = (
            scores[index] * (upper - lower) / (2 * circuit.variables[index].radius),
            (lower + upper) / 2,
        )
        if score > best_score and lower < point < upper:
            best, best_point, best_score = index, point, score
    return best, best_point
