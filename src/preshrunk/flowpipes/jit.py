"""How the flowpipes' kernels are compiled and cached, and how they pay for rounding."""

from preshrunk.formats.kernel_cache import Kernel, with_cache
from preshrunk.formats.linking import EntryDispatcher, make_callable

MOST_COLUMNS = 2**13
SLOP = 2.0**-38
"""Each result is widened by this share of the magnitudes that went into it. That covers a sum of
MOST_COLUMNS terms in any order four times over, and library functions that err by hundreds of last places."""
TINY = 1e-290
"""Covers underflow."""
HUGE = 1e100
"""A value beyond it counts as undefined, so that no product overflows unseen."""


def compiled(function: Kernel) -> Kernel:
    return with_cache(EntryDispatcher(function), ("flowpipes", "formats/linking.py"))


def uncounted(function: Kernel) -> Kernel:
    """A function that allocates nothing, and that only kernels call."""
    make_callable(function)
    return function


def summing(function: Kernel) -> Kernel:
    """The same for a loop whose sums may be taken in any order."""
    make_callable(function, reorders=True)
    return function
