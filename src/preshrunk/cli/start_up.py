"""Loading Numba quickly. It changes the state of the whole process, so only the command line does it."""

import sys
from importlib import import_module


def load_numba() -> None:
    """Spare it the slow search for a BLAS, which no kernel calls."""
    blas = "scipy.linalg.cython_blas"
    if "numba" not in sys.modules and blas not in sys.modules:
        sys.modules[blas] = None  # type: ignore[assignment]
        try:
            import_module("numba.np.arraymath")
        finally:
            del sys.modules[blas]
