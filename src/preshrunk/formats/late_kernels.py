"""Kernels that are compiled or loaded only when first called, from whichever kernel calls them.

Each entry point has its own copy of the kernels that it calls. For the code of the smooth functions
that would double the time to compile, even for a network that has none. So calls use a pointer.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.types.function_type import CompileResultWAP
from numba.extending import intrinsic, overload

Question = Callable[[int, int, float, float, float, float], float]

_SIGNATURE = types.float64(*[types.int64] * 2, *[types.float64] * 4)
_IN_C = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 2, *[ctypes.c_double] * 4)
_IN_LLVM = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * 2 + [ir.DoubleType()] * 4)


def late(dispatcher: Any) -> Question:
    """For a cached kernel of two integers and four floats. If it cannot be compiled, a call gives -inf."""
    symbol, pointer = f"{dispatcher.__module__}.{dispatcher.__name__}.pointer", ctypes.c_void_p()
    dispatcher.targetoptions["no_cfunc_wrapper"] = False

    def call(what: int, kind: int, a: float, b: float, c: float, d: float) -> float:
        if _SIGNATURE.args not in dispatcher.overloads:
            dispatcher.compile(_SIGNATURE)
            dispatcher.disable_compile()
        pointer.value = CompileResultWAP(dispatcher.overloads[_SIGNATURE.args]).__wrapper_address__()
        return dispatcher(what, kind, a, b, c, d)

    def first_call(*arguments: Any) -> float:
        try:
            return call(*arguments)
        except BaseException:  # it cannot pass through compiled code, and no bound is always sound
            return -math.inf

    @intrinsic
    def through_pointer(_: Any, what: Any, kind: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            slot = builder.module.globals.get(symbol)
            slot = slot or ir.GlobalVariable(builder.module, _IN_LLVM.as_pointer(), symbol)
            return builder.call(builder.load(slot), values, attrs=("nounwind",))

        return _SIGNATURE, generate

    @overload(call, jit_options={"forceinline": True, "_nrt": False})
    def _(what, kind, a, b, c, d):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return lambda what, kind, a, b, c, d: through_pointer(what, kind, a, b, c, d)

    call.stand_in = stand_in = _IN_C(first_call)  # type: ignore[attr-defined]  # keeps it alive
    pointer.value = ctypes.cast(stand_in, ctypes.c_void_p).value
    binding.add_symbol(symbol, ctypes.addressof(pointer))
    return call
