"""Compiling with JAX, so that a GPU computes as a CPU does."""

from collections.abc import Callable
from typing import Any

import jax


def compiled(function: Callable[..., Any], static_argnums: int | None = None) -> Callable[..., Any]:
    """`jax.jit` in full float32, with the same result every time.

    A GPU would otherwise multiply with 10-bit fractions, which hide a thin lead or an input that is far from
    zero, and would add in whatever order its threads end.
    """
    exact = jax.default_matmul_precision("highest")(function)
    return jax.jit(exact, static_argnums=static_argnums, compiler_options={"xla_gpu_deterministic_ops": True})
