"""Vectors of eight floats for the kernels. LLVM maps them to whatever registers the processor has.

Wherever a vector is expected beside another, a number stands for eight copies of itself.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from preshrunk.model.arrays import Floats

LANES = 8
Vector = Any

_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LANE_INDEX = ir.IntType(32)
_CACHE_LINE = 64


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    skip = -memory.__array_interface__["data"][0] % _CACHE_LINE // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_LANE_INDEX, LANES), lanes))


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    number = context.cast(builder, value, numba_type, types.float64)
    return _shuffle(builder, builder.insert_element(_LLVM_VECTOR(None), number, _LANE_INDEX(0)), [0] * LANES)


def _lanewise(build: Callable[..., Any], *operands: Any, result: Any = _VECTOR) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return result(*operands), generate


def _call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, vectors)


def _fold(builder: Any, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
    for distance in (4, 2, 1):
        vector = combine(vector, _shuffle(builder, vector, [lane ^ distance for lane in range(LANES)]))
    return builder.extract_element(vector, _LANE_INDEX(0))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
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
def load(typing: Any, array: Any, index: Any) -> Any:
    """The eight values from array[index] on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), _LLVM_VECTOR.as_pointer())
        return builder.load(address, align=8, typ=_LLVM_VECTOR)

    return _VECTOR(array, index), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), _LLVM_VECTOR.as_pointer())
        builder.store(_as_vector(context, builder, values[2], vector), address, align=8)

    return types.void(array, index, vector), generate


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return types.float64(vector, index), lambda context, builder, _, values: builder.extract_element(*values)


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    return _lanewise(lambda builder, vector: vector, number)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return _lanewise(lambda builder, *vectors: _call_llvm(builder, "fmuladd", *vectors), a, b, c)


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call_llvm(builder, "fabs", vector), a)


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _lanewise(build, a, b, then, otherwise)


@intrinsic
def total(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _fold(builder, builder.fadd, vector), a, result=types.float64)


@intrinsic
def least(typing: Any, a: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        return _fold(builder, lambda x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y), vector)

    return _lanewise(build, a, result=types.float64)


@intrinsic
def all_zero(typing: Any, a: Any) -> Any:
    """False if any lane is NaN."""

    def build(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", vector, _LLVM_VECTOR(None)), ir.IntType(LANES))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return _lanewise(build, a, result=types.boolean)


def _define_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, *vectors: getattr(builder, instruction)(*vectors), a, b)

    def implementation(a: Any, b: Any) -> Any:
        return apply(a, b)

    @overload(python_operator, jit_options={"forceinline": True})
    def choose(a: Any, b: Any) -> Any:
        return implementation if _VECTOR in (a, b) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
