"""A region of one case that is searched by diving."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import EXACT, SPLIT_BELOW
from preshrunk.model.verification import ROUNDING_REASON
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.bounds import exact
from preshrunk.verifier.bounds.propagation import (
    ALL_ROWS,
    NO_ROWS,
    OVERFLOW,
    REFUTED,
    VARYING_ROWS,
    propagate_bounds,
)
from preshrunk.verifier.circuits.circuit import TINY, Circuit, Records, limits_of
from preshrunk.verifier.explorer import Explorer
from preshrunk.verifier.input_splitting.diving import dive
from preshrunk.verifier.input_splitting.stack import Stack, new_stack
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.recording.journal import NOWHERE, second_slot
from preshrunk.verifier.tuning import PGD_STEPS, SHARE_OF_LOCAL_ATTACKS

MOST_ROWS = 1500  # a dive works on dense square tables of this many
_RANDOM_TRIES = 4


@dataclass(frozen=True)
class Subdomain:
    obligation: Obligation
    limits: Records
    slot: int  # in the journal
    share: float
    promise: float = -np.inf  # where zero lies between a margin attained beside it (0) and its bound (1)
    afresh: bool = False  # its bounds may be loose, so work them all out again
    hint: int = NOWHERE  # in the obligation's guide
    can_travel = True

    @property
    def bytes(self) -> int:
        return self.limits.nbytes + int(self.share * self.obligation.circuit.weights.nbytes)

    def rehung(self, move: Callable[[int], int]) -> "Subdomain":
        return replace(self, slot=move(self.slot))

    def advance(self, explorer: Explorer, budget: float) -> list["Subdomain"]:
        obligation, work = self.obligation, explorer.workspace(self.obligation)
        circuit = obligation.within(self.limits)
        # Errors grow with the bounds on values, so where errors matter, linear neurons need tight ones too.
        effort = ALL_ROWS if self.afresh else VARYING_ROWS if len(obligation.radii) else NO_ROWS
        status = propagate_bounds(circuit, obligation.radii, work, effort)
        slot = self.slot if status == OVERFLOW else explorer.note_bounds(self.slot, circuit, status)
        if status == REFUTED:
            return []
        while explorer.pays_for_attack(obligation):
            # Needles often lie on the whole box's faces, which promising regions need not touch.
            is_local = explorer.random.random() < SHARE_OF_LOCAL_ATTACKS
            explorer.attack(obligation, circuit if is_local else obligation.within(None), PGD_STEPS)
        if status == OVERFLOW:
            inputs = self.limits[: circuit.inputs]
            if obligation.bound_at((inputs["lower"] + inputs["upper"]) / 2, work)[0] == OVERFLOW:
                raise OverflowError
            return self._halves(explorer)

        rows = rows_to_keep(circuit)
        if rows > MOST_ROWS and not self.limits["imposed"].any():
            return replace(self, limits=limits_of(circuit), slot=slot)._halves(explorer)

        stack = self.stack_for(circuit, rows, explorer)
        explorer.journal.cursor[0] = slot
        dive(circuit, stack, work, budget, obligation.guide, self.hint)
        tally = stack.tally[0]
        explorer.branches += int(tally["branches"])
        explorer.credit(float(tally["work"]) if self.hint == NOWHERE else 0.0)
        explorer.try_point(obligation, stack.best_point, float(tally["best"]))
        regions = [
            Subdomain(
                obligation,
                limits.copy(),
                slot,
                self.share * 0.5**depth,
                attained / (abs(attained - bound) + TINY),
                hint=hint,
            )
            for (slot, hint, depth, bound, attained), limits in zip(
                stack.regions[: tally["regions"]].tolist(), stack.limits, strict=False
            )
        ]
        if tally["stuck"]:
            stuck = replace(regions.pop(), afresh=True, promise=-np.inf)
            if self.afresh and tally["branches"] == 1:
                return regions + stuck._unstick(int(tally["stuck_group"]), stack.best_point, explorer)
            regions.append(stuck)
        return regions

    def _halves(self, explorer: Explorer) -> list["Subdomain"]:
        """Split without the guidance of a bound, along the input that has been split least."""
        circuit, (lower, upper) = self.obligation.circuit, self.obligation.case.box.outer
        inputs = self.limits[: circuit.inputs]
        middles = (inputs["lower"] + inputs["upper"]) / 2
        can_split = (inputs["lower"] < middles) & (middles < inputs["upper"])
        if not can_split.any():
            explorer.findings.give_up(ROUNDING_REASON)
            return []
        index = np.argmax(np.where(can_split, (inputs["upper"] - inputs["lower"]) / (upper - lower), -1))
        below, above = self.limits.copy(), self.limits.copy()
        below["upper"][index] = above["lower"][index] = middles[index]
        explorer.branches += 2
        explorer.credit(len(circuit.columns) * len(circuit.blocks))
        first = explorer.journal.add(self.slot, SPLIT_BELOW, int(index), middles[index])
        return [
            Subdomain(self.obligation, limits, slot, self.share / 2, self.promise, True)
            for limits, slot in ((below, first), (above, second_slot(first)))
        ]

    def _unstick(self, group: int, point: Floats, explorer: Explorer) -> list["Subdomain"]:
        """Errors hide this group's margin. Prove it exactly, or shrink the errors, or leave it as a doubt."""
        obligation, findings = self.obligation, explorer.findings
        inputs, variables = self.limits[: obligation.circuit.inputs], obligation.circuit.variables
        tries = explorer.random.uniform(inputs["lower"], inputs["upper"], (_RANDOM_TRIES, len(inputs)))
        for trial in (point, *tries):
            explorer.examine(obligation, trial)
        box, lowered = obligation.case.box.within(inputs["lower"], inputs["upper"]), explorer.examiner.lowered
        if (
            findings.reason
            or exact.may_hold(lowered, box, obligation.groups[group], explorer.flags.stop) is not False
        ):
            if not findings.reason and self._is_refuted_at(point, group, explorer):
                return self._halves(explorer)  # the errors are smaller at a point, so in smaller regions too
            findings.give_up(ROUNDING_REASON)
        self.limits["lower"][(variables["kind"] == CONDITION) & (variables["group"] == group)] = np.inf
        return [replace(self, slot=explorer.journal.add(self.slot, EXACT, group))]

    def _is_refuted_at(self, point: Floats, group: int, explorer: Explorer) -> bool:
        _, conditions = self.obligation.bound_at(point, explorer.workspace(self.obligation))
        return bool((conditions["lower"][conditions["group"] == group] > 0).any())

    def stack_for(self, circuit: Circuit, rows: int, explorer: Explorer) -> Stack:
        stacks: list[Stack] = explorer.memory("diving", self.obligation, list)
        if not stacks or len(stacks[0].relaxation.program.centres) < rows:
            stacks[:] = [new_stack(circuit, self.obligation.free_inputs, rows)]
        return stacks[0]


def rows_to_keep(circuit: Circuit) -> int:
    """An upper bound on the rows that condensing the tightened circuit leaves."""
    variables = circuit.variables[circuit.inputs :]
    kept = variables["imposed"] | ~variables["settled"] | (variables["kind"] == CONDITION)
    return int(np.count_nonzero(kept))
