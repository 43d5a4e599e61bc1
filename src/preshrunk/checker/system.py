"""One case of a query as a system of rows, each `z = weights · (earlier values) + bias`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.query import And
from preshrunk.problem.lowering import (
    CONDITION,
    INPUT,
    KIND_OF,
    Reading,
    add_conditions,
)

_KINDS = frozenset({CONDITION, *KIND_OF.values()})
NO_GROUP = -1
ROW = np.dtype(
    [
        ("kind", "i8"),
        ("group", "i8"),
        ("start", "i8"),  # its terms
        ("stop", "i8"),
        ("bias", "f8"),
        ("error", "f8"),  # the true bias is within this of `bias`
        ("is_run", "?"),  # it reads consecutive variables, which is quicker
    ],
    align=True,
)


class System(NamedTuple):
    """An input is a row with no terms. A true weight is within its radius of the weight."""

    rows: NDArray[Any]
    columns: Indices
    weights: Floats
    radii: Floats


@dataclass
class SystemBuilder:
    levels: list[System] = field(default_factory=list)

    @staticmethod
    def of_inputs(inputs: int) -> "SystemBuilder":
        rows = np.zeros(inputs, ROW)
        rows["kind"], rows["group"] = INPUT, NO_GROUP
        return SystemBuilder([System(rows, np.zeros(0, np.int64), np.zeros(0), np.zeros(0))])

    def add(
        self, kind: int, readings: Sequence[Reading], bias: Floats | float = 0.0, error: Floats | None = None
    ) -> Indices:
        if kind not in _KINDS:
            raise TypeError(f"the checker has no rule for variables of kind {kind}")
        size, parts = readings[0][0].outputs, []
        for linear, sources in readings:
            sparse = linear.to_sparse()
            owners = np.repeat(np.arange(size), np.diff(sparse.row_starts))
            radii = np.zeros(len(owners)) if sparse.radius is None else sparse.radius
            parts.append((owners, sources[sparse.columns], sparse.weight, radii))
        owners, columns, weights, radii = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        owners, columns = owners[order], columns[order]

        rows, earlier_terms = np.zeros(size, ROW), sum(len(level.columns) for level in self.levels)
        rows["kind"], rows["group"], rows["bias"] = kind, NO_GROUP, bias
        rows["error"] = 0 if error is None else error
        rows["start"] = earlier_terms + np.searchsorted(owners, np.arange(size))
        rows["stop"] = earlier_terms + np.searchsorted(owners, np.arange(size), "right")
        rows["is_run"] = rows["stop"] > rows["start"]
        rows["is_run"][owners[1:][(np.diff(owners) == 0) & (np.diff(columns) != 1)]] = False
        first = sum(len(level.rows) for level in self.levels)
        self.levels.append(System(rows, columns, weights[order], radii[order]))
        return first + np.arange(size)

    def joined(self) -> System:
        return System(*map(np.concatenate, zip(*self.levels, strict=True)))

    def with_conditions(self, groups: Sequence[And], outputs: Indices) -> System:
        """These rows and then the conditions. A point is unsafe if all of some group have z <= 0."""
        whole = SystemBuilder(list(self.levels))
        numbers = add_conditions(whole, groups, outputs)
        system = whole.joined()
        system.rows["group"][-len(numbers) :] = numbers
        return system
