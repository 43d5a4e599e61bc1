"""Greedy choice of a basis, on the Gram matrix G of the units' activations.

The error of a basis is trace(S R): R is the Gram matrix of what projection on the basis leaves over, and S
weighs it. Adding a unit and pruning one are then the same rank-one step on two matrices, P and Q, in which
unit j is worth Q[j, j] / P[j, j].
"""

import numpy as np

from preshrunk.model.arrays import Floats, Indices

_STEPS_AT_ONCE = 64


def gram(rows: Floats, ridge: float) -> Floats:
    """The mean products of the columns, made positive definite by `ridge` times their mean square."""
    products = (rows.T @ rows).astype(np.float64) / len(rows)
    products[np.diag_indices_from(products)] += ridge * (products.diagonal().mean() or 1.0)
    return products


def prune(products: Floats, weighting: Floats) -> tuple[Indices, Floats]:
    """The units in the order in which pruning removes them, and what each removal adds to the error."""
    return _eliminate(np.linalg.inv(products), weighting, sign=1)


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
        p = p[left][:, left] - u.T @ v
        q = q[left][:, left] - np.vstack([u, w]).T @ np.vstack([w, u])
    return np.array(order), np.array(worths)
