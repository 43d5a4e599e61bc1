"""How the kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])

# No kernel allocates, so reference counting is off. There is no fast-math: the proofs rely on IEEE 754.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}

_PACKAGE = Path(__file__).parents[2]
_SOURCES = [path.read_bytes() for path in sorted((_PACKAGE / "verifier").rglob("*.py"))]
_CONSTANTS = [(_PACKAGE / "model" / name).read_bytes() for name in ("certificate.py", "lowering.py")]
_FINGERPRINT = hashlib.sha256(b"".join([s for s in _SOURCES if b"jit import" in s] + _CONSTANTS)).hexdigest()[
    :12
]


def kernel(function: Function) -> Function:
    """A function that compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A kernel so small that a call would cost more than its work."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """A kernel that Python may call too. It is cached on disk, and releases the GIL."""
    # Numba only notices edits to the function's own file. The name makes it notice those to its callees.
    function.__qualname__ += f"_{_FINGERPRINT}"
    return njit(cache=True, nogil=True, **_OPTIONS)(function)
