"""Proving that units stay on one linear piece of their activation, over a whole domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from preshrunk.abstraction.blocks import Block
from preshrunk.model.activations import Clip, Identity, Relu
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network, Tensor
from preshrunk.model.progress import Progress
from preshrunk.model.query import Box, Case, Constraint, Or, Query
from preshrunk.model.verification import Verdict


@dataclass(frozen=True, eq=False)
class Pieces:
    """Ranges of preactivations on which the activation has one slope, as [units, positions]."""

    lower: Floats
    upper: Floats
    slope: Floats

    @staticmethod
    def around(activation: Relu | Clip, argument: Floats, units: int) -> "Pieces":
        if isinstance(activation, Relu):
            on = argument > 0
            parts = np.where(on, 0, -np.inf), np.where(on, np.inf, 0), np.where(on, 1.0, activation.leak)
        else:
            edges = np.stack(np.broadcast_arrays(-np.inf, activation.lower, activation.upper, np.inf))
            piece = (argument > activation.lower).astype(int) + (argument > activation.upper)
            neurons = np.arange(len(argument))
            parts = edges[piece, neurons], edges[piece + 1, neurons], 1.0 * (piece == 1)
        return Pieces(*(part.reshape(units, -1) for part in parts))

    def contain(self, preactivations: Floats) -> np.ndarray:
        """Which units stay on their piece at all of the preactivations."""
        preactivations = preactivations.reshape(-1, *self.lower.shape)
        return np.asarray(((preactivations >= self.lower) & (preactivations <= self.upper)).all(axis=(0, 2)))

    def leaving(self, unit: int) -> Or:
        """The condition on a layer's preactivations that some neuron of the unit is off its piece."""
        return Or(
            tuple(
                Constraint((), ((neuron, Fraction(sign)),), sign * Fraction(edge), strict=True)
                for sign, edges in ((1, self.lower), (-1, self.upper))
                for neuron, edge in enumerate(edges[unit].tolist(), unit * edges.shape[1])
                if np.isfinite(edge)
            )
        )


@dataclass(frozen=True, eq=False)
class Stability:
    """What was proved of each of a block's units."""

    constant: np.ndarray
    linear: np.ndarray
    """The constant units and the others that are linear. Of channels, only the constant ones."""
    slope: Floats
    always_on: np.ndarray
    """The linear units that pass on any argument above 0."""
    unsettled: int


_SAMPLES_IN_A_HURRY = 128


@dataclass(frozen=True, eq=False)
class StabilityProver:
    network: Network
    domain: Sequence[Box]
    samples: Floats
    """Inputs in the domain, which spare the verifier most of the units that do change."""
    max_branches: int
    deadline: Deadline
    progress: Progress

    def examine(self, block: Block) -> Stability | None:
        """Finds which of a block's units are stable. None where its activation has no linear pieces."""
        from preshrunk.verifier.solving import solve

        layers = self.network.layers
        index = next((i for i in block.layers if isinstance(layers[i].activation, Relu | Clip)), None)
        if index is None:
            return None
        layer = layers[index]
        assert isinstance(layer.activation, Relu | Clip)
        prefix = Network(
            (*layers[:index], replace(layer, activation=Identity())),
            self.network.inputs,
            (Tensor("preactivations", (layer.size,)),),
        )
        preactivations = prefix.logits(
            self.samples if self.deadline.left else self.samples[:_SAMPLES_IN_A_HURRY]
        )
        pieces = Pieces.around(layer.activation, preactivations.mean(axis=0), block.units)
        is_flat = ~pieces.slope.any(axis=1)
        hopeful = pieces.contain(preactivations) & (is_flat | block.is_neurons)
        proved = np.zeros(block.units, bool)
        for unit in range(block.units):
            if not hopeful[unit] or not self.deadline.left:
                continue
            self.progress(f"Proving neurons of layer {index + 1} stable", unit / block.units)
            cases = tuple(Case(box, pieces.leaving(unit)) for box in self.domain)
            query = Query(prefix.input_size, prefix.output_size, cases)
            answer = solve(
                prefix, query, timeout=self.deadline.timeout, threads=1, max_branches=self.max_branches
            )
            proved[unit] = answer.verdict is Verdict.UNSAT
            if answer.counterexample:
                hopeful &= pieces.contain(np.array(answer.counterexample.outputs))
        always_on = (pieces.lower[:, 0] == 0) & (pieces.upper[:, 0] == np.inf) & ~is_flat
        return Stability(
            proved & is_flat, proved, pieces.slope[:, 0], proved & always_on, int((hopeful & ~proved).sum())
        )
