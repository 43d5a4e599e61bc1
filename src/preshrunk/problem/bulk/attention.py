"""The zonotope's rules for a product of matrices and for a Softmax. Each gives a form and a gap around it."""

import numpy as np

from preshrunk.model.activations import Curve
from preshrunk.model.arrays import Floats, sum_error
from preshrunk.model.bulk import MatrixProducts, SoftmaxRows
from preshrunk.problem.bulk.curves import band_of
from preshrunk.problem.bulk.forms import FEW_ROUNDINGS, TINY, BulkForm

_MOST_SHAPES = 2**23  # numbers in the products of two ellipsoids
_UNDERFLOW = 2.0**-40  # a float32 rounding of a factor this large is more than a flushed subnormal
_SMALLEST_LENGTH = 1e-80
_HIDDEN = -1e45  # so far behind any value that its exponential is within TINY of the 0 that a mask gives


def multiplied(products: MatrixProducts, z: BulkForm) -> tuple[BulkForm, Floats]:
    """(a + δa)(b + δb) is linear but for δa δb, and one gap holds the whole sum of those."""
    z = z.tightened(radius := z.radius())
    parts = (
        z.centre,
        z.generators,
        z.remainder,
        radius,
        z.size,
        (z.lower + z.upper) / 2,
        (z.upper - z.lower) / 2,
    )
    (a, b), (moves_a, moves_b), (rest_a, rest_b), radii, sizes, middles, reaches = map(
        products.factors, parts
    )
    stack, rows, inner, symbols = moves_a.shape
    generators = (a @ moves_b.reshape(stack, inner, products.columns * symbols)).reshape(
        stack, rows, products.columns, symbols
    )
    for number in range(stack):
        generators[number] += b[number].T @ moves_a[number]
    gap = radii[0] @ radii[1]
    if symbols and inner > 1 and products.outputs * inner**2 <= _MOST_SHAPES:
        rounder = _largest_products(moves_a, moves_b.swapaxes(1, 2)) + rest_a @ radii[1] + radii[0] @ rest_b
        gap = np.fmin(gap, rounder)
    size, rounding = sizes[0] @ sizes[1], sum_error(2 * inner + 16)
    lost = products.error * (sizes[0] + _UNDERFLOW) @ (sizes[1] + _UNDERFLOW)
    slack = 2 * rounding * (size + lost) + lost + TINY
    middle = middles[0] @ middles[1]
    reach = reaches[0] @ (np.abs(middles[1]) + reaches[1]) + np.abs(middles[0]) @ reaches[1] + slack
    form = BulkForm(
        (a @ b).ravel(),
        generators.reshape(products.outputs, symbols),
        (np.abs(a) @ rest_b + rest_a @ np.abs(b) + slack).ravel(),
        (middle - reach).ravel(),
        (middle + reach).ravel(),
        (size + 4 * slack).ravel(),
    )
    return form, gap.ravel()


def _largest_products(left: Floats, right: Floats) -> Floats:
    """[stack, row, column]: at least the dot product of any two points of two zonotopes around 0.

    Each is [stack, vector, inner, symbols]. In ellipsoids of shapes A and B the product is at most the root
    of the largest eigenvalue of AB. None is negative, so the trace of a power bounds that.
    """
    (first, scale), (second, other_scale) = _ellipsoids(left), _ellipsoids(right)
    pairs = first[:, :, None] @ second[:, None]
    pairs = pairs @ pairs
    inner, symbols = left.shape[2:]
    # Each of the eight factors has a Frobenius norm of 1, and is off by `inner` times a sum's error at most.
    trace = np.einsum("...ij,...ji->...", pairs, pairs) + 16 * inner * sum_error(2 * symbols + inner**2 + 16)
    return trace**0.125 * scale[:, :, None] * other_scale[:, None] * (1 + FEW_ROUNDINGS)


