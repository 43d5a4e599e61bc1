"""A closed loop in JAX: how near a student's runs come to each unsafe condition, with gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from preshrunk.formats.equations import Equations
from preshrunk.formats.equations.program import Function
from preshrunk.formats.runnable import network_of
from preshrunk.model.arrays import Floats
from preshrunk.problem.conditions import Nearness, as_margins
from preshrunk.problem.dynamics import Dynamics
from preshrunk.training.forward import Differentiable

_LEAST = 1e-12  # keeps roots and logarithms off the edge of their domains, where gradients are infinite
_FAR = 1e3  # a margin


class _Choice(NamedTuple):
    """A value that is one of a few constants, such as an action, with the margin by which it is each."""

    value: jax.Array
    margins: dict[float, Any]


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, _Choice) else value


def _select(condition: Any, a: Any, b: Any) -> Any:
    """A choice has no gradient, so it borrows that of a sigmoid, as straight-through estimators do."""
    soft, gap = jax.nn.sigmoid(-condition), jax.lax.stop_gradient(_plain(a) - _plain(b))
    value = jnp.where(condition < 0, _plain(a), _plain(b)) + (soft - jax.lax.stop_gradient(soft)) * gap
    if not all(isinstance(each, _Choice | float) for each in (a, b)):
        return value
    margins: dict[float, Any] = {}
    for each, own in ((a, condition), (b, -condition)):
        for number, inner in each.margins.items() if isinstance(each, _Choice) else [(each, own)]:
            margins[number] = jnp.minimum(margins.get(number, jnp.inf), jnp.maximum(own, inner))
    return _Choice(value, margins)


def _on_choices(name: str, operation: Callable) -> Callable:
    """Whether an action is some number is as near as the scores are, and not as the numbers are."""

    def apply(*operands: Any) -> Any:
        if name in ("==", "!=") and isinstance(operands[0], _Choice) and isinstance(operands[1], float):
            return operands[0].margins.get(operands[1], _FAR) * (1 if name == "==" else -1)
        return operation(*map(_plain, operands))

    return apply


def _stepping(function: Callable) -> Callable:
    return lambda value: value + jax.lax.stop_gradient(function(value) - value)


_SAME_NAMES = ("sin", "cos", "tan", "tanh", "abs", "clip", "exp", "atan")
IN_JAX: dict[str, Callable] = {name: getattr(jnp, name) for name in _SAME_NAMES} | {
    "+": jnp.add,
    "-": jnp.subtract,
    "*": jnp.multiply,
    "/": jnp.divide,
    "pi": lambda: jnp.pi,
    "min": jnp.minimum,
    "max": jnp.maximum,
    "log": lambda value: jnp.log(jnp.maximum(value, _LEAST)),
    "sqrt": lambda value: jnp.sqrt(jnp.maximum(value, _LEAST)),
    "erf": jax.scipy.special.erf,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "floor": _stepping(jnp.floor),
    "round": _stepping(jnp.rint),
}
_IN_A_PLANT = {
    name: _on_choices(name, each) for name, each in as_margins(jnp, IN_JAX, lambda gap: gap).items()
}
_IN_A_PLANT["if"] = _select


def _results(function: Function, inputs: Sequence[jax.Array]) -> list[Any]:
    return list(map(_plain, function.evaluate(inputs, _IN_A_PLANT)))


@dataclass(frozen=True, eq=False)
class Rollout:
    """`fence` has the least and the greatest value of each state that a run is allowed."""

    dynamics: Dynamics
    nearness: Sequence[Nearness]
    fence: Floats

    def margins(
        self, student: Differentiable, origins: jax.Array, states: jax.Array, gusts: jax.Array, begins: int
    ) -> jax.Array:
        """Each run's least margins from the sample `begins` on, as [run, condition].

        X is their `origins`, and `gusts` has their disturbances as [step, disturbance, run].
        """

        def step(at: jax.Array, gust: jax.Array) -> tuple[jax.Array, jax.Array]:
            path = self._period(at, self._controls(student, at, gust), gust)
            # An untrained student can drive the plant to overflow, and one NaN would end the training.
            path = jnp.clip(jnp.nan_to_num(path), self.fence[0][:, None], self.fence[1][:, None])
            near = [
                each.of(origins.T, path.swapaxes(0, 1), jnp, IN_JAX) + 0 * path[:, 0]
                for each in self.nearness
            ]
            return path[-1], jnp.stack(near, axis=2)

        margins = jax.lax.scan(step, states.T, gusts)[1]
        counted = margins.reshape(-1, *margins.shape[2:])[max(begins * margins.shape[1] - 1, 0) :]
        return counted.min(axis=0).clip(-_FAR, _FAR)

    def _controls(self, student: Differentiable, states: jax.Array, gust: jax.Array) -> jax.Array:
        plant = self.dynamics.plant
        if not isinstance(plant, Equations):
            return student.logits(states.T).T
        known, zero = [*states, *gust], 0 * states[0]
        seen = jnp.stack([x + zero for x in _results(plant.sensor, known)]) if plant.sensor else states
        controls = student.logits(seen.T).T
        for number, other in enumerate(self.dynamics.controllers):
            if other and plant.switch:
                theirs = Differentiable.of(network_of(other)).logits(seen.T).T
                controls = jnp.where(_results(plant.switch, known)[0] == number, theirs, controls)
        return controls

    def _period(self, states: jax.Array, controls: jax.Array, gust: jax.Array) -> jax.Array:
        """As [substep, state, run]."""
        plant = self.dynamics.plant
        if isinstance(plant, Equations):
            return jnp.stack(self.dynamics.through(states, controls, [gust], jnp, _results))
        return Differentiable.of(network_of(plant)).logits(jnp.vstack([states, controls]).T).T[None]
