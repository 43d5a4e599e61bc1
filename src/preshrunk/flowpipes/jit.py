"""How the flowpipes' kernels are compiled and cached, and how they pay for rounding."""

from typing import Any

import numba

from preshrunk.formats.kernel_cache import Kernel, cached_kernel

MOST_COLUMNS = 2**13
SLOP = 2.0**-38
"""Each result is widened by this share of the magnitudes that went into it. That covers a sum of
MOST_COLUMNS terms in any order four times over, and library functions that err by hundreds of last places."""
TINY = 1e-290
"""Covers underflow."""
HUGE = 1e100
"""A value beyond it counts as undefined, so that no product overflows unseen."""


def compiled(function: Kernel) -> Kernel:
    return cached_kernel(function, "flowpipes", _nrt=False)


def uncounted(function: Kernel, **options: Any) -> Kernel:
    """A function that allocates nothing, and that only kernels call."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    kernel = numba.njit(error_model="numpy", _nrt=False, **wrappers, **options)(function)
    template = kernel.get_call_template
    # Numba would compile it again for each constant that it is called with.
    kernel.get_call_template = lambda types, named: template(tuple(map(numba.types.unliteral, types)), named)
    return kernel


def summing(function: Kernel) -> Kernel:
    """The same for a loop whose sums may be taken in any order."""
    return uncounted(function, fastmath={"reassoc", "contract"})
