"""The objective of following the teacher."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.losses import Loss
from preshrunk.training.sampling import Sampler, in_chunks

_MOST_ROWS = 2**20
_MOST_NUMBERS = 2**25
_MOST_LABELLING_WORK = 10**11  # multiplications
_LESSON_ROWS = 2**16
_RARE_SHARE = 0.01
_RARITY_POWER = 0.3
_EASY_ROW_CHANCE = 0.2


@dataclass(frozen=True, eq=False)
class TransferSet:
    """Inputs in random order, the teacher's logits on them, and how much each row counts."""

    inputs: np.ndarray
    logits: np.ndarray
    weights: np.ndarray

    @staticmethod
    def label(teacher: Network, inputs: Floats, decision: Decision | None) -> "TransferSet":
        """Rare decisions count for more, or a student would do well by never taking them."""
        logits = in_chunks(teacher.logits, inputs)
        weights = np.ones(len(inputs))
        if decision is not None:
            choices = decision.of(logits)
            weights = np.maximum(np.bincount(choices) / len(choices), _RARE_SHARE)[choices] ** -_RARITY_POWER
        return TransferSet(*(part.astype(np.float32) for part in (inputs, logits, weights / weights.mean())))


def draw_for(teacher: Network, sampler: Sampler, wanted: int, random: np.random.Generator) -> Floats:
    """`wanted` inputs, or as many as memory and the teacher's cost allow."""
    limit = min(_MOST_ROWS, _MOST_NUMBERS // teacher.input_size, _MOST_LABELLING_WORK // work_of(teacher))
    return sampler(random, max(1024, min(wanted, limit)))


def work_of(network: Network) -> int:
    """About how many multiplications one input costs."""
    maps = [term.map for layer in network.layers for term in layer.terms]
    return sum(linear.weight.size * linear.outputs // len(linear.weight) for linear in maps)


class Imitation:
    """Picks the rows with the steepest loss most often, and weighs them down to keep the mean unbiased."""

    def __init__(self, transfer: TransferSet, loss: Loss, batch: int) -> None:
        self._transfer, self._loss, self._batch = transfer, loss, batch
        self._steepness = jax.jit(self._gradient_norms)

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        transfer, random = self._transfer, trainer.random
        count = min(len(transfer.inputs), _LESSON_ROWS, steps * self._batch // 2)
        rows = (random.integers(len(transfer.inputs)) + np.arange(count)) % len(transfer.inputs)
        inputs, wanted, weights = (
            part.take(rows, axis=0) for part in (transfer.inputs, transfer.logits, transfer.weights)
        )
        steepness = np.asarray(self._steepness(trainer.logits(inputs), wanted), np.float64) * weights
        chance = steepness / (steepness.mean() or 1) + _EASY_ROW_CHANCE
        chance /= chance.mean()
        ends = (np.cumsum(chance) * 4 + random.random()).astype(np.int64)
        tickets = np.arange(count, dtype=np.int32).repeat(np.diff(ends, prepend=0))
        picks = tickets[random.integers(len(tickets), size=(steps, self._batch), dtype=np.int32)]
        return Lesson(inputs, (wanted, weights / chance), picks)

    def loss(self, logits: jax.Array, targets: tuple[jax.Array, jax.Array]) -> jax.Array:
        wanted, weights = targets
        return (weights * self._loss(logits, wanted)).mean()

    def _gradient_norms(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda at: self._loss(at, wanted).sum())(logits)
        return jnp.linalg.norm(gradient * self._loss.scale, axis=1)
