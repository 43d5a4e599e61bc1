"""What one thread does with one region: bound it, attack it, and search it for a while."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.verifier import exact
from preshrunk.verifier.attack import attack
from preshrunk.verifier.bounds import ALL_BLOCKS, NO_BLOCKS, OPEN, REFUTED, UNDECIDED_BLOCKS
from preshrunk.verifier.circuit import CONDITION, Circuit
from preshrunk.verifier.diving import Stack, dive, new_stack
from preshrunk.verifier.findings import OVERFLOW_REASON, ROUNDING_REASON, Findings
from preshrunk.verifier.linear_program import Relaxation, new_relaxation
from preshrunk.verifier.problem import Problem, Region
from preshrunk.verifier.witness import Examiner
from preshrunk.verifier.workspace import KNOBS, Workspace, new_workspace


class Explorer:
    def __init__(
        self, examiner: Examiner, findings: Findings, stop: np.ndarray, random: np.random.Generator
    ) -> None:
        self.examiner, self.findings, self.stop, self.random = examiner, findings, stop, random
        self.branches = 0
        self.stats = np.zeros(4)
        self._work = new_workspace(0, stop)
        self._diving: tuple[Problem, int, Stack, Relaxation] | None = None

    def workspace(self, problem: Problem) -> Workspace:
        if len(self._work.values) < len(problem.circuit.variables) + 8:
            self._work = new_workspace(len(problem.circuit.variables), self.stop)
        return self._work

    def explore(self, region: Region, budget: float) -> list[Region]:
        """The parts of the region that are still open."""
        problem, is_root = region.problem, region.limits is None
        circuit, work = problem.within(region.limits), self.workspace(problem)
        effort = (
            ALL_BLOCKS
            if len(problem.radii) or region.was_stuck
            else UNDECIDED_BLOCKS
            if is_root
            else NO_BLOCKS
        )
        status = problem.tighten(circuit, work, effort)
        if status == REFUTED:
            self.branches += 1
            return []
        if is_root or self.random.random() < KNOBS[12]:
            self.try_point(problem, *attack(circuit, int(KNOBS[13]), int(KNOBS[14]), self.random, work))
        if status != OPEN:
            self.findings.give_up(OVERFLOW_REASON)
            return []
        return [region] if self.findings.are_final else self._dive(region, circuit, budget)

    def try_point(self, problem: Problem, point: Floats, margin: float) -> None:
        self.findings.meet(margin, problem, point)
        if margin <= 0:
            self.findings.record(self.examiner.examine(problem, point, self.workspace(problem)))

    def _dive(self, region: Region, circuit: Circuit, budget: float) -> list[Region]:
        problem, variables = region.problem, circuit.variables
        kept = int(np.count_nonzero(variables["imposed"] | ~variables["settled"]))
        inputs = int(np.count_nonzero(~variables["settled"][: circuit.inputs]))
        if self._diving is None or self._diving[0] is not problem or self._diving[1] < kept - inputs:
            self._diving = (
                problem,
                kept - inputs,
                new_stack(circuit, kept),
                new_relaxation(inputs, kept - inputs),
            )
        _, _, stack, program = self._diving
        dive(circuit, stack, program, self.workspace(problem), budget)
        tally = stack.tally[0]
        self.branches += int(tally["branches"])
        self.stats += [tally["steps"], tally["size"], tally["programs"], 1]
        stack.tally[["steps", "size", "programs"]] = 0
        self.try_point(problem, stack.best_point, float(tally["best"]))
        regions = [
            Region(problem, limits.copy(), region.share * 0.5**depth, attained if KNOBS[15] else bound)
            for (depth, bound, attained), limits in zip(
                stack.regions[: tally["regions"]].tolist(), stack.limits, strict=False
            )
        ]
        if tally["stuck"] and not self.findings.are_final:
            stuck = regions.pop()
            if tally["branches"] > 1 or not region.was_stuck:
                return [*regions, replace(stuck, was_stuck=True, promise=-np.inf)]
            return self._settle_exactly(stuck, int(tally["stuck_group"]), stack.best_point)
        return regions

    def _settle_exactly(self, region: Region, group: int, point: Floats) -> list[Region]:
        """Deal with a group whose margin here is within rounding. Gives the region back for the other groups."""
        problem, limits = region.problem, region.limits
        box, inputs = problem.case.box, limits[: problem.circuit.inputs]
        for trial in [point, *self.random.uniform(inputs["lower"], inputs["upper"], (4, len(inputs)))]:
            self.findings.record(self.examiner.examine(problem, trial, self.workspace(problem)))
        lower = tuple(map(max, box.lower, map(Fraction, inputs["lower"].tolist())))
        upper = tuple(map(min, box.upper, map(Fraction, inputs["upper"].tolist())))
        part = replace(
            box,
            lower=lower,
            upper=upper,
            open_lower=frozenset(i for i in box.open_lower if lower[i] == box.lower[i]),
            open_upper=frozenset(i for i in box.open_upper if upper[i] == box.upper[i]),
        )
        if group < 0:
            self.findings.give_up(OVERFLOW_REASON)
            return []
        if (
            self.findings.reason
            or exact.may_hold(self.examiner.lowered, part, problem.groups[group], lambda: self.stop[0])
            is not False
        ):
            self.findings.give_up(ROUNDING_REASON)
        variables = problem.circuit.variables
        limits["lower"][(variables["kind"] == CONDITION) & (variables["group"] == group)] = np.inf
        return [region]
