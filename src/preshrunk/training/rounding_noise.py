"""The objective of changing little when weights and activations are rounded to 8 bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.activations import Relu
from preshrunk.model.linear import Sparse
from preshrunk.training.forward import Differentiable
from preshrunk.training.imitation import Imitation
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.tuning import LAST_CUT

_WEIGHT = 0.006  # beside imitation. Set on ACAS Xu 2_1 and 2_9
_STEPS_WORTH_COMPILING = 5000
_BATCH, _ROWS, _DRAWS = 48, 2048, 251
_LARGEST_WEIGHT, _LARGEST_ACTIVATION = 127, 255
_TINY = 1e-20


class RoundingNoise:
    """Runs the student with noise of the size that rounding would add, and asks for the same outputs.

    That size follows from each neuron's largest weight and value, so the student learns to even those out,
    and to rest no decision on a small difference of large numbers.
    """

    def __init__(self, imitation: Imitation, steps: int) -> None:
        """It begins once a student that trains for so many steps has its final width."""
        self._first_step = LAST_CUT * steps if steps >= _STEPS_WORTH_COMPILING else 0
        self._inputs = imitation.transfer.inputs
        self._to_units = np.linalg.inv(imitation.row_loss.output_units).astype(np.float32)

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        if trainer.steps_taken < self._first_step:
            return Lesson(self._inputs[:1], None, np.zeros((steps, 1), np.int32))
        random = trainer.random
        inputs = self._inputs[random.integers(len(self._inputs), size=_ROWS)]
        draws = random.standard_normal((_ROWS, _DRAWS), np.float32)
        return Lesson(inputs, (inputs, draws), random.integers(_ROWS, size=(steps, _BATCH)))

    def loss(
        self, student: Differentiable, logits: jax.Array, targets: tuple[jax.Array, jax.Array] | None
    ) -> jax.Array:
        if targets is None:
            return jnp.zeros(())
        inputs, draws = targets
        moved = _Noisy(student.graph, student.numbers, draws).logits(inputs) - logits
        return _WEIGHT * jnp.square(moved @ self._to_units).sum(axis=1).mean()


@dataclass(frozen=True, eq=False)
class _Noisy(Differentiable):
    draws: jax.Array

    def _affine(self, index: int, values: Sequence[jax.Array]) -> jax.Array:
        sums, layer = super()._affine(index, values), self.graph.layers[index]
        term, weight = layer.terms[0], self.numbers[index][0][0]
        if isinstance(term.map, Sparse):
            return sums
        read = values[term.source].reshape(len(sums), weight.shape[1], -1)
        spans = _largest(read.swapaxes(0, 1)) + _largest(-read.swapaxes(0, 1))
        rows = weight.reshape(len(weight), len(spans), -1) * spans[:, None]
        shares = jax.lax.stop_gradient(read.var(axis=(0, 2)) / (spans**2 + _TINY))
        variance = _largest(jnp.square(rows)) * (shares.sum() * rows.shape[2] / _LARGEST_WEIGHT**2)
        if layer.activation == Relu():
            tops = jax.nn.relu(sums).reshape(len(sums), len(weight), -1).swapaxes(0, 1)
            variance += jnp.square(_largest(tops) / _LARGEST_ACTIVATION)
        spread = jnp.sqrt(variance / 12 + _TINY).repeat(sums.shape[1] // len(weight))
        first = sum(len(earlier.bias) for earlier in self.graph.layers[:index])
        return sums + spread * self.draws[:, (first + np.arange(sums.shape[1])) % _DRAWS]


def _largest(values: jax.Array) -> jax.Array:
    """For each entry of the first axis. The gradient of `max` is NaN where XLA recomputes its argument."""
    rows = values.reshape(len(values), -1)
    return jnp.take_along_axis(rows, rows.argmax(axis=1)[:, None], axis=1)[:, 0]
