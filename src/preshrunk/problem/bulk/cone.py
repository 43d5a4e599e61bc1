"""The part of a network that one case's constraints read, with those as its last layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from preshrunk.model.activations import Activation, Clip, Identity
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.bulk import BulkLayer, Joint
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Term
from preshrunk.model.query import And, Constraint
from preshrunk.problem.lowering import Reading, add_conditions


@dataclass(frozen=True, eq=False)
class Link:
    """A dense or sparse matrix on the channels at each position of an earlier value."""

    source: int
    weight: Any
    radius: Any
    positions: int = 1

    @staticmethod
    def of(source: int, linear: LinearMap) -> "Link":
        positions = 1
        if isinstance(linear, Convolution) and linear.groups == 1:  # a kernel of one position stays a matrix
            count = linear.window.input_positions
            if np.array_equal(linear.window.taps, np.arange(count)[:, None]):
                positions = count
        if isinstance(linear, Dense) or positions > 1:
            weight = linear.weight.reshape(len(linear.weight), -1)
            radius = 0 * weight if linear.radius is None else linear.radius.reshape(weight.shape)
            return Link(source, weight, radius, positions)
        rows = linear.to_sparse()
        parts = rows.weight, 0 * rows.weight if rows.radius is None else rows.radius
        shape = rows.outputs, rows.inputs
        return Link(source, *(csr_array((p, rows.columns, rows.row_starts), shape, copy=True) for p in parts))

    @cached_property
    def magnitude(self) -> Any:
        """No true weight is larger, but for the rounding of this sum."""
        return abs(self.weight) + self.radius

    def times(self, matrix: Any, values: Floats) -> Floats:
        """With one of its matrices, or the transpose of one. The first axis of `values` is the entries."""
        rest = values.shape[1:]
        channels = values.reshape(matrix.shape[1], self.positions * int(np.prod(rest)))
        return (matrix @ channels).reshape(matrix.shape[0] * self.positions, *rest)

    def as_term(self) -> Term:
        link = self.unrolled()
        if isinstance(link.weight, np.ndarray):
            weight, radius = np.ascontiguousarray(link.weight), np.ascontiguousarray(link.radius)
            return Term(self.source, Dense(weight, radius if radius.any() else None))
        read = csr_array(link.magnitude > 0)
        read.sort_indices()
        columns, starts = read.indices.astype(np.int64), read.indptr.astype(np.int64)
        rows = np.repeat(np.arange(read.shape[0]), np.diff(starts))
        weight, radius = link.weight[rows, columns], link.radius[rows, columns]
        return Term(
            self.source, Sparse(weight, columns, starts, read.shape[1], radius if radius.any() else None)
        )

    def unrolled(self) -> "Link":
        if self.positions == 1:
            return self
        each = eye_array(self.positions)
        return Link(self.source, *(csr_array(kron(csr_array(m), each)) for m in (self.weight, self.radius)))


class ConeLayer(NamedTuple):
    """activation(the sum of the links + bias ± error). Values are numbered as in a `Network`."""

    links: tuple[Link, ...]
    bias: Floats
    error: Floats
    activation: Activation | Joint = Identity()

    @property
    def size(self) -> int:
        return self.activation.outputs if isinstance(self.activation, Joint) else len(self.bias)


class Cone(NamedTuple):
    inputs: Indices
    """Those of the network that it reads."""
    layers: tuple[ConeLayer, ...]
    """The last has a row for each constraint, which is at most 0 where that holds."""

    @property
    def sizes(self) -> list[int]:
        """Of each value."""
        return [len(self.inputs), *(layer.size for layer in self.layers)]

    @property
    def has_attention(self) -> bool:
        return any(isinstance(layer.activation, Joint) for layer in self.layers)

    @property
    def neurons(self) -> int:
        return sum(layer.size for layer in self.layers if layer.activation != Identity())

    def as_layers(self) -> list[Layer]:
        """Those of an ordinary network, given that it has no attention."""
        layers = []
        for links, bias, error, activation in self.layers:
            assert not isinstance(activation, Joint)
            terms = tuple(link.as_term() for link in links)
            layers.append(Layer(terms, bias, activation, error if error.any() else None))
        return layers


def cone_of(network: Sequence[BulkLayer], sizes: tuple[int, int], constraints: Sequence[Constraint]) -> Cone:
    """`sizes` are the network's numbers of inputs and of outputs."""
    last = _Conditions(len(network), sizes)
    add_conditions(last, [And(tuple(constraints))], sizes[0] + np.arange(sizes[1]))
    layers = [*map(_linked, network), last.layer]
    needed = [np.zeros(size, bool) for size in (sizes[0], *(layer.size for layer in layers))]
    needed[-1][:] = True
    for number in reversed(range(len(layers))):
        if needed[number + 1].any():
            layers[number] = _on_rows(layers[number], needed[number + 1])
            for link in layers[number].links:
                is_read = link.times(link.magnitude.T, np.ones(len(layers[number].bias))) > 0
                needed[link.source] |= is_read | (link.positions > 1)
    numbers = np.cumsum([True, *(each.any() for each in needed[1:])]) - 1

    def narrowed(link: Link) -> Link:
        if not (kept := needed[link.source]).all():
            columns = np.flatnonzero(kept)
            link = replace(link, weight=link.weight[:, columns], radius=link.radius[:, columns])
        return replace(link, source=int(numbers[link.source]))

    kept_layers = (
        layer._replace(links=tuple(narrowed(link) for link in layer.links if link.magnitude.sum()))
        for layer, rows in zip(layers, needed[1:], strict=True)
        if rows.any()
    )
    return Cone(np.flatnonzero(needed[0]), tuple(kept_layers))


