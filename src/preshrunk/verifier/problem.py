"""One case of a query as a circuit, and the regions into which the search cuts it."""

from dataclasses import dataclass

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.query import Case
from preshrunk.verifier.bounds import tighten
from preshrunk.verifier.circuit import LIMITS, PINNED, Circuit, Records
from preshrunk.verifier.jit import entry_point
from preshrunk.verifier.lowering import LoweredNetwork, groups_of, lower_groups
from preshrunk.verifier.workspace import Workspace


@entry_point
def _tighten(circuit: Circuit, radii: Floats, work: Workspace, effort: int) -> int:
    return tighten(circuit, radii, work, effort)


class Problem:
    def __init__(self, lowered: LoweredNetwork, case: Case) -> None:
        self.case = case
        self.groups = groups_of(case.unsafe)
        self.circuit, self.radii = lower_groups(lowered, self.groups)
        inputs = self.circuit.variables[: self.circuit.inputs]
        lower, upper = case.box.outer
        inputs["lower"], inputs["upper"] = lower, upper
        inputs["kind"][np.nextafter(lower, np.inf) >= upper] = PINNED

    def within(self, limits: Records | None) -> Circuit:
        """A private copy of the circuit, with these limits on its variables."""
        variables = self.circuit.variables.copy()
        if limits is not None:
            for name in LIMITS.names or ():
                variables[name] = limits[name]
        return self.circuit._replace(variables=variables)

    def tighten(self, circuit: Circuit, work: Workspace, effort: int) -> int:
        return _tighten(circuit, self.radii, work, effort)


@dataclass(frozen=True)
class Region:
    problem: Problem
    limits: Records | None  # None for the whole case
    share: float  # of the whole search, for reporting progress
    promise: float = -np.inf  # the margin of a point in or beside it; lower is searched sooner
    was_stuck: bool = False

    @property
    def bytes(self) -> int:
        """Roughly the memory that it holds, with its part of the circuit."""
        circuit = self.problem.circuit.weights.nbytes
        return 0 if self.limits is None else self.limits.nbytes + min(circuit, 4 * self.limits.nbytes)
