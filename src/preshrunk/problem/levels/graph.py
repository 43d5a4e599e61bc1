"""A network and the conditions of one case as levels, and the walks through them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.levels.bundles import Bundle, Lanes, Mask
from preshrunk.problem.levels.maps import LevelMap, Part, multiply, multiply_on, reached
from preshrunk.problem.lowering import RELU

Terms = tuple[tuple[int, LevelMap], ...]
"""Each is the number of an earlier level, and a map of its values."""


@dataclass(frozen=True, eq=False)
class Level:
    """Rows of one kind, `z = the sum of the terms + bias ± error`, none of which reads another."""

    kind: int
    span: slice
    """Its variables."""
    terms: Terms
    bias: Floats
    error: Floats
    names: Indices
    """Each row's number in a certificate."""
    depth: int
    """The most levels that are not linear on any path from the inputs, this one included."""
    doubts: Terms = ()
    """More terms, whose radii count though their weights do not."""

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def fan_in(self) -> int:
        """No row has more weights."""
        return sum(linear.fan_in for _, linear in self.terms + self.doubts)

    @property
    def has_radii(self) -> bool:
        return any(linear.radius is not None for _, linear in self.terms + self.doubts)

    def forward(self, values: Mapping[int, Bundle], wanted: Mask, part: Part = "weight") -> Bundle | None:
        """The weights times the values of earlier levels. Those that are not given are zero."""
        terms = self.terms + self.doubts if part == "radius" else self.terms
        products = [(linear, values[source]) for source, linear in terms if source in values]
        return multiply(products, wanted, part) if products else None

    def forward_on(self, values: Mapping[int, Bundle], rows: NDArray[Any], like: Lanes) -> Bundle:
        """The same for one block, on just these rows."""
        products = [(linear, values[source]) for source, linear in self.terms if source in values]
        return multiply_on(np.array([0, len(rows)]), rows.astype(np.int32), products, like)


@dataclass(frozen=True, eq=False)
class LevelGraph:
    """The first level is the inputs, and the last the conditions."""

    levels: tuple[Level, ...]
    groups: Indices
    """Of each condition. A point is unsafe if all conditions of some group have z <= 0."""

    @property
    def size(self) -> int:
        return self.levels[-1].span.stop

    @cached_property
    def names(self) -> Indices:
        return np.concatenate([level.names for level in self.levels])

    @cached_property
    def first_conditions(self) -> Indices:
        """Of each group, as rows of the last level."""
        return np.flatnonzero(np.diff(self.groups, prepend=-1))

    @cached_property
    def is_smooth(self) -> Mask:
        """Which variables are neither linear nor ReLUs."""
        return np.concatenate([np.full(level.size, level.kind > RELU) for level in self.levels])

    @cached_property
    def depths(self) -> NDArray[np.int32]:
        return np.concatenate([np.full(level.size, level.depth, np.int32) for level in self.levels])

    @cached_property
    def last_readers(self) -> dict[int, int]:
        return {source: number for number, level in enumerate(self.levels) for source, _ in level.terms}

    @cached_property
    def is_needed(self) -> Mask:
        """The conditions and all that they depend on. Any other variable may be taken as zero."""
        needed = np.zeros(self.size, np.bool_)
        rows: dict[int, Bundle] = {}
        needed[self.levels[-1].span] = True
        for number, level in reversed(list(enumerate(self.levels))):
            if products := [(linear, rows[reader]) for reader, linear in self._readers[number]]:
                needed[level.span][reached(products, np.ones(level.size, np.bool_))[1]] = True
            own = np.flatnonzero(needed[level.span]).astype(np.int32)
            rows[number] = Bundle(np.array([0, len(own)]), own, np.zeros((0, 0)))
        return needed

    @cached_property
    def _readers(self) -> list[list[tuple[int, LevelMap]]]:
        readers: list[list[tuple[int, LevelMap]]] = [[] for _ in self.levels]
        for number, level in enumerate(self.levels):
            for source, linear in level.terms:
                readers[source].append((number, linear.transposed))
        return readers

    def backward(
        self, start: int, multipliers: Bundle, wanted: Mask, ends: Sequence[int] = ()
    ) -> Iterator[tuple[int, Bundle]]:
        """From multipliers on one level's rows: each earlier level, with the coefficients of its values.

        The caller turns those into that level's multipliers, in place. Variables that are not `wanted` are
        left out, and the levels in `ends` pass nothing on.
        """
        held = {start: multipliers}
        for number in range(start - 1, -1, -1):
            if products := [
                (linear, held[reader]) for reader, linear in self._readers[number] if reader in held
            ]:
                held[number] = multiply(products, wanted[self.levels[number].span])
                del products
                yield number, held[number]
                held = {
                    reader: bundle
                    for reader, bundle in held.items()
                    if reader not in ends and any(source < number for source, _ in self.levels[reader].terms)
                }

    def ends(self, number: int, reach: int) -> list[int]:
        """The levels at which a walk back from this one stops, after `reach` levels of neurons."""
        deepest = self.levels[number].depth - (self.levels[number].kind >= RELU) - reach
        return [
            n for n, level in enumerate(self.levels[:number]) if level.kind >= RELU and level.depth <= deepest
        ]

    def forget(self, values: dict[int, Bundle], number: int) -> None:
        """Drop the values that no level after this one reads."""
        for source in [source for source in values if self.last_readers.get(source, 0) <= number]:
            del values[source]

    def times(
        self, level: Level, vectors: Sequence[Floats], is_live: Mask, wanted: Mask, part: Part
    ) -> Bundle:
        """A level's weights times up to eight vectors over all variables. Only the live ones are read."""
        values = {}
        for source in {source for source, _ in level.terms + (level.doubts if part == "radius" else ())}:
            span = self.levels[source].span
            values[source] = bundle = Bundle.of(np.flatnonzero(is_live[span]), 1)
            for lane, vector in enumerate(vectors):
                bundle.data[:, lane] = vector[span][is_live[span]]
        return level.forward(values, wanted, part) or Bundle.of(np.zeros(0), 1)
