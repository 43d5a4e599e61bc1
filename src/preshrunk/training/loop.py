"""The training loop. What is learnt, and on which inputs, is up to its objectives."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.deadline import Hurry
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.training.compiling import Compiled, is_brief
from preshrunk.training.forward import Differentiable
from preshrunk.training.optimizer import Adam, Soap
from preshrunk.training.trainable import Parameters, Trainable
from preshrunk.training.tuning import COOL_DOWN, FEWEST_WARMING_STEPS, PGD_STRIDES, WARM_UP

_BURST = 40  # steps in one compiled call; the optimizer's bases are refreshed after each
_FEWEST_LESSONS = 25
_LONGEST_LESSON = 25  # bursts
_LESSON_INPUTS = 4096  # its bursts times the length of an input, at most, to save memory

View = Callable[[Differentiable, jax.Array], jax.Array]
"""What an objective takes for a student's logits at some inputs, such as the states of a loop around it."""


def no_hurry(done: float) -> float:
    return done


class Lesson(NamedTuple):
    """Inputs and what the loss needs to know of each. Keep the shapes the same, or JAX compiles again."""

    inputs: Any
    targets: Any
    """Any tree of arrays with one row for each input."""
    picks: np.ndarray
    """[steps, batch]: the rows that each step takes."""


class Objective(Protocol):
    def lesson(self, trainer: "Trainer", steps: int) -> Lesson:
        """What to train on next, given the student as it is now."""

    def loss(self, student: Differentiable, logits: jax.Array, targets: Any) -> jax.Array:
        """The loss of one batch, on which the student gave these logits."""


