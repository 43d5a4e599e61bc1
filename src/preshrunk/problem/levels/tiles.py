"""The innermost loop of a product, written in LLVM so that its sums stay in registers."""

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_BYTES = 64


def _tile(rows: int, vectors: int) -> Any:
    """A function that adds to so many rows of `result`, in so many vectors from `lane` on.

    `writes` has each row's place in `result` and its first weight. `reads` has, for each term of the sums, a
    row of `source` and the distance of its weight from the first.
    """

    @intrinsic
    def add_tile(_: Any, weights: Any, writes: Any, reads: Any, source: Any, result: Any, lane: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            arrays = [
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(signature.args[:5], values, strict=False)
            ]
            lanes = vectors * VECTOR_BYTES * 8 // weights.dtype.bitwidth
            _emit(
                builder, rows, ir.VectorType(context.get_value_type(weights.dtype), lanes), arrays, values[5]
            )

        assert all(array.layout == "C" for array in (weights, writes, reads, source, result))
        assert weights.dtype == source.dtype == result.dtype
        return types.void(weights, writes, reads, source, result, types.int64), generate

    return add_tile


def _emit(builder: Any, rows: int, vector: Any, arrays: list[Any], lane: Any) -> None:
    weights, writes, reads, source, result = arrays
    index, width = lane.type, builder.extract_value(source.shape, 1)
    name = f"llvm.fmuladd.v{vector.count}{vector.element.intrinsic_name}"
    multiply_add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)

    def pair(table: Any, row: Any) -> list[Any]:
        start = builder.gep(table.data, [builder.mul(row, index(2))])
        return [builder.load(builder.gep(start, [index(column)])) for column in (0, 1)]

    def address(table: Any, row: Any) -> Any:
        start = builder.gep(table.data, [builder.add(builder.mul(row, width), lane)])
        return builder.bitcast(start, vector.as_pointer())

    targets = [pair(writes, index(row)) for row in range(rows)]
    places = [address(result, place) for place, _ in targets]
    firsts = [builder.gep(weights.data, [first]) for _, first in targets]
    sums = [cgutils.alloca_once_value(builder, builder.load(place, align=4, typ=vector)) for place in places]
    with cgutils.for_range(builder, builder.extract_value(reads.shape, 0)) as loop:
        place, distance = pair(reads, loop.index)
        values = builder.load(address(source, place), align=4, typ=vector)
        for first, total in zip(firsts, sums, strict=True):
            weight = builder.insert_element(
                vector(None), builder.load(builder.gep(first, [distance])), index(0)
            )
            weight = builder.shuffle_vector(weight, weight, first_lane)
            builder.store(builder.call(multiply_add, [weight, values, builder.load(total)]), total)
    for place, total in zip(places, sums, strict=True):
        builder.store(builder.load(total), place, align=4)


# Only AVX-512 has the registers for sixteen sums of 64 bytes.
_IS_ROOMY = config.CPU_NAME is None and binding.get_host_cpu_features().get("avx512f", False)
WIDE_ROWS, WIDE_VECTORS, NARROW_ROWS = (4, 4, 8) if _IS_ROOMY else (4, 1, 4)
add_wide_tile, add_narrow_tile = _tile(WIDE_ROWS, WIDE_VECTORS), _tile(NARROW_ROWS, 1)
