"""The objective of meeting a property that is not linear in the logits."""

from typing import Any

import jax
import jax.numpy as jnp

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.safety import Safety
from preshrunk.training.tuning import LOOP_EASING


class TailSafety(Safety):
    """The conditions are about what `tail` makes of the inputs and the logits."""

    def __init__(self, regions: SafetyRegions, margins: Floats, is_gentle: bool, tail: Network) -> None:
        super().__init__(regions, margins, is_gentle)
        self._tail = Differentiable.of(tail)

    def ease(self, query: int) -> None:
        """The loss on boxes ends at the logits, so it is wider margins that make a proof quicker."""
        self._margins *= LOOP_EASING

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        points, demands, picks = super().lesson(trainer, steps)
        return Lesson(points, (points, demands), picks)

    def loss(self, student: Differentiable, logits: jax.Array, targets: Any) -> jax.Array:
        points, demands = targets
        return super().loss(student, self._tail.logits(jnp.hstack([points, logits])), demands)

    def _outputs(self, student: Differentiable, points: jax.Array) -> jax.Array:
        return self._tail.logits(jnp.hstack([points, student.logits(points)]))
