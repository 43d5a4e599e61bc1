"""Branch and bound that splits neurons, 32 subproblems at a time."""

import numpy as np

from preshrunk.model.certificate import LEAF
from preshrunk.verifier.circuits.circuit import Circuit, Record, first_condition
from preshrunk.verifier.circuits.passes import load_pair, store_pair
from preshrunk.verifier.circuits.workspace import Workspace, turn_is_over
from preshrunk.verifier.jit import entry_point, inlined, kernel
from preshrunk.verifier.neuron_splitting import alpha_beta
from preshrunk.verifier.neuron_splitting.batch import BATCH, BETA, HALF, Batch, in_singles, load_limits
from preshrunk.verifier.neuron_splitting.branching import choose_splits, learn
from preshrunk.verifier.neuron_splitting.pool import (
    EXHAUSTED,
    Pool,
    in_hand,
    limits_in,
    load_batch,
    put_back,
    raise_urgent,
    save_multipliers,
    take,
    urgency_of,
)
from preshrunk.verifier.pgd import run_forward
from preshrunk.verifier.recording.journal import note
from preshrunk.verifier.recording.steps import note_multipliers
from preshrunk.verifier.tuning import OVERSHOOT, RECOVERY, ROOT_STEPS


@inlined
def _reweigh(header: Record, lane: int, rate: float, batch: Batch) -> None:
    """Shift a group's weight to the conditions that are furthest from holding."""
    weights, mean, spread, total = batch.state[:, BETA, lane], 0.0, 1e-30, 0.0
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
    header, table = pool.headers[in_hand(pool, lane)], pool.tables[in_hand(pool, lane)]
    neurons = first_condition(circuit)
    for index in range(circuit.inputs, neurons):
        variable = circuit.variables[index]
        work.saved[index, 0], work.saved[index, 1] = variable.lower, variable.upper
        variable.lower, variable.upper = limits_in(variable, table, index - circuit.inputs)
    proved = alpha_beta.prove_lane(circuit, (header.first, header.end), lane, batch, work)
    if proved > 0:
        work.journal.cursor[0] = header.slot
        note_multipliers(circuit, (header.first, header.end), work)
        note(work.journal, LEAF, 0, 0.0, 0)
    for index in range(circuit.inputs, neurons):
        variable = circuit.variables[index]
        variable.lower, variable.upper = work.saved[index, 0], work.saved[index, 1]
    return proved > 0


@kernel
def _optimise(circuit: Circuit, pool: Pool, size: int, batch: Batch, work: Workspace) -> int:
    """Ascends on a batch, and gives a bit for each subproblem that stays open. It sets `batch.means`."""
    aims, still_open = (first_condition(circuit), len(circuit.variables)), (1 << size) - 1
    steps = pool.effort.steps if pool.headers[in_hand(pool, 0)].depth else ROOT_STEPS
    for number in range(steps + 1):
        alpha_beta.bound(circuit, aims, batch)
        for lane in range(size):
            if number == 0:
                pool.headers[in_hand(pool, lane)].first_bound = batch.bounds[lane]
            looks_refuted = still_open >> lane & 1 and batch.bounds[lane] > 0
            if looks_refuted and _is_refuted(circuit, pool, lane, batch, work):
                still_open ^= 1 << lane
        recency = max(1 / (number + 1), 0.15)
        for index in range(circuit.inputs):
            (a, b), (mean_a, mean_b) = load_pair(batch.values, index), load_pair(batch.means, index)
            store_pair(batch.means, index, (mean_a + (a - mean_a) * recency, mean_b + (b - mean_b) * recency))
        if not still_open or number == steps or work.stop[0]:
            break
        alpha_beta.step(circuit, aims, number, steps, batch)
        for lane in range(size):
            _reweigh(pool.headers[in_hand(pool, lane)], lane, 0.15 * 0.03 ** (number / steps), batch)
    return still_open


@inlined
def _keep_ascent(circuit: Circuit, pool: Pool, lane: int, batch: Batch) -> float:
    """Save an open subproblem's new multipliers, unless they overshot. Gives the bound of those it keeps."""
    header, bound = pool.headers[in_hand(pool, lane)], batch.bounds[lane]
    if not bound > OVERSHOOT * min(header.first_bound, 0.0):
        header.rate /= 2
        return header.first_bound
    if bound > header.first_bound:
        header.rate = min(header.rate * RECOVERY, 1.0)
    save_multipliers(circuit, pool, lane, batch)
    return bound


@kernel
def _stack_open(circuit: Circuit, pool: Pool, count: int, size: int, still_open: int, batch: Batch) -> int:
    """Learn from the batch's splits, and stack its open subproblems. Gives the new count."""
    for lane in range(size):
        header = pool.headers[in_hand(pool, lane)]
        bound = min(_keep_ascent(circuit, pool, lane, batch), 0.0) if still_open >> lane & 1 else 0.0
        learn(header, bound, pool)
    choose_splits(circuit, pool, size if still_open else 0, batch)
    for lane in range(size):
        if still_open >> lane & 1:
            put_back(pool, lane, count)
            count += 1
    return count


@kernel
def _try_means(circuit: Circuit, pool: Pool, size: int, best: float, batch: Batch) -> float:
    """The ascent's corners average to about the relaxation's minimiser. Gives the best margin so far."""
    for index in range(circuit.inputs):
        store_pair(batch.values, index, load_pair(batch.means, index))
    run_forward(in_singles(circuit, batch), batch.values, batch.values, batch.rows)
    for lane in range(size):
        header, margin = pool.headers[in_hand(pool, lane)], -np.inf
        for index in range(header.first, header.end):
            margin = max(margin, batch.values[index, lane])
        pool.attained[header.first] = min(pool.attained[header.first], margin)
        if margin < best:
            best = margin
            for index in range(circuit.inputs):
                pool.best_point[circuit.variables[index].origin] = batch.values[index, lane]
    return best


@inlined
def _must_report(pool: Pool, newest: int, count: int, tolerance: float) -> bool:
    is_exhausted = is_urgent = False
    for place in range(max(count - HALF, 0) if tolerance > 0 else newest, count):
        is_exhausted |= pool.headers[place].split == EXHAUSTED
        is_urgent |= urgency_of(pool, place) > tolerance
    return not is_urgent if tolerance > 0 else is_exhausted or not count


@entry_point
def split_neurons(
    circuit: Circuit, pool: Pool, count: int, batches: int, tolerance: float, batch: Batch, work: Workspace
) -> tuple[int, int, float]:
    """Work on `count` subproblems. Gives the new count, how many were bounded, and the best margin.

    With a tolerance of 0 it goes depth first, until a subproblem is exhausted. With more it takes the most
    urgent first, until none is more urgent than the tolerance. Each batch needs 16 more places.
    """
    bounded, best = 0, np.inf
    load_limits(circuit, circuit.inputs, first_condition(circuit), batch)
    for number in range(batches):
        rest, size = take(circuit, pool, count, work.journal)
        load_batch(circuit, pool, size, batch)
        count = _stack_open(circuit, pool, rest, size, _optimise(circuit, pool, size, batch, work), batch)
        bounded += size
        if count > rest:
            best = _try_means(circuit, pool, size, best, batch)
        if tolerance > 0:
            raise_urgent(pool, count, work)
        can_share = pool.effort.is_shared and count > BATCH and turn_is_over(number + 1, batches, work)
        if can_share or work.stop[0] or _must_report(pool, rest, count, tolerance):
            break
    return count, bounded, best
