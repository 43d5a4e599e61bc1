"""Compiled kernels on disk. The cache only saves time: what is stale, damaged or missing is compiled."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

from preshrunk.formats.files import write_atomically
from preshrunk.model.errors import InputError

Kernel = TypeVar("Kernel", bound=Callable[..., object])

_PACKAGE = Path(__file__).parents[1]
_CONSTANTS = ("model/arrays.py", "model/certificate.py", "problem/lowering.py", "verifier/tuning.py")


def cached_kernel(function: Kernel, *sources: str, **options: Any) -> Kernel:
    """A compiled function that releases the GIL, and is kept on disk."""
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return with_cache(numba.njit(**options)(function), sources)


def with_cache(dispatcher: Any, sources: tuple[str, ...]) -> Any:
    """Give it a cache that notices edits to any kernel in `sources`, which are packages or files.

    Numba's own notices only those to the function's file, and fails on a damaged entry.
    """
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _Cache(dispatcher.py_func, _fingerprint(sources))
    return dispatcher


@cache
def _fingerprint(sources: tuple[str, ...]) -> bytes:
    """A hash of the compiler, of every file that has kernels, and of the constants compiled into them."""
    kernels = [text for source in sources for text in _texts_of(_PACKAGE / source)]
    constants = [(_PACKAGE / name).read_bytes() for name in _CONSTANTS]
    compiler = f"{numba.__version__} {sys.version}".encode()
    return hashlib.sha256(b"".join([compiler, *kernels, *constants])).digest()


def _texts_of(source: Path) -> list[bytes]:
    """A package within it that has its own `jit.py` is compiled apart, and is left out."""
    if source.is_file():
        return [source.read_bytes()]
    apart = {path.parent for path in source.glob("*/jit.py")}
    texts = (path.read_bytes() for path in sorted(source.rglob("*.py")) if path.parent not in apart)
    return [text for text in texts if b"jit import" in text or b"numba" in text]


class _Cache(FunctionCache):
    """Keeps one file for each signature and processor, which starts with a hash of the sources and itself."""

    def __init__(self, function: Callable[..., object], fingerprint: bytes) -> None:
        super().__init__(function)
        self._fingerprint = fingerprint + Path(function.__code__.co_filename).read_bytes()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError):
            content = self._path(signature, context.codegen()).read_bytes()
            if content[:32] == self._seal(content[32:]):
                return self._impl.rebuild(context, pickle.loads(content[32:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            code = numba.core.serialize.dumps(self._impl.reduce(compiled))
            with suppress(InputError):
                write_atomically(self._path(signature, compiled.codegen), self._seal(code) + code)

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(self._fingerprint + code).digest()

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(f"{signature} {codegen.magic_tuple()}".encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.nbc")
