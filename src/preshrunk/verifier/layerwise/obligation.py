"""One case of a query as levels, and what the search does with it that is not a bound."""

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.level_proofs import FULL_REACH
from preshrunk.model.query import Case, at_inputs
from preshrunk.problem.levels.building import LevelBuilder
from preshrunk.problem.levels.bundles import Mask
from preshrunk.problem.lowering import groups_of
from preshrunk.verifier.explorer import Explorer, Stopped
from preshrunk.verifier.layerwise.attack import attack
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.crown import BackSubstitution
from preshrunk.verifier.layerwise.propagation import Thoroughness, ladder_for, propagate
from preshrunk.verifier.witness import RealPoint

_SYMBOLS_AT_A_POINT = 256


class LevelObligation:
    def __init__(self, builder: LevelBuilder, case: Case) -> None:
        groups = groups_of(case.unsafe)
        self.case, self.graph, self.groups, self._builder = (
            case,
            builder.with_conditions(groups),
            len(groups),
            builder,
        )
        self.inputs, (lower, upper) = len(case.box.lower), case.box.outer
        self.free_inputs = int(np.count_nonzero(np.nextafter(lower, np.inf) < upper))

    def unbounded(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Bounds on every variable that say only that the inputs are between these."""
        rest = np.full(self.graph.size - self.inputs, np.inf)
        return np.append(lower, -rest), np.append(upper, rest)

    @np.errstate(all="ignore")
    def margins(self, lower: Floats, upper: Floats, stop: Mask) -> Floats:
        """A lower bound on each condition in this box, from the most thorough pass, or else -inf."""
        graph, crew, rows = self.graph, Crew(stop), np.arange(len(self.graph.groups))
        thoroughness = ladder_for(int(np.count_nonzero(lower < upper)))[-1]
        try:
            found = propagate(
                graph, *self.unbounded(lower, upper), np.zeros(self.groups, bool), thoroughness, crew
            )
            BackSubstitution(found.bounds, len(graph.levels) - 1, FULL_REACH, crew).tighten(
                rows, np.ones(len(rows))
            )
        except (OverflowError, Stopped):
            return np.full(len(rows), -np.inf)
        return found.bounds.lower[graph.levels[-1].span]

    def attack(
        self,
        explorer: Explorer,
        box: tuple[Floats, Floats],
        groups: Indices,
        steps: int,
        is_live: Mask,
        start: Floats | None = None,
    ) -> float:
        """Seek a counterexample in a box where all but the live variables are 0. Gives its margin."""
        crew = Crew(explorer.flags.stop)
        point, margin = attack(self.graph, box, groups, steps, is_live, explorer.random, crew, start)
        explorer.findings.meet(margin, self.case, point)
        if margin <= 0:
            self.examine(explorer, point)
            if explorer.findings.are_final:
                raise Stopped
        return margin

    def examine(self, explorer: Explorer, point: Floats) -> None:
        crew = Crew(explorer.flags.stop, explorer.threads)
        explorer.findings.record(
            explorer.examiner.witness(self.case, point, lambda at: self._violates(at, crew))
        )

    def _violates(self, candidate: RealPoint, crew: Crew) -> bool:
        """Whether all conditions of some group are proved to hold there."""
        at_corner = Case(self.case.box, at_inputs(self.case.unsafe, candidate.as_stated()))
        point = self if at_corner.unsafe == self.case.unsafe else LevelObligation(self._builder, at_corner)
        graph, thoroughness = point.graph, Thoroughness(FULL_REACH, _SYMBOLS_AT_A_POINT)
        try:
            bounds = propagate(
                graph, *point.unbounded(*candidate.ends), np.zeros(point.groups, bool), thoroughness, crew
            ).bounds
        except OverflowError:
            return False
        upper = bounds.upper[graph.levels[-1].span]
        if np.bincount(graph.groups, upper >= 0).all():
            rows = np.flatnonzero((upper >= 0) & ~bounds.refuted()[graph.groups])
            BackSubstitution(bounds, len(graph.levels) - 1, FULL_REACH, crew).tighten(
                rows, -np.ones(len(rows))
            )
        return not np.bincount(graph.groups, ~(upper < 0)).all()
