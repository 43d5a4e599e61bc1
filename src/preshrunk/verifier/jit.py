"""How the kernels are compiled and cached.

No kernel allocates, so reference counting is off. There is no fast-math: the proofs rely on IEEE 754.
"""

from preshrunk.formats.kernel_cache import Kernel, with_cache
from preshrunk.formats.linking import EntryDispatcher, make_callable


def kernel(function: Kernel) -> Kernel:
    """A function that compiled code calls."""
    make_callable(function)
    return function


def inlined(function: Kernel) -> Kernel:
    """A kernel so small that a call would cost more than its work."""
    make_callable(function, is_inlined=True)
    return function


def entry_point(function: Kernel, sources: tuple[str, ...] = ("verifier",)) -> Kernel:
    """A kernel that Python may call too. It is cached on disk, and releases the GIL."""
    return with_cache(EntryDispatcher(function), (*sources, "formats/linking.py"))
