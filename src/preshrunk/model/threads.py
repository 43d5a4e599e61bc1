"""How many threads to use, and how to limit those of the libraries."""

import os

_VARIABLES = (
    "PJRT_NPROC",  # JAX
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",  # NumPy's BLAS on macOS
    "MKL_NUM_THREADS",  # and often under conda
)


def thread_limits(threads: int) -> dict[str, str]:
    """Environment variables. Each library reads its own once, so they must be set before it is imported."""
    return dict.fromkeys(_VARIABLES, str(threads))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
