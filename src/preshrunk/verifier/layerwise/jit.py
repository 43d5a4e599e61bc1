"""How this package's kernels are compiled and cached: apart from the rest, which need none of them."""

from preshrunk.formats.kernel_cache import Kernel
from preshrunk.verifier.jit import entry_point


def compiled(function: Kernel) -> Kernel:
    return entry_point(function, ("verifier/layerwise", "verifier/bounds"))
