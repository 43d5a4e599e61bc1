"""The objective of being provably robust around inputs."""

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.activations import Relu
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.training.forward import Differentiable
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.losses import COOL, usual_lead
from preshrunk.training.tuning import (
    BALL_WIDENING,
    IBP_SHARE,
    INSTABILITY_WEIGHT,
    LONGEST_RAMP,
    RAMP,
    ROBUST_WEIGHT,
)

_RIVALS = 9
_NARROWEST_LAYER = 20
_BALLS = 64  # in a batch


def shallow_widths(neurons: int, inputs: int) -> tuple[int, ...]:
    """Bounds loosen with every layer, so there is a second only for neurons that outnumber the inputs."""
    second = neurons // 3
    return (neurons - second, second) if neurons > inputs and second >= _NARROWEST_LAYER else (neurons,)


class Provability:
    """Asks for the teacher's decision on a whole ball around each input, and for few unstable ReLUs there.

    An attack alone gives networks that are robust but slow to prove, and interval bounds alone cost accuracy.
    So each lead is a blend of the two (De Palma et al., 2024).
    """

    def __init__(
        self,
        centres: TransferSet,
        decision: Decision,
        epsilon: float,
        limits: tuple[Floats | float, Floats | float],
        steps: int,
    ) -> None:
        self._centres, self._epsilon, self._limits = centres, epsilon, limits
        self._coldness = decision.sign / (COOL.temperature * usual_lead(centres.sample()[1], decision))
        self._ramp, self._taken = min(RAMP * steps, LONGEST_RAMP), 0

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        rows = trainer.random.integers(len(self._centres.inputs), size=steps * _BALLS)
        grown = ((self._taken + np.arange(len(rows)) / _BALLS) / self._ramp).clip(max=1)
        self._taken += steps
        inputs, reach = self._centres.inputs[rows], BALL_WIDENING * self._epsilon * grown[:, None]
        targets = inputs, reach, self._centres.logits[rows]
        return Lesson(inputs, targets, np.arange(len(rows)).reshape(steps, _BALLS))

    def loss(self, student: Differentiable, logits: jax.Array, targets: tuple[jax.Array, ...]) -> jax.Array:
        inputs, reach, wanted = targets
        lower, upper = (jnp.clip(inputs + side * reach, *self._limits) for side in (-1, 1))
        directions, confidence = self._leads(logits, wanted)

        def leads_at(points: jax.Array) -> jax.Array:
            return (directions * student.logits(points)).sum(axis=2)

        slope = jax.grad(lambda points: jax.nn.logsumexp(-leads_at(points), axis=0).sum())(inputs)
        attacked = leads_at(jnp.where(slope > 0, upper, lower))
        bounded = jax.vmap(student.lowest, (0, None, None))(directions, lower, upper)
        leads = attacked + IBP_SHARE * (bounded - attacked)
        cross_entropy = jax.nn.softplus(jax.nn.logsumexp(-leads, axis=0))
        unstable = instability(student, lower, upper)
        return ROBUST_WEIGHT * ((confidence * cross_entropy).mean() + INSTABILITY_WEIGHT * unstable)

    def _leads(self, logits: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
        """[rival, row, output]: the teacher's choice less each close rival. And how sure the teacher is."""
        coldness, outputs = self._coldness, logits.shape[1]
        choice = jax.nn.one_hot((coldness * wanted).argmax(axis=1), outputs)
        _, rivals = jax.lax.top_k(jnp.where(choice, -jnp.inf, coldness * logits), min(_RIVALS, outputs - 1))
        first, second = jax.lax.top_k(jax.nn.softmax(coldness * wanted), 2)[0].T
        return coldness * (choice - jax.nn.one_hot(rivals.T, outputs)), first - second


def instability(student: Differentiable, lower: jax.Array, upper: jax.Array) -> jax.Array:
    """A smooth share of the ReLUs that can be both on and off within a box (after Xiao et al., 2019)."""
    doubts = []
    for layer, (low, high) in zip(
        student.graph.layers, student.intervals(lower, upper).preactivations, strict=True
    ):
        if isinstance(layer.activation, Relu):
            doubts.append(jax.nn.relu(1 - abs(high + low) / (high - low + 1e-12)))
    return jnp.hstack(doubts).mean()
