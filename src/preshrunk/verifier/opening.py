"""The first look at a case: bound it, attack it, and pick the way to split it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from preshrunk.model.query import Case
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.bounds.propagation import (
    CONDITION_ROWS,
    OPEN,
    OVERFLOW,
    REFUTED,
    UNSTABLE_ROWS,
    propagate_bounds,
)
from preshrunk.verifier.circuits.circuit import Circuit, limits_of
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.input_splitting.subdomain import MOST_ROWS, Subdomain, rows_to_keep
from preshrunk.verifier.learning.search import Learning, suits_learning
from preshrunk.verifier.neuron_splitting.scheduling import NeuronSplitting
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.recording.guide import NO_GUIDE, Guide
from preshrunk.verifier.recording.journal import NOWHERE
from preshrunk.verifier.tuning import (
    CASES_WITH_AN_ATTACK,
    FEW_INPUTS,
    INPUTS_WITHOUT_ATTACK,
    MOST_INPUTS_FOR_HALVING,
    PGD_STEPS,
    QUICK_PGD_STEPS,
    RELUS_AT_NO_INPUTS,
)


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
        obligation = Obligation(explorer.examiner.lowered, self.case, self.guide)
        many_inputs, work = obligation.free_inputs > FEW_INPUTS, explorer.workspace(obligation)
        start = explorer.findings.starts[id(self.case)] = explorer.journal.start()
        explorer.branches += 1
        # Bounds and attacks take turns, the cheapest first.
        # Among very few inputs the splitting meets most counterexamples itself, and it pays for more attacks.
        few_steps = min(PGD_STEPS // 4, 2 * obligation.free_inputs + 2)
        ladder = [
            (UNSTABLE_ROWS, few_steps if obligation.free_inputs <= MOST_INPUTS_FOR_HALVING else PGD_STEPS)
        ]
        if many_inputs:
            ladder.insert(0, (CONDITION_ROWS, QUICK_PGD_STEPS))
        for effort, steps in ladder:
            circuit = obligation.within(None)
            status = propagate_bounds(circuit, obligation.radii, work, effort)
            if status == REFUTED:
                explorer.note_bounds(start, circuit, status)
                if explorer.examiner.replay and not explorer.findings.closest:
                    explorer.attack(obligation, obligation.within(None), 2)  # where rounding would tell first
                return []
            is_late = len(explorer.findings.starts) > CASES_WITH_AN_ATTACK
            if not (is_late and status == OPEN and obligation.free_inputs <= INPUTS_WITHOUT_ATTACK):
                explorer.attack(obligation, circuit, steps)
            if explorer.findings.are_final:
                return [self]
        if status == OVERFLOW and many_inputs:
            raise OverflowError
        slot = explorer.note_bounds(start, circuit, status)
        if status == OPEN and not _suits_halving(circuit, obligation.free_inputs):
            splitting = partial(NeuronSplitting, obligation, circuit, slot, self.threads, self.hint)
            return [
                Learning(obligation, circuit, slot, splitting) if suits_learning(circuit) else splitting()
            ]
        return [Subdomain(obligation, limits_of(circuit), slot, 1.0, hint=self.hint)]


def _suits_halving(circuit: Circuit, inputs: int) -> bool:
    if inputs <= MOST_INPUTS_FOR_HALVING:
        return True
    if inputs > FEW_INPUTS:
        return False
    rows, is_smooth = rows_to_keep(circuit), (circuit.variables["kind"] > RELU).any()
    return rows <= MOST_ROWS and (is_smooth or rows > RELUS_AT_NO_INPUTS * 2 ** (inputs / 2))
