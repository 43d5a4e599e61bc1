"""Branch and bound that splits neurons, 32 subproblems at a time."""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF, SPLIT_BELOW
from preshrunk.model.lowering import RELU
from preshrunk.verifier.attack import run_forward
from preshrunk.verifier.circuits import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Record, Records, first_condition
from preshrunk.verifier.circuits.jit import entry_point, inlined, kernel
from preshrunk.verifier.circuits.journal import Journal, note, second_slot
from preshrunk.verifier.circuits.passes import load_pair, store_pair
from preshrunk.verifier.circuits.recording import (
    note_multipliers,
)
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.many_inputs import ascent
from preshrunk.verifier.many_inputs.ascent import BATCH, COEFFICIENT, LOWER, MIX, PUSH, UPPER, Batch, Singles

# For each variable after the inputs, a subproblem keeps the limits that splits imposed, and its multipliers.
FLOOR, CEILING, SAVED_MIX, SAVED_PUSH = range(4)
UNBOUNDED, EXHAUSTED = -1, -2
SUBPROBLEM = np.dtype(
    [
        ("first", "i8"),  # its group of conditions
        ("end", "i8"),
        ("slot", "i8"),  # in the journal
        ("depth", "i8"),
        ("bound", "f8"),  # as the ascent estimates it
        (
            "split",
            "i8",
        ),  # the variable to split next; UNBOUNDED to bound it as it is; EXHAUSTED if none is left
        ("point", "f8"),
        ("score", "f8"),
        ("push_above", "f8"),  # what each child adds to the split variable's push
        ("push_below", "f8"),
    ]
)
STEPS, _ROOT_STEPS, _RATE = 7, 30, 0.45


class Pool(NamedTuple):
    """A stack of open subproblems. The last 32 places hold the batch in hand."""

    headers: Records
    tables: Singles  # [subproblem, 4, variable after the inputs]
    gains: Floats  # [variable, 2]: the sums of what splitting it gained, and of what its scores promised
    best_point: Floats
    best: Floats  # one number: the margin there


@inlined
def _in_hand(pool: Pool, lane: int) -> int:
    return len(pool.headers) - BATCH + lane


@kernel
def _copy(pool: Pool, source: int, target: int) -> None:
    pool.headers[target] = pool.headers[source]
    old, new = pool.tables[source], pool.tables[target]
    for slot in range(4):
        for row in range(old.shape[1]):
            new[slot, row] = old[slot, row]


@kernel
def _take(circuit: Circuit, pool: Pool, count: int, worst_first: bool, journal: Journal) -> tuple[int, int]:
    """Fill the batch with the children of subproblems. Gives the new count and the size of the batch."""
    size = 0
    while count and size < BATCH:
        chosen = count - 1
        for place in range(count if worst_first else 0):
            if pool.headers[place].bound < pool.headers[chosen].bound:
                chosen = place
        header = pool.headers[chosen]
        if header.split >= 0 and size + 2 > BATCH:
            break
        _copy(pool, chosen, _in_hand(pool, size))
        size += 1
        if header.split >= 0:
            _copy(pool, chosen, _in_hand(pool, size))
            size, row = size + 1, header.split - circuit.inputs
            journal.cursor[0] = header.slot
            note(journal, SPLIT_BELOW, circuit.variables[header.split].name, header.point, 0)
            for lane, limit, push, slot in (
                (size - 2, FLOOR, header.push_above, second_slot(journal.cursor[0])),
                (size - 1, CEILING, header.push_below, journal.cursor[0]),
            ):
                pool.headers[_in_hand(pool, lane)].slot = slot
                pool.headers[_in_hand(pool, lane)].depth += 1
                pool.tables[_in_hand(pool, lane), limit, row] = header.point
                pool.tables[_in_hand(pool, lane), SAVED_PUSH, row] += push
        count -= 1
        if chosen != count:
            _copy(pool, count, chosen)
    return count, size


@inlined
def limits_in(variable: Record, table: Singles, row: int) -> tuple[float, float]:
    return max(variable.lower, table[FLOOR, row]), min(variable.upper, table[CEILING, row])