def _linked(layer: BulkLayer) -> ConeLayer:
    links = tuple(Link.of(term.source, term.map) for term in layer.terms)
    error = np.zeros(len(layer.bias)) if layer.bias_radius is None else layer.bias_radius
    return ConeLayer(links, layer.bias, error, layer.activation)


class _Conditions:
    """Takes the rows that lowering makes of constraints. Their variables are the inputs, then the outputs."""

    def __init__(self, outputs: int, sizes: tuple[int, int]) -> None:
        self._sources = (0, slice(sizes[0])), (outputs, slice(sizes[0], None))
        self._variables = eye_array(sum(sizes), format="csr")

    def add(
        self, kind: int, readings: Sequence[Reading], bias: Floats | float = 0.0, error: Floats | None = None
    ) -> Indices:
        ((linear, variables),) = readings
        whole = Link.of(0, linear.to_sparse())
        weight, radius = (matrix @ self._variables[variables] for matrix in (whole.weight, whole.radius))
        links = tuple(Link(source, weight[:, span], radius[:, span]) for source, span in self._sources)
        self.layer = ConeLayer(links, np.asarray(bias), np.asarray(error))
        return np.arange(linear.outputs)


def _on_rows(layer: ConeLayer, wanted: np.ndarray) -> ConeLayer:
    """The layer without the other rows. One that is better left whole marks them all as wanted."""
    has_positions = any(link.positions > 1 for link in layer.links)
    if isinstance(layer.activation, Joint) or (has_positions and 2 * wanted.sum() > len(wanted)):
        wanted[:] = True
    if wanted.all():
        return layer
    rows, links = np.flatnonzero(wanted), (link.unrolled() for link in layer.links)
    return ConeLayer(
        tuple(Link(link.source, link.weight[rows], link.radius[rows]) for link in links),
        layer.bias[rows],
        layer.error[rows],
        on_rows(layer.activation, rows),
    )


def on_rows(activation: Any, rows: Indices) -> Activation:
    """An activation of single values, for these of them."""
    return (
        Clip(activation.lower[rows], activation.upper[rows]) if isinstance(activation, Clip) else activation
    )
