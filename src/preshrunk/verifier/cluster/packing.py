"""Pickles that name the large objects which both sides have, in place of holding them."""

import io
import pickle
from collections.abc import Callable, Hashable
from typing import Any

from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.simd import aligned_empty


def pack(value: object, name_of: Callable[[Any], Hashable | None]) -> bytes:
    class Packer(pickle.Pickler):
        def persistent_id(self, each: Any) -> Any:
            return None if each is value else name_of(each)

        def reducer_override(self, each: Any) -> Any:
            return (_circuit, tuple(each)) if isinstance(each, Circuit) else NotImplemented

    Packer(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def unpack(content: bytes, named: Callable[[Any], object]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            return named(name)

    return Unpacker(io.BytesIO(content)).load()


def _circuit(*fields: Any) -> Circuit:
    """With its weights on cache lines again."""
    weights = aligned_empty(*fields[-1].shape)
    weights[:] = fields[-1]
    return Circuit(*fields)._replace(weights=weights)
