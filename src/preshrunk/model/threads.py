"""How to limit the threads of the libraries."""

_VARIABLES = (
    "PJRT_NPROC",  # JAX
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",  # NumPy's BLAS on macOS
    "MKL_NUM_THREADS",  # and often under conda
)


def thread_limits(threads: int) -> dict[str, str]:
    """Environment variables. Each library reads its own once, so they must be set before it is imported."""
    return dict.fromkeys(_VARIABLES, str(threads))
