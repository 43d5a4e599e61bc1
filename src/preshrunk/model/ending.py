"""How a network keeps its outputs in range, so that a student can end in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.model.activations import Clip, Identity, Sigmoid, Tanh
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Network, Term

Squash = Identity | Sigmoid | Tanh


@dataclass(frozen=True, eq=False)
class Ending:
    """Output j is `scales[j] * squashes[i](score i) + offsets[j]` for i = `reads[j]`, within its limits.

    So a classifier that gives 1 - p beside p has one score, and its probabilities sum to 1.
    """

    squashes: tuple[Squash, ...]
    reads: Indices
    scales: Floats
    offsets: Floats
    limits: Clip

    @staticmethod
    def of(network: Network) -> "Ending":
        scores: dict[tuple[int, int], int] = {}
        squashes, reads, numbers = [], [], []
        for output in range(network.output_size):
            squash, place, *rest = _traced(network, output)
            if place not in scores:
                squashes.append(squash)
            reads.append(scores.setdefault(place, len(scores)))
            numbers.append(rest)
        scales, offsets, lower, upper = np.array(numbers).T
        return Ending(tuple(squashes), np.array(reads), scales, offsets, Clip(lower, upper))

    @staticmethod
    def plain(outputs: int) -> "Ending":
        """That of a model whose outputs can be anything."""
        ones = np.ones(outputs)
        return Ending(
            (Identity(),) * outputs, np.arange(outputs), ones, 0 * ones, Clip(-np.inf * ones, np.inf * ones)
        )

    @property
    def is_probability(self) -> bool:
        """Whether the outputs are a sigmoid's p alone, or p and 1 - p."""
        forms = sorted(zip(self.scales.tolist(), self.offsets.tolist(), strict=True))
        return self.squashes == (Sigmoid(),) and forms in ([(1, 0)], [(-1, 1), (1, 0)])

    @property
    def is_squashed(self) -> bool:
        return set(self.squashes) != {Identity()}

    def in_units_of(self, centres: Floats, spreads: Floats) -> "Ending":
        """This ending with the scores of plain outputs in these units, so that all scores are of a size."""
        is_plain = np.array([squash == Identity() for squash in self.squashes])[self.reads]
        scales, offsets = np.where(is_plain, spreads, self.scales), np.where(is_plain, centres, self.offsets)
        return replace(self, scales=scales, offsets=offsets)

    def after(self, body: Sequence[Layer]) -> tuple[Layer, ...]:
        """The layers of a network whose `body` gives the scores."""
        layers, kinds = list(body), list(dict.fromkeys(self.squashes))
        scores, terms = len(layers), []
        for kind in kinds:
            own = np.array([squash == kind for squash in self.squashes])
            if len(kinds) == 1:
                layers[-1] = replace(layers[-1], activation=kind)
            elif kind != Identity():
                chosen = Sparse.select(np.flatnonzero(own), len(own))
                layers.append(Layer((Term(scores, chosen),), np.zeros(chosen.outputs), kind))
            source = scores if kind == Identity() else len(layers)
            places = np.arange(len(own)) if source == scores else np.cumsum(own) - 1
            rows = own[self.reads]
            starts = np.concatenate([[0], np.cumsum(rows)])
            terms.append(
                Term(
                    source,
                    Sparse(self.scales[rows], places[self.reads[rows]], starts, layers[source - 1].size),
                )
            )
        return (*layers, Layer(tuple(terms), self.offsets, self.limits)) if self.is_bounded else tuple(layers)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.limits.lower, self.limits.upper]).any())


def _traced(network: Network, output: int) -> tuple[Squash, tuple[int, int], float, float, float, float]:
    """An output's squash, the value and entry that it gives, and the output's scale, offset and limits."""
    value, entry, scale, offset, lower, upper = len(network.layers), output, 1.0, 0.0, -np.inf, np.inf
    while value:
        layer = network.layers[value - 1]
        if isinstance(activation := layer.activation, Clip):
            ends = activation.lower[entry], activation.upper[entry]
        elif isinstance(activation, Identity | Sigmoid | Tanh):
            ends = activation.asymptotes or (-np.inf, np.inf)
        else:
            break
        low, high = sorted(scale * end + offset for end in ends)
        lower, upper = np.clip([low, high], lower, upper)
        if isinstance(activation, Sigmoid | Tanh):
            return activation, (value, entry), scale, offset, lower, upper
        if (row := layer.readings).weights[entry] != 1:
            break
        scale, offset = scale * row.weight[entry], offset + scale * layer.bias[entry]
        value, entry = int(row.source[entry]), int(row.entry[entry])
    return Identity(), (-1, output), 1.0, 0.0, lower, upper
