"""How the checker's kernels are compiled and cached."""

from numba import njit

from preshrunk.formats.kernel_cache import Kernel, cached_kernel


def compiled(function: Kernel) -> Kernel:
    return cached_kernel(function, "checker")


def uncounted(function: Kernel) -> Kernel:
    """Compiles a function that allocates nothing. Counting references would cost more than its work."""
    return cached_kernel(function, "checker", _nrt=False)


inlined = njit(forceinline=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
