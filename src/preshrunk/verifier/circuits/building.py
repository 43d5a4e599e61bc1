"""Assemble a circuit level by level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Dense
from preshrunk.model.lowering import Reading
from preshrunk.verifier.circuits.circuit import BLOCK, VARIABLE, Circuit, Records
from preshrunk.verifier.circuits.simd import LANES, aligned_zeros


class _Packed(NamedTuple):
    places: Indices  # where each row went
    entries_per_block: Indices
    columns: Indices
    weights: Floats
    radii: Floats | None


@dataclass(frozen=True)
class _Level:
    kind: int
    bias: Floats
    error: Floats | None
    packed: _Packed


def _pack_dense(linear: Dense, sources: Indices) -> _Packed:
    blocks = -(-linear.outputs // LANES)

    def panels(matrix: Floats) -> Floats:
        padded = np.zeros((blocks, LANES, linear.inputs))
        padded.reshape(-1, linear.inputs)[: linear.outputs] = matrix
        return padded.transpose(0, 2, 1).reshape(-1, LANES)

    weights, radii = panels(linear.weight), None if linear.radius is None else panels(linear.radius)
    counts, columns = np.full(blocks, linear.inputs), np.tile(sources, blocks)
    if radii is None and 2 * np.count_nonzero(linear.weight) < linear.weight.size:
        used = weights.any(axis=1)
        counts, columns, weights = used.reshape(blocks, -1).sum(axis=1), columns[used], weights[used]
    return _Packed(np.arange(linear.outputs), counts, columns, weights, radii)


def _pack_sparse(readings: Sequence[Reading], size: int, variables: int) -> _Packed:
    maps = [linear.to_sparse() for linear, _ in readings]
    rows = np.concatenate([np.repeat(np.arange(size), np.diff(sparse.row_starts)) for sparse in maps])
    columns = np.concatenate(
        [sources[sparse.columns] for sparse, (_, sources) in zip(maps, readings, strict=True)]
    )
    # Rows that read the same variables, as a convolution's channels do, have one sum and end up together.
    places = np.empty(size, np.int64)
    places[np.argsort(np.bincount(rows, columns, size), kind="stable")] = np.arange(size)
    block, lane = np.divmod(places[rows], LANES)
    keys, entry = np.unique(block * variables + columns, return_inverse=True)

    def panels(parts: Sequence[Floats]) -> Floats:
        result = np.zeros((len(keys), LANES))
        result[entry, lane] = np.concatenate(parts)
        return result

    exact = all(sparse.radius is None for sparse in maps)
    return _Packed(
        places,
        np.bincount(keys // variables, minlength=-(-size // LANES)),
        keys % variables,
        panels([sparse.weight for sparse in maps]),
        None if exact else panels([0 * s.weight if s.radius is None else s.radius for s in maps]),
    )


class Builder:
    def __init__(self, inputs: int) -> None:
        self.inputs = self.size = inputs
        self.levels: list[_Level] = []

    def copy(self) -> "Builder":
        twin = Builder(self.inputs)
        twin.size, twin.levels = self.size, list(self.levels)
        return twin

    def add(
        self, kind: int, readings: Sequence[Reading], bias: Floats | float = 0.0, error: Floats | None = None
    ) -> Indices:
        """Add a level, and give the variable of each row. No row may read a variable twice.

        The rows of a single dense map stay in their order.
        """
        linear, sources = readings[0]
        if len(readings) == 1 and isinstance(linear, Dense):
            packed = _pack_dense(linear, sources)
        else:
            packed = _pack_sparse(readings, linear.outputs, self.size)
        self.levels.append(_Level(kind, np.broadcast_to(bias, linear.outputs), error, packed))
        self.size += linear.outputs
        return self.size - linear.outputs + packed.places

    def build(self) -> tuple[Circuit, Floats]:
        """The circuit, with no bounds yet, and the radii of its weights. Those are empty if all are zero."""
        packs = [level.packed for level in self.levels]
        counts = np.concatenate([packed.entries_per_block for packed in packs])
        weights = aligned_zeros(int(counts.sum()), LANES)
        np.concatenate([packed.weights for packed in packs], out=weights)
        radii = weights[:0]
        if any(packed.radii is not None for packed in packs):
            radii = np.empty_like(weights)  # left to itself, NumPy might store them column by column
            np.concatenate([0 * p.weights if p.radii is None else p.radii for p in packs], out=radii)
        columns = np.concatenate([packed.columns for packed in packs]).astype(np.uint32)
        return Circuit(self.inputs, self._variables(), self._blocks(counts), columns, weights), radii

    def _variables(self) -> Records:
        variables = np.zeros(self.size, VARIABLE)
        variables["origin"], variables["lower"], variables["upper"] = np.arange(self.size), -np.inf, np.inf
        variables["name"] = variables["origin"]
        kinds, biases, errors, first = variables["kind"], variables["bias"], variables["error"], self.inputs
        for level in self.levels:
            places = first + level.packed.places
            kinds[places], biases[places] = level.kind, level.bias
            variables["name"][places] = first + np.arange(len(places))
            if level.error is not None:
                errors[places] = level.error
            first += len(places)
        return variables

    def _blocks(self, counts: Indices) -> Records:
        rows, levels = [], []
        for number, level in enumerate(self.levels):
            for first in range(0, len(level.bias), LANES):
                rows.append(min(LANES, len(level.bias) - first))
                levels.append(number)
        blocks = np.zeros(len(rows), BLOCK)
        blocks["rows"], blocks["level"], blocks["stop"] = rows, levels, np.cumsum(counts)
        blocks["first"] = self.inputs + np.cumsum(blocks["rows"]) - blocks["rows"]
        blocks["start"] = blocks["stop"] - counts
        return blocks
