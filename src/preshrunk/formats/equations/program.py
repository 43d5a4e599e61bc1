"""Parsed equations as a list of operations, and the two things made of it: a network, and numbers."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx import values
from preshrunk.formats.onnx.affine import Source, layers_of
from preshrunk.formats.onnx.operators import curves
from preshrunk.formats.onnx.operators.activations import leaky, maximum, minimum
from preshrunk.formats.onnx.values import Real, Variable
from preshrunk.model.activations import Sigmoid, Tanh
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Tensor

MAX_OPERATIONS = 20_000

_CLIP_ORDER = "the lower limit is above the upper one. The order is clip(value, lower, upper)."
_OF_UNROLLED_LOOPS = ("+", "-", "*", "/", "pi", "sin", "cos", "tanh", "abs", "min", "max", "clip")


class Operation(NamedTuple):
    operands: int
    on_floats: Callable[..., Floats | float]
    on_reals: Callable[..., Real] | None = None
    """As part of a network, if it can be one."""


def _clip(value: Real, lower: Real, upper: Real) -> Real:
    if isinstance(lower, Ball) and isinstance(upper, Ball) and lower.mid > upper.mid:
        raise InputError(_CLIP_ORDER)
    return minimum(maximum(value, lower), upper)


def _divide(dividend: Real, divisor: Real) -> Real:
    if isinstance(divisor, Variable):
        raise InputError("the divisor must be a constant, but it depends on the state or the control.")
    return values.divide(dividend, divisor)


OPERATIONS = {
    "+": Operation(2, np.add, values.add),
    "-": Operation(2, np.subtract, values.subtract),
    "*": Operation(2, np.multiply, curves.product),
    "/": Operation(2, np.divide, _divide),
    "pi": Operation(0, lambda: np.pi, lambda: curves.PI),
    "sin": Operation(1, np.sin, curves.sine),
    "cos": Operation(1, np.cos, curves.cosine),
    "tanh": Operation(1, np.tanh, lambda value: values.activate(value, Tanh())),
    "abs": Operation(1, np.abs, lambda value: leaky(value, -1)),
    "min": Operation(2, np.minimum, minimum),
    "max": Operation(2, np.maximum, maximum),
    "clip": Operation(3, np.clip, _clip),
    "tan": Operation(1, np.tan),
    "atan": Operation(1, np.arctan),
    "exp": Operation(1, np.exp),
    "log": Operation(1, np.log),
    "sqrt": Operation(1, np.sqrt),
    "erf": Operation(1, np.vectorize(math.erf, otypes=[float])),
    "sigmoid": Operation(1, Sigmoid().apply),
    "softplus": Operation(1, lambda value: np.logaddexp(value, 0)),
    "floor": Operation(1, np.floor),
    "round": Operation(1, np.rint),
}

COMPARISONS: dict[str, Callable[..., Any]] = {
    "<=": np.less_equal,
    "<": np.less,
    ">=": np.greater_equal,
    ">": np.greater,
    "==": np.equal,
    "!=": np.not_equal,
}
LOGIC: dict[str, Callable[..., Any]] = COMPARISONS | {
    "true": lambda: True,
    "false": lambda: False,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "implies": lambda premise, conclusion: np.logical_or(np.logical_not(premise), conclusion),
    "if": np.where,
}
"""What gives or takes a condition, on floats. `if` gives whatever its branches are."""

ON_FLOATS = LOGIC | {name: operation.on_floats for name, operation in OPERATIONS.items()}

_EXACT: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "abs": abs,
    "min": min,
    "max": max,
}
_MOST_BITS = 4096  # of a constant that is worked out exactly


@dataclass(frozen=True)
class Call:
    """An operation on earlier entries of a program. `place` is where the file asks for it."""

    name: str
    operands: tuple[int, ...]
    place: str = field(compare=False)


class Program:
    """Numbered entries: the inputs, then numbers and calls. What is asked for twice is entered once.

    So a sine or a clip that several equations or substeps share is one neuron, which is relaxed once.
    """

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self._entries: dict[Fraction | Call, int] = {}
        self._conditions: set[int] = set()

    def enter(self, entry: Fraction | Call) -> int:
        if len(self._entries) >= MAX_OPERATIONS:
            raise InputError(f"one step takes more than the limit of {MAX_OPERATIONS:,} operations.")
        return self._entries.setdefault(entry, self.inputs + len(self._entries))

    def call(self, name: str, *operands: int, place: str, condition: bool = False) -> int:
        """`condition` marks a call that the language does not know as one that is true or false."""
        entry = self.enter(Call(name, operands, place))
        if condition or (self.is_condition(operands[1]) if name == "if" else name in LOGIC):
            self._conditions.add(entry)
        return entry

    def is_condition(self, entry: int) -> bool:
        return entry in self._conditions

    def function(self, results: Sequence[int]) -> "Function":
        return Function(self.inputs, tuple(self._entries), tuple(results))


@dataclass(frozen=True, eq=False)
class Function:
    """A part of a program: the function from its inputs to some of its entries."""

    inputs: int
    entries: tuple[Fraction | Call, ...]
    results: tuple[int, ...]

    def run(self, inputs: Floats) -> Floats:
        """Evaluates the equations themselves in float64, as [batch, results]."""
        with np.errstate(all="ignore"):
            results = self.evaluate(list(inputs.T))
        return np.column_stack([np.broadcast_to(result, len(inputs)) for result in results])

    def evaluate(self, inputs: Sequence[Any], operations: Mapping[str, Callable] = ON_FLOATS) -> list[Any]:
        """The results, from an array for each input, with these operations on arrays."""
        known = [*inputs, *self._numbers]
        for index, call in self.calls:
            known[index] = operations[call.name](*[known[i] for i in call.operands])
        return [known[index] for index in self.results]

    @cached_property
    def exact(self) -> dict[int, Fraction]:
        """The entries that are rational constants."""
        known: dict[int, Fraction] = {}
        for index, entry in enumerate(self.entries, self.inputs):
            if not isinstance(entry, Call):
                known[index] = entry
                continue
            numbers: list[Any] = [known.get(operand) for operand in entry.operands]
            if entry.name == "/" and numbers[1] == 0:
                raise InputError(f"{entry.place}: it divides by zero.")
            if entry.name == "clip" and None not in numbers[1:] and operator.gt(*numbers[1:]):
                raise InputError(f"{entry.place}: {_CLIP_ORDER}")
            if entry.name in _EXACT and None not in numbers:
                value = _EXACT[entry.name](*numbers)
                if abs(value) > sys.float_info.max:
                    raise InputError(f"{entry.place}: the numbers here overflow float64.")
                if value.denominator.bit_length() <= _MOST_BITS:
                    known[index] = value
        return known

    @cached_property
    def calls(self) -> list[tuple[int, Call]]:
        """Those that the results need, apart from rational constants, each after its entry's number."""
        needed, found = set(self.results), []
        for index, entry in reversed(list(enumerate(self.entries, self.inputs))):
            if index in needed and index not in self.exact and isinstance(entry, Call):
                needed.update(entry.operands)
                found.append((index, entry))
        return found[::-1]

    def reading(self, inputs: Iterable[int]) -> set[int]:
        """These inputs, and the calls that depend on any of them."""
        found = set(inputs)
        for index, call in self.calls:
            if found.intersection(call.operands):
                found.add(index)
        return found

    @cached_property
    def _numbers(self) -> list[float]:
        return [float(self.exact.get(self.inputs + index, 0)) for index in range(len(self.entries))]

    @property
    def unrolls(self) -> bool:
        """Whether it keeps to the operations with which a loop is unrolled into one network."""
        varying = set(range(self.inputs))
        for index, entry in enumerate(self.entries, self.inputs):
            if isinstance(entry, Call):
                if entry.name not in _OF_UNROLLED_LOOPS or (
                    entry.name == "/" and entry.operands[1] in varying
                ):
                    return False
                varying.update([index] if varying.intersection(entry.operands) else [])
        return True

    def network(self, **inputs: int) -> Network:
        """The function as a network with these inputs. Its radii cover the rounding of every constant."""
        source = Source(self.inputs)
        known: list[Real] = [Variable(source.read(), np.array([index])) for index in range(self.inputs)]
        with np.errstate(all="ignore"):  # overflow is looked for in each result
            for entry in self.entries:
                known.append(_real(entry, known) if isinstance(entry, Call) else Ball.around(entry))
            parts = [values.reshaped(known[index], [1]) for index in self.results]
            layers = layers_of(values.as_variable(values.concatenate(parts, 0)).flat(), source)
        tensors = tuple(Tensor(name, ("batch", size), "float64") for name, size in inputs.items())
        return Network(layers, tensors, (Tensor("results", ("batch", len(self.results)), "float64"),))


def _real(call: Call, known: Sequence[Real]) -> Real:
    operands = [known[index] for index in call.operands]
    try:
        if call.name not in OPERATIONS or not (on_reals := OPERATIONS[call.name].on_reals):
            raise InputError(f"{call.name!r} cannot be part of a network.")
        result = on_reals(*operands)
        if not (result if isinstance(result, Ball) else result.affine).is_finite:
            raise InputError("the numbers here overflow float64.")
    except InputError as error:
        raise InputError(f"{call.place}: {error.cause}") from None
    return result
