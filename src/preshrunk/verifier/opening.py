"""The first look at a case: bound it, attack it, and pick the way to split it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.model.lowering import RELU
from preshrunk.model.query import Case
from preshrunk.verifier.attack import FEW_INPUTS, FEW_STEPS, STEPS
from preshrunk.verifier.circuits.bounds import (
    CONDITION_ROWS,
    OPEN,
    OVERFLOW,
    REFUTED,
    UNDECIDED_ROWS,
    tighten,
)
from preshrunk.verifier.circuits.circuit import Circuit, limits_of
from preshrunk.verifier.circuits.journal import NOWHERE
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.few_inputs.region import MOST_ROWS, Region, rows_to_keep
from preshrunk.verifier.guide import NO_GUIDE, Guide
from preshrunk.verifier.many_inputs.campaign import Campaign
from preshrunk.verifier.problem import Problem

# With no more inputs than this, halving them soon leaves few enough neurons for a dive.
MOST_INPUTS_FOR_HALVING = 8
_RELUS_AT_NO_INPUTS = 8  # splitting them beats halving up to this many, doubled for every two inputs


@dataclass(frozen=True)
class Opening:
    case: Case
    threads: int
    guide: Guide = NO_GUIDE
    hint: int = NOWHERE
    promise = -np.inf
    share = 1.0
    bytes = 0

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        problem = Problem(explorer.examiner.lowered, self.case, self.guide)
        many_inputs, work = problem.free_inputs > FEW_INPUTS, explorer.workspace(problem)
        start = explorer.findings.starts[id(self.case)] = explorer.journal.start()
        explorer.branches += 1
        # Bounds and attacks take turns, the cheapest first.
        ladder = [(UNDECIDED_ROWS, STEPS)]
        if many_inputs:
            ladder.insert(0, (CONDITION_ROWS, FEW_STEPS))
        for effort, steps in ladder:
            circuit = problem.within(None)
            status = tighten(circuit, problem.radii, work, effort)
            if status == REFUTED:
                explorer.note_bounds(start, circuit, status)
                if explorer.examiner.replay and not explorer.findings.closest:
                    explorer.attack(problem, problem.within(None), 2)  # where rounding would tell first
                return []
            explorer.attack(problem, circuit, steps)
            if explorer.findings.are_final:
                return [self]
        if status == OVERFLOW and many_inputs:
            raise OverflowError
        slot = explorer.note_bounds(start, circuit, status)
        if status == OPEN and not _suits_halving(circuit, problem.free_inputs):
            return [Campaign(problem, circuit, slot, self.threads, self.hint)]
        return [Region(problem, limits_of(circuit), slot, 1.0, hint=self.hint)]


def _suits_halving(circuit: Circuit, inputs: int) -> bool:
    if inputs <= MOST_INPUTS_FOR_HALVING:
        return True
    if inputs > FEW_INPUTS:
        return False
    rows, is_smooth = rows_to_keep(circuit), (circuit.variables["kind"] > RELU).any()
    return rows <= MOST_ROWS and (is_smooth or rows > _RELUS_AT_NO_INPUTS * 2 ** (inputs / 2))
