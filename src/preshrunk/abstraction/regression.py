"""Fitting one layer by ridge regression, through its activation."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from preshrunk.abstraction import maps
from preshrunk.abstraction.greedy import gram, inverse
from preshrunk.abstraction.trace import cast
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Layer, Term

Link = Callable[[Floats], Floats]
"""A monotone function of [rows, units], scaled to a slope of at most about 1."""

RIDGE = 1e-3

_MOST_FEATURES = 2**23  # numbers in one layer's table of what its weights multiply
_ROUNDING, _UNDERFLOW = 1e-6, 1e-15  # in float32: of a value, and of a square
_ROUNDS = (2, 10)  # the fewest and the most
_WORK = 10**9
"""Multiplications, after which a wide layer gets fewer rounds. It has less to gain from them."""
_MOMENTUM = 0.8


def centred(rows: Floats) -> tuple[Floats, Floats]:
    """The rows less their mean, and that mean. A column that varies only by rounding becomes 0."""
    mean = rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
    rows = rows - mean
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    rows[:, spread <= _ROUNDING * np.abs(mean) + _UNDERFLOW] = 0
    return rows, mean


def free_units(layer: Layer) -> int:
    """The units of a layer in which each has weights of its own for all that it reads, and else 0."""
    linears = [term.map for term in layer.terms]
    is_free = all(isinstance(m, Dense) or (isinstance(m, Convolution) and m.groups == 1) for m in linears)
    counts = {len(linear.weight) for linear in linears}
    return counts.pop() if is_free and len(counts) == 1 else 0


def fit_on_sources(layer: Layer, values: Sequence[Floats], target: Floats, link: Link | None) -> Layer:
    """The layer with its argument moved towards `target`, given the earlier `values`."""
    units = target.shape[1]
    positions, widths = len(layer.bias) // units, [term.map.weight[0].size for term in layer.terms]
    batch = max(_MOST_FEATURES // (positions * sum(widths)), 1)
    values = [value[:batch] for value in values]
    features = np.hstack([maps.patches(term.map, values[term.source]) for term in layer.terms])
    start = maps.by_unit(cast(layer, features.dtype).affine(values), units)
    weights, intercepts = _regress(features, start, target[: len(start)], link)
    changes = [part.T for part in np.split(weights, np.cumsum(widths)[:-1])]
    return _changed(layer, changes, np.repeat(intercepts, positions))


def fit_on_rows(
    layer: Layer,
    original: Layer,
    preactivations: Floats,
    kept: Indices,
    target: Floats,
    link: Link | None,
) -> Layer:
    """Mix the original's rows. They are far fewer than a first layer's inputs, and hold all that it saw."""
    units = free_units(original)
    features = maps.by_unit(preactivations, units)
    weights, intercepts = _regress(features, features.take(kept, axis=1), target, link)
    changes = [weights.T @ term.map.weight.reshape(units, -1) for term in original.terms]
    return _changed(layer, changes, weights.T @ original.bias.reshape(units, -1) + intercepts[:, None])


def _changed(layer: Layer, weight_changes: Sequence[Floats], bias_change: Floats) -> Layer:
    terms = tuple(
        Term(term.source, replace(term.map, weight=term.map.weight + change.reshape(term.map.weight.shape)))
        for term, change in zip(layer.terms, weight_changes, strict=True)
    )
    return Layer(terms, layer.bias + bias_change.ravel(), layer.activation)


def _regress(features: Floats, start: Floats, target: Floats, link: Link | None) -> tuple[Floats, Floats]:
    """Weights and intercepts that bring `link(start + features @ weights + intercepts)` to `link(target)`.

    Each round is the same least-squares problem, aimed only at the error that passes the link. So a ReLU
    that should be off only has to stay off.
    """
    features, mean = centred(features)
    solver = _solver(features)
    change = target - start
    weights, intercepts = solver @ change, change.mean(axis=0)
    if link is not None:
        wanted, last_weights, last_intercepts = link(target), weights, intercepts
        for _ in range(np.clip(_WORK // (features.size * target.shape[1]), *_ROUNDS)):
            ahead = weights + _MOMENTUM * (weights - last_weights)
            change = features @ ahead + (intercepts + _MOMENTUM * (intercepts - last_intercepts))
            change += wanted - link(start + change)
            last_weights, last_intercepts = weights, intercepts
            weights, intercepts = solver @ change, change.mean(axis=0)
    return weights, intercepts - mean @ weights


def _solver(features: Floats) -> Floats:
    """The matrix that takes targets to weights, through the smaller of the two Gram matrices."""
    if features.shape[1] > len(features):
        solver = _solver(features.T).T
        # Each row has a ridge of its own here, which would let the targets' mean into the weights.
        return solver - solver.mean(axis=1, keepdims=True)
    return (inverse(gram(features, RIDGE)) / len(features)).astype(features.dtype) @ features.T
