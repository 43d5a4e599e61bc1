"""Vectors of 64 bytes for the kernels. LLVM maps them to whatever registers the processor has.

A vector holds eight float64 or sixteen float32. Beside a vector, a number stands for copies of itself.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from preshrunk.verifier.jit import inlined

VECTOR_BYTES = 64
LANES = 8  # of float64
Vector = Any

_LANE_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element, self.lanes = element, VECTOR_BYTES * 8 // element.bitwidth
        super().__init__(name=f"Vector({element})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _aligned(allocate: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = allocate(size + 2 * LANES, dtype)
    skip = -memory.ctypes.data % VECTOR_BYTES // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(*shape: int) -> NDArray[np.float64]:
    return _aligned(np.empty, shape, np.float64)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_LANE_INDEX, len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: _VectorType) -> Any:
    if given == wanted:
        return value
    number = context.cast(builder, value, given, wanted.element)
    first = builder.insert_element(context.get_value_type(wanted)(None), number, _LANE_INDEX(0))
    return _shuffle(builder, first, [0] * wanted.lanes)


def _lanewise(build: Callable[..., Any], *operands: Any, result: Any = None) -> Any:
    vector = next(operand for operand in operands if isinstance(operand, _VectorType))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, value, given, vector) for value, given in pairs))

    return (result or vector)(*operands), generate


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), vectors)

    return build


def _fold(builder: Any, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
    lanes = distance = vector.type.count
    while distance := distance // 2:
        vector = combine(vector, _shuffle(builder, vector, [lane ^ distance for lane in range(lanes)]))
    return builder.extract_element(vector, _LANE_INDEX(0))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    assert array_type.layout == "C", "a vector is read from consecutive addresses"
    array = context.make_array(array_type)(context, builder, values[0])
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        pairs = [(values[1], index_type)]
    indices = [context.cast(builder, *pair, types.intp) for pair in pairs]
    return cgutils.get_item_pointer(context, builder, array_type, array, indices)


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """array[index], without the test for a negative index."""
    return array.dtype(array, index), lambda *call: call[1].load(_address(*call))


@intrinsic
def lanes_of(typing: Any, array: Any) -> Any:
    """How many of the array's values fill a vector."""
    lanes = _VectorType(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def zero_like(typing: Any, array: Any) -> Any:
    vector = _VectorType(array.dtype)
    return vector(array), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at array[index]."""
    vector = _VectorType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        address = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
        return builder.load(address, align=4, typ=kind)

    return vector(array, index), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _as_vector(context, builder, values[2], value, _VectorType(array.dtype))
        address = builder.bitcast(_address(context, builder, signature, values), vector.type.as_pointer())
        builder.store(vector, address, align=4)

    return types.void(array, index, value), generate


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return vector.element(vector, index), lambda context, builder, _, values: builder.extract_element(*values)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return _lanewise(_llvm("fabs"), a)


@intrinsic
def square_root(typing: Any, a: Any) -> Any:
    return _lanewise(_llvm("sqrt"), a)


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _lanewise(build, a, b, then, otherwise)


@inlined
def clip(a: Vector, least: float, most: float) -> Vector:
    """A NaN becomes `least`."""
    return where_less(least, a, where_less(a, most, a, most), least)


@intrinsic
def total(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _fold(builder, builder.fadd, vector), a, result=a.element)


@intrinsic
def least(typing: Any, a: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        return _fold(builder, lambda x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y), vector)

    return _lanewise(build, a, result=a.element)


@intrinsic
def all_zero(typing: Any, a: Any) -> Any:
    """Whether every lane is zero. A NaN is not."""

    def build(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", vector, vector.type(None)), ir.IntType(a.lanes))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return _lanewise(build, a, result=types.boolean)


def _define_operator(python_operator: Any, instruction: str) -> None:
    @type_callable(python_operator)
    def result(_: Any) -> Any:
        return lambda a, b: next((each for each in (a, b) if isinstance(each, _VectorType)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        build = _lanewise(lambda _, *vectors: getattr(builder, instruction)(*vectors), *signature.args)[1]
        return build(context, builder, signature, values)

    for operands in (_VectorType, _VectorType), (_VectorType, types.Any), (types.Any, _VectorType):
        lower_builtin(python_operator, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
