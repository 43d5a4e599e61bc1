"""Narrowing a dense ReLU chain while it trains. It ends closer to the teacher than one that began narrow."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.training.loop import Trainer

_FIRST_CUT, _LAST_CUT, _CUTS = 0.1, 0.6, 16  # the first two as shares of the schedule
_PROBED_STEPS = 12
_SILENCING_BIAS = -1e6


class Pruner:
    """Removes neurons down to `neurons` in all, and to no fewer than `least` in each layer.

    A removed neuron is only silenced while training goes on, because a new shape would be compiled again.
    """

    def __init__(self, trainer: Trainer, neurons: int, least: Sequence[int]) -> None:
        self._trainer, self._neurons, self._least = trainer, neurons, least
        self._kept = [np.ones(width, bool) for width in trainer.network().hidden_widths]
        self._cuts = 0

    def keep_up(self, done: float) -> None:
        """Make the cuts that are due at this point of the schedule. Early ones are the deepest."""
        due = min(_CUTS, int((done - _FIRST_CUT) / (_LAST_CUT - _FIRST_CUT) * _CUTS))
        if due > self._cuts:
            self._cuts = due
            surplus = sum(map(len, self._kept)) - self._neurons
            self._cut_to(self._neurons + round(surplus * (1 - due / _CUTS) ** 2))

    def network(self) -> Network:
        """The student without the removed neurons."""
        self.keep_up(1)
        return keeping(self._trainer.network(), self._kept)

    def _cut_to(self, neurons: int) -> None:
        """Each cut takes the neuron whose best linear stand-in, from its own layer, costs the least loss."""
        if sum(map(np.sum, self._kept)) <= neurons:
            return
        network = self._trainer.network()
        weights, biases = matrices(network)
        inverses, sensitivities = _curvature(network, *self._trainer.loss_gradients(_PROBED_STEPS))
        while sum(map(np.sum, self._kept)) > neurons:
            _, layer, neuron = min(
                (sensitivities[layer][neuron] / inverses[layer][neuron, neuron], layer, neuron)
                for layer, kept in enumerate(self._kept)
                if kept.sum() > self._least[layer]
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
    for layer, hidden in zip(network.layers[:0:-1], values[-2:0:-1], strict=True):
        gradients = gradients @ layer.terms[0].map.weight
        sensitivities.append(np.square(gradients).mean(axis=0))
        stakes = np.linalg.norm(gradients, axis=1) + 1e-30
        columns = np.column_stack([hidden, np.ones(len(hidden))])
        gram = (columns.T * stakes) @ columns / stakes.sum()
        inverses.append(np.linalg.inv(gram + 1e-6 * gram.diagonal().mean() * np.eye(len(gram))))
        gradients = gradients * (hidden > 0)
    return inverses[::-1], sensitivities[::-1]


def keeping(chain: Network, hidden: Sequence[np.ndarray]) -> Network:
    """With only these neurons of each hidden layer."""
    kept = [np.ones(chain.input_size, bool), *hidden, np.ones(chain.output_size, bool)]
    weights, biases = matrices(chain)
    return _chain(
        chain,
        [weight[kept[index + 1]][:, kept[index]] for index, weight in enumerate(weights)],
        [bias[kept[index + 1]] for index, bias in enumerate(biases)],
    )


def matrices(chain: Network) -> tuple[list[Floats], list[Floats]]:
    return [layer.terms[0].map.weight for layer in chain.layers], [layer.bias for layer in chain.layers]


def _chain(like: Network, weights: Sequence[Floats], biases: Sequence[Floats]) -> Network:
    return replace(like, layers=Network.dense(weights, biases).layers)
