"""Compiling with JAX: so that a GPU computes as a CPU does, and no longer than the work is worth."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax

from preshrunk.data.original import work_of
from preshrunk.model.network import Network
from preshrunk.training.tuning import BRIEF_WORK, WORK_OF_ANY_STEP

_REPEATABLE = {"xla_gpu_deterministic_ops": True}


def is_brief(network: Network, steps: int) -> bool:
    """Whether so many batches through this network take less time than optimising their code would."""
    return jax.default_backend() == "cpu" and steps * (work_of(network) + WORK_OF_ANY_STEP) < BRIEF_WORK


class Compiled:
    """`jax.jit` in full float32, with the same result every time.

    A GPU would otherwise multiply with 10-bit fractions, which hide a thin lead or an input that is far from
    zero, and would add in whatever order its threads end.
    """

    def __init__(self, function: Callable[..., Any], static_argnums: int | None = None) -> None:
        exact = jax.default_matmul_precision("highest")(function)
        jit = partial(jax.jit, exact, static_argnums=static_argnums)
        self._optimised = jit(compiler_options=_REPEATABLE)
        self._plain = cache(lambda: jit(compiler_options=_unoptimised()))

    def __call__(self, *arguments: Any, briefly: bool = False) -> Any:
        """For brief work the code is not optimised. It compiles ten times sooner, and runs half as fast."""
        return (self._plain() if briefly else self._optimised)(*arguments)


@cache
def _unoptimised() -> dict[str, Any]:
    options = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    quicker = options | {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=quicker)()
    except jax.errors.JaxRuntimeError:  # JAX 0.12 no longer has the older of its two code generators
        return options
    return quicker
