"""Tightens each neuron's bounds with slopes of its own, level by level, as α-CROWN does (Xu et al., 2021)."""

import numpy as np

from preshrunk.model.certificate import LEAF, SPLIT_ABOVE, SPLIT_BELOW
from preshrunk.verifier.bounds.propagation import narrow
from preshrunk.verifier.circuits.circuit import Circuit, Span, first_condition, level_end
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.neuron_splitting import alpha_beta
from preshrunk.verifier.neuron_splitting.batch import (
    ALPHA,
    BETA,
    HALF,
    Batch,
    default_alpha,
    fill,
    forget_moments,
    is_fixed,
    load_limits,
)
from preshrunk.verifier.neuron_splitting.planes import start_slopes
from preshrunk.verifier.recording.journal import note, second_slot
from preshrunk.verifier.recording.steps import note_multipliers
from preshrunk.verifier.tuning import ALPHA_CROWN_RATE, ALPHA_CROWN_STEPS


@kernel
def _note_cut(circuit: Circuit, aims: Span, split: tuple[int, int, float], work: Workspace) -> None:
    """A narrower bound is a split, whose first side the last multipliers refute."""
    journal = work.journal
    note(journal, split[0], split[1], split[2], 0)
    rest = second_slot(journal.cursor[0])
    note_multipliers(circuit, aims, work)
    note(journal, LEAF, 0, 0.0, 0)
    journal.cursor[0] = rest


@inlined
def _tighten_some(circuit: Circuit, level_start: int, chosen: int, batch: Batch, work: Workspace) -> None:
    """Tightens both bounds of the neurons in `work.indices[:chosen]`."""
    aims = work.indices[0], work.indices[chosen - 1] + 1
    for index in range(circuit.inputs, aims[1]):
        if index >= level_start or not is_fixed(circuit.variables[index]):
            fill(
                batch,
                index,
                ALPHA,
                default_alpha(circuit.variables[index].kind, circuit.variables[index].low_slope),
            )
            fill(batch, index, BETA, 0.0)
            forget_moments(batch, index)
    start_slopes(circuit, level_start, batch)
    for lane in range(chosen):
        betas = batch.state[work.indices[lane], BETA]
        betas[lane], betas[HALF + lane] = 1, -1
    batch.rates[:] = ALPHA_CROWN_RATE
    aims = level_start, aims[1]
    for number in range(ALPHA_CROWN_STEPS):
        alpha_beta.bound(circuit, aims, batch)
        alpha_beta.step(circuit, aims, number, ALPHA_CROWN_STEPS, batch)
    alpha_beta.bound(circuit, aims, batch)
    for lane in range(chosen):
        variable = circuit.variables[work.indices[lane]]
        lower, upper = variable.lower, variable.upper
        if batch.bounds[lane] > lower:
            narrow(variable, alpha_beta.prove_lane(circuit, aims, lane, batch, work), np.inf, work)
        if variable.lower > lower:
            _note_cut(circuit, aims, (SPLIT_BELOW, variable.name, variable.lower), work)
        if -batch.bounds[HALF + lane] < upper:
            narrow(variable, -np.inf, -alpha_beta.prove_lane(circuit, aims, HALF + lane, batch, work), work)
        if variable.upper < upper:
            _note_cut(circuit, aims, (SPLIT_ABOVE, variable.name, variable.upper), work)


@entry_point
def tighten_by_alpha_crown(circuit: Circuit, batch: Batch, work: Workspace) -> bool:
    """Narrow the bounds of a tightened circuit's unstable neurons. False if that shows the region empty."""
    number, neurons, bent = 0, first_condition(circuit), False
    while circuit.blocks[number].first < neurons:
        first, number = circuit.blocks[number].first, level_end(circuit, number)
        end, chosen = circuit.blocks[number].first, 0
        for index in range(first, end if bent else first):
            variable = circuit.variables[index]
            if not variable.settled:
                work.indices[chosen] = index
                chosen += 1
            if chosen == HALF or (chosen and index == end - 1):
                _tighten_some(circuit, first, chosen, batch, work)
                chosen = 0
            if work.stop[0]:
                return True
        for index in range(first, end):
            if circuit.variables[index].lower > circuit.variables[index].upper:
                return False
            bent |= not circuit.variables[index].settled
        load_limits(circuit, first, end, batch)
    return True
