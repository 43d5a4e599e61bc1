"""Structured magnitude pruning, the usual baseline for making a network smaller."""

from collections.abc import Sequence

import numpy as np

from preshrunk.model.activations import Identity, Relu
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Dense
from preshrunk.model.network import Network
from preshrunk.training.pruning import keeping, matrices

_ROUNDS = 3


def pruning_rounds(teacher: Network, size: int | Sequence[int]) -> list[tuple[int, ...]]:
    """The widths after each round. A total is shared between the layers as in the teacher."""
    layers = [([(t.source, type(t.map)) for t in layer.terms], layer.activation) for layer in teacher.layers]
    chain = [([(at, Dense)], Relu() if at < len(layers) - 1 else Identity()) for at in range(len(layers))]
    if layers != chain or len(layers) < 2:
        raise InputError("magnitude pruning takes a chain of dense ReLU layers. Try `preshrunk abstract`.")
    wide = np.array(teacher.hidden_widths)
    if isinstance(size, int):
        narrow = np.diff(wide.cumsum() * min(size, wide.sum()) // wide.sum(), prepend=0)
    else:
        narrow = np.array(size)
    if len(narrow) != len(wide) or (narrow > wide).any() or narrow.min() < 1:
        raise InputError(
            f"pruning keeps every layer of the original's {','.join(map(str, wide))}, with at least one "
            "neuron and no more than it had. Give such a size."
        )
    shares = np.arange(1, _ROUNDS + 1) / _ROUNDS
    return [tuple(round(width) for width in wide * (narrow / wide) ** share) for share in shares]


def magnitude_pruned(chain: Network, widths: Sequence[int]) -> Network:
    """Keeps the neurons with the largest product of the norms of their incoming and outgoing weights."""
    weights, _ = matrices(chain)
    kept = []
    for incoming, outgoing, width in zip(weights, weights[1:], widths, strict=False):
        magnitudes = np.linalg.norm(incoming, axis=1) * np.linalg.norm(outgoing, axis=0)
        kept.append(np.sort(np.argsort(-magnitudes, kind="stable")[:width]))
    return keeping(chain, kept)
