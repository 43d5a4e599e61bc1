"""How the kernels are compiled and cached."""

from numba.extending import register_jitable

from preshrunk.formats.kernel_cache import Kernel, cached_kernel

# No kernel allocates, so reference counting is off. There is no fast-math: the proofs rely on IEEE 754.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Kernel) -> Kernel:
    """A function that compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Kernel) -> Kernel:
    """A kernel so small that a call would cost more than its work."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point(function: Kernel) -> Kernel:
    """A kernel that Python may call too. It is cached on disk, and releases the GIL."""
    return cached_kernel(function, "verifier", _nrt=False)
