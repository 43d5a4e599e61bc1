"""A circuit's bounds and multipliers as steps in the journal.

While a proof is recorded, bounds and slopes are rounded to a few bits before they are used. The checker then
works from the very same numbers, and they compress well.
"""

import math

import numpy as np

from preshrunk.model.certificate import BOUNDS, COMBINE, EVERY_GROUP, SLOPES
from preshrunk.problem.lowering import CONDITION, RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Record
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.recording.journal import NOWHERE, Journal, is_recording, note

# The group of a condition that stands for the negative of a neuron. EVERY_GROUP stands for the neuron.
NEGATED = -2
_GRAIN = 2.0**-10


@kernel
def coarsen(variable: Record, lower: float, upper: float) -> tuple[float, float]:
    """Outwards, to multiples of a power of two near a thousandth of the width, with a little to spare."""
    width = abs(min(upper, variable.upper) - max(lower, variable.lower)) + TINY
    if variable.kind != RELU:  # it may be a divisor or a part of one, so its distance from 0 matters
        width = min(width, max(min(abs(lower), abs(upper)), _GRAIN**4 * width))
    grid = math.ldexp(_GRAIN, math.frexp(width)[1] - 1)
    return min(np.floor(lower / grid - 2**-6) * grid, lower), max(np.ceil(upper / grid + 2**-6) * grid, upper)


@inlined
def coarse_slope(variable: Record, slope: float) -> float:
    chord = relaxations.chord(variable.kind, variable.lower, variable.upper)
    return chord + np.rint((slope - chord) / _GRAIN) * _GRAIN


@inlined
def off_chord(variable: Record, slope: float) -> float:
    """A certificate asks for an unstable ReLU's plane by a tilt that is not 0."""
    chord = relaxations.chord(variable.kind, variable.lower, variable.upper)
    is_hidden = abs(slope - chord) < _GRAIN and variable.lower < 0 < variable.upper
    return chord + math.copysign(_GRAIN, 0.5 - chord) if is_hidden else slope


@inlined
def _write(journal: Journal, place: int, variable: Record, first: float, second: float) -> int:
    """Counts the entry, and writes it unless `place` is negative."""
    if place >= 0:
        entry = journal.entries[place]
        entry.variable, entry.first, entry.second = variable.name, first, second
    return place + 1


# Each list is gone through twice: from this place, to count its entries, and then to write them.
_COUNTING = -(2**40)


@kernel
def _list_variables(circuit: Circuit, kind: int, journal: Journal, place: int) -> int:
    for index in range(len(circuit.variables)):
        variable = circuit.variables[index]
        if variable.kind != CONDITION and abs(variable.upper - variable.lower) < np.inf:
            if kind == BOUNDS:
                place = _write(journal, place, variable, variable.lower, variable.upper)
            elif variable.kind > RELU:
                place = _write(journal, place, variable, variable.low_slope, variable.high_slope)
    return place


@entry_point
def note_bounds(circuit: Circuit, journal: Journal) -> None:
    """What `propagate_bounds` has just found."""
    if not is_recording(journal):
        return
    for kind in (SLOPES, BOUNDS):
        count = _list_variables(circuit, kind, journal, _COUNTING) - _COUNTING
        start = note(journal, kind, 0, 0.0, count) if count > 0 or kind == BOUNDS else NOWHERE
        if start != NOWHERE:
            _list_variables(circuit, kind, journal, start)


@kernel
def _list_multipliers(circuit: Circuit, aims: tuple[int, int], work: Workspace, place: int) -> int:
    for index in range(circuit.inputs, aims[1]):
        variable, tilt, beta = circuit.variables[index], 0.0, work.betas[index]
        if variable.kind == CONDITION:
            beta = max(beta, 0.0) * (index >= aims[0]) * (-1 if variable.group == NEGATED else 1)
        elif index < aims[0]:
            tilt = work.slopes[index] - relaxations.chord(variable.kind, variable.lower, variable.upper)
            tilt = np.rint(tilt / _GRAIN) * _GRAIN
        if tilt != 0 or beta != 0:
            place = _write(work.journal, place, variable, tilt, beta)
    return place


@kernel
def note_multipliers(circuit: Circuit, aims: tuple[int, int], work: Workspace) -> None:
    """What `lagrangian_bound` has just used."""
    if is_recording(work.journal):
        aim, count = circuit.variables[aims[0]], _list_multipliers(circuit, aims, work, _COUNTING) - _COUNTING
        group = max(aim.group, EVERY_GROUP) if aim.kind == CONDITION else EVERY_GROUP
        start = note(work.journal, COMBINE, group, 0.0, count)
        if start != NOWHERE:
            _list_multipliers(circuit, aims, work, start)
