"""What a small network saves: weights to store, and time to run."""

import timeit
from dataclasses import dataclass

from preshrunk.data.original import Original
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.networks import as_file
from preshrunk.formats.runnable import network_of
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.size import ModelSize

_ROWS = 256
_REPEATS = 7


@dataclass(frozen=True)
class Economy:
    original_parameters: int | None
    """None for a function that does not tell, and then so is `compression`."""
    parameters: int
    compression: float | None
    """The original's parameters over the small network's."""
    speed_up: float
    """The original's time over the small network's, which runs in onnxruntime."""


def measure_economy(original: Original, small: Network, inputs: Floats) -> Economy:
    before, after = original.size.parameters, ModelSize.of(small).parameters or 1
    if isinstance(original.source, BlackBox):
        seconds = original.source.seconds_each * len(inputs[:_ROWS])
    else:
        seconds = _seconds(network_of(original.source), inputs)
    return Economy(before, after, before and before / after, seconds / _seconds(small, inputs))


def _seconds(network: Network, inputs: Floats) -> float:
    file = as_file(network)
    return min(timeit.repeat(lambda: file.run(inputs[:_ROWS]), number=1, repeat=_REPEATS))