@kernel
def _load(circuit: Circuit, pool: Pool, size: int, batch: Batch) -> None:
    """Spare lanes repeat the first subproblem."""
    neurons = first_condition(circuit)
    for index in range(circuit.inputs, len(circuit.variables)):
        variable, row = circuit.variables[index], index - circuit.inputs
        if index < neurons and ascent.is_fixed(variable):
            continue
        if index < neurons and batch.pushed[index]:
            ascent.load_limits(circuit, index, index + 1, batch)
        ascent.forget_moments(batch, index)
        for lane in range(BATCH):
            table = pool.tables[_in_hand(pool, lane if lane < size else 0)]
            batch.state[index, MIX, lane], batch.state[index, PUSH, lane] = (
                table[SAVED_MIX, row],
                table[SAVED_PUSH, row],
            )
            if table[FLOOR, row] > -np.inf or table[CEILING, row] < np.inf:
                batch.pushed[index] = True
                ascent.set_limits(
                    batch, index, variable.kind, limits_in(variable, table, row), (lane, lane + 1)
                )


@inlined
def _reweigh(header: Record, lane: int, rate: float, batch: Batch) -> None:
    """Shift a group's weight to the conditions that are furthest from holding."""
    weights, mean, spread, total = batch.state[:, PUSH, lane], 0.0, 1e-30, 0.0
    for index in range(header.first, header.end):
        mean += weights[index] * batch.values[index, lane]
    for index in range(header.first, header.end):
        spread = max(spread, abs(batch.values[index, lane] - mean))
    for index in range(header.first, header.end):
        weights[index] = max(weights[index] + rate * (batch.values[index, lane] - mean) / spread, 0.0)
        total += weights[index]
    for index in range(header.first, header.end):
        weights[index] /= total


@kernel
def _is_refuted(circuit: Circuit, pool: Pool, lane: int, batch: Batch, work: Workspace) -> bool:
    header, table, neurons = (
        pool.headers[_in_hand(pool, lane)],
        pool.tables[_in_hand(pool, lane)],
        first_condition(circuit),
    )
    for index in range(circuit.inputs, neurons):
        variable = circuit.variables[index]
        work.saved[index, 0], work.saved[index, 1] = variable.lower, variable.upper
        variable.lower, variable.upper = limits_in(variable, table, index - circuit.inputs)
    proved = ascent.certify_lane(circuit, (header.first, header.end), lane, batch, work)
    if proved > 0:
        work.journal.cursor[0] = header.slot
        note_multipliers(circuit, (header.first, header.end), work)
        note(work.journal, LEAF, 0, 0.0, 0)
    for index in range(circuit.inputs, neurons):
        circuit.variables[index].lower, circuit.variables[index].upper = (
            work.saved[index, 0],
            work.saved[index, 1],
        )
    return proved > 0


@kernel
def _optimise(circuit: Circuit, pool: Pool, size: int, batch: Batch, work: Workspace) -> int:
    """Gives a bit for each subproblem that stays open. Leaves the mean of the corners in `batch.means`."""
    aims, still_open = (first_condition(circuit), len(circuit.variables)), (1 << size) - 1
    steps = STEPS if pool.headers[_in_hand(pool, 0)].depth else _ROOT_STEPS
    for number in range(steps + 1):
        ascent.bound(circuit, aims, batch)
        for lane in range(size):
            if (
                still_open >> lane & 1
                and batch.bounds[lane] > 0
                and _is_refuted(circuit, pool, lane, batch, work)
            ):
                still_open ^= 1 << lane
        recency = max(1 / (number + 1), 0.15)
        for index in range(circuit.inputs):
            (a, b), (mean_a, mean_b) = load_pair(batch.values, index), load_pair(batch.means, index)
            store_pair(batch.means, index, (mean_a + (a - mean_a) * recency, mean_b + (b - mean_b) * recency))
        if not still_open or number == steps or work.stop[0]:
            break
        ascent.step(circuit, aims, number, steps, _RATE, batch)
        for lane in range(size):
            _reweigh(pool.headers[_in_hand(pool, lane)], lane, 0.15 * 0.03 ** (number / steps), batch)
    return still_open


