"""The objective of following the teacher."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.data.costs import BATCH
from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler
from preshrunk.model.arrays import Floats, Indices, in_chunks
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.training.compiling import Compiled, is_brief
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.losses import DecisionLoss, Loss
from preshrunk.training.tuning import (
    EASY_ROW_CHANCE,
    MOST_EMPHASIS,
    RARE_SHARE,
    RARITY_POWER,
    TOLERATED_MISSES,
)

_DRAWN_AT_ONCE, _SAMPLE_ROWS = 8192, 2048
_SHORT_INPUTS, _FEWEST_ROWS = 128, 256
_LESSON_ROWS = 2**18
_TICKETS_PER_ROW = 4


@dataclass(frozen=True, eq=False)
class TransferSet:
    """Inputs in random order, the teacher's logits on them, and how much each row counts."""

    inputs: np.ndarray
    logits: np.ndarray
    weights: np.ndarray

    @staticmethod
    def draw(
        teacher: Original,
        sampler: Sampler,
        rows: int,
        decision: Decision | None,
        random: np.random.Generator,
        time_is_up: Callable[[int], bool] = lambda done: False,
    ) -> "TransferSet":
        """Has the teacher label that many rows, if there is time.

        A graph labels whole batches, so a few more.
        """
        at_once = int(min(_rows(_DRAWN_AT_ONCE, teacher.signature.input_size), teacher.rows_at_once))
        label: Callable[[np.ndarray], Floats] = teacher.logits
        if teacher.graph and not teacher.calls:
            rows, forward = -(-rows // at_once) * at_once, Compiled(Differentiable.of(teacher.graph).logits)
            label = partial(in_chunks, partial(forward, briefly=is_brief(teacher.graph, rows // BATCH)))
        inputs, logits = np.empty((rows, teacher.signature.input_size), np.float32), []
        for start in range(0, rows, at_once):
            batch = inputs[start : start + at_once]
            batch[:] = sampler(random, len(batch))
            logits.append(label(batch))
            if start + at_once < rows and time_is_up(start + at_once):
                break
        return TransferSet.of(inputs[: start + at_once], np.vstack(logits), decision)

    @staticmethod
    def of(inputs: np.ndarray, logits: np.ndarray, decision: Decision | None) -> "TransferSet":
        """Rare decisions count for more, or a student would do well without them."""
        with np.errstate(over="ignore"):
            inputs, logits = np.asarray(inputs, np.float32), np.asarray(logits, np.float32)
        if not np.isfinite(logits).all():
            raise InputError("the network's outputs overflow float32 on its inputs, so it cannot be learnt.")
        weights = np.ones(len(inputs))
        if decision is not None:
            choices = decision.choices(logits)
            shares = np.maximum(np.bincount(choices.ravel()) / len(choices), RARE_SHARE)
            weights = (shares**-RARITY_POWER)[choices].mean(axis=1)
        return TransferSet(inputs, logits, (weights / weights.mean()).astype(np.float32))

    def sample(self) -> tuple[Floats, Floats]:
        """Enough inputs and logits to tell their units."""
        rows = _rows(_SAMPLE_ROWS, self.inputs.shape[1])
        return self.inputs[:rows].astype(float), self.logits[:rows].astype(float)


class Imitation:
    """Picks the rows with the steepest loss most often, and weighs them down to keep the mean unbiased.

    With `favour_recall` it gives up a little agreement for the decisions that the student misses most.
    """

    def __init__(self, transfer: TransferSet, loss: Loss, batch: int, favour_recall: bool = False) -> None:
        self.transfer, self.row_loss, self._batch, self._favour_recall = transfer, loss, batch, favour_recall
        self._steepness = Compiled(self._gradient_norms)
        self._emphasis = np.ones(max(transfer.logits.shape[1], 2))

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        transfer, random = self.transfer, trainer.random
        count = min(len(transfer.inputs), _LESSON_ROWS, steps * self._batch // 2)
        rows = (random.integers(len(transfer.inputs)) + np.arange(count)) % len(transfer.inputs)
        inputs, wanted, weights = (
            part.take(rows, axis=0) for part in (transfer.inputs, transfer.logits, transfer.weights)
        )
        logits = trainer.logits(inputs)
        if self._favour_recall and isinstance(self.row_loss, DecisionLoss):
            weights = weights * self._emphasise(*map(self.row_loss.decision.choices, (wanted, logits)))
        steepness = np.asarray(self._steepness(logits, wanted, briefly=trainer.is_brief), float) * weights
        chance = steepness / (steepness.mean() or 1) + EASY_ROW_CHANCE
        chance /= chance.mean()
        picks = _lottery(random, chance, (steps, self._batch))
        return Lesson(inputs, (wanted, weights / chance), picks)

    def loss(
        self, student: Differentiable, logits: jax.Array, targets: tuple[jax.Array, jax.Array]
    ) -> jax.Array:
        wanted, weights = targets
        return (weights * self.row_loss(logits, wanted)).mean()

    def _emphasise(self, wanted: Indices, taken: Indices) -> Floats:
        """Each row's extra weight. A decision that is often missed counts more, until it catches up."""
        decisions, flat = len(self._emphasis), wanted.ravel()
        misses = np.bincount(flat, flat != taken.ravel(), decisions) / (
            np.bincount(flat, None, decisions) + 1
        )
        due = np.square(misses / TOLERATED_MISSES).clip(1, MOST_EMPHASIS)
        self._emphasis = np.sqrt(self._emphasis * due)  # half way there, or it would swing
        return self._emphasis[wanted].mean(axis=1) / self._emphasis[wanted].mean()

    def _gradient_norms(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda at: self.row_loss(at, wanted).sum())(logits)
        return jnp.linalg.norm(gradient * self.row_loss.scale, axis=1)


def _rows(usual: int, input_size: int) -> int:
    """Halved for each doubling of an input's length, to save memory."""
    return max(usual >> (input_size // _SHORT_INPUTS).bit_length(), _FEWEST_ROWS)


def _lottery(random: np.random.Generator, chance: Floats, shape: tuple[int, int]) -> np.ndarray:
    """Rows by their chances, whose mean is one. It is many times quicker than `random.choice`."""
    ends = (np.cumsum(chance) * _TICKETS_PER_ROW + random.random()).astype(np.int64)
    tickets = np.arange(len(chance), dtype=np.int32).repeat(np.diff(ends, prepend=0))
    return tickets[random.integers(len(tickets), size=shape, dtype=np.int32)]
