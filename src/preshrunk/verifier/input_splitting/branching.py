"""Where to split a region that its last certified bound leaves open. Any choice is sound; a good one is fast.

Each neuron is blamed for the slack in its relaxation, and passes that on to whatever widens its range.
"""

from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import TINY, Circuit, first_condition
from preshrunk.verifier.circuits.passes import (
    Pair,
    clear_pair,
    load_pair,
    pull_forward,
    store_pair,
    zero_pair,
)
from preshrunk.verifier.circuits.simd import LANES, absolute, load, multiply_add, store, total
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.input_splitting.linear_program import Relaxation, reach_of
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.tuning import NEURON_HANDICAP

Split = tuple[int, float]
"""A variable and a point in its range. The variable is -1 if nothing can be split."""


@inlined
def _blame(index: int, slack: float, work: Workspace) -> float:
    # A line from below can touch a ReLU where it matters. The chord from above cannot.
    sensitivity = work.sensitivities[index]
    return slack * (-sensitivity if sensitivity < 0 else sensitivity / 2)


@inlined
def _best_input(circuit: Circuit, rival: Split, best_score: float, work: Workspace) -> Split:
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        # The radius is from before clipping, which has done some of the work already.
        score = work.scores[index] * (variable.upper - variable.lower) / (2 * variable.radius)
        middle = (variable.lower + variable.upper) / 2
        if score > best_score and variable.lower < middle < variable.upper:
            rival, best_score = (index, middle), score
    return rival


@kernel
def choose_split(circuit: Circuit, relaxation: Relaxation, work: Workspace) -> Split:
    """An input or a neuron. The posed program says exactly which noises widen each neuron."""
    scores, generators, noises = work.scores, relaxation.program.generators, first_condition(circuit)
    for start in range(0, noises, LANES):
        store(scores, start, 0.0)
    best, best_score = (-1, 0.0), -1.0
    for index in range(noises - 1, circuit.inputs - 1, -1):
        variable, row = circuit.variables[index], index - circuit.inputs
        if variable.settled:
            continue
        blame = _blame(index, relaxation.value_generators[row, index], work) + scores[index]
        point = relaxations.split_point(variable.kind, variable.lower, variable.upper)
        if blame * NEURON_HANDICAP > best_score and variable.lower < point < variable.upper:
            best, best_score = (index, point), blame * NEURON_HANDICAP
        share = blame / (reach_of(relaxation.program, row, index) + variable.slack)
        for start in range(0, index, LANES):
            widths = absolute(load(generators, (row, start)))
            store(scores, start, multiply_add(share, widths, load(scores, start)))
    return _best_input(circuit, best, best_score, work)


@inlined
def _pass_on(blame: float, radius: float, gradient: Pair, scores: Pair) -> Pair:
    """The inputs explain a part of the radius. The rest is earlier neurons' slack, and goes as theirs."""
    a, b = absolute(gradient[0]), absolute(gradient[1])
    explained, earlier = total(a + b), total(scores[0] + scores[1])
    share = blame / (max(radius if earlier > 0 else 0.0, explained) + TINY)
    growth = 1 + share * max(radius - explained, 0.0) / earlier if earlier > 0 else 1.0
    return multiply_add(a, share, scores[0] * growth), multiply_add(b, share, scores[1] * growth)


@kernel
def choose_input(circuit: Circuit, work: Workspace) -> Split:
    """Picks one of at most sixteen inputs to split, by one pass along the chords with a lane for each."""
    gradients, scores = work.activations, zero_pair(work.activations)
    for index in range(circuit.inputs):
        clear_pair(gradients, index)
        gradients[index, index] = circuit.variables[index].radius
    neurons = first_condition(circuit)
    for number in range(len(circuit.blocks)):
        block = circuit.blocks[number]
        if block.first >= neurons:
            break
        pull_forward(circuit, block, gradients, work.rows)
        for index in range(block.first, block.first + block.rows):
            variable, gradient = circuit.variables[index], load_pair(work.rows, index - block.first)
            kind, lower, upper = variable.kind, variable.lower, variable.upper
            slope = relaxations.chord(kind, lower, upper)
            store_pair(gradients, index, (gradient[0] * slope, gradient[1] * slope))
            if not variable.settled:
                low, high = relaxations.band(kind, lower, upper, slope)
                scores = _pass_on(_blame(index, high - low, work), (upper - lower) / 2, gradient, scores)
    store(work.scores, 0, scores[0])
    store(work.scores, LANES, scores[1])
    return _best_input(circuit, (-1, 0.0), -1.0, work)
