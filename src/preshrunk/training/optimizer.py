"""Adam, and SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_MOMENTUM = 0.97
_MEMORY = 0.99
_LONGEST_MOVE = 1.0  # a variance that is carried over to a new basis can be far too low
_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.999), 1e-7
_LONGEST_ROTATED_SIDE = 260  # beyond it, rotating costs more than the gradient


class _Basis(NamedTuple):
    """The second moments of the gradient along one side of a matrix, and their eigenvectors."""

    moments: jax.Array
    vectors: jax.Array


class Soap(NamedTuple):
    """The optimizer's state for one matrix. A side with no basis is not rotated."""

    steps: jax.Array
    momentum: jax.Array
    variance: jax.Array
    left: _Basis | None
    right: _Basis | None

    @staticmethod
    def start(shape: tuple[int, ...]) -> "Soap":
        zeros = np.zeros(shape, np.float32)
        return Soap(*jax.device_put((np.float32(0), zeros, zeros)), *map(_first_basis, shape))

    def step(self, gradient: jax.Array) -> tuple[jax.Array, "Soap"]:
        """The direction of ascent, with entries of size about one, and the next state."""
        left, right = (side and side.vectors for side in (self.left, self.right))
        steps = self.steps + 1
        momentum = _blend(self.momentum, gradient, _MOMENTUM)
        variance = _blend(self.variance, _rotate(left, gradient, right) ** 2, _MEMORY)
        scaled = _rotate(left, momentum, right) / (jnp.sqrt(variance / (1 - _MEMORY**steps)) + 1e-12)
        scaled = scaled.clip(-_LONGEST_MOVE, _LONGEST_MOVE)
        direction = _rotate(self.left and self.left.vectors.T, scaled, self.right and self.right.vectors.T)
        sides = _observe(self.left, gradient), _observe(self.right, gradient.T)
        return direction, Soap(steps, momentum, variance, *sides)

    def rebased(self) -> "Soap":
        """The optimizer's state with fresh eigenvectors, and the variance carried over to them."""
        (left, left_overlap), (right, right_overlap) = _refresh(self.left), _refresh(self.right)
        variance = _rotate(left_overlap, self.variance, right_overlap)
        return self._replace(variance=variance, left=left, right=right)


class Adam(NamedTuple):
    """Plain Adam for one matrix, with the constants of Keras."""

    steps: jax.Array
    momentum: jax.Array
    variance: jax.Array

    @staticmethod
    def start(shape: tuple[int, ...]) -> "Adam":
        zeros = np.zeros(shape, np.float32)
        return Adam(*jax.device_put((np.float32(0), zeros, zeros)))

    def step(self, gradient: jax.Array) -> tuple[jax.Array, "Adam"]:
        first, second = _ADAM_BETAS
        steps = self.steps + 1
        momentum = _blend(self.momentum, gradient, first)
        variance = _blend(self.variance, gradient**2, second)
        unbiasing = jnp.sqrt(1 - second**steps) / (1 - first**steps)
        return unbiasing * momentum / (jnp.sqrt(variance) + _ADAM_EPSILON), Adam(steps, momentum, variance)

    def rebased(self) -> "Adam":
        return self


def _first_basis(length: int) -> _Basis | None:
    if length > _LONGEST_ROTATED_SIDE:
        return None
    identity = np.eye(length, dtype=np.float32)
    return _Basis(*jax.device_put((0 * identity, identity)))


def _observe(basis: _Basis | None, gradient: jax.Array) -> _Basis | None:
    return basis and basis._replace(moments=_blend(basis.moments, gradient @ gradient.T, _MEMORY))


def _refresh(basis: _Basis | None) -> tuple[_Basis | None, jax.Array | None]:
    if basis is None:
        return None, None
    # The ridge keeps the eigenvalues of dead neurons, which decay for ever, away from underflow.
    ridge = (1e-7 * jnp.trace(basis.moments) + 1e-30) * jnp.eye(len(basis.moments))
    vectors = jnp.linalg.eigh(basis.moments + ridge)[1]
    return basis._replace(vectors=vectors), (basis.vectors.T @ vectors) ** 2


def _rotate(left: jax.Array | None, matrix: jax.Array, right: jax.Array | None) -> jax.Array:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


def _blend(old: jax.Array, new: jax.Array, keep: float) -> jax.Array:
    return keep * old + (1 - keep) * new
