"""Vectors that are affine in earlier layers' outputs. All folding goes through `Affine`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.maps import Kernel, Map, Matrix, Pick, Scaling, counts_up, exact_sum, take_rows
from preshrunk.formats.onnx.rounding import Rounding
from preshrunk.model.activations import Activation, Clip, Curve, Identity, MaxPool, Relu, Square
from preshrunk.model.arithmetic import LIBRARY_ERROR, NEAREST_TO_A_POLE, SMALLEST_NORMAL, relative_error
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.bulk import BulkLayer, Joint, MatrixProducts
from preshrunk.model.errors import InputError
from preshrunk.model.linear import LinearMap
from preshrunk.model.network import Layer, Term

_MOST_REPEATS, _MOST_REPEATED_WEIGHTS = 4, 2**18


@dataclass(frozen=True, eq=False)
class Source:
    """The output of a layer or, with no argument, the network's input. It is deeper than what it reads.

    Whatever is computed from an input that is `in_float32` keeps count of a runtime's roundings. Where the
    region is known, `probes` has the value at some of its points, as [point, size].
    """

    size: int
    depth: int = 0
    argument: "Affine | None" = None
    activation: Activation | Joint = Identity()  # noqa: RUF009
    in_float32: bool = False
    probes: Floats | None = None
    repeats_rows: bool = False
    """Whether a broadcast copies the rows of a large matrix, as the certificates of 0.1.0 expect."""
    in_bulk: bool = False
    """Whether a product of matrices is one layer, and a Softmax. Over the reals, every sum is one too."""

    @property
    def is_nonnegative(self) -> bool:
        """Whether it is so for every input, also as a runtime computes it."""
        match self.activation:
            case Identity():
                return bool(self.argument and self.argument.is_nonnegative)
            case Relu(leak):
                return leak <= 0
            case Clip(lower):
                return bool((lower >= 0).all())
            case Curve(name):
                return name in ("exp", "sqrt", "root", "inverse_sqrt", "probability", "step")
        return self.activation == Square()

    @property
    def is_whole(self) -> bool:
        if isinstance(self.activation, Curve):
            return self.activation.facts.to_jump is not None
        keeps_wholes = isinstance(self.activation, MaxPool) or self.activation in (
            Identity(),
            Relu(),
            Relu(-1),
        )
        return keeps_wholes and bool(self.argument and self.argument.is_whole)

    def read(self) -> "Affine":
        terms, zero = ((self, Pick.identity(self.size)),), Ball(np.zeros(self.size))
        if not self.in_float32:
            return Affine(terms, zero, None, self.is_whole)
        if self.activation.is_approximated:
            zero = zero.widened(np.full(self.size, LIBRARY_ERROR))
        rounding = Rounding.of_copies(self.size)
        if (
            self.activation == Square()
        ):  # Pow may be two units in the last place off, where Mul is half of one
            rounding = rounding.rounded(4)
        if isinstance(self.activation, Curve) and self.activation.facts.roundings:
            rounding = rounding.rounded(self.activation.facts.roundings)
        if isinstance(self.activation, MatrixProducts):
            rounding = rounding.rounded(self.activation.inner)
        return Affine(terms, zero, rounding, self.is_whole)


@dataclass(frozen=True, eq=False)
class Affine:
    """The sum of linear maps of sources, and a bias."""

    terms: tuple[tuple[Source, Map], ...]
    bias: Ball
    rounding: Rounding | None
    is_whole: bool = False
    """Whether it is made of steps and whole numbers alone, so that it is whole in any arithmetic."""

    @staticmethod
    def constant(values: Ball, counts_roundings: bool = True) -> "Affine":
        return Affine(
            (), values, Rounding.of_constants(values) if counts_roundings else None, _are_whole(values)
        )

    @property
    def size(self) -> int:
        return len(self.bias.mid)

    @property
    def in_bulk(self) -> bool:
        return any(source.in_bulk for source, _ in self.terms)

    @property
    def is_sum(self) -> bool:
        """Whether a row may read more than one value."""
        return len(self.terms) > 1 or not all(isinstance(linear, Pick) for _, linear in self.terms)

    @property
    def is_finite(self) -> bool:
        return self.bias.is_finite and all(linear.weight.is_finite for _, linear in self.terms)

    @cached_property
    def is_nonnegative(self) -> bool:
        """Whether it is a sum of products of what cannot be negative."""
        return bool((self.bias.mid >= self.bias.error).all()) and all(
            (linear.weight.mid >= linear.weight.error).all() and source.is_nonnegative
            for source, linear in self.terms
        )

    def probed(self) -> Floats | None:
        """Its values at the probes, if there are any."""
        parts = [linear.finished().apply(s.probes) for s, linear in self.terms if s.probes is not None]
        return sum(parts, self.bias.mid) if parts and len(parts) == len(self.terms) else None

    @property
    def plain_source(self) -> Source | None:
        """The source that this vector simply is, if any."""
        if len(self.terms) != 1 or (self.rounding and self.rounding.steps.any()):
            return None
        source, linear = self.terms[0]
        return source if isinstance(linear, Pick) and linear.is_identity and self.bias.is_zero else None

    @property
    def settled(self) -> "Affine":
        """The same vector as the output of a layer, on which every fold succeeds."""
        return self if self.plain_source else self._as_layer

    @cached_property
    def _as_layer(self) -> "Affine":
        """It holds a copy, and not `self`: that cycle would keep all the weights until the collector runs."""
        return replace(self).activated(Identity())

    def take(self, rows: Indices) -> "Affine":
        """These rows, where -1 stands for zero."""
        if counts_up(rows, self.size):
            return self
        if len(rows) > _MOST_REPEATS * self.size and any(
            isinstance(linear, Matrix)
            and len(rows) * linear.inputs > _MOST_REPEATED_WEIGHTS
            and not source.repeats_rows
            for source, linear in self.terms
        ):
            return self.settled.take(rows)
        return self._folded(
            lambda linear: linear.take(rows),
            lambda bias: take_rows(bias, rows),
            lambda rounding: rounding.take(rows),
            self.is_whole,
        )

    def scaled(self, scaling: Scaling, factors: Ball) -> "Affine":
        count = Rounding.over if scaling is Ball.__truediv__ else Rounding.times
        return self._folded(
            lambda linear: linear.scaled(scaling, factors),
            lambda bias: scaling(bias, factors),
            lambda rounding: count(rounding, factors),
            self.is_whole and scaling is Ball.__mul__ and _are_whole(factors),
        )

    def mapped(self, outer: Matrix | Kernel) -> "Affine":
        zero = Ball(np.zeros(outer.outputs))
        return self._folded(
            outer.after,
            lambda bias: zero if bias.is_zero else outer.apply(bias),
            lambda rounding: rounding.mapped(outer.weight, outer.outputs),
            self.is_whole and _are_whole(outer.weight),
        )

    def plus(self, other: "Affine", rounds: bool = True) -> "Affine":
        """The sum of two vectors. Without `rounds`, it spells out something that a runtime gets exactly."""
        bias = other.bias if self.bias.is_zero else self.bias + other.bias
        rounding = self.rounding and other.rounding and self.rounding.plus(other.rounding, rounds)
        return Affine(_merged(self.terms + other.terms), bias, rounding, self.is_whole and other.is_whole)

    def as_run(self) -> "Affine":
        """This vector with radii that cover what a float32 runtime computes in its place."""
        assert self.rounding
        widen = self.rounding.widen
        terms = tuple((source, replace(linear, weight=widen(linear.weight))) for source, linear in self.terms)
        return Affine(terms, widen(self.bias, is_bias=True), None)

    def activated(self, activation: Activation | Joint) -> "Affine":
        """End a layer here."""
        inner = self.plain_source if isinstance(activation, Clip) else None
        if inner and inner.argument and (limits := _limits(inner.activation)):
            lower, upper = (activation.apply(np.full(self.size, limit)) for limit in limits)
            return inner.argument.activated(Clip(lower, upper))
        if not self.is_finite:
            raise InputError("the weights overflow when they are multiplied out.")
        size = activation.outputs if isinstance(activation, Joint) else self.size
        if isinstance(activation, MaxPool):
            size = size // activation.window.input_positions * activation.window.output_positions
        depth = 1 + max((source.depth for source, _ in self.terms), default=0)
        argument = self
        if self.rounding and isinstance(activation, Relu):
            argument = replace(self, rounding=self.rounding.leaked(activation.leak))
        if self.rounding and isinstance(activation, Curve):
            # A runtime may take a subnormal for 0. And a proof must keep clear of a pole, or it may overflow.
            room = NEAREST_TO_A_POLE if activation.facts.has_pole else SMALLEST_NORMAL
            argument = replace(self, bias=self.bias.widened(np.full(size, room)))
        probes = None if (probed := self.probed()) is None else activation.apply(probed)
        repeats = any(source.repeats_rows for source, _ in self.terms)
        in_float32 = self.rounding is not None
        return Source(size, depth, argument, activation, in_float32, probes, repeats, self.in_bulk).read()

    def _folded(
        self,
        fold: Callable[[Map], Map | None],
        fold_bias: Callable[[Ball], Ball],
        count: Callable[[Rounding], Rounding],
        is_whole: bool,
    ) -> "Affine":
        terms = []
        for source, linear in self.terms:
            folded = fold(linear)
            if folded is None:
                return self.settled._folded(fold, fold_bias, count, is_whole)
            terms.append((source, folded))
        return Affine(_merged(terms), fold_bias(self.bias), self.rounding and count(self.rounding), is_whole)


def arguments_of(output: Affine, network_input: Source) -> dict[Source, Affine]:
    """The layers that `output` depends on, in order, with their arguments. The last one gives `output`."""
    last = output.settled.plain_source
    if last is network_input:
        last = output.activated(Identity()).plain_source
    arguments: dict[Source, Affine] = {}
    pending = [last]
    while pending:
        source = pending.pop()
        if source and source.argument and source not in arguments:
            arguments[source] = source.argument
            pending += [read for read, _ in source.argument.terms]
    return dict(sorted(arguments.items(), key=lambda item: item[0].depth))


def layers_of(output: Affine, network_input: Source) -> tuple[Layer, ...]:
    """The layers of `arguments_of`, as a Network holds them."""
    layers = []
    for terms, bias, activation, radius in bulk_layers_of(output, network_input):
        assert not isinstance(activation, Joint)
        layers.append(Layer(terms, bias, activation, radius))
    return tuple(layers)


def bulk_layers_of(output: Affine, network_input: Source) -> tuple[BulkLayer, ...]:
    arguments = arguments_of(output, network_input)
    activations = {source: source.activation for source in arguments}
    if network_input.in_float32:
        for source, products in activations.items():
            if isinstance(products, MatrixProducts):
                # A runtime may fold what follows into the sum, so each product meets those roundings too.
                readers = [a.rounding for a in arguments.values() if any(s is source for s, _ in a.terms)]
                most = max((each.roundings.max() for each in readers if each), default=0)
                activations[source] = replace(
                    products, error=float(relative_error(max(most, products.inner)))
                )
        arguments = {source: argument.as_run() for source, argument in arguments.items()}
    numbers = {source: number for number, source in enumerate([network_input, *arguments])}

    maps = [linear for argument in arguments.values() for _, linear in argument.terms]
    has_wiring = any(isinstance(linear, Kernel) for linear in maps) or any(
        isinstance(source.activation, MaxPool | Square) for source in arguments
    )

    def finished(linear: Map) -> LinearMap:
        # A dense network stays all dense, the form that every engine is fastest on.
        return (linear if has_wiring else linear.as_matrix() or linear).finished()

    def layer(argument: Affine, activation: Activation | Joint) -> BulkLayer:
        nothing = Pick(Ball(np.zeros(argument.size)), np.zeros(argument.size, np.int64), network_input.size)
        reads = argument.terms or [(network_input, nothing)]
        terms = tuple(Term(numbers[source], finished(linear)) for source, linear in reads)
        return BulkLayer(terms, argument.bias.mid, activation, argument.bias.radius)

    return tuple(layer(argument, activations[source]) for source, argument in arguments.items())


def _are_whole(numbers: Ball) -> bool:
    return numbers.radius is None and not numbers.steps and not np.count_nonzero(np.modf(numbers.mid)[0])


def _merged(terms: Iterable[tuple[Source, Map]]) -> tuple[tuple[Source, Map], ...]:
    by_source: dict[Source, list[Map]] = {}
    for source, linear in terms:
        maps = by_source.setdefault(source, [])
        if maps and (total := exact_sum(maps[-1], linear)):
            maps[-1] = total
        else:
            maps.append(linear)
    return tuple((source, linear) for source, maps in by_source.items() for linear in maps)


def _limits(activation: Activation | Joint) -> tuple[Floats | float, Floats | float] | None:
    """The limits of an activation that only clips."""
    if isinstance(activation, Clip):
        return activation.lower, activation.upper
    return (0.0, np.inf) if activation == Relu() else None