def _ellipsoids(generators: Floats) -> tuple[Floats, Floats]:
    """Shapes of norm 1, and the root of each true shape's norm.

    By Cauchy and Schwarz, generators g with any lengths d > 0 span no more than the shape Σd · Σ g gᵀ / d.
    """
    stack, vectors, inner, _ = generators.shape
    shapes = np.empty((stack, vectors, inner, inner))
    for place in np.ndindex(stack, vectors):
        own = generators[place]
        lengths = np.sqrt(np.einsum("is,is->s", own, own)) + _SMALLEST_LENGTH
        shapes[place] = (own / lengths) @ own.T * lengths.sum()
    shapes += _SMALLEST_LENGTH * np.eye(inner)  # which is far more than underflow has lost
    norms = np.sqrt((shapes * shapes).sum(axis=(2, 3)))
    return shapes / norms[..., None, None], np.sqrt(norms)


def probabilities(softmax: SoftmaxRows, z: BulkForm) -> tuple[BulkForm, Floats]:
    """Each is exp(a + y - L), where exp(a) is w, the Softmax of the centres.

    y is the logit's move less the row's mean move, weighted by w. So Σ w y = 0, and L = log Σ w exp(y) is of
    second order.
    """
    shape, symbols = softmax.is_present.shape, z.generators.shape[-1]
    rounding = 2 * sum_error(shape[1] + 32)
    logs = np.where(softmax.is_present, z.centre.reshape(shape), _HIDDEN)
    logs -= logs.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    weights, moves = np.exp(logs), z.generators.reshape(*shape, symbols)

    def mean(values: Floats) -> Floats:
        return (weights * values).sum(axis=1, keepdims=True)

    # The rounding of a counts as a move of the logit.
    radius, rest = (part.reshape(shape) + FEW_ROUNDINGS * np.abs(logs) for part in (z.radius(), z.remainder))
    rest = rest + mean(rest) + rounding * (radius + mean(radius)) + TINY
    nothing = np.full(logs.size, np.inf)
    generators = (moves - weights[:, None] @ moves).reshape(logs.size, symbols)
    y = BulkForm(logs.ravel(), generators, rest.ravel(), -nothing, nothing, nothing)
    reach = y.radius().reshape(shape)
    highest = logs + reach + FEW_ROUNDINGS * (reach - logs)

    # Σ w exp(y) is 1 + Σ w (exp(y) - 1 - y), but for rounding. With a wide y, the largest term says more.
    doubt, powers = rounding * (1 + mean(radius + reach)) + TINY, np.exp(highest)
    excess = (powers * (1 + rounding) - weights * (1 + reach)).sum(axis=1, keepdims=True)
    most = np.fmin(np.log1p(excess + 2 * doubt), highest.max(axis=1, keepdims=True) + np.log(2 * shape[1]))
    least = np.fmax(np.log1p(-doubt), (2 * logs - highest).max(axis=1, keepdims=True))
    spread = (most - least) / 2 + FEW_ROUNDINGS * (np.abs(most) + np.abs(least) + np.abs(logs))
    y = y._replace(centre=(logs - (most + least) / 2).ravel(), remainder=(rest + spread).ravel())
    y = y._replace(upper=np.zeros(logs.size)).tightened((reach + spread).ravel())

    band = band_of(Curve("probability"), y.lower, y.upper)
    return band.of(y), band.gap


def summing_to_one(softmax: SoftmaxRows, form: BulkForm) -> BulkForm:
    """The same probabilities p as p - w (Σ p - 1), so that errors which move a whole row cancel.

    Any w would do. The generators are overwritten.
    """
    shape = softmax.is_present.shape
    centre, remainder, size = (part.reshape(shape) for part in (form.centre, form.remainder, form.size))
    weights = np.maximum(centre, 0) + TINY
    weights /= weights.sum(axis=1, keepdims=True)
    generators = form.generators.reshape(*shape, form.generators.shape[1])
    for row, own in zip(generators, weights, strict=True):
        row -= own[:, None] * row.sum(axis=0)

    def spread(values: Floats, more: float = 0.0) -> Floats:
        return weights * (values.sum(axis=1, keepdims=True) + more)

    size = size + spread(size, 1)
    slack = sum_error(shape[1] + 16) * size + TINY
    return form._replace(
        centre=(centre - spread(centre, -1)).ravel(),
        generators=generators.reshape(form.generators.shape),
        remainder=(remainder + spread(remainder) + slack).ravel(),
        size=(size + 2 * slack).ravel(),
    )
