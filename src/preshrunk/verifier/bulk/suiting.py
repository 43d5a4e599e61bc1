"""When a problem is worth a try in bulk. This loads no kernel and no sparse matrices."""

import numpy as np

from preshrunk.model.activations import Square
from preshrunk.model.network import Network
from preshrunk.model.query import Query
from preshrunk.verifier.tuning import FEW_INPUTS

# Set on vit, ml4acopf, pensieve and lsnc. With fewer squares the whole network's first bounds are as quick.
_FEWEST_SQUARES, _MOST_CASES = 2**9, 16


def suits_bulk(network: Network, query: Query) -> bool:
    """Splitting a few inputs narrows every gap, which splitting those of an enclosure would not."""
    squares = sum(layer.size for layer in network.layers if layer.activation == Square())
    if squares < _FEWEST_SQUARES or len(query.cases) > _MOST_CASES:
        return False
    return any(
        np.count_nonzero(np.nextafter(c.box.outer[0], np.inf) < c.box.outer[1]) > FEW_INPUTS
        for c in query.cases
    )
