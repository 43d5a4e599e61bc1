"""The two steps: STEP, which is 1 where z > 0 and else 0, and CEIL.

A neuron's lower bound is never attained: a computed one has slack to spare, and a split at a point gives that
point to the part below it. So z lies in (lower, upper], and a split at a jump leaves both parts level.
"""

import numpy as np

from preshrunk.problem.lowering import STEP
from preshrunk.verifier.bounds.curves import EVALUATION_ERROR
from preshrunk.verifier.jit import inlined, kernel

_SHORTEST_RUN = 1e-6  # under a slope, so that none is absurd


@inlined
def step_value(kind: int, z: float) -> float:
    return 1.0 * (z > 0) if kind == STEP else np.ceil(z)


@inlined
def levels(kind: int, lower: float, upper: float) -> tuple[float, float]:
    """The first and the last value on (lower, upper]. The jump from k to k + 1 comes just after z = k."""
    last = step_value(kind, upper)
    return min(1.0 * (lower >= 0) if kind == STEP else np.floor(lower) + 1, last), last


@kernel
def lowest_on_steps(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z. The corners between the first and last jump lie on lines."""
    first, last = levels(kind, lower, upper)
    least = min(outer * first - inner * lower, outer * last - inner * upper)
    if first < last:
        least = min(least, min(outer, 0.0) + min((outer - inner) * first, (outer - inner) * (last - 1)))
    size = abs(outer) * max(-first, last) + abs(inner) * max(-lower, upper)
    return least - EVALUATION_ERROR * size


@kernel
def hull_slopes(kind: int, lower: float, upper: float, side: float) -> tuple[float, float]:
    """The slopes of the convex hull's edge on that side, at each end."""
    first, last = levels(kind, lower, upper)
    if first == last:
        return 0.0, 0.0
    if side > 0:
        return 0.0, 1 / max(upper - (last - 1), _SHORTEST_RUN)
    return 1 / max(first - lower, _SHORTEST_RUN), 0.0


@inlined
def middle_jump(kind: int, lower: float, upper: float) -> float:
    """With no jump in the range it gives an end, where no split is made."""
    first, last = levels(kind, lower, upper)
    return np.floor((first + last - 1) / 2) if first < last else upper
