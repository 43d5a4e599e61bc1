"""Fold the neurons that a region makes linear into the rows that read them.

Deep in the search few neurons are left, so every later pass runs on a circuit a fraction of the size.
"""

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF
from preshrunk.verifier.bounds.crown import (
    crown_backward,
    forget_touches,
    is_touched,
    load_row,
    row_bounds,
)
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Record, is_kept, rounding
from preshrunk.verifier.circuits.passes import clear_pair
from preshrunk.verifier.circuits.simd import (
    LANES,
    absolute,
    all_zero,
    lane,
    load,
    multiply_add,
    store,
    zero_like,
)
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined, kernel


@inlined
def _finish_block(
    circuit: Circuit, earlier_blocks: int, work: Workspace, into: Circuit, block: Record
) -> None:
    """Turn the loaded rows into `block`, whose columns are the kept variables before it."""
    table, constant = work.coefficients, crown_backward(circuit, earlier_blocks, work, True)
    for row in range(block.rows):
        variable = into.variables[block.first + row]
        low, high = row_bounds(variable, constant, row)
        variable.bias = (low + high) / 2
        variable.error = (high - low) / 2 + 4 * UNIT_ROUNDOFF * (abs(low) + abs(high))
    entry, size = block.start, zero_like(table)
    for column in range(block.first):
        if not is_touched(work.indices[column], work):
            continue
        weights = load(table, (work.indices[column], 0))
        clear_pair(table, work.indices[column])
        if not all_zero(weights):
            into.columns[np.uint64(entry)] = column
            store(into.weights, (entry, 0), weights)
            source = into.variables[column]
            entry, size = entry + 1, multiply_add(absolute(weights), abs(source.centre) + source.radius, size)
    block.stop = entry
    forget_touches(circuit, work)
    # A Lagrangian bound may read these rows before they are bounded, and must pay for the errors folded in.
    for row in range(block.rows):
        variable = into.variables[block.first + row]
        row_size = lane(size, row) + abs(variable.bias) + variable.error
        variable.slack = variable.error + rounding(circuit) * row_size + TINY


@kernel
def condense(circuit: Circuit, work: Workspace, into: Circuit) -> Circuit:
    """The kept variables of a tightened circuit, written to the front of the arrays in `into`.

    If the entries might not fit, the result has -1 inputs.
    """
    kept = inputs = 0
    for index in range(len(circuit.variables)):
        if is_kept(circuit.variables[index]):
            into.variables[kept] = circuit.variables[index]
            work.indices[kept] = index
            kept += 1
            inputs += index < circuit.inputs

    placed, blocks, entries, source, level_start = inputs, 0, 0, 0, 0
    while placed < kept:
        if entries + placed > len(into.columns):
            inputs = -1
            break
        block = into.blocks[blocks]
        block.first, block.rows, block.start = placed, 0, entries
        while placed < kept and block.rows < LANES:
            old = circuit.blocks[source]
            if work.indices[placed] >= old.first + old.rows:
                if circuit.blocks[source + 1].level != old.level:
                    if block.rows:
                        break
                    level_start = source + 1
                source += 1
                continue
            load_row(circuit, old, work.indices[placed] - old.first, block.rows, work)
            block.rows += 1
            placed += 1
        block.level = circuit.blocks[source].level
        _finish_block(circuit, level_start, work, into, block)
        blocks, entries = blocks + 1, block.stop
    return Circuit(
        inputs, into.variables[:kept], into.blocks[:blocks], into.columns[:entries], into.weights[:entries]
    )
