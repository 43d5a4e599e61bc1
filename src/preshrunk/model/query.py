"""A safety property, stated as its unsafe case. Every number is exact."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from preshrunk.model.arrays import Floats, round_down, round_up
from preshrunk.model.errors import InputError
from preshrunk.model.grid import Grid
from preshrunk.model.network import Tensor
from preshrunk.model.nonlinear import NonlinearTerm
from preshrunk.model.readable import Readable
from preshrunk.model.signals import Signals

Coefficients = tuple[tuple[int, Fraction], ...]
"""(flat index, coefficient) pairs in the order of the indices, with no zero and no index twice."""

_SIGNS = {True: Fraction(1), False: Fraction(-1)}  # making a Fraction is slow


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

    def negated(self) -> "Constraint":
        """The constraint that holds exactly where this one does not."""
        inputs, outputs = (tuple((i, -c) for i, c in terms) for terms in (self.inputs, self.outputs))
        return Constraint(inputs, outputs, -self.bound, not self.strict)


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


def rewritten(formula: Formula, rewrite: Callable[[Constraint], Formula]) -> Formula:
    """The same `and`s and `or`s, over the rewritten constraints."""
    if isinstance(formula, Constraint):
        return rewrite(formula)
    return type(formula)(tuple(rewritten(part, rewrite) for part in formula.parts))


def at_inputs(formula: Formula, inputs: Sequence[Fraction]) -> Formula:
    """With the conditions on inputs alone settled. An equality among them is beyond any rounded bound."""
    return rewritten(
        formula, lambda each: each if each.outputs else And(()) if each.holds(inputs, ()) else Or(())
    )


def negation(formula: Formula) -> Formula:
    """The formula that holds exactly where this one does not."""
    if isinstance(formula, Constraint):
        return formula.negated()
    parts = tuple(map(negation, formula.parts))
    return Or(parts) if isinstance(formula, And) else And(parts)


def conjuncts(formula: Formula) -> list[Constraint | Or]:
    """The conditions that must all hold for the formula to hold."""
    if isinstance(formula, And):
        return [conjunct for part in formula.parts for conjunct in conjuncts(part)]
    return [formula]


def disjuncts(formula: Formula) -> list[Constraint | And]:
    """The conditions of which one must hold for the formula to hold."""
    if isinstance(formula, Or):
        return [disjunct for part in formula.parts for disjunct in disjuncts(part)]
    return [formula]


def all_of(parts: Sequence[Formula]) -> Formula:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


def any_of(parts: Sequence[Formula]) -> Formula:
    return parts[0] if len(parts) == 1 else Or(tuple(parts))


def input_bound(index: int, value: Fraction, *, upper: bool, strict: bool = False) -> Constraint:
    """X_index <= value where `upper`, else X_index >= value."""
    return Constraint(((index, _SIGNS[upper]),), (), value if upper else -value, strict)


def output_bound(index: int, value: Fraction, *, upper: bool, strict: bool = False) -> Constraint:
    """Y_index <= value where `upper`, else Y_index >= value."""
    return Constraint((), ((index, _SIGNS[upper]),), value if upper else -value, strict)


@dataclass(frozen=True)
class Box(Readable):
    """Finite bounds on every input, and not empty. `open_lower` and `open_upper` list the strict ones."""

    lower: tuple[Fraction, ...]
    upper: tuple[Fraction, ...]
    open_lower: frozenset[int] = frozenset()
    open_upper: frozenset[int] = frozenset()
    discrete: tuple[Grid, ...] = field(default=(), kw_only=True)
    """The inputs that take only some values. Their bounds are among those. Ignoring this only adds points."""

    @cached_property
    def outer(self) -> tuple[Floats, Floats]:
        """The smallest float64 box that contains this one."""
        return np.array([round_down(v) for v in self.lower]), np.array([round_up(v) for v in self.upper])

    def closed(self) -> tuple[Floats, Floats]:
        """The corners of `outer`, less the faces that strict bounds leave out."""
        lower, upper = (end.copy() for end in self.outer)
        for end, strict, inward in ((lower, self.open_lower, np.inf), (upper, self.open_upper, -np.inf)):
            for index in strict:
                end[index] = math.nextafter(end[index], inward)
        return lower, upper

    def contains(self, inputs: Sequence[Fraction]) -> bool:
        return (
            all(low <= x <= high for low, x, high in zip(self.lower, inputs, self.upper, strict=True))
            and all(inputs[i] != self.lower[i] for i in self.open_lower)
            and all(inputs[i] != self.upper[i] for i in self.open_upper)
            and all(grid.meant_by(inputs[grid.index]) is not None for grid in self.discrete)
        )

    def on(self, grids: Sequence[Grid]) -> "Box | None":
        """The part of this box in which these inputs keep to their values, or None if there is none."""
        lower, upper = list(self.lower), list(self.upper)
        for grid in grids:
            at, positions = grid.index, grid.positions(lower[grid.index], upper[grid.index])
            if positions and at in self.open_lower and grid.value(positions[0]) == lower[at]:
                positions = positions[1:]
            if positions and at in self.open_upper and grid.value(positions[-1]) == upper[at]:
                positions = positions[:-1]
            if not positions:
                return None
            lower[at], upper[at] = grid.value(positions[0]), grid.value(positions[-1])
        closed = {grid.index for grid in grids}
        return Box(
            tuple(lower), tuple(upper), self.open_lower - closed, self.open_upper - closed, discrete=(*grids,)
        )

    def snapped(self, points: Floats) -> Floats:
        """The points with each discrete input at its nearest value in this box."""
        if self.discrete:
            points, (lower, upper) = points.copy(), self.outer
        for grid in self.discrete:
            points[..., grid.index] = grid.nearest(
                points[..., grid.index].clip(lower[grid.index], upper[grid.index])
            )
        return points

    def within(self, least: Floats, most: Floats) -> "Box":
        """The part of this box between these bounds, which must meet it."""
        lower = tuple(map(max, self.lower, map(Fraction, least.tolist())))
        upper = tuple(map(min, self.upper, map(Fraction, most.tolist())))
        return Box(
            lower,
            upper,
            frozenset(index for index in self.open_lower if lower[index] == self.lower[index]),
            frozenset(index for index in self.open_upper if upper[index] == self.upper[index]),
        )

    def bounds_on(self, index: int) -> tuple[Constraint, Constraint]:
        """One input's lower and upper bound, as constraints."""
        return (
            input_bound(index, self.lower[index], upper=False, strict=index in self.open_lower),
            input_bound(index, self.upper[index], upper=True, strict=index in self.open_upper),
        )


