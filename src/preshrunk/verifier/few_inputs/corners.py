"""Bound a region by its neurons' own lines, at the corner where that bound is attained.

In a large circuit a linear program costs as much as all else, and closes next to nothing that `tighten`
leaves open. This serves in its place until the circuit is small.
"""

from preshrunk.verifier.circuits.circuit import Circuit, Span
from preshrunk.verifier.circuits.duality import OWN_LINES, certify
from preshrunk.verifier.circuits.jit import inlined, kernel
from preshrunk.verifier.circuits.workspace import Workspace


@inlined
def nearest_to_refuted(circuit: Circuit, group: Span) -> int:
    aim = group[0]
    for index in range(group[0], group[1]):
        if circuit.variables[index].lower > circuit.variables[aim].lower:
            aim = index
    return aim


@kernel
def bound_at_corner(circuit: Circuit, group: Span, aim: int, work: Workspace) -> tuple[float, float]:
    """As `certify`, for one condition of the group. Leaves the corner in `work.values`."""
    for index in range(circuit.inputs, len(circuit.variables)):
        work.slopes[index], work.pushes[index] = OWN_LINES, index == aim
    bound, doubt = certify(circuit, group, work)
    for index in range(circuit.inputs):
        variable = circuit.variables[index]
        work.values[index] = variable.upper if work.sensitivities[index] < 0 else variable.lower
    return bound, doubt
