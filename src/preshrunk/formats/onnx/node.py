"""A node as an operator sees it: checked access to its inputs and attributes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.schema import proto
from preshrunk.formats.onnx.softmaxes import Softmaxes
from preshrunk.formats.onnx.tensors import decode_tensor
from preshrunk.formats.onnx.values import Real, Value
from preshrunk.model.errors import InputError

Default = TypeVar("Default")
_Attribute = proto.AttributeProto


@dataclass
class Node:
    """Reading an attribute removes it, so whatever an operator does not understand is left to be reported.

    `dtypes` are the inputs' element types. `dtype` is the outputs', which an operator may change.
    `softmaxes` is shared by the whole graph.
    """

    inputs: list[Value | None]
    dtypes: list[str]
    dtype: str
    attributes: dict[str, proto.AttributeProto]
    output_count: int
    opset: int
    softmaxes: Softmaxes

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def value(self, position: int) -> Value:
        value = self.inputs[position] if position < len(self.inputs) else None
        if value is None:
            raise InputError(f"input {position} is missing.")
        return value

    def real(self, position: int) -> Real:
        value = self.value(position)
        if isinstance(value, np.ndarray):
            raise InputError(f"input {position} must be a floating-point tensor.")
        return value

    def reals(self) -> list[Real]:
        return [self.real(position) for position in range(max(len(self.inputs), 1))]

    def constant(self, position: int) -> Ball:
        value = self.real(position)
        if not isinstance(value, Ball):
            raise InputError(
                f"input {position} depends on the network's input. Only a constant is supported."
            )
        return value

    def indices(self, position: int) -> NDArray[Any]:
        value = self.value(position)
        if not isinstance(value, np.ndarray):
            raise InputError(f"input {position} must be constant integers or booleans.")
        return value

    def integers(self, name: str, default: Default, position: int | None = None) -> list[int] | Default:
        """A list that is an attribute or, in later opsets, the input at `position`."""
        if position is not None and self.has(position):
            return self.indices(position).ravel().tolist()
        return self._take(name, _Attribute.INTS, lambda found: list(found.ints), default)

    def integer(self, name: str, default: Default) -> int | Default:
        return self._take(name, _Attribute.INT, lambda found: found.i, default)

    def numbers(self, name: str, default: Default) -> list[float] | Default:
        return self._take(name, _Attribute.FLOATS, _finite_numbers, default)

    def number(self, name: str, default: float) -> float:
        """Float attributes are float32, and so are their defaults."""
        number = self._take(name, _Attribute.FLOAT, lambda found: found.f, float(np.float32(default)))
        if np.isnan(number):
            raise InputError(f"attribute {name} is NaN.")
        return number

    def text(self, name: str, default: str) -> str:
        return self._take(name, _Attribute.STRING, lambda found: found.s.decode(errors="replace"), default)

    def texts(self, name: str, default: list[str]) -> list[str]:
        return self._take(
            name,
            _Attribute.STRINGS,
            lambda found: [s.decode(errors="replace") for s in found.strings],
            default,
        )

    def choice(self, name: str, default: str, *others: str) -> str:
        """A text that is one of these."""
        if (found := self.text(name, default)) not in (default, *others):
            raise InputError(f"{name} {found!r} is not supported, only {', '.join((default, *others))}.")
        return found

    def tensor(self, name: str) -> NDArray[Any] | None:
        return self._take(name, _Attribute.TENSOR, lambda found: decode_tensor(found.t), None)

    def ignore(self, *names: str) -> None:
        """Accept attributes that do not change what inference computes."""
        for name in names:
            self.attributes.pop(name, None)

    def _take(self, name: str, kind: int, read: Callable[[proto.AttributeProto], Any], default: Any) -> Any:
        found = self.attributes.pop(name, None)
        if found is not None and found.type != kind:
            raise InputError(f"attribute {name} has the wrong type.")
        return default if found is None else read(found)


Operator = Callable[[Node], Value | list[Value | None]]
"""One with several outputs gives a list, with None for any that cannot be used."""


def _finite_numbers(attribute: proto.AttributeProto) -> list[float]:
    if not np.isfinite(numbers := list(attribute.floats)).all():
        raise InputError(f"attribute {attribute.name} holds NaN or an infinite value.")
    return numbers


def required(value: Default | None, name: str) -> Default:
    if value is None:
        raise InputError(f"{name} is missing.")
    return value


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"axis {axis} is out of range for a tensor of rank {rank}.")
    return axis % rank


def constant_value(array: NDArray[Any]) -> Value:
    if array.dtype.kind == "f":
        return Ball.exact(array)
    return np.asarray(array, bool if array.dtype.kind == "b" else np.int64)
