"""More ways to follow a teacher, each of which the training loop adds to the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.data.costs import SMALL_BATCH
from preshrunk.data.original import Original
from preshrunk.formats.runnable import network_of
from preshrunk.model.activations import Identity
from preshrunk.model.arrays import Floats, in_chunks, inside
from preshrunk.model.network import Network
from preshrunk.model.query import Box
from preshrunk.training.forward import Differentiable
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Lesson, Objective, Trainer
from preshrunk.training.losses import Loss

_ROWS = 4096
_SEARCH_REACH = 0.05  # as a share of the inputs' range


@dataclass(frozen=True, eq=False)
class Passes:
    """Every row in turn, in a new order each time round."""

    transfer: TransferSet
    row_loss: Loss

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        picks = _passes(trainer.random, len(self.transfer.inputs), steps)
        return Lesson(self.transfer.inputs, self.transfer.logits, picks)

    def loss(self, student: Differentiable, logits: jax.Array, targets: jax.Array) -> jax.Array:
        return self.row_loss(logits, targets).mean()


@dataclass(frozen=True, eq=False)
class Weighted:
    objective: Objective
    weight: float

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        return self.objective.lesson(trainer, steps)

    def loss(self, student: Differentiable, logits: jax.Array, targets: Any) -> jax.Array:
        return self.weight * self.objective.loss(student, logits, targets)


@dataclass(frozen=True, eq=False)
class Features:
    """Aligns the last hidden layers by linear CKA (Kornblith et al., 2019), which allows any two widths."""

    teacher: Network
    inputs: np.ndarray

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        inputs = self.inputs[trainer.random.integers(len(self.inputs), size=_ROWS)]
        hidden = in_chunks(lambda rows: self.teacher.values(rows)[_last_hidden(self.teacher)], inputs)
        return Lesson(inputs, (inputs, hidden), _passes(trainer.random, _ROWS, steps))

    def loss(
        self, student: Differentiable, logits: jax.Array, targets: tuple[jax.Array, jax.Array]
    ) -> jax.Array:
        inputs, wanted = targets
        hidden = student.values(inputs)[_last_hidden(student.graph)]
        return 1 - (_similarities(hidden) * _similarities(wanted)).sum()


class Disagreements:
    """Inputs that gradient ascent has moved to where the student is furthest from the teacher."""

    def __init__(self, teacher: Original, inputs: np.ndarray, domain: Sequence[Box], loss: Loss) -> None:
        self._teacher, self._inputs, self._domain, self._loss = teacher, inputs, domain, loss
        self._range = inputs.min(axis=0), inputs.max(axis=0)

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        points = self._inputs[trainer.random.integers(len(self._inputs), size=_ROWS)]
        found = trainer.attack(points, -np.ones((_ROWS, 1)), *self._surroundings(points), self._gap)
        picks = _passes(trainer.random, _ROWS, steps)
        return Lesson(found, self._teacher.logits(found), picks)

    def loss(self, student: Differentiable, logits: jax.Array, targets: jax.Array) -> jax.Array:
        return self._loss(logits, targets).mean()

    def _gap(self, student: Differentiable, points: jax.Array) -> jax.Array:
        wanted = Differentiable.of(network_of(self._teacher.source)).logits(points)
        # A cross-entropy is also high on a border where the two agree.
        return (self._loss(student.logits(points), wanted) - self._loss(wanted, wanted))[:, None]

    def _surroundings(self, points: Floats) -> tuple[Floats, Floats]:
        """Near each point: within its box of the domain, or else within the inputs' range."""
        lower, upper = (np.tile(limit, (len(points), 1)) for limit in self._range)
        reach = _SEARCH_REACH * (upper - lower)
        for low, high in (box.outer for box in self._domain):
            within = inside(points, low.astype(points.dtype), high.astype(points.dtype))
            lower[within], upper[within] = low, high
        return np.maximum(lower, points - reach), np.minimum(upper, points + reach)


def _passes(random: np.random.Generator, rows: int, steps: int) -> np.ndarray:
    orders = np.tile(np.arange(rows, dtype=np.int32), (math.ceil(steps * SMALL_BATCH / rows), 1))
    return random.permuted(orders, axis=1).ravel()[: steps * SMALL_BATCH].reshape(steps, -1)


def _last_hidden(network: Network) -> int:
    """The index of the value after the last activation."""
    activated = (
        at
        for at, layer in enumerate(network.layers[: network.output_layer], 1)
        if layer.activation != Identity()
    )
    return max(activated, default=0)


def _similarities(features: jax.Array) -> jax.Array:
    """Between each two rows, scaled to a norm of one."""
    centred = features - features.mean(axis=0)
    gram = centred @ centred.T
    return gram * jax.lax.rsqrt(jnp.square(gram).sum() + 1e-20)
