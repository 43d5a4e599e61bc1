"""The cheapest circuit for a region with many inputs, and its bounds tightened by ascent."""

import numpy as np

from preshrunk.verifier.bound_tightening.alpha_crown import tighten_by_alpha_crown
from preshrunk.verifier.bounds.condensing import condense
from preshrunk.verifier.bounds.propagation import NO_ROWS, OVERFLOW, REFUTED, propagate_bounds
from preshrunk.verifier.circuits.circuit import Circuit, Table, empty_circuit
from preshrunk.verifier.circuits.simd import LANES
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point
from preshrunk.verifier.neuron_splitting.batch import new_batch
from preshrunk.verifier.recording.steps import note_bounds


@entry_point
def _condense(circuit: Circuit, work: Workspace, into: Circuit) -> tuple[int, int, int, int]:
    small = condense(circuit, work, into)
    return small.inputs, len(small.variables), len(small.blocks), len(small.columns)


def _folded(circuit: Circuit, first: int, most_entries: int, work: Workspace) -> Circuit | None:
    """Folds away dead neurons, and linear ones from variable `first` on. None if that does not fit."""
    variables = circuit.variables.copy()
    variables["imposed"][:first] = variables["low_slope"][:first] != 0  # which makes condensing keep them
    into = empty_circuit(len(variables), len(circuit.blocks), most_entries + len(variables))
    inputs, size, blocks, entries = _condense(circuit._replace(variables=variables), work, into)
    if inputs < 0:
        return None
    into.variables["imposed"] = False
    return Circuit(
        inputs, into.variables[:size], into.blocks[:blocks], into.columns[:entries], into.weights[:entries]
    )


def pass_cost(circuit: Circuit) -> int:
    """About the vector operations of a pass over 32 subproblems."""
    return 16 * (len(circuit.columns) + 4 * len(circuit.variables))


def stays_open(circuit: Circuit, radii: Table, work: Workspace, effort: int = NO_ROWS) -> bool:
    status = propagate_bounds(circuit, radii, work, effort)
    if status == OVERFLOW:
        raise OverflowError
    note_bounds(circuit, work.journal)
    return status != REFUTED


def cheapest_form(full: Circuit, work: Workspace) -> Circuit | None:
    """The form of a tightened circuit with no splits on which a pass costs least. None if it is refuted.

    Folding a linear neuron saves its row but widens the rows that read it, so try it from several levels on.
    """
    best = live = _folded(full, len(full.variables), LANES * len(full.columns), work)
    assert best is not None and live is not None
    if not stays_open(live, live.weights[:0], work):
        return None
    starts = live.blocks["first"][np.flatnonzero(np.diff(live.blocks["level"], prepend=-1))].tolist()
    for first in sorted({starts[0], starts[len(starts) // 2], starts[max(len(starts) - 2, 0)]}):
        rival = _folded(live, first, pass_cost(best) // 16, work)
        if rival is not None and pass_cost(rival) < pass_cost(best):
            best = rival
    return best if best is live or stays_open(best, best.weights[:0], work) else None


def tighten_in_place(full: Circuit, radii: Table, work: Workspace) -> bool:
    """Narrow the bounds of a tightened circuit with no splits. False if that refutes it."""
    small = cheapest_form(full, work)
    if small is None or not tighten_by_alpha_crown(small, new_batch(small), work):
        return False
    for name in ("lower", "upper"):
        full.variables[name][small.variables["origin"]] = small.variables[name]
    return stays_open(full, radii, work)
