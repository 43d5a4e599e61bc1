"""Matrix products and reductions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.limits import check_size
from preshrunk.formats.onnx.maps import Matrix
from preshrunk.formats.onnx.node import Node, Operator, checked_axis
from preshrunk.formats.onnx.operators.curves import product
from preshrunk.formats.onnx.operators.windows import convolve, plain_window, window_maxima, window_sums
from preshrunk.formats.onnx.values import (
    AnyValue,
    Real,
    Value,
    Variable,
    activate,
    add,
    as_variable,
    concatenate,
    divide,
    is_in_float32,
    moved,
    multiply,
    negate,
    reshaped,
    settled,
    subtract,
)
from preshrunk.model.activations import Relu
from preshrunk.model.bulk import MatrixProducts
from preshrunk.model.errors import InputError
from preshrunk.model.window import Window


def _transposed(value: Real) -> Real:
    return value if len(value.shape) < 2 else moved(value, lambda array: array.swapaxes(-1, -2))


def matrix_product(left: Real, right: Real) -> Real:
    """A matrix product, with the rules of numpy.matmul."""
    if not left.shape or not right.shape or left.shape[-1] != right.shape[-min(2, len(right.shape))]:
        raise InputError(f"shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied.")
    rows = left.shape[-2:-1]
    columns = right.shape[-1:] if len(right.shape) > 1 else ()
    stack = (
        np.broadcast_shapes(left.shape[:-2], right.shape[:-2]) if left.shape[:-2] or right.shape[:-2] else ()
    )
    shape = (*stack, *rows, *columns)
    check_size(shape)
    if isinstance(left, Ball) and isinstance(right, Ball):
        return left @ right
    if isinstance(left, Variable) and isinstance(right, Variable) and left.affine.in_bulk and all(shape):
        return _in_bulk(left, right, stack, shape)
    if not any(isinstance(each, Ball) and math.prod(each.shape[:-2]) == 1 for each in (left, right)):
        return reshaped(_term_by_term(left, right), shape)
    if isinstance(right, Ball):
        return _times_weights(left, _transposed(right), shape)
    flipped = _times_weights(_transposed(right), left, (*stack, *columns, *rows))
    return _transposed(flipped) if rows and columns else flipped


def _in_bulk(left: Variable, right: Variable, stack: tuple[int, ...], shape: tuple[int, ...]) -> Variable:
    if len(right.shape) == 1:
        right = reshaped(right, (-1, 1))
    rows, (inner, columns) = math.prod(left.shape[-2:-1]), right.shape[-2:]
    factors = [
        left.moved(lambda array: np.broadcast_to(array, (*stack, rows, inner)).ravel()),
        right.moved(lambda array: np.broadcast_to(array, (*stack, inner, columns)).ravel()),
    ]
    products = MatrixProducts(math.prod(stack), rows, inner, columns)
    return Variable.of(as_variable(concatenate(factors, 0)).flat().activated(products), shape)


def _term_by_term(left: Real, right: Real) -> Real:
    """For two computed tensors, or a stack of weight matrices."""
    rows = settled(left).moved(lambda array: np.atleast_2d(array)[..., :, None, :])
    columns = settled(_transposed(right)).moved(lambda array: np.atleast_2d(array)[..., None, :, :])
    return sum_along(product(rows, columns), -1)


def _matmul(node: Node) -> Real:
    left, right = node.softmaxes.computed(node.real(0)), node.softmaxes.computed(node.real(1))
    is_attention = node.softmaxes.sums_to_one(node.real(0)) and isinstance(right, Variable)
    is_attention &= not as_variable(left).affine.in_bulk  # there the Softmax's own rule uses the sum
    if not is_attention or min(len(left.shape), len(right.shape)) < 2 or is_in_float32(left):
        return matrix_product(left, right)
    # The weights sum to 1, so the values' mean can pass them by. Their slack then meets only the deviations.
    mean = divide(sum_along(right := settled(right), -2), Ball.exact(right.shape[-2]))
    mean = settled(mean.moved(lambda array: array[..., None, :]))
    return add(matrix_product(left, subtract(right, mean)), mean)


def along_axis(value: Real, matrix: Ball, axis: int) -> Real:
    """A matrix, as [outputs, inputs], applied along one axis."""
    result = matrix_product(value.moved(lambda array: np.moveaxis(array, axis, -1)), _transposed(matrix))
    return result.moved(lambda array: np.moveaxis(array, -1, axis))


def rows_of(value: AnyValue, axes: list[int]) -> AnyValue:
    """As [1, rest, length], with these axes joined in the last."""
    length = math.prod(value.shape[axis] for axis in axes)
    return moved(value, lambda array: np.moveaxis(array, axes, range(-len(axes), 0)).reshape(1, -1, length))


def sum_along(value: Real, axis: int) -> Real:
    rows, shape = rows_of(value, [axis]), np.delete(value.shape, axis).tolist()
    if isinstance(rows, Ball):
        return reshaped(rows @ Ball(np.ones(rows.shape[-1])), shape)
    return reshaped(window_sums(rows, plain_window(rows.shape[-1:], rows.shape[-1:])), shape)


def _times_weights(vectors: Real, weight: Real, shape: tuple[int, ...]) -> Variable:
    """`weight`, as [outputs, inputs], applied along the last axis."""
    assert isinstance(vectors, Variable) and isinstance(weight, Ball)
    length = weight.shape[-1]
    count = vectors.rows.size // length
    if count == 1:
        return Variable.of(vectors.flat().mapped(Matrix(weight.reshape(-1, length))), shape)
    # The same matrix on many vectors is a convolution with a kernel of one position.
    image = vectors.moved(lambda array: array.reshape(count, length).T[None])
    result = convolve(image, weight.reshape(-1, length, 1), plain_window((count,), (1,)), groups=1)
    return result.moved(lambda array: array[0].T.reshape(shape))


def _gemm(node: Node) -> Real:
    node.ignore("broadcast")

    def operand(position: int, flag: str) -> Real:
        value = node.real(position)
        any_rank = position == 0 and node.opset >= 29
        if len(value.shape) > 2 and not any_rank:  # old MATLAB exports leave the flattening implicit
            value = reshaped(value, (value.shape[0], -1))
        if len(value.shape) < 2 and not any_rank:
            raise InputError(f"input {position} must be a matrix, but has shape {list(value.shape)}.")
        return _transposed(value) if node.integer(flag, 0) else value

    def scaled(value: Real, factor: float) -> Real:
        return value if factor == 1 else multiply(value, Ball.exact(factor))

    result = scaled(matrix_product(operand(0, "transA"), operand(1, "transB")), node.number("alpha", 1))
    beta = node.number("beta", 1)
    total = add(result, scaled(node.real(2), beta)) if node.has(2) else result
    if total.shape != result.shape:
        raise InputError(f"a bias of shape {list(node.real(2).shape)} does not fit {list(result.shape)}.")
    return total


def reduction(node: Node) -> tuple[list[int], tuple[int, ...]]:
    """The axes to reduce, and the shape of the result."""
    shape = node.value(0).shape
    every_axis = range(0 if node.integer("noop_with_empty_axes", 0) else len(shape))
    axes = sorted({checked_axis(axis, len(shape)) for axis in node.integers("axes", None, 1) or every_axis})
    keep = node.integer("keepdims", 1)
    return axes, tuple(
        1 if axis in axes else length for axis, length in enumerate(shape) if keep or axis not in axes
    )


def _reduce(pool: Callable[[Variable, Window], Real], node: Node) -> Real:
    axes, shape = reduction(node)
    rows = rows_of(as_variable(node.real(0)), axes)
    return reshaped(pool(rows, plain_window(rows.shape[-1:], rows.shape[-1:])), shape)


def _window_means(images: Variable, window: Window) -> Real:
    return divide(window_sums(images, window), Ball.exact(window.input_positions))


def _window_minima(images: Variable, window: Window) -> Real:
    return negate(window_maxima(as_variable(negate(images)), window))


def _window_l1_norms(images: Variable, window: Window) -> Real:
    return window_sums(activate(images, Relu(leak=-1)), window)


def _reduce_product(node: Node) -> Value:
    axes, shape = reduction(node)
    return np.asarray(node.indices(0).prod(axis=tuple(axes))).reshape(shape)


OPERATORS: dict[str, Operator] = {
    "Gemm": _gemm,
    "MatMul": _matmul,
    "ReduceSum": partial(_reduce, window_sums),
    "ReduceMean": partial(_reduce, _window_means),
    "ReduceMax": partial(_reduce, window_maxima),
    "ReduceMin": partial(_reduce, _window_minima),
    "ReduceL1": partial(_reduce, _window_l1_norms),
    "ReduceProd": _reduce_product,
}
