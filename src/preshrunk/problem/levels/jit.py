"""How the products are compiled and cached."""

from preshrunk.formats.kernel_cache import Kernel, cached_kernel


def compiled(function: Kernel) -> Kernel:
    return cached_kernel(function, "problem/levels")
