"""The objective of following the teacher."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.losses import Loss
from preshrunk.training.sampling import Sampler, in_chunks

_DRAWN_AT_ONCE = 2**13
_MOST_NUMBERS = 4 * 10**7
_MOST_LABELLING_WORK = 10**11  # multiplications
_LESSON_ROWS = 2**18
_RARE_SHARE = 0.01
_RARITY_POWER = 0.15
_EASY_ROW_CHANCE = 0.4


@dataclass(frozen=True, eq=False)
class TransferSet:
    """Inputs in random order, the teacher's logits on them, and how much each row counts."""

    inputs: np.ndarray
    logits: np.ndarray
    weights: np.ndarray

    @staticmethod
    def draw(
        teacher: Network, sampler: Sampler, rows: int, decision: Decision | None, random: np.random.Generator
    ) -> "TransferSet":
        """At least that many rows."""
        batches = range(math.ceil(rows / _DRAWN_AT_ONCE))
        inputs = np.concatenate([sampler(random, _DRAWN_AT_ONCE).astype(np.float32) for _ in batches])
        return TransferSet.of(inputs, in_chunks(jax.jit(Differentiable.of(teacher).logits), inputs), decision)

    @staticmethod
    def of(inputs: np.ndarray, logits: np.ndarray, decision: Decision | None) -> "TransferSet":
        """Rare decisions count for more, or a student would do well without them."""
        with np.errstate(over="ignore"):
            inputs, logits = np.asarray(inputs, np.float32), np.asarray(logits, np.float32)
        if not np.isfinite(logits).all():
            raise InputError("the network's outputs overflow float32 on its inputs, so it cannot be learnt.")
        weights = np.ones(len(inputs))
        if decision is not None:
            choices = decision.of(logits)
            weights = (np.maximum(np.bincount(choices) / len(choices), _RARE_SHARE) ** -_RARITY_POWER)[
                choices
            ]
        return TransferSet(inputs, logits, (weights / weights.mean()).astype(np.float32))


def affordable_rows(teacher: Network) -> int:
    """How many inputs memory and the teacher's cost allow for."""
    numbers = teacher.input_size + teacher.output_size
    return max(_DRAWN_AT_ONCE, min(_MOST_NUMBERS // numbers, _MOST_LABELLING_WORK // work_of(teacher)))


def work_of(network: Network) -> int:
    """About how many multiplications one input costs."""
    maps = [term.map for layer in network.layers for term in layer.terms]
    return 1 + sum(linear.outputs * math.prod(linear.weight.shape[1:]) for linear in maps)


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

    def loss(
        self, student: Differentiable, logits: jax.Array, targets: tuple[jax.Array, jax.Array]
    ) -> jax.Array:
        wanted, weights = targets
        return (weights * self._loss(logits, wanted)).mean()

    def _gradient_norms(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda at: self._loss(at, wanted).sum())(logits)
        return jnp.linalg.norm(gradient * self._loss.scale, axis=1)
