"""What one thread does with one region: bound it, attack it, and search it for a while."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.verifier import exact
from preshrunk.verifier.attack import attack
from preshrunk.verifier.bounds import OPEN, REFUTED
from preshrunk.verifier.circuit import Circuit, Records
from preshrunk.verifier.diving import Stack, dive, new_stack
from preshrunk.verifier.findings import OVERFLOW_REASON, ROUNDING_REASON, Findings
from preshrunk.verifier.problem import Problem, Region
from preshrunk.verifier.simplex import Program, new_program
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
        self._diving: tuple[Problem, int, Stack, Program] | None = None

    def workspace(self, problem: Problem) -> Workspace:
        if len(self._work.values) < len(problem.circuit.variables) + 8:
            self._work = new_workspace(len(problem.circuit.variables), self.stop)
        return self._work

    def explore(self, region: Region, budget: float) -> list[Region]:
        """The parts of the region that are still open."""
        problem, is_root = region.problem, region.limits is None
        circuit, work = problem.within(region.limits), self.workspace(problem)
        status = problem.tighten(circuit, work, thorough=is_root)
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
        if self._diving is None or self._diving[0] is not problem or self._diving[1] < kept:
            self._diving = problem, kept, new_stack(circuit, kept), new_program(kept)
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
            self._settle_exactly(problem, regions.pop().limits, stack.best_point)
        return regions

    def _settle_exactly(self, problem: Problem, limits: Records, point: Floats) -> None:
        self.findings.record(self.examiner.examine(problem, point, self.workspace(problem)))
        box, inputs = problem.case.box, limits[: problem.circuit.inputs]
        lower = tuple(map(max, box.lower, map(Fraction, inputs["lower"].tolist())))
        upper = tuple(map(min, box.upper, map(Fraction, inputs["upper"].tolist())))
        part = replace(
            box,
            lower=lower,
            upper=upper,
            open_lower=frozenset(i for i in box.open_lower if lower[i] == box.lower[i]),
            open_upper=frozenset(i for i in box.open_upper if upper[i] == box.upper[i]),
        )
        if (
            self.findings.reason
            or exact.may_hold(self.examiner.lowered, part, problem.case.unsafe, lambda: self.stop[0])
            is not False
        ):
            self.findings.give_up(ROUNDING_REASON)
