"""Assemble a circuit level by level."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Dense
from preshrunk.problem.lowering import CONDITION, Reading
from preshrunk.verifier.bounds.relaxations import KINDS
from preshrunk.verifier.circuits.circuit import BLOCK, VARIABLE, Circuit, Records
from preshrunk.verifier.circuits.simd import LANES, aligned_empty

_WORTH_SORTING = 1000  # a matrix with this many more zeros than other weights is packed without them
_MOST_TABLES = 2  # enough for cases that bound an output from either side

_Tables = tuple[NDArray[np.uint32], Floats, Floats]
"""A circuit's columns, its weights and their radii. Nothing writes to them."""


class _Packed(NamedTuple):
    places: Indices  # where each row went
    entries_per_block: Indices
    columns: Indices
    weights: Floats
    radii: Floats | None


class _Level(NamedTuple):
    """One level's share of each array of the circuit."""

    variables: Records
    blocks: Records
    columns: NDArray[np.uint32]
    weights: Floats
    radii: Floats | None


def _pack_entries(
    places: Indices, rows: Indices, columns: Indices, weights: Floats, radii: Floats | None
) -> _Packed:
    stride, (block, lane) = columns.max(initial=0) + 1, np.divmod(places[rows], LANES)
    keys, entry = np.unique(block * stride + columns, return_inverse=True)

    def panels(numbers: Floats) -> Floats:
        result = np.zeros((len(keys), LANES))
        result[entry, lane] = numbers
        return result

    counts = np.bincount(keys // stride, minlength=-(-len(places) // LANES))
    return _Packed(places, counts, keys % stride, panels(weights), None if radii is None else panels(radii))


def _pack_dense(linear: Dense, sources: Indices) -> _Packed:
    blocks, (whole, rest) = -(-linear.outputs // LANES), divmod(linear.outputs, LANES)
    if linear.radius is None and linear.weight.size > 2 * np.count_nonzero(linear.weight) + _WORTH_SORTING:
        rows, columns = linear.weight.nonzero()
        return _pack_entries(
            np.arange(linear.outputs), rows, sources[columns], linear.weight[rows, columns], None
        )

    def panels(matrix: Floats) -> Floats:
        result = np.zeros((blocks, linear.inputs, LANES))
        result[:whole] = matrix[: whole * LANES].reshape(whole, LANES, linear.inputs).transpose(0, 2, 1)
        result[whole:, :, :rest] = matrix[whole * LANES :].T
        return result.reshape(-1, LANES)

    weights, radii = panels(linear.weight), None if linear.radius is None else panels(linear.radius)
    counts, columns = np.full(blocks, linear.inputs), sources[None].repeat(blocks, axis=0).ravel()
    return _Packed(np.arange(linear.outputs), counts, columns, weights, radii)


def _pack_sparse(readings: Sequence[Reading], size: int, keeps_order: bool) -> _Packed:
    maps = [linear.to_sparse() for linear, _ in readings]
    rows = np.concatenate([np.repeat(np.arange(size), np.diff(sparse.row_starts)) for sparse in maps])
    columns = np.concatenate(
        [sources[sparse.columns] for sparse, (_, sources) in zip(maps, readings, strict=True)]
    )
    # Rows that read the same variables, as a convolution's channels do, have one sum and end up together.
    places = np.arange(size)
    if not keeps_order:
        places[np.argsort(np.bincount(rows, columns, size), kind="stable")] = np.arange(size)
    radii = None
    if any(sparse.radius is not None for sparse in maps):
        radii = np.concatenate([0 * s.weight if s.radius is None else s.radius for s in maps])
    return _pack_entries(places, rows, columns, np.concatenate([sparse.weight for sparse in maps]), radii)


def _joined(tables: Sequence[Records]) -> Records:
    """Joins tables as bytes, since NumPy would join records field by field."""
    return np.concatenate([table.view(np.uint8) for table in tables]).view(tables[0].dtype)


def _new_variables(first: int, count: int) -> Records:
    variables = np.zeros(count, VARIABLE)
    variables["lower"], variables["upper"] = -np.inf, np.inf
    variables["origin"] = variables["name"] = np.arange(first, first + count)
    return variables


class CircuitBuilder:
    def __init__(self, inputs: int) -> None:
        self._inputs, self._size, self._entries = _new_variables(0, inputs), inputs, 0
        self._levels: list[_Level] = []
        self._inherited = 0
        self._tables: dict[tuple[bytes, ...], _Tables] = {}

    def copy(self) -> "CircuitBuilder":
        """Copies that go on to add the same weights share their tables, as the cases of a query often can."""
        twin = copy.copy(self)
        twin._levels, twin._inherited = list(self._levels), len(self._levels)
        return twin

    def add(
        self, kind: int, readings: Sequence[Reading], bias: Floats | float = 0.0, error: Floats | None = None
    ) -> Indices:
        """Add a level, and give the variable of each row. No row may read a variable twice.

        Conditions, and the rows of a single dense map, stay in their order.
        """
        if kind not in KINDS:
            raise TypeError(f"the verifier has no relaxation for variables of kind {kind}")
        (linear, sources), first = readings[0], self._size
        if len(readings) == 1 and isinstance(linear, Dense):
            packed = _pack_dense(linear, sources)
        else:
            packed = _pack_sparse(readings, linear.outputs, keeps_order=kind == CONDITION)
        variables = _new_variables(first, linear.outputs)
        variables["kind"], variables["name"][packed.places] = kind, variables["origin"]
        variables["bias"][packed.places] = bias
        if error is not None:
            variables["error"][packed.places] = error
        self._size += linear.outputs
        blocks = self._blocks(first, packed.entries_per_block)
        self._levels.append(
            _Level(variables, blocks, packed.columns.astype(np.uint32), packed.weights, packed.radii)
        )
        return first + packed.places

    def _blocks(self, first: int, entries: Indices) -> Records:
        """The blocks of the newest variables, from `first` on."""
        blocks = np.empty(len(entries), BLOCK)
        blocks["first"], blocks["level"] = np.arange(first, self._size, LANES), len(self._levels)
        blocks["rows"] = np.minimum(self._size - blocks["first"], LANES)
        blocks["stop"] = stops = self._entries + entries.cumsum()
        blocks["start"], self._entries = stops - entries, int(stops[-1])
        return blocks

    def build(self) -> tuple[Circuit, Floats]:
        """The circuit, with no bounds yet, and the radii of its weights. Those are empty if all are zero."""
        variables, blocks, *_ = zip(*self._levels, strict=True)
        columns, weights, radii = self._shared_tables() if self._inherited else self._new_tables()
        inputs = len(self._inputs)
        return Circuit(inputs, _joined([self._inputs, *variables]), _joined(blocks), columns, weights), radii

    def _shared_tables(self) -> _Tables:
        added = (each for level in self._levels[self._inherited :] for each in level[2:])
        key = tuple(b"" if each is None else each.tobytes() for each in added)
        if (tables := self._tables.get(key)) is None:
            if len(self._tables) >= _MOST_TABLES:
                self._tables.clear()
            tables = self._tables[key] = self._new_tables()
        return tables

    def _new_tables(self) -> _Tables:
        *_, columns, panels, _ = zip(*self._levels, strict=True)
        weights = np.concatenate(panels, out=aligned_empty(self._entries, LANES))
        radii = weights[:0]
        if any(level.radii is not None for level in self._levels):
            radii = np.empty_like(weights)  # left to itself, NumPy might store them column by column
            np.concatenate(
                [0 * level.weights if level.radii is None else level.radii for level in self._levels],
                out=radii,
            )
        return np.concatenate(columns), weights, radii
