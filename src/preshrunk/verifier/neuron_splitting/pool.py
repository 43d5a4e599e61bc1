"""Open subproblems as the kernels hold them, and their way into and out of a batch."""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import SPLIT_BELOW
from preshrunk.verifier.circuits.circuit import Circuit, Record, Records, first_condition
from preshrunk.verifier.circuits.simd import item
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.neuron_splitting.batch import (
    ALPHA,
    BATCH,
    BETA,
    HALF,
    LOWER,
    UPPER,
    Batch,
    Singles,
    forget_moments,
    impose_limits,
    is_fixed,
)
from preshrunk.verifier.neuron_splitting.planes import start_slopes
from preshrunk.verifier.recording.journal import Journal, note, second_slot

# For each variable after the inputs, a subproblem keeps the limits that splits imposed, and its multipliers.
FLOOR, CEILING, SAVED_ALPHA, SAVED_BETA = range(4)
UNBOUNDED, EXHAUSTED = -1, -2
SUBPROBLEM = np.dtype(
    [
        ("first", "i8"),  # its group of conditions
        ("end", "i8"),
        ("slot", "i8"),  # in the journal
        ("depth", "i8"),
        ("bound", "f8"),  # as the ascent estimates it
        ("first_bound", "f8"),  # before the ascent
        ("record", "f8"),  # the bound at the last clear gain on its path
        ("stalls", "i8"),  # the splits since then
        ("rate", "f8"),  # as a share of the full one
        ("split", "i8"),  # the next variable to split, UNBOUNDED to bound it as it is, or EXHAUSTED
        ("point", "f8"),
        ("score", "f8"),
        ("alphas", "f8", 2),  # of the split variable, in the child below and in the one above
        ("betas", "f8", 2),  # what each adds to its beta
    ]
)


class AscentEffort(NamedTuple):
    """How hard to ascend on each subproblem, which starts from its parent's α and β."""

    steps: int
    rate: float
    is_shared: bool = False  # whether idle threads can take over subproblems, so that a turn may end early
    patience: int = 2**62  # after this many splits with no clear gain, it counts as exhausted


class Pool(NamedTuple):
    """A stack of open subproblems. The last 32 places hold the batch in hand."""

    headers: Records
    tables: Singles  # [subproblem, 4, variable after the inputs]
    effort: AscentEffort
    gains: Floats  # [variable, 2]: the sums of what splitting it gained, and of what its scores promised
    worths: Floats  # [variable]: for a group's first condition, what raising its bound by 1 is worth
    attained: Floats  # [variable]: for the same, the least margin met
    best_point: Floats  # where the least of all was met


@inlined
def in_hand(pool: Pool, lane: int) -> int:
    return len(pool.headers) - BATCH + lane


@inlined
def limits_in(variable: Record, table: Singles, row: int) -> tuple[float, float]:
    return max(variable.lower, table[FLOOR, row]), min(variable.upper, table[CEILING, row])


@inlined
def urgency_of(pool: Pool, place: int) -> float:
    """The worth that lies between a subproblem's bound and a margin attained."""
    header = pool.headers[place]
    return (item(pool.attained, header.first) - header.bound) * item(pool.worths, header.first)


@kernel
def _copy(pool: Pool, source: int, target: int) -> None:
    pool.headers[target] = pool.headers[source]
    old, new = pool.tables[source], pool.tables[target]
    for slot in range(4):
        for row in range(old.shape[1]):
            new[slot, row] = old[slot, row]


@inlined
def _make_children(circuit: Circuit, pool: Pool, parent: int, lane: int, journal: Journal) -> None:
    header = pool.headers[parent]
    journal.cursor[0], row = header.slot, header.split - circuit.inputs
    note(journal, SPLIT_BELOW, circuit.variables[header.split].name, header.point, 0)
    for side, limit, slot in ((0, CEILING, journal.cursor[0]), (1, FLOOR, second_slot(journal.cursor[0]))):
        child = in_hand(pool, lane + 1 - side)
        _copy(pool, parent, child)
        pool.headers[child].slot, pool.headers[child].depth = slot, header.depth + 1
        pool.tables[child, limit, row], pool.tables[child, SAVED_ALPHA, row] = (
            header.point,
            header.alphas[side],
        )
        pool.tables[child, SAVED_BETA, row] += header.betas[side]


@inlined
def _least(urgencies: Floats) -> int:
    least = 0
    for slot in range(len(urgencies)):
        least = slot if urgencies[slot] < urgencies[least] else least
    return least


@kernel
def raise_urgent(pool: Pool, count: int, work: Workspace) -> None:
    """Move the sixteen most urgent subproblems to the top of the stack."""
    urgencies, rest = work.scores[:HALF], max(count - HALF, 0)
    for slot in range(count - rest):
        urgencies[slot], work.indices[slot] = urgency_of(pool, rest + slot), rest + slot
    least = _least(urgencies)
    for place in range(rest):
        if urgency_of(pool, place) > urgencies[least]:
            urgencies[least], work.indices[least] = urgency_of(pool, place), place
            least = _least(urgencies)
    for slot in range(count - rest):
        if work.indices[slot] < rest:
            _copy(pool, rest + slot, in_hand(pool, 0))
            _copy(pool, work.indices[slot], rest + slot)
            _copy(pool, in_hand(pool, 0), work.indices[slot])


@kernel
def take(circuit: Circuit, pool: Pool, count: int, journal: Journal) -> tuple[int, int]:
    """Fill the hand with the children of the newest subproblems. Gives the new count and the batch's size."""
    size = 0
    while count and size + 1 + (pool.headers[count - 1].split >= 0) <= BATCH:
        count -= 1
        if pool.headers[count].split >= 0:
            _make_children(circuit, pool, count, size, journal)
            size += 2
        else:
            _copy(pool, count, in_hand(pool, size))
            size += 1
    return count, size


@kernel
def load_batch(circuit: Circuit, pool: Pool, size: int, batch: Batch) -> None:
    """Spare lanes repeat the first subproblem."""
    neurons, tables = first_condition(circuit), pool.tables[in_hand(pool, 0) :]
    for lane in range(size, BATCH):
        _copy(pool, in_hand(pool, 0), in_hand(pool, lane))
    for lane in range(BATCH):
        batch.rates[lane] = pool.headers[in_hand(pool, lane)].rate * pool.effort.rate
    for index in range(circuit.inputs, len(circuit.variables)):
        variable, row, state = circuit.variables[index], index - circuit.inputs, batch.state[index]
        if index < neurons and is_fixed(variable):
            continue
        forget_moments(batch, index)
        for lane in range(BATCH):
            for slot, saved in ((ALPHA, SAVED_ALPHA), (BETA, SAVED_BETA), (LOWER, FLOOR), (UPPER, CEILING)):
                state[slot, lane] = item(tables, (lane, saved, row))
        if index < neurons:
            impose_limits(variable, index, batch)
    start_slopes(circuit, neurons, batch)


@kernel
def save_multipliers(circuit: Circuit, pool: Pool, lane: int, batch: Batch) -> None:
    table = pool.tables[in_hand(pool, lane)]
    for row in range(table.shape[1]):
        table[SAVED_ALPHA, row] = item(batch.state, (circuit.inputs + row, ALPHA, lane))
        table[SAVED_BETA, row] = item(batch.state, (circuit.inputs + row, BETA, lane))


@inlined
def put_back(pool: Pool, lane: int, place: int) -> None:
    _copy(pool, in_hand(pool, lane), place)
