"""All that the rest of the verifier knows about each activation. Past the ReLU, `nonlinear.py` answers.

Soundness rests on `lowest` alone. Slopes are suggestions: any slope gets a valid offset from it. A `side` is
+1 for a line below the function, and -1 for one above.
"""

from preshrunk.model.certificate import STEEP_CHORD
from preshrunk.problem.lowering import CONDITION, INPUT, KIND_OF, PINNED, RELU, SATURATE, STEP
from preshrunk.verifier.bounds import nonlinear
from preshrunk.verifier.bounds.curves import EVALUATION_ERROR
from preshrunk.verifier.bounds.nonlinear import ask
from preshrunk.verifier.jit import inlined

KINDS = frozenset({INPUT, PINNED, CONDITION, *KIND_OF.values()})
"""Those that this file has rules for. A circuit refuses any other."""


@inlined
def value(kind: int, z: float) -> float:
    if kind > RELU:
        return ask(nonlinear.VALUE, kind, z, 0.0, 0.0, 0.0)
    return max(z, 0.0) if kind == RELU else z


@inlined
def derivative(kind: int, z: float) -> float:
    if kind > RELU:
        return ask(nonlinear.DERIVATIVE, kind, z, 0.0, 0.0, 0.0)
    return 0.0 if kind == RELU and z <= 0 else 1.0


@inlined
def _term(kind: int, z: float, outer: float, inner: float) -> float:
    gain, loss = outer * (max(z, 0.0) if kind == RELU else z), inner * z
    return gain - loss - EVALUATION_ERROR * (abs(gain) + abs(loss))


@inlined
def lowest(kind: int, lower: float, upper: float, outer: float, inner: float) -> float:
    """A lower bound on outer * f(z) - inner * z for lower < z <= upper, and -inf where f is undefined."""
    if kind > RELU:
        return ask(nonlinear.LOWEST, kind, lower, upper, outer, inner)
    ends = min(_term(kind, lower, outer, inner), _term(kind, upper, outer, inner))
    return min(ends, 0.0) if lower < 0 < upper else ends


@inlined
def band(kind: int, lower: float, upper: float, slope: float) -> tuple[float, float]:
    """The offsets of two lines of this slope, which have f between them."""
    return lowest(kind, lower, upper, 1.0, slope), -lowest(kind, lower, upper, -1.0, -slope)


@inlined
def value_range(kind: int, lower: float, upper: float) -> tuple[float, float]:
    if kind <= RELU:
        return value(kind, lower), value(kind, upper)
    return band(kind, lower, upper, 0.0)


@inlined
def is_linear(kind: int, lower: float, upper: float) -> bool:
    if kind > RELU:
        return kind == SATURATE and lower >= -1 and upper <= 1
    return kind < RELU or lower >= 0 or upper <= 0


@inlined
def is_level(kind: int, lower: float, upper: float) -> bool:
    """Whether it is a step with no jump in the range."""
    return kind >= STEP and ask(nonlinear.RISE, kind, lower, upper, 0.0, 0.0) == 0


@inlined
def chord(kind: int, lower: float, upper: float) -> float:
    if kind > RELU:
        return ask(nonlinear.CHORD, kind, lower, upper, 0.0, 0.0)
    return derivative(kind, upper) if is_linear(kind, lower, upper) else upper / (upper - lower)


@inlined
def slope_range(kind: int, lower: float, upper: float, side: float) -> tuple[float, float]:
    """The slopes of f's convex hull on that side, at each end. The useful lines lie between."""
    if kind > RELU:
        first = ask(nonlinear.FIRST_SLOPE, kind, lower, upper, side, 0.0)
        return first, ask(nonlinear.LAST_SLOPE, kind, lower, upper, side, 0.0)
    across = chord(kind, lower, upper)
    return (across, across) if side < 0 or is_linear(kind, lower, upper) else (0.0, 1.0)


@inlined
def best_slope(kind: int, lower: float, upper: float, side: float) -> float:
    """The slope of the line that leaves the least area between itself and f, or nearly.

    Below a ReLU the flat line is favoured, since it also shuts out the slack of all earlier neurons.
    """
    if kind > RELU:
        return ask(nonlinear.BEST_SLOPE, kind, lower, upper, side, 0.0)
    across = chord(kind, lower, upper)
    return across if side < 0 else 1.0 if across > STEEP_CHORD else 0.0


@inlined
def split_point(kind: int, lower: float, upper: float) -> float:
    if kind >= STEP:
        return ask(nonlinear.MIDDLE_JUMP, kind, lower, upper, 0.0, 0.0)
    return 0.0 if kind == RELU else (lower + upper) / 2
