"""Open subproblems of one reduced circuit, and the memory in which a thread works on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import FOCUS, LEAF
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.circuits.circuit import Circuit, Records
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.neuron_splitting.batch import BATCH, Singles, default_alpha, new_batch
from preshrunk.verifier.neuron_splitting.pool import (
    CEILING,
    FLOOR,
    SAVED_ALPHA,
    SAVED_BETA,
    SUBPROBLEM,
    UNBOUNDED,
    AscentEffort,
    Pool,
)
from preshrunk.verifier.neuron_splitting.reducing import pass_cost
from preshrunk.verifier.neuron_splitting.splitting import split_neurons
from preshrunk.verifier.recording.journal import Journal, second_slot


@dataclass(frozen=True, eq=False)
class Subproblems:
    headers: Records
    tables: Singles

    def __len__(self) -> int:
        return len(self.headers)

    @staticmethod
    def joined(parts: Sequence["Subproblems"]) -> "Subproblems":
        return Subproblems(
            np.concatenate([part.headers for part in parts]), np.concatenate([part.tables for part in parts])
        )

    def select(self, chosen: Indices | NDArray[np.bool_]) -> "Subproblems":
        return Subproblems(self.headers[chosen], self.tables[chosen])

    def in_parts(self, size: int) -> list["Subproblems"]:
        """Copies of about equal length, which is at most `size`."""
        return [self.select(part) for part in np.array_split(np.arange(len(self)), -(-len(self) // size))]

    def copy(self) -> "Subproblems":
        return Subproblems(self.headers.copy(), self.tables.copy())

    @property
    def share(self) -> float:
        """How many groups' searches they stand for."""
        return float((0.5 ** self.headers["depth"]).sum())

    @property
    def bytes(self) -> int:
        return self.tables.nbytes

    def note_roots(self, circuit: Circuit, journal: Journal) -> None:
        """Hang these subproblems, one for each group, from the journal's cursor."""
        slot = int(journal.cursor[0])
        for header in self.headers:
            header["slot"] = first = journal.add(
                slot, FOCUS, int(circuit.variables["group"][header["first"]])
            )
            slot = second_slot(first)
        journal.add(slot, LEAF)

    def limits(self, number: int, circuit: Circuit, known: Records) -> Records:
        """One subproblem of `circuit` as limits on the full circuit, of which these were known."""
        limits, variables = known.copy(), circuit.variables[circuit.inputs :]
        floors, ceilings = self.tables[number, [FLOOR, CEILING]]
        lower, upper = np.maximum(variables["lower"], floors), np.minimum(variables["upper"], ceilings)
        group = circuit.variables["group"][self.headers["first"][number]]
        lower[(variables["kind"] == CONDITION) & (variables["group"] != group)] = np.inf
        limits["lower"][variables["origin"]], limits["upper"][variables["origin"]] = lower, upper
        limits["imposed"][variables["origin"]] = np.isfinite(floors) | np.isfinite(ceilings)
        return limits


def batch_cost(circuit: Circuit, effort: AscentEffort) -> int:
    """About the vector operations of bounding 32 subproblems."""
    return 2 * (effort.steps + 2) * pass_cost(circuit)


def roots(circuit: Circuit) -> Subproblems:
    """One subproblem for each group of conditions."""
    variables = circuit.variables[circuit.inputs :]
    conditions = np.flatnonzero(variables["kind"] == CONDITION)
    _, firsts, sizes = np.unique(variables["group"][conditions], return_index=True, return_counts=True)
    headers = np.zeros(len(firsts), SUBPROBLEM)
    headers["first"] = circuit.inputs + conditions[firsts]
    headers["end"], headers["split"] = headers["first"] + sizes, UNBOUNDED
    headers["rate"], headers["bound"] = 1, -np.inf
    tables = np.zeros((len(firsts), 4, len(variables)), np.float32)
    tables[:, FLOOR], tables[:, CEILING] = -np.inf, np.inf
    tables[:, SAVED_ALPHA] = default_alpha(variables["kind"], variables["low_slope"])
    tables[np.repeat(np.arange(len(firsts)), sizes), SAVED_BETA, conditions] = np.repeat(1 / sizes, sizes)
    return Subproblems(headers, tables)


class Splitter:
    """One thread's copy of a reduced circuit. `point` has a place for each input of the full one."""

    def __init__(self, circuit: Circuit, effort: AscentEffort, point: Floats, gains: Floats) -> None:
        self.circuit, self.batch = circuit._replace(variables=circuit.variables.copy()), new_batch(circuit)
        self.pool = Pool(
            headers=np.zeros(0, SUBPROBLEM),
            tables=np.zeros((0, 0, 0), np.float32),
            effort=effort,
            gains=gains,
            worths=np.ones(len(circuit.variables)),
            attained=np.zeros(len(circuit.variables)),
            best_point=point.copy(),
        )
        self.bounded, self.best_margin = 0, np.inf  # by the last call

    def advance(
        self, given: Subproblems, batches: int, work: Workspace, tolerance: float = 0.0
    ) -> Subproblems:
        """What stays open, as views that the next call overwrites. See `split_neurons`."""
        count, needed = len(given), len(given) + BATCH * (batches + 4) // 2
        if len(self.pool.headers) < needed:
            tables = np.empty((2 * needed, *given.tables.shape[1:]), np.float32)
            self.pool = self.pool._replace(headers=np.zeros(2 * needed, SUBPROBLEM), tables=tables)
        self.pool.headers[:count], self.pool.tables[:count] = given.headers, given.tables
        count, self.bounded, self.best_margin = split_neurons(
            self.circuit, self.pool, count, batches if count else 0, tolerance, self.batch, work
        )
        return Subproblems(self.pool.headers[:count], self.pool.tables[:count])
