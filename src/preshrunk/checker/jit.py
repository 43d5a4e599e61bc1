"""How the checker's kernels are compiled and cached."""

from numba import njit

from preshrunk.formats.kernel_cache import Function, cached_kernel


def compiled(function: Function) -> Function:
    return cached_kernel(function, "checker")


def uncounted(function: Function) -> Function:
    """For a function that allocates nothing. Counting references to arrays would cost more than its work."""
    return cached_kernel(function, "checker", _nrt=False)


inlined = njit(forceinline=True, error_model="numpy", _nrt=False)
