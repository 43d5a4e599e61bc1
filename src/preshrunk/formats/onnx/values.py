"""What a tensor is during import, and the elementwise algebra on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.ball import Ball, Move
from preshrunk.formats.onnx.affine import Affine
from preshrunk.formats.onnx.limits import MAX_ELEMENTS, check_size
from preshrunk.formats.onnx.maps import Scaling, counts_up
from preshrunk.model.activations import Activation
from preshrunk.model.arrays import Indices
from preshrunk.model.errors import InputError

# A longer sum becomes a layer, or each block of a residual network would repeat all the blocks before it.
_MAX_TERMS = 4


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor that depends on the input. Shape operators change `rows` alone, so they cost no layer.

    Each element is the row of `affine` that `rows` names, or zero for -1. An element whose `softmax` entry is
    not 0 is a Softmax output with that number, and the row is its logit.
    """

    affine: Affine
    rows: Indices
    softmax: Indices | None = None

    @staticmethod
    def of(affine: Affine, shape: Sequence[int]) -> "Variable":
        return Variable(affine, np.arange(affine.size).reshape(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def moved(self, move: Move) -> "Variable":
        rows = np.asarray(move(self.rows + 1) - 1)
        return Variable(self.affine, rows, None if self.softmax is None else np.asarray(move(self.softmax)))

    def flat(self) -> Affine:
        return self.affine.take(self.rows.ravel())


Real = Ball | Variable
Value = Real | NDArray[Any]
"""A plain array holds integers or booleans."""

AnyValue = TypeVar("AnyValue", bound=Value)


ONLY_TO_REPLACE = "IsNaN is supported only to replace values, as in Where(IsNaN(y), 0, y)."


class NanMask(np.ndarray):
    """What IsNaN gives. It is false in where(isnan(y), ..., y), because a proof about y shows it defined."""

    of: Value


def moved(value: AnyValue, move: Move) -> AnyValue:
    """The result of a function that only copies, drops and reorders elements, or fills in zeros."""
    return np.asarray(move(value)) if isinstance(value, np.ndarray) else value.moved(move)  # type: ignore[return-value]


def reshaped(value: AnyValue, shape: Sequence[int]) -> AnyValue:
    return moved(value, lambda array: array.reshape(shape))


def as_variable(value: Real) -> Variable:
    return (
        value if isinstance(value, Variable) else Variable.of(Affine.constant(value.reshape(-1)), value.shape)
    )


def common_shape(*values: Value) -> tuple[int, ...]:
    return _broadcast(*(value.shape for value in values))


@lru_cache(64)
def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise InputError(
            f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast."
        ) from error
    check_size(shape, max(MAX_ELEMENTS, *(int(np.prod(given)) for given in shapes)))
    return shape


def add(left: Real, right: Real, rounds: bool = True) -> Real:
    shape = common_shape(left, right)
    if isinstance(left, Ball):
        if isinstance(right, Ball):
            return left + right
        left, right = right, left
    base = one_row_each(left, shape)
    total = base.affine.plus(in_order_of(base, right), rounds)
    return Variable(total.settled if len(total.terms) > _MAX_TERMS else total, base.rows)


def negate(value: Real) -> Real:
    return -value if isinstance(value, Ball) else multiply(value, Ball.exact(-1))


def subtract(left: Real, right: Real, rounds: bool = True) -> Real:
    return add(left, negate(right), rounds)


def multiply(value: Real, factors: Ball) -> Real:
    return _scale(Ball.__mul__, value, factors)


def divide(left: Real, right: Real) -> Real:
    if isinstance(right, Variable):
        raise InputError("it divides by a tensor that depends on the input. The divisor must be a constant.")
    return _scale(Ball.__truediv__, left, right)


def settled(value: Real) -> Real:
    """The value as a layer of its own, so that those who read it many times do not repeat its weights."""
    return value if isinstance(value, Ball) else Variable(value.affine.settled, value.rows)


def is_in_float32(value: Real) -> bool:
    return isinstance(value, Variable) and value.affine.rounding is not None


def erring(value: Real, relative: float, absolute: float = 0.0, of: Real | None = None) -> Real:
    """In float32, the value with an error of `absolute`, and of `relative` times itself or times `of`."""
    if not is_in_float32(value):
        return value
    if of is None:
        value = multiply(value, Ball(np.ones(()), np.array(relative)))
    else:
        value = add(value, multiply(of, Ball(np.zeros(()), np.array(relative))))
    return add(value, Ball(np.zeros(()), np.array(absolute))) if absolute else value


def activate(value: Real, activation: Activation) -> Variable:
    base = one_row_each(as_variable(value), value.shape)
    return Variable(base.affine.activated(activation), base.rows)


def concatenate(parts: Sequence[Real], axis: int) -> Real:
    """Joins tensors, by padding each with zeros to the whole shape and adding them up."""
    owners = np.concatenate([np.full(part.shape, index) for index, part in enumerate(parts)], axis)

    def placed(index: int, array: NDArray[Any]) -> NDArray[Any]:
        whole = np.zeros(owners.shape, array.dtype)
        whole[owners == index] = array.ravel()
        return whole

    padded = [moved(part, partial(placed, index)) for index, part in enumerate(parts) if 0 not in part.shape]
    variables = [part for part in padded if isinstance(part, Variable)]
    if not variables:
        return reduce(add, padded) if padded else Ball(np.zeros(owners.shape))
    numbers = [part.softmax for part in variables if part.softmax is not None]
    if all(isinstance(part, Variable) and part.affine is variables[0].affine for part in padded):
        joined = Variable(variables[0].affine, reduce(np.maximum, (part.rows for part in variables)))
    else:
        joined = Variable.of(reduce(Affine.plus, (as_variable(part).flat() for part in padded)), owners.shape)
    return Variable(joined.affine, joined.rows, reduce(np.add, numbers) if numbers else None)


def one_row_each(value: Variable, shape: tuple[int, ...]) -> Variable:
    """The value broadcast to `shape`, with elements and rows one to one.

    Rows keep their order where they can, so that a Transpose does not cost a convolution its form.
    """
    size = value.affine.size
    if value.shape == shape and (counts_up(value.rows, size) or counts_up(np.sort(value.rows, None), size)):
        return value
    return Variable.of(value.affine.take(np.broadcast_to(value.rows, shape).ravel()), shape)


def in_order_of(base: Variable, other: Real) -> Affine:
    """`other`, broadcast to `base`, with its rows in the same order as those of `base`."""
    if isinstance(other, Ball) and other.mid.size == base.rows.size and counts_up(base.rows, base.rows.size):
        return Affine.constant(other.reshape(-1), counts_roundings=base.affine.rounding is not None)
    variable = as_variable(other)
    rows = np.empty(base.rows.size, np.int64)
    rows[base.rows] = variable.rows
    return variable.affine.take(rows)


def _scale(scaling: Scaling, value: Real, factors: Ball) -> Real:
    shape = common_shape(value, factors)
    if isinstance(value, Ball):
        return scaling(value, factors)
    base = one_row_each(value, shape)
    return Variable(base.affine.scaled(scaling, in_order_of(base, factors).bias), base.rows)