class Trainer:
    """Trains one student on the sum of the objectives. The same seed gives the same student."""

    def __init__(
        self,
        student: Trainable,
        objectives: Sequence[Objective],
        seed: int,
        optimizer: type[Soap | Adam] = Soap,
    ) -> None:
        self.random = np.random.default_rng(seed)
        self.steps_taken, self.is_brief = 0, False
        self._objectives, self._optimizer_type = objectives, optimizer
        self._start_on(student)
        self._logits = Compiled(lambda view, parameters, at: view(self._student.at(parameters), at), 0)
        self._burst = Compiled(self._take_steps)
        self._probe = Compiled(self._logit_gradients)
        self._attack = Compiled(self._descend_inputs, static_argnums=0)

    def train(self, steps: int, rate: float, hurry: Hurry = no_hurry) -> Iterator[float]:
        """Warm up to `rate` and cool down to zero, yielding the share of the schedule that is done."""
        was_long = self.steps_taken and not self.is_brief
        self.is_brief = not was_long and is_brief(self.network(), self.steps_taken + steps)
        bursts = math.ceil(steps / _BURST)
        longest = min(_LONGEST_LESSON, math.ceil(_LESSON_INPUTS / self._student.input_size))
        length = min(longest, math.ceil(bursts / _FEWEST_LESSONS))
        warm_up = np.clip(FEWEST_WARMING_STEPS / steps, WARM_UP, 1 - COOL_DOWN)
        for burst in range(bursts):
            if burst % length == 0:
                self._prepare_lessons(length * _BURST)
            picks = [lesson.picks.reshape(length, _BURST, -1)[burst % length] for lesson in self._lessons]
            done = hurry(burst / bursts) + (np.arange(_BURST) + 0.5) / (bursts * _BURST)
            if done[0] >= 1:
                return
            self._advance(picks, rate * np.minimum(done / warm_up, (1 - done) / COOL_DOWN).clip(0, 1))
            yield float(done[-1])

    def epoch(self, steps: int, rate: float) -> None:
        """One lesson at a constant rate."""
        self._prepare_lessons(steps)
        self._advance([lesson.picks for lesson in self._lessons], np.full(steps, rate))

    def fork(self, network: Network, objectives: Sequence[Objective], seed: int) -> "Trainer":
        """A trainer that shares this one's compiled code. The graph and the losses must be the same."""
        other = copy.copy(self)
        other.random, other._objectives = np.random.default_rng(seed), objectives
        other.continue_from(network)
        return other

    def network(self) -> Network:
        return self._student.network(self._parameters)

    def continue_from(self, network: Network) -> None:
        """Take over the weights of a network with the student's graph."""
        self._parameters = self._student.parameters(network)

    def narrow_to(self, chain: Network, kept: Sequence[np.ndarray]) -> None:
        """Go on with a chain that has only the `kept` hidden neurons. The steps are compiled again."""
        self._start_on(self._student.narrowed(chain, kept))

    def loss_gradients(self, steps: int) -> tuple[Floats, Floats]:
        """The inputs of some of the latest steps, and the loss's gradient with respect to their logits."""
        picks = [lesson.picks[:steps].ravel() for lesson in self._lessons]
        inputs, gradients = self._probe(self._parameters, self._tables, picks, briefly=self.is_brief)
        return np.asarray(inputs, np.float64), np.asarray(gradients, np.float64)

    def logits(self, inputs: Floats, view: View = Differentiable.logits) -> Floats:
        return in_chunks(partial(self._logits, view, self._parameters, briefly=self.is_brief), inputs)

    def attack(
        self,
        points: Floats,
        directions: Floats,
        lower: Floats,
        upper: Floats,
        view: View = Differentiable.logits,
    ) -> Floats:
        """Move each point, within its own bounds, so as to lower `direction · logits`."""
        moved = self._attack(view, self._parameters, points, directions, lower, upper, briefly=self.is_brief)
        return np.asarray(moved)

    def _start_on(self, student: Trainable) -> None:
        self._student, self._parameters = student, student.parameters()
        self._optimizer = {key: self._optimizer_type.start(m.shape) for key, m in self._parameters.items()}

    def _prepare_lessons(self, steps: int) -> None:
        self._lessons = [objective.lesson(self, steps) for objective in self._objectives]
        self._tables = jax.device_put([(lesson.inputs, lesson.targets) for lesson in self._lessons])

    def _advance(self, picks: list[np.ndarray], rates: Floats) -> None:
        *state, finite = self._burst(
            self._parameters, self._optimizer, self._tables, picks, rates, briefly=self.is_brief
        )
        if not finite:
            raise InputError("training diverged: the network's values are too large for float32.")
        self._parameters, self._optimizer = state
        self.steps_taken += len(rates)

    def _take_steps(
        self, parameters: Parameters, optimizer: dict, tables: list, picks: list, rates: jax.Array
    ) -> tuple[Parameters, dict, jax.Array]:
        def step(state: tuple[Parameters, dict], plan: tuple[list, jax.Array]) -> tuple[tuple, None]:
            (matrices, memories), (rows, rate) = state, plan
            gradients = jax.grad(self._loss)(matrices, tables, rows)
            moves = {key: memories[key].step(gradient) for key, gradient in gradients.items()}
            matrices = {key: matrices[key] - rate * direction for key, (direction, _) in moves.items()}
            return (matrices, {key: memory for key, (_, memory) in moves.items()}), None

        (parameters, optimizer), _ = jax.lax.scan(step, (parameters, optimizer), (picks, rates))
        finite = jnp.isfinite(sum(matrix.sum() for matrix in parameters.values()))
        return parameters, {key: memory.rebased() for key, memory in optimizer.items()}, finite

    def _loss(self, parameters: Parameters, tables: list, picks: list) -> jax.Array:
        _, logits, loss = self._batch(parameters, tables, picks)
        return loss(logits)

    def _logit_gradients(self, parameters: Parameters, tables: list, picks: list) -> tuple[jax.Array, ...]:
        inputs, logits, loss = self._batch(parameters, tables, picks)
        return inputs, jax.grad(loss)(logits)

    def _batch(
        self, parameters: Parameters, tables: list, picks: list
    ) -> tuple[jax.Array, jax.Array, Callable[[jax.Array], jax.Array]]:
        """All objectives' inputs as one batch, its logits, and the loss as a function of those."""
        student = self._student.at(parameters)
        inputs, targets = zip(*map(_take_rows, tables, picks), strict=True)

        def loss(logits: jax.Array) -> jax.Array:
            parts = jnp.split(logits, np.cumsum([len(rows) for rows in picks])[:-1])
            each = zip(self._objectives, parts, targets, strict=True)
            return jnp.stack(
                [objective.loss(student, part, wanted) for objective, part, wanted in each]
            ).sum()

        joined = jnp.concatenate(inputs)
        return joined, student.logits(joined), loss

    def _descend_inputs(
        self,
        view: View,
        parameters: Parameters,
        points: jax.Array,
        directions: jax.Array,
        lower: Any,
        upper: Any,
    ) -> jax.Array:
        slope = jax.grad(lambda at: (view(self._student.at(parameters), at) * directions).sum())

        def step(at: jax.Array, stride: jax.Array) -> tuple[jax.Array, None]:
            return jnp.clip(at - stride * (upper - lower) * jnp.sign(slope(at)), lower, upper), None

        return jax.lax.scan(step, points, jnp.array(PGD_STRIDES))[0]


def _take_rows(table: Any, rows: jax.Array) -> Any:
    return jax.tree.map(lambda column: column.at[rows].get(mode="promise_in_bounds"), table)
