"""A safety property, stated as its unsafe case. Every number is exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from preshrunk.model.arrays import Floats, round_down, round_up
from preshrunk.model.network import Tensor

Coefficients = tuple[tuple[int, Fraction], ...]
"""(flat index, coefficient) pairs in the order of the indices, with no zero and no index twice."""


@dataclass(frozen=True)
class Constraint:
    """inputs · X + outputs · Y <= bound, or < bound where `strict`."""

    inputs: Coefficients
    outputs: Coefficients
    bound: Fraction
    strict: bool = False

    def holds(self, inputs: Sequence[Fraction], outputs: Sequence[Fraction]) -> bool:
        total = sum(c * inputs[i] for i, c in self.inputs) + sum(c * outputs[j] for j, c in self.outputs)
        return total < self.bound if self.strict else total <= self.bound


@dataclass(frozen=True)
class And:
    """True where all of its parts are. With no parts it is true everywhere."""

    parts: tuple["Formula", ...]

    def holds(self, inputs: Sequence[Fraction], outputs: Sequence[Fraction]) -> bool:
        return all(part.holds(inputs, outputs) for part in self.parts)


@dataclass(frozen=True)
class Or:
    """True where any of its parts is. With no parts it is true nowhere."""

    parts: tuple["Formula", ...]

    def holds(self, inputs: Sequence[Fraction], outputs: Sequence[Fraction]) -> bool:
        return any(part.holds(inputs, outputs) for part in self.parts)


Formula = Constraint | And | Or


def constraints_of(formula: Formula) -> Iterator[Constraint]:
    """Every constraint in the formula, from left to right."""
    if isinstance(formula, Constraint):
        yield formula
    else:
        for part in formula.parts:
            yield from constraints_of(part)


@dataclass(frozen=True)
class Box:
    """Finite bounds on every input, and not empty. `open_lower` and `open_upper` list the strict ones."""

    lower: tuple[Fraction, ...]
    upper: tuple[Fraction, ...]
    open_lower: frozenset[int] = frozenset()
    open_upper: frozenset[int] = frozenset()

    @cached_property
    def outer(self) -> tuple[Floats, Floats]:
        """The smallest float64 box that contains this one."""
        return np.array([round_down(v) for v in self.lower]), np.array([round_up(v) for v in self.upper])

    def contains(self, inputs: Sequence[Fraction]) -> bool:
        return (
            all(low <= x <= high for low, x, high in zip(self.lower, inputs, self.upper, strict=True))
            and all(inputs[i] != self.lower[i] for i in self.open_lower)
            and all(inputs[i] != self.upper[i] for i in self.open_upper)
        )


@dataclass(frozen=True)
class Case:
    """Unsafe: an input in `box` at which `unsafe` holds. The formula may constrain inputs further."""

    box: Box
    unsafe: Formula


@dataclass(frozen=True)
class DeclaredNetwork:
    """A network as VNN-LIB 2 declares it. `hidden_nodes` has the ONNX name of each of `hidden`."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    hidden: tuple[Tensor, ...] = ()
    hidden_nodes: tuple[str, ...] = ()
    equal_to: str | None = None
    isomorphic_to: str | None = None


@dataclass(frozen=True)
class Query:
    """The property is violated if any case is met. With no cases it holds, vacuously.

    `networks` is empty for VNN-LIB 1.0. Otherwise X is every network's inputs, and Y is every network's
    hidden tensors and then its outputs, all flattened and joined in the order of declaration.
    """

    input_size: int
    output_size: int
    cases: tuple[Case, ...]
    networks: tuple[DeclaredNetwork, ...] = ()
