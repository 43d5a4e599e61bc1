"""One case of a query as a circuit."""

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.query import Case
from preshrunk.problem.lowering import CONDITION, INPUT, PINNED, groups_of
from preshrunk.verifier.bounds.propagation import ALL_ROWS, UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.circuits.circuit import LIMITS, VARIABLE, Circuit, Records
from preshrunk.verifier.circuits.lowering import LoweredNetwork, lower_groups
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.recording.guide import NO_GUIDE, Guide


class Obligation:
    def __init__(self, lowered: LoweredNetwork, case: Case, guide: Guide = NO_GUIDE) -> None:
        self.case, self.guide = case, guide
        self.groups = groups_of(case.unsafe)
        self.circuit, self.radii = lower_groups(lowered, self.groups)
        inputs = self.circuit.variables[: self.circuit.inputs]
        lower, upper = case.box.outer
        inputs["lower"], inputs["upper"] = lower, upper
        inputs["kind"][np.nextafter(lower, np.inf) >= upper] = PINNED
        self.free_inputs = int(np.count_nonzero(inputs["kind"] == INPUT))

    def within(self, limits: Records | None) -> Circuit:
        """A private copy of the circuit, with these limits on its variables."""
        variables = self.circuit.variables.view(np.uint8).copy().view(VARIABLE)  # far faster than by fields
        if limits is not None:
            for name in LIMITS.names or ():
                variables[name] = limits[name]
        return self.circuit._replace(variables=variables)

    def bound_at(self, point: Floats, work: Workspace) -> tuple[int, Records]:
        """The status of a point, and the conditions with their bounds there. It may be two corners."""
        circuit = self.within(None)
        variables = circuit.variables
        inputs = variables[: circuit.inputs]
        inputs["lower"], inputs["upper"] = np.broadcast_to(point, (2, circuit.inputs))
        status = propagate_bounds(circuit, self.radii, work, ALL_ROWS if len(self.radii) else UNSTABLE_ROWS)
        return status, variables[variables["kind"] == CONDITION]
