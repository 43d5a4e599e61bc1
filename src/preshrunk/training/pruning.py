"""Narrowing a dense ReLU chain while it trains. It ends closer to the teacher than one that began narrow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from preshrunk.data.original import work_of
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Hurry
from preshrunk.model.ending import Ending
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Term
from preshrunk.training.loop import Trainer, no_hurry
from preshrunk.training.tuning import CUTS, FIRST_CUT, LAST_CUT

_WORK_WORTH_COMPILING = 2 * 10**8  # steps times the wide student's multiplications
_PROBED_STEPS = 12
_SILENCING_BIAS = -1e6
_NUDGE = 1e-6


class Narrowing(NamedTuple):
    most: int
    """The size at the end."""
    least: Sequence[int]
    """The fewest neurons of each layer."""
    size_of: Callable[[Sequence[int]], int] = sum
    """From the widths: by default the neurons."""


class Pruner:
    """Trains a student, and narrows it on the way if that is asked for.

    A removed neuron is only silenced at first, because each new shape would be compiled again.
    """

    def __init__(self, trainer: Trainer, narrowing: Narrowing | None) -> None:
        self._trainer, self._narrowing = trainer, narrowing
        self._kept = [np.ones(width, bool) for width in trainer.network().hidden_widths]
        self._cuts = 0

    def train(self, steps: int, rate: float, hurry: Hurry = no_hurry) -> Iterator[float]:
        """Trains as a Trainer does. The first call makes all the cuts."""
        is_long = steps * work_of(self._trainer.network()) >= _WORK_WORTH_COMPILING
        for done in self._trainer.train(steps, rate, hurry):
            self._keep_up(done)
            if is_long and self._narrowing and self._cuts == CUTS:
                self._trainer.narrow_to(self.network(), self._kept)
                self._narrowing = None
            yield done
        self._keep_up(1)

    def network(self) -> Network:
        """The student without the removed neurons."""
        network = self._trainer.network()
        return keeping(network, self._kept) if self._narrowing else network

    def _keep_up(self, done: float) -> None:
        """Make the cuts that are due at this point of the schedule. Early ones are the deepest."""
        due = min(CUTS, int((done - FIRST_CUT) / (LAST_CUT - FIRST_CUT) * CUTS))
        if self._narrowing and due > self._cuts:
            self._cuts, (most, _, size_of) = due, self._narrowing
            surplus = size_of(list(map(len, self._kept))) - most
            self._cut_to(self._narrowing._replace(most=most + round(surplus * (1 - due / CUTS) ** 2)))

    @property
    def _widths(self) -> list[int]:
        return [int(kept.sum()) for kept in self._kept]

    def _cut_to(self, narrowing: Narrowing) -> None:
        """Removes the neurons whose best linear stand-ins cost the least loss for the size that they save."""
        most, least, size_of = narrowing
        if size_of(self._widths) <= most:
            return
        network = self._trainer.network()
        weights, biases = matrices(network)
        inverses, sensitivities = _curvature(network, *self._trainer.loss_gradients(_PROBED_STEPS))
        while (size := size_of(self._widths)) > most:
            saved = [
                size - size_of(widths) for widths in (self._widths - np.eye(len(least), dtype=int)).tolist()
            ]
            _, layer, neuron = min(
                (sensitivities[layer][neuron] / inverses[layer][neuron, neuron] / saved[layer], layer, neuron)
                for layer, kept in enumerate(self._kept)
                if kept.sum() > least[layer]
                for neuron in np.flatnonzero(kept)
            )
            inverse = inverses[layer]
            residual = inverse[neuron] / inverse[neuron, neuron]  # the neuron less its stand-in
            change = np.outer(weights[layer + 1][:, neuron], residual)
            weights[layer + 1] -= change[:, :-1]
            biases[layer + 1] -= change[:, -1]
            inverse -= np.outer(residual, inverse[neuron])
            self._kept[layer][neuron] = False
        for layer, kept in enumerate(self._kept):
            weights[layer][~kept], biases[layer][~kept] = 0, _SILENCING_BIAS
        self._trainer.continue_from(_chain(network, weights, biases))


def _curvature(network: Network, inputs: Floats, gradients: Floats) -> tuple[list[Floats], list[Floats]]:
    """For each hidden layer: the inverse Gram matrix of its values and a 1, and the loss's squared slopes."""
    values = network.values(inputs)
    inverses, sensitivities = [], []
    depth, ending = _depth(network), Ending.of(network)
    if ending.is_squashed:
        last = network.layers[depth - 1]
        nudged = (
            *network.layers[: depth - 1],
            replace(last, bias=last.bias + _NUDGE),
            *network.layers[depth:],
        )
        gradients = gradients * (replace(network, layers=nudged).logits(inputs) - values[-1]) / _NUDGE
        gradients = gradients @ (ending.reads[:, None] == np.arange(last.size))
    for layer, hidden in zip(network.layers[depth - 1 : 0 : -1], values[depth - 1 : 0 : -1], strict=True):
        gradients = gradients @ layer.terms[0].map.weight
        sensitivities.append(np.square(gradients).mean(axis=0))
        stakes = np.linalg.norm(gradients, axis=1) + 1e-30
        columns = np.column_stack([hidden, np.ones(len(hidden))])
        gram = (columns.T * stakes) @ columns / stakes.sum()
        inverses.append(np.linalg.inv(gram + 1e-6 * gram.diagonal().mean() * np.eye(len(gram))))
        gradients = gradients * (hidden > 0)
    return inverses[::-1], sensitivities[::-1]


def keeping(chain: Network, hidden: Sequence[np.ndarray]) -> Network:
    """The chain with only these neurons of each hidden layer."""
    weights, biases = matrices(chain)
    kept = [np.ones(chain.input_size, bool), *hidden, np.ones(len(biases[-1]), bool)]
    return _chain(
        chain,
        [weight[kept[index + 1]][:, kept[index]] for index, weight in enumerate(weights)],
        [bias[kept[index + 1]] for index, bias in enumerate(biases)],
    )


def matrices(chain: Network) -> tuple[list[Floats], list[Floats]]:
    """The weights and the biases, up to any ending."""
    layers = chain.layers[: _depth(chain)]
    return [layer.terms[0].map.weight for layer in layers], [layer.bias for layer in layers]


def _depth(chain: Network) -> int:
    return len(chain.hidden_widths) + 1


def _chain(like: Network, weights: Sequence[Floats], biases: Sequence[Floats]) -> Network:
    layers = (
        Layer((Term(index, Dense(weight)),), bias, layer.activation)
        for index, (layer, weight, bias) in enumerate(zip(like.layers, weights, biases, strict=False))
    )
    return replace(like, layers=(*layers, *like.layers[len(weights) :]))
