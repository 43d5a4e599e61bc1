"""How the kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])

# No kernel allocates, so reference counting is off. There is no fast-math: the proofs rely on IEEE 754.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


@cache
def _fingerprint() -> str:
    """Of every file that has kernels, and of the constants that they are compiled with."""
    package = Path(__file__).parents[2]
    sources = (path.read_bytes() for path in sorted((package / "verifier").rglob("*.py")))
    constants = [(package / "model" / name).read_bytes() for name in ("certificate.py", "lowering.py")]
    with_kernels = [source for source in sources if b"jit import" in source]
    return hashlib.sha256(b"".join(with_kernels + constants)).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """A function that compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A kernel so small that a call would cost more than its work."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """A kernel that Python may call too. It is cached on disk, and releases the GIL."""
    # Numba only notices edits to the function's own file. The name makes it notice those to its callees.
    function.__qualname__ += f"_{_fingerprint()}"
    return njit(cache=True, nogil=True, **_OPTIONS)(function)
