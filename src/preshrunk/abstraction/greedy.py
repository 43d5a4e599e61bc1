"""Greedy choice of a basis, on the Gram matrix G of the units' activations.

The error of a basis is trace(S R): R is the Gram matrix of what projection on the basis leaves over, and S
weighs it. Adding a unit and pruning one are then the same rank-one step on two matrices, P and Q, in which
unit j is worth Q[j, j] / P[j, j].
"""

import numpy as np

from preshrunk.model.arrays import Floats, Indices

MOST_UNITS = 2048
"""For work that is cubic in the units of a layer."""

_STEPS_AT_ONCE = 96
_SMALLEST_HALF = 32  # of a matrix that is inverted by halves
_SILENT = 1e-3
"""The share of the mean square that a column of zeros is taken to have."""


def gram(rows: Floats, ridge: float) -> Floats:
    """The mean products of the columns, made positive definite by `ridge` times each one's own square."""
    products = (rows.T @ rows).astype(np.float64) / len(rows)
    squares = products.diagonal()
    products[np.diag_indices_from(products)] += ridge * (squares + _SILENT * (squares.mean() or 1.0))
    return products


class Gram:
    """A Gram matrix, a part at a time. That of a wide layer is never formed, as it would fill the memory."""

    def __init__(self, rows: Floats, ridge: float, factor: float = 1.0) -> None:
        self._whole = gram(rows, ridge) * factor if rows.shape[1] <= MOST_UNITS else None
        if self._whole is not None:
            self.diagonal = self._whole.diagonal()
            return
        self._rows, self._factor = rows, factor / len(rows)
        squares = np.einsum("ij,ij->j", rows, rows).astype(np.float64) * self._factor
        self._ridge = ridge * (squares + _SILENT * (squares.mean() or 1.0))
        self.diagonal = squares + self._ridge

    def among(self, units: Indices) -> Floats:
        if self._whole is not None:
            return self._whole[np.ix_(units, units)]
        rows = self._rows[:, units].astype(np.float64)
        return rows.T @ rows * self._factor + np.diag(self._ridge[units])

    def projection(self, kept: Indices) -> Floats:
        """[units, kept]: each unit's least-squares coefficients on the kept ones."""
        if self._whole is not None:
            return self._whole[kept].T @ inverse(self.among(kept))
        # The same solution through the rows' own Gram matrix, which is the smaller.
        rows = self._rows[:, kept].astype(np.float64)
        weighed = rows * (self._factor / self._ridge[kept])
        return self._rows.T @ solve(weighed @ rows.T + np.eye(len(rows)), weighed).astype(np.float32)

    def weighed(self, columns: np.ndarray) -> Floats:
        """The matrix over its trace, times the columns, in float32."""
        trace = self.diagonal.sum()
        if self._whole is not None:
            return (self._whole / trace).astype(np.float32) @ columns
        products = self._rows.T @ (self._rows @ columns * np.float32(self._factor / trace))
        return products + (self._ridge / trace).astype(np.float32)[:, None] * columns


def rank(products: Gram, weighting: Gram) -> tuple[Indices, Floats]:
    """The order of pruning, and its errors. In a wide layer, the units that matter least alone go first."""
    alone = products.diagonal * weighting.diagonal
    first, rest = np.split(np.argsort(alone, kind="stable"), [max(len(alone) - MOST_UNITS, 0)])
    rest = np.sort(rest)
    order, errors = prune(products.among(rest), weighting.among(rest))
    return np.concatenate([first, rest[order]]), np.concatenate([alone[first].clip(max=errors[0]), errors])


def solve(products: Floats, right: Floats) -> Floats:
    return np.asarray(np.linalg.solve(products, right), np.float64)


def inverse(products: Floats) -> Floats:
    """Inverts a positive definite matrix, several times faster than NumPy does, and without SciPy."""
    factor = _inverse_factor(products)
    return factor.T @ factor


def _inverse_factor(products: Floats) -> Floats:
    """The inverse of the Cholesky factor, by halves."""
    half = len(products) // 2
    if half < _SMALLEST_HALF:
        return solve(np.asarray(np.linalg.cholesky(products), np.float64), np.eye(len(products)))
    first = _inverse_factor(products[:half, :half])
    corner = products[half:, :half] @ first.T
    second = _inverse_factor(products[half:, half:] - corner @ corner.T)
    return np.block([[first, np.zeros(corner.shape[::-1])], [-second @ corner @ first, second]])


def prune(products: Floats, weighting: Floats) -> tuple[Indices, Floats]:
    """The units in the order in which pruning removes them, and what each removal adds to the error."""
    return _eliminate(inverse(products), weighting, sign=1)


def add(products: Floats) -> Indices:
    """The units in the order in which they join the basis."""
    return _eliminate(products, products @ products, sign=-1)[0]


def _eliminate(p: Floats, q: Floats, sign: int) -> tuple[Indices, Floats]:
    """Take out the unit with the least `sign * worth`, again and again."""
    units, order, worths = np.arange(len(p)), [], []
    while len(units):
        # The steps of one round reach P and Q together, as matrix products. Until then only the diagonals
        # and the chosen rows are brought up to date.
        steps = min(_STEPS_AT_ONCE, len(units))
        u, v, w = np.zeros((3, steps, len(units)))
        p_diagonal, q_diagonal, left = p.diagonal().copy(), q.diagonal().copy(), np.arange(len(units))
        for step in range(steps):
            worth = q_diagonal[left] / p_diagonal[left]
            best = (sign * worth).argmin()
            j, left = left[best], left[left != left[best]]
            order.append(units[j])
            worths.append(worth[best])
            v[step] = p[j] - u[:step, j] @ v[:step]
            u[step] = v[step] / p_diagonal[j]
            w[step] = q[j] - u[:step, j] @ w[:step] - w[:step, j] @ u[:step] - q_diagonal[j] / 2 * u[step]
            p_diagonal -= u[step] * v[step]
            q_diagonal -= 2 * u[step] * w[step]
        units, u, v, w = units[left], u[:, left], v[:, left], w[:, left]
        p, q = p[left].take(left, axis=1), q[left].take(left, axis=1)
        p -= u.T @ v
        q -= np.vstack([u, w]).T @ np.vstack([w, u])
    return np.array(order), np.array(worths)
