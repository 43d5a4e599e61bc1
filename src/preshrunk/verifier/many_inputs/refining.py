"""Tighten each neuron's bounds with multipliers of its own, level by level."""

import numpy as np

from preshrunk.model.certificate import LEAF, SPLIT_ABOVE, SPLIT_BELOW
from preshrunk.verifier.circuits.bounds import narrow
from preshrunk.verifier.circuits.circuit import Circuit, Span, first_condition, level_end
from preshrunk.verifier.circuits.jit import entry_point, inlined, kernel
from preshrunk.verifier.circuits.journal import note, second_slot
from preshrunk.verifier.circuits.recording import note_multipliers
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.many_inputs import ascent
from preshrunk.verifier.many_inputs.batch import (
    HALF,
    MIX,
    PUSH,
    Batch,
    default_mix,
    fill,
    forget_moments,
    is_fixed,
    load_limits,
)
from preshrunk.verifier.many_inputs.planes import start_slopes

_STEPS, _RATE = 6, 0.4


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
def _refine_some(circuit: Circuit, level_start: int, chosen: int, batch: Batch, work: Workspace) -> None:
    """Both bounds of the neurons in `work.indices[:chosen]`."""
    aims = work.indices[0], work.indices[chosen - 1] + 1
    for index in range(circuit.inputs, aims[1]):
        if index >= level_start or not is_fixed(circuit.variables[index]):
            fill(batch, index, MIX, default_mix(circuit.variables[index]))
            fill(batch, index, PUSH, 0.0)
            forget_moments(batch, index)
    start_slopes(circuit, level_start, batch)
    for lane in range(chosen):
        pushes = batch.state[work.indices[lane], PUSH]
        pushes[lane], pushes[HALF + lane] = 1, -1
    batch.rates[:] = _RATE
    aims = level_start, aims[1]
    for number in range(_STEPS):
        ascent.bound(circuit, aims, batch)
        ascent.step(circuit, aims, number, _STEPS, batch)
    ascent.bound(circuit, aims, batch)
    for lane in range(chosen):
        variable = circuit.variables[work.indices[lane]]
        lower, upper = variable.lower, variable.upper
        if batch.bounds[lane] > lower:
            narrow(variable, ascent.certify_lane(circuit, aims, lane, batch, work), np.inf, work)
        if variable.lower > lower:
            _note_cut(circuit, aims, (SPLIT_BELOW, variable.name, variable.lower), work)
        if -batch.bounds[HALF + lane] < upper:
            narrow(variable, -np.inf, -ascent.certify_lane(circuit, aims, HALF + lane, batch, work), work)
        if variable.upper < upper:
            _note_cut(circuit, aims, (SPLIT_ABOVE, variable.name, variable.upper), work)


@entry_point
def refine(circuit: Circuit, batch: Batch, work: Workspace) -> bool:
    """Narrow the bounds of a tightened circuit's undecided neurons. False if that shows the region empty."""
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
                _refine_some(circuit, first, chosen, batch, work)
                chosen = 0
            if work.stop[0]:
                return True
        for index in range(first, end):
            if circuit.variables[index].lower > circuit.variables[index].upper:
                return False
            bent |= not circuit.variables[index].settled
        load_limits(circuit, first, end, batch)
    return True