@kernel
def _choose_split(circuit: Circuit, pool: Pool, lane: int, batch: Batch) -> None:
    """The neuron whose line is furthest from its activation, weighed by its coefficient and its record."""
    header, best_worth = pool.headers[_in_hand(pool, lane)], -1.0
    header.split = EXHAUSTED
    for index in range(circuit.inputs, first_condition(circuit)):
        variable, state = circuit.variables[index], batch.state[index]
        kind, lower, upper = variable.kind, state[LOWER, lane], state[UPPER, lane]
        point = float(np.float32(relaxations.split_point(kind, lower, upper)))
        if variable.settled or not lower < point < upper:
            continue
        slope, offset = ascent.line_at(batch, index, lane)
        gap = abs(slope * point + offset - relaxations.value(kind, point))
        for end in (lower, upper):
            gap += (0.02 if kind == RELU else 0.25) * abs(slope * end + offset - relaxations.value(kind, end))
        coefficient = state[COEFFICIENT, lane]
        score = abs(coefficient) * gap
        worth = score * (pool.gains[index, 0] + score) / (pool.gains[index, 1] + score + 1e-300)
        if worth > best_worth:
            best_worth, header.split, header.point, header.score = worth, index, point, score
            # These pushes keep the row's multiplier, and so the bound, when the ReLU becomes a line.
            kept = max(coefficient, 0.0) if kind == RELU else 0.0
            header.push_above, header.push_below = kept * (slope - 1), kept * slope


@kernel
def _put_back(circuit: Circuit, pool: Pool, count: int, sizes: tuple[int, int], batch: Batch) -> int:
    """Learn from the batch's splits, and stack its open subproblems. Gives the new count."""
    size, still_open = sizes
    for lane in range(size):
        header, table = pool.headers[_in_hand(pool, lane)], pool.tables[_in_hand(pool, lane)]
        bound = min(batch.bounds[lane], 0.0) if still_open >> lane & 1 else 0.0
        if header.split >= 0 and abs(bound - header.bound) < np.inf:
            pool.gains[header.split, 0] += max(bound - header.bound, 0.0)
            pool.gains[header.split, 1] += min(header.score, -header.bound)
        if still_open >> lane & 1:
            header.bound = bound
            for index in range(circuit.inputs, len(circuit.variables)):
                table[SAVED_MIX, index - circuit.inputs] = batch.state[index, MIX, lane]
                table[SAVED_PUSH, index - circuit.inputs] = batch.state[index, PUSH, lane]
            _choose_split(circuit, pool, lane, batch)
            _copy(pool, _in_hand(pool, lane), count)
            count += 1
    return count


@kernel
def _try_means(circuit: Circuit, pool: Pool, size: int, batch: Batch) -> None:
    """The ascent's corners average to about the relaxation's minimiser, a good place to look."""
    for index in range(circuit.inputs):
        store_pair(batch.values, index, load_pair(batch.means, index))
    run_forward(ascent.in_singles(circuit, batch), batch.values, batch.values, batch.rows)
    for lane in range(size):
        header, margin = pool.headers[_in_hand(pool, lane)], -np.inf
        for index in range(header.first, header.end):
            margin = max(margin, batch.values[index, lane])
        if margin < pool.best[0]:
            pool.best[0] = margin
            for index in range(circuit.inputs):
                pool.best_point[circuit.variables[index].origin] = batch.values[index, lane]


@entry_point
def split_neurons(
    circuit: Circuit, pool: Pool, count: int, batches: int, tolerance: float, batch: Batch, work: Workspace
) -> tuple[int, int]:
    """Work on the pool's `count` subproblems. Gives the new count, and how many were bounded.

    With a tolerance of 0 it goes depth first. With more it raises the worst bound, until that is within the
    tolerance of a margin attained. It stops when a subproblem is exhausted. Each batch needs 16 more places.
    """
    bounded, pool.best[0] = 0, np.inf
    ascent.load_limits(circuit, circuit.inputs, first_condition(circuit), batch)
    for _ in range(batches):
        rest, size = _take(circuit, pool, count, tolerance > 0, work.journal)
        _load(circuit, pool, size, batch)
        count = _put_back(circuit, pool, rest, (size, _optimise(circuit, pool, size, batch, work)), batch)
        bounded += size
        if count > rest:
            _try_means(circuit, pool, size, batch)
        exhausted, worst = False, 0.0
        for place in range(0 if tolerance > 0 else rest, count):
            exhausted |= pool.headers[place].split == EXHAUSTED
            worst = min(worst, pool.headers[place].bound)
        if exhausted or not count or work.stop[0] or (tolerance > 0 and pool.best[0] - worst < tolerance):
            break
    return count, bounded
