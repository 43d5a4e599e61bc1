"""What a small network saves: weights to store, and time to run."""

import timeit
from dataclasses import dataclass

from preshrunk.formats.networks import as_file
from preshrunk.model.arrays import Floats
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Network

_ROWS = 256
_REPEATS = 7


@dataclass(frozen=True)
class Economy:
    original_parameters: int
    parameters: int
    compression: float
    """The original's parameters over the small network's."""
    speed_up: float
    """The original's time over the small network's, as ONNX exports in onnxruntime."""


def measure_economy(original: Network, small: Network, inputs: Floats) -> Economy:
    before, after = parameters_of(original), parameters_of(small)
    return Economy(before, after, before / after, _seconds(original, inputs) / _seconds(small, inputs))


def parameters_of(network: Network) -> int:
    """Weights and biases. A channel has one bias, and sparse maps are wiring."""
    count = 0
    for layer in network.layers:
        maps = [term.map for term in layer.terms if not isinstance(term.map, Sparse)]
        count += sum(linear.weight.size for linear in maps) + (len(maps[0].weight) if maps else 0)
    return count


def _seconds(network: Network, inputs: Floats) -> float:
    file = as_file(network)
    return min(timeit.repeat(lambda: file.run(inputs[:_ROWS]), number=1, repeat=_REPEATS))
