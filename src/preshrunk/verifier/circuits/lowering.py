"""Networks and unsafe conditions as circuits."""

from collections.abc import Sequence
from dataclasses import dataclass

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.network import Network
from preshrunk.model.query import And
from preshrunk.problem.lowering import add_conditions, add_network
from preshrunk.verifier.circuits.building import CircuitBuilder
from preshrunk.verifier.circuits.circuit import Circuit


@dataclass(frozen=True)
class LoweredNetwork:
    builder: CircuitBuilder
    outputs: Indices


def lower_network(network: Network) -> LoweredNetwork:
    builder = CircuitBuilder(network.input_size)
    return LoweredNetwork(builder, add_network(builder, network))


def lower_groups(lowered: LoweredNetwork, groups: Sequence[And]) -> tuple[Circuit, Floats]:
    """The circuit and its weights' radii."""
    builder = lowered.builder.copy()
    numbers = add_conditions(builder, groups, lowered.outputs)
    circuit, radii = builder.build()
    circuit.variables["group"][-len(numbers) :] = numbers
    return circuit, radii
