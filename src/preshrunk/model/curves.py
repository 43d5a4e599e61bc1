"""The facts about each function that a `Curve` activation can name: the smooth ones, and the steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats

GELU_TANH_SCALE, GELU_TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
_ANY, _RISING = (-math.inf, math.inf), (0.0, math.inf)
_LIBRARY_ROUNDINGS = 16


class Library(NamedTuple):
    """NumPy or JAX, so that each function is written once."""

    np: Any
    erf: Callable[[Any], Any]


def _erf(values: Floats) -> Floats:
    from scipy.special import erf

    return erf(values)


NUMPY = Library(np, _erf)


def _everywhere(lower: Floats, upper: Floats) -> Any:
    return True


@dataclass(frozen=True)
class Facts:
    function: Callable[[Any, Library], Any]
    derivative: Callable[[Floats, Floats], Floats]
    """From the argument and the value. A step gives the slope of a smoothed copy, which guides an attack."""
    slopes: tuple[float, float]
    """The limits of a difference quotient."""
    is_defined: Callable[[Floats, Floats], Any] = _everywhere
    """Whether it is finite all over a range."""
    turn: float = 0.0
    """Where its extreme lies, if it has one."""
    bends: tuple[float, ...] = (0.0,)
    """Where the extremes of its derivative lie."""
    roundings: int = _LIBRARY_ROUNDINGS
    """A float32 runtime's relative error, in units of roundoff."""
    is_approximated: bool = False
    """Whether runtimes also have an absolute error."""
    to_jump: Callable[[Floats], Floats] | None = None
    """For a step, how far an argument is from the nearest jump."""

    @property
    def has_pole(self) -> bool:
        """Or an edge to its domain."""
        return self.is_defined is not _everywhere


def _positive(lower: Floats, upper: Floats) -> Any:
    return lower > 0


def _between_poles(lower: Floats, upper: Floats) -> Any:
    return (upper - lower < math.pi) & (np.cos(lower) * np.cos(upper) > 0)


def _logistic(z: Any, library: Library) -> Any:
    return (1 + library.np.tanh(z / 2)) / 2


def _gate(z: Any, library: Library) -> Any:
    return _logistic(2 * GELU_TANH_SCALE * (z + GELU_TANH_CUBIC * z * z * z), library)


def _gelu_slope(z: Floats, value: Floats) -> Floats:
    return (1 + _erf(z / math.sqrt(2))) / 2 + z * np.exp(-z * z / 2) / math.sqrt(math.tau)


def _gelu_tanh_slope(z: Floats, value: Floats) -> Floats:
    gate = _gate(z, NUMPY)
    return gate + 2 * z * gate * (1 - gate) * GELU_TANH_SCALE * (1 + 3 * GELU_TANH_CUBIC * z * z)


def _silu_slope(z: Floats, value: Floats) -> Floats:
    gate = _logistic(z, NUMPY)
    return gate + z * gate * (1 - gate)


def _staircase(name: str, first_jump: float) -> Facts:
    return Facts(
        lambda z, on: getattr(on.np, name)(z),
        lambda z, value: np.ones_like(z),
        _RISING,
        roundings=0,
        to_jump=lambda z: np.abs(z - first_jump - np.rint(z - first_jump)),
    )


def _jump_at_zero(function: Callable[[Any, Library], Any]) -> Facts:
    return Facts(function, lambda z, value: 1 / (1 + z * z), _RISING, roundings=0, to_jump=np.abs)


CURVES: dict[str, Facts] = {
    "exp": Facts(lambda z, on: on.np.exp(z), lambda z, value: value, _RISING),
    "log": Facts(
        lambda z, on: on.np.log(z), lambda z, value: 1 / z, _RISING, _positive, is_approximated=True
    ),
    "sqrt": Facts(
        lambda z, on: on.np.sqrt(z), lambda z, value: 0.5 / value, _RISING, lambda lower, upper: lower >= 0
    ),
    "reciprocal": Facts(
        lambda z, on: 1 / z,
        lambda z, value: -value * value,
        _ANY,
        lambda lower, upper: (lower > 0) | (upper < 0),
    ),
    "inverse_sqrt": Facts(
        lambda z, on: 1 / on.np.sqrt(z), lambda z, value: -0.5 * value / z, (-math.inf, 0.0), _positive
    ),
    "cube": Facts(lambda z, on: z * z * z, lambda z, value: 3 * z * z, _RISING),
    "tan": Facts(lambda z, on: on.np.tan(z), lambda z, value: 1 + value * value, _ANY, _between_poles),
    "atan": Facts(lambda z, on: on.np.arctan(z), lambda z, value: 1 / (1 + z * z), (0.0, 1.0)),
    "erf": Facts(
        lambda z, on: on.erf(z),
        lambda z, value: 2 / math.sqrt(math.pi) * np.exp(-z * z),
        (0.0, 1.13),
        is_approximated=True,
    ),
    "gelu": Facts(
        lambda z, on: z * (1 + on.erf(z / math.sqrt(2))) / 2,
        _gelu_slope,
        (-0.13, 1.13),
        turn=-0.7517915246935645,
        bends=(-math.sqrt(2), math.sqrt(2)),
        is_approximated=True,
    ),
    "gelu_tanh": Facts(
        lambda z, on: z * _gate(z, on),
        _gelu_tanh_slope,
        (-0.13, 1.13),
        turn=-0.7524614220710163,
        bends=(-1.4185040087908283, 1.4185040087908283),
        is_approximated=True,
    ),
    "softplus": Facts(
        lambda z, on: on.np.logaddexp(z, 0),
        lambda z, value: -np.expm1(-value),
        (0.0, 1.0),
        is_approximated=True,
    ),
    "elu": Facts(
        lambda z, on: on.np.where(z > 0, z, on.np.expm1(on.np.minimum(z, 0))),
        lambda z, value: np.minimum(value + 1, 1),
        (0.0, 1.0),
        is_approximated=True,
    ),
    "silu": Facts(
        lambda z, on: z * _logistic(z, on),
        _silu_slope,
        (-0.1, 1.1),
        turn=-1.2784645427610738,
        bends=(-2.3993572805154675, 2.3993572805154675),
        is_approximated=True,
    ),
    "hard_swish": Facts(
        lambda z, on: z * on.np.clip(z + 3, 0, 6) / 6,
        lambda z, value: np.where(np.abs(z) <= 3, (2 * z + 3) / 6, z > 0),
        (-0.5, 1.5),
        turn=-1.5,
        bends=(-3.0, 3.0),
        is_approximated=True,
    ),
    # The next three are for arguments that are known to lie in a range, which loose bounds may overstep.
    "root": Facts(
        lambda z, on: on.np.sqrt(on.np.maximum(z, 0)),
        lambda z, value: (z > 0) * 0.5 / np.where(z > 0, value, 1),
        _RISING,
        bends=(0.0, 5e-324),
    ),
    "probability": Facts(
        lambda z, on: on.np.exp(on.np.minimum(z, 0)), lambda z, value: value * (z <= 0), (0.0, 1.0)
    ),
    "saturate": Facts(
        lambda z, on: on.np.clip(z, -1, 1), lambda z, value: 1.0 * (z == value), (0.0, 1.0), roundings=0
    ),
    "step": _jump_at_zero(lambda z, on: on.np.maximum(on.np.sign(z), 0)),
    "sign": _jump_at_zero(lambda z, on: on.np.sign(z)),
    "ceil": _staircase("ceil", 0.0),
    "floor": _staircase("floor", 0.0),
    "round": _staircase("rint", 0.5),
}
