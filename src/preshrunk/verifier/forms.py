"""A network in the forms that the search works on. Each is made when it is first needed."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from preshrunk.model.activations import Square
from preshrunk.model.network import Network
from preshrunk.problem.levels.sizes import unrolled_weights
from preshrunk.verifier.circuits.lowering import LoweredNetwork, lower_network

if TYPE_CHECKING:
    from preshrunk.problem.levels.building import LevelBuilder

# In weights of unrolled convolutions. Between the two, levels go first and a circuit does the splitting.
FEWEST_FOR_LEVELS, MOST_FOR_CIRCUITS = 2**21, 2**22
_MOST_SQUARES = 2**15
# Set on a small MobileNet. The networks of oval21, verivital and mscn are quicker as circuits.
_MANY_INPUTS, _FEW_WEIGHTS, _WEIGHTS_A_NEURON = 2**9, 2**18, 2**7


def suits_levels(network: Network) -> bool:
    return _unrolled_size(network) >= FEWEST_FOR_LEVELS or _has_much_attention(network)


def suits_circuits(network: Network) -> bool:
    return _unrolled_size(network) <= MOST_FOR_CIRCUITS and not _has_much_attention(network)


def _unrolled_size(network: Network) -> int:
    """In weights. Behind many inputs each neuron needs a bound of its own, however few weights it has."""
    weights = unrolled_weights(network)
    if network.input_size <= _MANY_INPUTS or weights < _FEW_WEIGHTS:
        return weights
    return max(weights, _WEIGHTS_A_NEURON * sum(layer.size for layer in network.layers))


def _has_much_attention(network: Network) -> bool:
    """A square reads two values, which wastes most of a circuit's block. Set on vit and a transformer."""
    return sum(layer.size for layer in network.layers if layer.activation == Square()) > _MOST_SQUARES


class Forms:
    def __init__(self, network: Network) -> None:
        self._network, self._lock = network, threading.Lock()
        self._made: dict[object, Any] = {}

    @property
    def circuit(self) -> LoweredNetwork:
        return self._once(lower_network)

    @property
    def levels(self) -> "LevelBuilder":
        from preshrunk.problem.levels.building import LevelBuilder

        return self._once(LevelBuilder.of)

    def first(self, by_levels: bool) -> object:
        """Make the form that a search starts with."""
        return self.levels if by_levels else self.circuit

    def _once(self, make: Callable[[Network], Any]) -> Any:
        with self._lock:
            if make not in self._made:
                self._made[make] = make(self._network)
            return self._made[make]
