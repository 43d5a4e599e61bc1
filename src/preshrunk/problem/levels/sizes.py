"""How much a network gains from keeping its kernels."""

from preshrunk.model.linear import Convolution
from preshrunk.model.network import Network


def unrolled_weights(network: Network) -> int:
    """How many more weights its convolutions would have as rows than as kernels."""
    maps = [term.map for layer in network.layers for term in layer.terms]
    return sum(m.weight.size * (m.window.output_positions - 1) for m in maps if isinstance(m, Convolution))
