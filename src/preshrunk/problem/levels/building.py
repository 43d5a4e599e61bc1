"""Store the rows that lowering gives, level by level, with each convolution as its kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats, Indices
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Network
from preshrunk.model.query import And
from preshrunk.problem.levels.graph import Level, LevelGraph, Terms
from preshrunk.problem.levels.maps import Entries, ImageRows, LevelMap, Windows
from preshrunk.problem.lowering import (
    CONDITION,
    IDENTITY,
    INPUT,
    RELU,
    Reading,
    add_conditions,
    add_network,
    diagonal,
)

_FEW_CHANNELS = 4  # groups that read no more, as pooling does, are cheaper as sparse rows


class _Sum(NamedTuple):
    """A linear level as it was given, with the maps that all its readings became."""

    readings: Sequence[Reading]
    bias: Floats
    error: Floats
    variables: Indices
    maps: Terms


@dataclass
class LevelBuilder:
    levels: list[Level]
    sums: list[_Sum] = field(default_factory=list)
    outputs: Indices = field(init=False)

    @staticmethod
    def of(network: Network) -> "LevelBuilder":
        size = network.input_size
        inputs = Level(INPUT, slice(0, size), (), np.zeros(size), np.zeros(size), np.arange(size), 0)
        builder = LevelBuilder([inputs])
        builder.outputs = add_network(builder, network)
        return builder

    def with_conditions(self, groups: Sequence[And]) -> LevelGraph:
        whole = LevelBuilder(list(self.levels))
        numbers = add_conditions(whole, groups, self.outputs)
        return LevelGraph(tuple(whole.levels), np.array(numbers))

    def add(
        self, kind: int, readings: Sequence[Reading], bias: Floats | float = 0.0, error: Floats | None = None
    ) -> Indices:
        size, first = readings[0][0].outputs, self.levels[-1].span.stop
        order = np.arange(size) if kind == CONDITION else _by_position(readings)
        places = np.empty(size, np.int64)
        places[order] = np.arange(size)
        bias, error = np.broadcast_to(bias, size), np.broadcast_to(0.0 if error is None else error, size)
        given = _Sum(readings, bias, error, first + places, ())
        # The importer spells out a residual stream's whole sum at every block. Reading the level that holds
        # the earlier part keeps the work linear in the depth. Each use of a weight has its own radius.
        earlier, readings = self._held_part(given)
        terms = maps = tuple(term for each in readings for term in self._terms(*each, places))
        shared = earlier.maps if earlier else ()
        if earlier:
            terms = (*terms, *self._terms(*diagonal(earlier.variables), places))
            bias = bias - earlier.bias
            error = (error + earlier.error + UNIT_ROUNDOFF * np.abs(bias)) * (1 + 8 * UNIT_ROUNDOFF)
        if kind == IDENTITY and any(isinstance(linear, Convolution) for linear, _ in given.readings):
            self.sums.append(given._replace(maps=maps + shared))
        depth = max((self.levels[source].depth for source, _ in terms), default=0) + (kind >= RELU)
        span, doubts = slice(first, first + size), 2 * tuple(t for t in shared if t[1].radius is not None)
        self.levels.append(Level(kind, span, terms, bias[order], error[order], first + order, depth, doubts))
        return given.variables

    def _held_part(self, given: _Sum) -> tuple[_Sum | None, Sequence[Reading]]:
        """The latest level, in the same order, whose readings are all among these, and the readings left."""
        for earlier in reversed(self.sums):
            rest = list(given.readings)
            for theirs in earlier.readings:
                place = next((n for n, ours in enumerate(rest) if _is_same(ours, theirs)), None)
                if place is None:
                    break
                del rest[place]
            else:
                if not np.ptp(given.variables - earlier.variables):
                    return earlier, rest
        return None, given.readings

    def _terms(self, linear: LinearMap, sources: Indices, places: Indices) -> list[tuple[int, LevelMap]]:
        """One map for each level that is read."""
        linear = _storable(linear, sources)
        variables = sources[linear.columns] if isinstance(linear, Sparse) else sources
        owners = np.searchsorted([level.span.stop for level in self.levels], variables, "right")
        terms: list[tuple[int, LevelMap]] = []
        for number in np.flatnonzero(np.bincount(owners)).tolist():
            level = self.levels[number]
            rows = np.where(owners == number, variables - level.span.start, -1)
            if isinstance(linear, Sparse):
                terms.append((number, _entries(linear, rows, level.size, places)))
            else:
                terms.append((number, _windows(linear, rows, level.size, places)))
        return terms


def _is_same(ours: Reading, theirs: Reading) -> bool:
    if ours[1] is not theirs[1] or type(ours[0]) is not type(theirs[0]):
        return False
    pairs = ((getattr(ours[0], each.name), getattr(theirs[0], each.name)) for each in fields(ours[0]))
    return all(np.array_equal(a, b) for a, b in pairs)


def _storable(linear: LinearMap, sources: Indices) -> LinearMap:
    if isinstance(linear, Sparse):
        return linear
    is_thin = False
    if isinstance(linear, Convolution) and linear.groups > 1:  # as a kernel, its groups are filled with zeros
        is_thin = linear.weight.shape[1] <= _FEW_CHANNELS or linear.groups > linear.window.output_positions
    repeats = np.bincount(sources - sources.min()).max() > 1
    return linear.to_sparse() if is_thin or repeats else linear


def _by_position(readings: Sequence[Reading]) -> Indices:
    """An order of the rows in which the channels of a position lie together, since they see the same."""
    for linear, _ in readings:
        if isinstance(linear, Convolution):
            return np.arange(linear.outputs).reshape(linear.output_channels, -1).T.ravel()
    linear, sources = readings[0]
    if isinstance(linear, Sparse) and len(linear.columns):
        firsts = linear.columns[np.minimum(linear.row_starts[:-1], len(linear.columns) - 1)]
        return np.argsort(sources[firsts], kind="stable")
    return np.arange(linear.outputs)


def _entries(linear: Sparse, columns: Indices, size: int, places: Indices) -> Entries:
    rows, kept = np.repeat(places, np.diff(linear.row_starts)), columns >= 0
    radius = None if linear.radius is None else linear.radius[kept]
    return Entries.of(rows[kept], columns[kept], linear.weight[kept], radius, (len(places), size))


def _windows(linear: Dense | Convolution, rows: Indices, size: int, places: Indices) -> Windows:
    taps, positions, groups = np.zeros((1, 1), np.int64), 1, 1
    if isinstance(linear, Convolution):
        taps, positions, groups = linear.window.taps, linear.window.input_positions, linear.groups
    back = np.full((positions + 1, taps.shape[1]), -1)  # the last row takes the padding
    back[taps, np.arange(taps.shape[1])] = np.arange(len(taps))[:, None]

    def laid_out(kernel: Floats) -> Floats:
        kernel = kernel.reshape(len(kernel), kernel.shape[1], -1).transpose(0, 2, 1)
        if groups > 1:
            own = np.arange(len(kernel))[:, None] // (len(kernel) // groups) == np.arange(groups)
            kernel = np.where(own[:, None, :, None], kernel[:, :, None, :], 0).reshape(*kernel.shape[:2], -1)
        return np.ascontiguousarray(kernel, np.float64)

    radius = None if linear.radius is None else laid_out(linear.radius)
    reads, writes = ImageRows.of(rows, size, back[:-1]), ImageRows.of(places, len(places), taps)
    return Windows(laid_out(linear.weight), radius, reads, writes)
