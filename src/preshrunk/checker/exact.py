"""Exact arithmetic on fractions, for a margin of exactly zero and for counterexamples on the boundary."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from preshrunk.checker.system import System
from preshrunk.model.arrays import Indices
from preshrunk.model.query import And, Box, Constraint, Formula
from preshrunk.problem.lowering import RELU

_MOST_PRODUCTS = 2_000_000
_ONE = -1

_Sum = dict[int, Fraction]
"""Coefficients on symbols: the inputs, the values of ReLUs of unknown sign, and the number one."""


def is_possible(network: System, outputs: Indices, box: Box, formula: Formula) -> bool | None:
    """Whether the formula may hold in the box, in exact arithmetic. True is certain only on a point."""
    rows = network.rows
    if network.radii.any() or rows["error"].any() or rows["kind"].max() > RELU:
        return None
    ranges = {_ONE: (Fraction(1), Fraction(1)), **dict(enumerate(zip(box.lower, box.upper, strict=True)))}
    values: list[_Sum] = [
        {_ONE: low} if low == box.upper[index] else {index: Fraction(1)}
        for index, low in enumerate(box.lower)
    ]

    def add_up(terms: Iterable[tuple[int, Fraction]], constant: Fraction) -> _Sum:
        total: _Sum = defaultdict(Fraction, {_ONE: constant})
        for variable, weight in terms:
            for symbol, coefficient in values[variable].items():
                total[symbol] += weight * coefficient
        return total

    def extreme(total: _Sum, greatest: bool) -> Fraction:
        return sum((c * ranges[symbol][(c > 0) == greatest] for symbol, c in total.items()), Fraction(0))

    def can_hold(part: Formula) -> bool:
        if not isinstance(part, Constraint):
            return (all if isinstance(part, And) else any)(map(can_hold, part.parts))
        excess = add_up([*part.inputs, *((outputs[j], c) for j, c in part.outputs)], -part.bound)
        is_attained = not any(
            c and symbol in (box.open_lower if c > 0 else box.open_upper) for symbol, c in excess.items()
        )
        least = extreme(excess, False)
        return least < 0 or (least == 0 and is_attained and not part.strict)

    products = 0
    for row in rows[len(values) :]:
        span = slice(row["start"], row["stop"])
        terms = [
            (c, Fraction(w)) for c, w in zip(network.columns[span], network.weights[span], strict=True) if w
        ]
        products += sum(len(values[column]) for column, _ in terms)
        if products > _MOST_PRODUCTS:
            return None
        z = add_up(terms, Fraction(row["bias"]))
        if row["kind"] == RELU and (most := extreme(z, True)) <= 0:
            z = {}
        elif row["kind"] == RELU and extreme(z, False) < 0:
            ranges[len(values)], z = (Fraction(0), most), {len(values): Fraction(1)}
        values.append(z)
    return can_hold(formula)