@dataclass(frozen=True)
class Case:
    """Unsafe: an input in `box` at which `unsafe` holds. The formula may constrain inputs further."""

    box: Box
    unsafe: Formula


def on_grids(cases: Sequence[Case], grids: Sequence[Grid]) -> tuple[Case, ...]:
    """The cases with these inputs kept to their values, less those that are left no input."""
    if not grids:
        return tuple(cases)
    return tuple(Case(box, case.unsafe) for case in cases if (box := case.box.on(grids)))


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
    unmentioned: tuple[tuple[int, Tensor], ...] = ()
    """The inputs that no assertion mentions, each after its position. They keep their initializers."""


@dataclass(frozen=True)
class Query(Readable):
    """The property is violated if any case is met. With no cases it holds, vacuously.

    `networks` is empty for VNN-LIB 1.0. Otherwise X is every network's inputs, and Y is every network's
    hidden tensors and then its outputs, all flattened and joined in the order of declaration.
    """

    input_size: int
    output_size: int
    cases: tuple[Case, ...]
    networks: tuple[DeclaredNetwork, ...] = ()
    read_exactly: Callable[[], "Query"] | None = field(default=None, repr=False, compare=False)
    """Where declared types have rounded the file's numbers: gives the query with them as they are written."""
    signals: Signals | None = field(default=None, repr=False, compare=False)
    """The user's own names for X and Y."""
    statement: str | None = field(default=None, repr=False, compare=False)
    """The requirement that the query is the opposite of, as its author wrote it."""
    ranges: Box | None = field(default=None, repr=False, compare=False)
    """Those in which that requirement is to hold. The cases cover only the part where it could fail."""
    nonlinear: tuple[NonlinearTerm, ...] = ()
    """Products and absolute values. A constraint names term k as the output `output_size + k`."""

    def require_linear(self, purpose: str) -> None:
        if self.nonlinear:
            raise InputError(f"{purpose} needs a linear property, but this one has products, powers or abs.")

    @property
    def over_the_reals(self) -> "Query":
        return self.read_exactly() if self.read_exactly else self

    @property
    def is_domain(self) -> bool:
        """Whether the query is a union of boxes, with no other condition."""
        return bool(self.cases) and all(_always_holds(case.unsafe) for case in self.cases)

    @property
    def is_end_to_end(self) -> bool:
        """Whether it speaks of one network, and only of its inputs and outputs."""
        return len(self.networks) <= 1 and not any(declared.hidden for declared in self.networks)

    @property
    def is_of_two_runs(self) -> bool:
        """Whether it speaks of the inputs and outputs of two runs of one network."""
        is_pair = len(self.networks) == 2 and self.networks[1].equal_to is not None
        return is_pair and not any(declared.hidden for declared in self.networks)

    @property
    def distinct_networks(self) -> list[str]:
        """The names of the declared networks that need a file of their own."""
        return [declared.name for declared in self.networks if declared.equal_to is None]


def _always_holds(formula: Formula) -> bool:
    if isinstance(formula, Constraint):
        return False
    return (all if isinstance(formula, And) else any)(map(_always_holds, formula.parts))
