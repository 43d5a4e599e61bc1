"""The objective of keeping a plant safe, for loops that are not one network."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.problem.horizon import Horizon
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.rollouts import Rollout
from preshrunk.training.safety import Safety
from preshrunk.training.tuning import LOOP_EASING

MOST_SPELLS = 8
"""Stretches of a run in which the disturbances are constant."""
PERIODS_IN_A_STEP = 10
"""The most that a training step follows on average. Longer runs are followed only every few steps."""


def spells_of(horizon: Horizon) -> np.ndarray:
    """Each period's spell."""
    return np.arange(horizon.last) * min(MOST_SPELLS, horizon.last) // horizon.last


class FlowSafety(Safety):
    """Its points are a start and then each spell's disturbances. Its regions speak of least margins."""

    _batch = 16

    def __init__(
        self, regions: SafetyRegions, margins: Floats, is_gentle: bool, rollout: Rollout, horizon: Horizon
    ) -> None:
        super().__init__(regions, margins, is_gentle)
        self._rollout, self._horizon = rollout, horizon
        self._pace = math.ceil(horizon.last * (rollout.dynamics.substeps or 1) / PERIODS_IN_A_STEP)
        self._lesson: Lesson | None = None
        self._lessons_given = 0

    def learn_from(self, query: int, counterexample: Floats) -> None:
        spells = self._regions.lower.shape[1] - len(counterexample)
        super().learn_from(
            query, np.append(counterexample, np.resize(self._rollout.dynamics.calm(1), spells))
        )
        self._lesson = None

    def ease(self, query: int) -> None:
        """It is wider margins that make a flowpipe's proof quicker."""
        self._margins[self._regions.query_of == query] *= LOOP_EASING
        self._lesson = None

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        """The search for the worst runs is what costs, so long ones are searched less often."""
        self._lessons_given += 1
        if (
            not self._lesson
            or len(self._lesson.picks) != steps
            or self._lessons_given % math.isqrt(self._pace) == 0
        ):
            self._lesson = super().lesson(trainer, steps)
        points, demands, picks = self._lesson
        dynamics = self._rollout.dynamics
        # The last row is a copy that only tells a step to pass.
        rows = np.append(np.arange(len(points)), 0)
        counts = np.append(np.full(len(points), self._pace, np.float32), 0)
        picks = np.where(
            np.arange(steps)[:, None] % self._pace == 0, trainer.random.permutation(picks), len(points)
        )
        targets = jax.tree.map(lambda column: column[rows], (points, demands))
        return Lesson(dynamics.observe(points[rows, : dynamics.states]), (*targets, counts), picks)

    def loss(self, student: Differentiable, logits: jax.Array, targets: Any) -> jax.Array:
        points, demands, counts = targets

        def hinge() -> jax.Array:
            return jnp.sqrt(counts[0]) * Safety.loss(self, student, self._outputs(student, points), demands)

        return hinge() if self._pace == 1 else jax.lax.cond(counts[0] > 0, hinge, lambda: jnp.zeros(()))

    def _outputs(self, student: Differentiable, points: jax.Array) -> jax.Array:
        size, spells = self._rollout.dynamics.states, spells_of(self._horizon)
        gusts = points[:, size:].T.reshape(
            spells[-1] + 1, self._rollout.dynamics.limits.shape[1], len(points)
        )
        starts = points[:, :size]
        return self._rollout.margins(student, starts, starts, gusts[spells], self._horizon.begins)
