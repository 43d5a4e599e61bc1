"""Start a tree from the leaves of an earlier proof, each with the multipliers that closed it."""

from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import COMBINE, FOCUS, LEAF, SPLIT_BELOW
from preshrunk.problem.lowering import CONDITION, RELU
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.circuits.circuit import Circuit, Record, Records
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point, kernel
from preshrunk.verifier.neuron_splitting.batch import Singles
from preshrunk.verifier.neuron_splitting.frontier import Subproblems
from preshrunk.verifier.neuron_splitting.pool import (
    CEILING,
    FLOOR,
    SAVED_ALPHA,
    SAVED_BETA,
    UNBOUNDED,
    limits_in,
)
from preshrunk.verifier.recording.guide import Guide, index_names, place_of
from preshrunk.verifier.recording.journal import NOWHERE, note, second_slot

_MOST_BYTES = 2**28


@dataclass(frozen=True)
class Seeds:
    """The trees of one case, as the ranges of their steps."""

    guide: Guide
    targets: dict[tuple[int, int], range]  # by the neuron's name and the kind of split
    groups: dict[int, range]

    @staticmethod
    def of(guide: Guide, hint: int) -> "Seeds":
        seeds = Seeds(guide, {}, {})
        while hint != NOWHERE and guide.steps[hint]["kind"] != LEAF:
            kind, subject, _, _ = guide.steps[hint].tolist()
            tree = range(hint + 1, guide.seconds[hint] if kind >= FOCUS else hint + 1)
            if tree and guide.steps[tree.start]["kind"] == SPLIT_BELOW:
                if kind == FOCUS:
                    seeds.groups[subject] = tree
                else:
                    seeds.targets[subject, kind] = max(
                        tree, seeds.targets.get((subject, kind), tree), key=len
                    )
            hint = tree.stop
        return seeds

    def leaves(self, root: Subproblems, tree: range | None, circuit: Circuit, work: Workspace) -> Subproblems:
        """Split one subproblem as that tree did, unless its leaves would take too much memory."""
        most = int(np.count_nonzero(self.guide.steps["kind"][tree.start : tree.stop] == LEAF)) if tree else 0
        if not tree or most * root.tables.nbytes > _MOST_BYTES:
            return root
        headers, tables = root.headers.repeat(most), root.tables.repeat(most, axis=0)
        count = grow_leaves(circuit, self.guide, headers, tables, np.full(most, tree.start), work)
        return Subproblems(headers[:count], tables[:count])


@kernel
def _load_multipliers(
    circuit: Circuit, guide: Guide, hint: int, header: Record, table: Singles, work: Workspace
) -> None:
    table[SAVED_BETA, header.first - circuit.inputs : header.end - circuit.inputs] = 0
    for place in range(guide.starts[hint], guide.starts[hint] + guide.steps[hint].count):
        entry = guide.entries[place]
        index = place_of(circuit, entry.variable, work)
        if index >= circuit.inputs:
            if circuit.variables[index].kind == CONDITION and not header.first <= index < header.end:
                index = header.first  # the targets on both sides of a neuron share its name
            variable, row = circuit.variables[index], index - circuit.inputs
            table[SAVED_BETA, row] = abs(entry.second) if variable.kind == CONDITION else entry.second
            if variable.kind == RELU and entry.first != 0:
                slope = relaxations.chord(RELU, variable.lower, variable.upper) + entry.first
                table[SAVED_ALPHA, row] = min(max(slope, 0.0), 1.0)


@entry_point
def grow_leaves(
    circuit: Circuit, guide: Guide, headers: Records, tables: Singles, hints: Indices, work: Workspace
) -> int:
    """Split the first subproblem along its hint. Each upper child takes a new place. Gives their number.

    A split that no longer divides anything is left out, with the side that is now empty.
    """
    index_names(circuit, work)
    done, count = 0, 1
    while done < count:
        header, table, hint = headers[done], tables[done], hints[done]
        if guide.steps[hint].kind != SPLIT_BELOW:
            if guide.steps[hint].kind == COMBINE:
                _load_multipliers(circuit, guide, hint, header, table, work)
            header.split, header.bound, done = UNBOUNDED, -np.inf, done + 1
            continue
        index, point = place_of(circuit, guide.steps[hint].subject, work), np.float32(guide.steps[hint].point)
        hints[done], row = hint + 1, index - circuit.inputs
        if row < 0 or circuit.variables[index].kind < RELU:
            continue
        lower, upper = limits_in(circuit.variables[index], table, row)
        if point <= lower:
            hints[done] = guide.seconds[hint]
        elif point < upper:
            work.journal.cursor[0] = header.slot
            note(work.journal, SPLIT_BELOW, circuit.variables[index].name, np.float64(point), 0)
            header.slot, header.depth = work.journal.cursor[0], header.depth + 1
            headers[count], hints[count] = header, guide.seconds[hint]
            headers[count].slot = second_slot(header.slot)
            for limit in (FLOOR, CEILING):
                for place in range(table.shape[1]):
                    tables[count, limit, place] = table[limit, place]
            table[CEILING, row] = tables[count, FLOOR, row] = point
            count += 1
    return count
