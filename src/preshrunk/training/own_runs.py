"""The objective of following the teacher on the student's own runs, as in DAgger (Ross et al., 2011)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats, Indices, inside
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.losses import Loss
from preshrunk.training.rollouts import Rollout

_WALKERS, _STRIDE, _ROWS, _BATCH = 128, 32, 4096, 128  # the second in periods, from one lesson to the next
_RESTARTS = 0.12  # the share of the walkers, in each lesson
_WEIGHT = 1.0  # beside plain imitation
_LOOK_AHEAD, _GUARDED = 4, 8  # periods, and rows of a batch
_HINGE = 0.2


class Course(NamedTuple):
    """The teacher's runs, as far as they are worth following."""

    runs: Floats
    """[run, step, state]"""
    lengths: Indices
    room: Floats
    """For each unsafe condition, the margin to keep from the step `late` on, or minus infinity."""
    late: int

    def places(self, random: np.random.Generator, count: int) -> tuple[Indices, Indices]:
        """Runs and steps of theirs. Early steps come more often, since states change most there."""
        runs = random.integers(len(self.runs), size=count)
        return runs, (self.lengths[runs] * random.random(count) ** 2).astype(np.int64)


class OwnRuns:
    """Walkers carry on from lesson to lesson under the student of the moment, and the teacher labels them.

    So a student learns the way back from its own errors, and comes to rest where the teacher does.
    """

    def __init__(
        self,
        rollout: Rollout,
        course: Course,
        teach: Callable[[Floats], Floats],
        loss: Loss,
        rows: int = _ROWS,
    ) -> None:
        self._rollout, self._course, self._teach, self._loss, self._rows = rollout, course, teach, loss, rows
        self._runs, self._ages = np.zeros((2, _WALKERS), np.int64)
        self._states = np.full((_WALKERS, course.runs.shape[2]), np.nan)

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        random, dynamics, course = trainer.random, self._rollout.dynamics, self._course
        is_lost = ~inside(self._states, *self._rollout.fence) | (self._ages >= course.lengths[self._runs])
        anew = np.flatnonzero(is_lost | (random.random(_WALKERS) < _RESTARTS))
        self._runs[anew], self._ages[anew] = course.places(random, len(anew))
        self._ages[anew[::3]] = 0
        self._states[anew] = course.runs[self._runs[anew], self._ages[anew]]
        gusts = dynamics.gusts(random, _WALKERS, _STRIDE)
        path = dynamics.runs(trainer.network(), self._states, _STRIDE, gusts)[0]
        ages = (self._ages[:, None] + np.arange(_STRIDE)).ravel()
        runs, states = self._runs.repeat(_STRIDE), path[:, :-1].reshape(len(ages), -1)
        self._states, self._ages = path[:, -1], self._ages + _STRIDE
        counts = (
            inside(states, *self._rollout.fence) & (ages < course.lengths[runs]) & dynamics.is_given(states)
        )
        kept = random.choice(np.flatnonzero(counts) if counts.any() else [0], self._rows)
        states, origins, ages = states[kept], course.runs[runs[kept], 0], ages[kept]
        seen = dynamics.observe(states, gusts.swapaxes(0, 1).reshape(len(runs), *gusts.shape[2:])[kept])
        targets = self._teach(seen), origins, states, ages >= course.late
        return Lesson(seen, targets, random.integers(self._rows, size=(steps, _BATCH)))

    def loss(self, student: Differentiable, logits: jax.Array, targets: Any) -> jax.Array:
        wanted, *rest = targets
        loss, room = _WEIGHT * self._loss(logits, wanted).mean(), self._course.room
        if not np.isfinite(room).any():
            return loss
        origins, states, is_late = (column[:_GUARDED] for column in rest)
        gusts = jnp.tile(self._rollout.dynamics.calm(_GUARDED)[:, 0].T, (_LOOK_AHEAD, 1, 1))
        margins = self._rollout.margins(student, origins, states, gusts, _LOOK_AHEAD)
        return loss + _HINGE * (jax.nn.relu(room - margins) * is_late[:, None]).mean()
