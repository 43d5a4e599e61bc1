"""How this package's kernels are compiled and cached: apart from the rest, which need none of them."""

from preshrunk.formats.kernel_cache import Kernel, cached_kernel


def compiled(function: Kernel) -> Kernel:
    return cached_kernel(function, "checker/levels", "checker", "model/level_proofs.py", _nrt=False)
