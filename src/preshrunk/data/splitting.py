"""Keeping rows apart for fitting and for measuring. Copies of a row stay together, or none would be new."""

from collections.abc import Sequence

import numpy as np

from preshrunk.model.arrays import Floats, Indices


def shuffled_ranks(rows: Floats, random: np.random.Generator) -> Indices:
    """For each row, its place in a random order of the different rows."""
    distinct, kinds = np.unique(rows, axis=0, return_inverse=True)
    return random.permutation(len(distinct))[kinds.ravel()]


def are_new(rows: np.ndarray, seen: Sequence[np.ndarray]) -> np.ndarray:
    """Which rows are in none of the arrays that were seen."""
    kinds = row_kinds(np.concatenate([rows, *seen]))
    return ~np.isin(kinds[: len(rows)], kinds[len(rows) :])


def row_kinds(rows: np.ndarray) -> Indices:
    """Numbers from 0, the same for equal rows."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows + 0.0], np.int64)
