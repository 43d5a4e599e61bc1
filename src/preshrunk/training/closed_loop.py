"""The objective of keeping a plant safe, with gradients through the whole unrolled loop."""

from typing import Any

import jax
import jax.numpy as jnp

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.problem.horizon import Horizon
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.safety import Safety
from preshrunk.training.tuning import LOOP_EASING


class LoopSafety(Safety):
    """The safety objective for a loop: its points are starting states, and its regions speak of later ones.

    Runs are kept between the two rows of the `fence`. The student reads the states
    through the `sensor`, if there is one.
    """

    _batch = 16

    def __init__(
        self,
        regions: SafetyRegions,
        margins: Floats,
        is_gentle: bool,
        *,
        plant: Network,
        sensor: Network | None,
        horizon: Horizon,
        fence: Floats,
    ) -> None:
        super().__init__(regions, margins, is_gentle)
        self._plant, self._sensor, self._horizon = Differentiable.of(plant), sensor, horizon
        self._fence = fence

    def ease(self, query: int) -> None:
        """Interval bounds blow up around a loop, so it is wider margins that make its proof quicker."""
        self._margins[self._regions.query_of == query] *= LOOP_EASING

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        starts, demands, picks = super().lesson(trainer, steps)
        return Lesson(self._sensor(starts) if self._sensor else starts, (starts, demands), picks)

    def loss(self, student: Differentiable, logits: jax.Array, targets: Any) -> jax.Array:
        starts, demands = targets
        return super().loss(student, self._outputs(student, starts), demands)

    def _outputs(self, student: Differentiable, points: jax.Array) -> jax.Array:
        def step(states: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            seen = Differentiable.of(self._sensor).logits(states) if self._sensor else states
            states = self._plant.logits(jnp.hstack([states, student.logits(seen)]))
            # An untrained student can drive the plant to overflow, and one NaN would end the training.
            states = jnp.clip(states, *self._fence)
            return states, states

        _, runs = jax.lax.scan(step, points, length=self._horizon.last)
        return runs[self._horizon.first - 1 :].swapaxes(0, 1).reshape(len(points), -1)
