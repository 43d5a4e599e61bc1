"""Linear sums in pieces, and the formulas that compare them. Every number is exact."""

from collections.abc import Mapping
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

from preshrunk.formats.vnnlib.numbers import in_range
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.errors import InputError
from preshrunk.model.nonlinear import NonlinearTerms
from preshrunk.model.query import And, Constraint, Formula, Or, all_of, any_of, conjuncts, disjuncts, negation

TRUE, FALSE = And(()), Or(())

ONE = None
"""The key of a sum's constant. Input i has the key i, and output j the key ~j."""

Linear = Mapping[int | None, Fraction]


class PiecewiseSum(NamedTuple):
    """A number: the sum of whichever piece's formula holds."""

    parts: tuple[tuple[Formula, Linear], ...]

    @staticmethod
    def of(total: Linear) -> "PiecewiseSum":
        return PiecewiseSum(((TRUE, total),))

    @property
    def constant(self) -> Fraction | None:
        (_, total), *others = self.parts
        return None if others or total.keys() - {ONE} else total.get(ONE, Fraction(0))

    @property
    def variable(self) -> int | None:
        """Its key, if it is just one input or output."""
        (_, total), *others = self.parts
        return next(iter(total)) if not others and list(total.values()) == [1] else None


def both(*parts: Formula) -> Formula:
    flat = conjuncts(And(parts))
    return FALSE if FALSE in flat else all_of(flat)


def either(*parts: Formula) -> Formula:
    flat = disjuncts(Or(parts))
    return TRUE if TRUE in flat else any_of(flat)


def logic(name: str, *operands: Any) -> Formula | PiecewiseSum:
    """The result of a connective, an `if` or a comparison."""
    call: list[Any] = [name, *operands]
    match call:
        case ["true" | "false"]:
            return TRUE if name == "true" else FALSE
        case "not", formula:
            return negation(formula)
        case "and" | "or", *parts:
            return both(*parts) if name == "and" else either(*parts)
        case "implies", premise, conclusion:
            return either(negation(premise), conclusion)
        case "if", condition, PiecewiseSum(ours), PiecewiseSum(theirs):
            ways = ((condition, ours), (negation(condition), theirs))
            return PiecewiseSum(
                tuple((both(way, guard), total) for way, parts in ways for guard, total in parts)
            )
        case "if", condition, ours, theirs:
            return both(either(negation(condition), ours), either(condition, theirs))
        case "!=", left, right:
            return negation(_compared("==", left, right))
    return _compared(name, *operands)


def _compared(name: str, left: Any, right: Any) -> Formula:
    if not isinstance(left, PiecewiseSum):
        return both(either(negation(left), right), either(left, negation(right)))
    signs = {"==": (1, -1), "<=": (1,), "<": (1,)}.get(name, (-1,))
    return both(
        *(
            either(negation(guard), at_most_zero(scaled(total, sign), strict=len(name) == 1))
            for guard, total in arithmetic("-", left, right).parts
            for sign in signs
        )
    )


def arithmetic(name: str, *operands: PiecewiseSum, terms: NonlinearTerms | None = None) -> PiecewiseSum:
    if name == "abs":
        return arithmetic("max", operands[0], arithmetic("-", PiecewiseSum.of({}), operands[0]))
    if name == "clip":
        return arithmetic("min", arithmetic("max", *operands[:2]), operands[2])
    if name not in ("+", "-", "*", "/", "min", "max"):
        raise InputError(f"a requirement cannot use {name}, whose value is not exact. Write the number out.")
    parts = []
    for (ours, left), (theirs, right) in product(*(operand.parts for operand in operands)):
        guard, factors = both(ours, theirs), [PiecewiseSum.of(each).constant for each in (left, right)]
        if name in ("min", "max"):
            order = at_most_zero(scaled(added(left, scaled(right, -1)), 1 if name == "min" else -1), False)
            parts += [(both(guard, order), left), (both(guard, negation(order)), right)]
        elif name in ("+", "-"):
            parts.append((guard, added(left, scaled(right, 1 if name == "+" else -1))))
        elif name == "/" and not factors[1]:
            raise InputError("the divisor must be a number other than 0. Multiply both sides by it instead.")
        elif factors[1] is not None:
            parts.append((guard, scaled(left, factors[1] if name == "*" else 1 / factors[1])))
        elif factors[0] is not None:
            parts.append((guard, scaled(right, factors[0])))
        else:
            assert terms
            parts.append((guard, terms.product(left, right)))
    return PiecewiseSum(tuple(part for part in parts if part[0] != FALSE))


def added(first: Linear, second: Linear) -> Linear:
    sums = {key: first.get(key, Fraction(0)) + second.get(key, 0) for key in {**first, **second}}
    return {key: c for key, c in sums.items() if c}


def scaled(total: Linear, factor: Fraction | int) -> Linear:
    try:
        return {key: in_range(c * factor) for key, c in total.items() if c * factor}
    except Malformed as error:
        raise InputError(error.cause) from None


def at_most_zero(total: Linear, strict: bool) -> Formula:
    terms = sorted((key, c) for key, c in total.items() if key is not ONE)
    inputs, outputs = [(i, c) for i, c in terms if i >= 0], [(~j, c) for j, c in reversed(terms) if j < 0]
    constraint = Constraint(tuple(inputs), tuple(outputs), -total.get(ONE, Fraction(0)), strict)
    return constraint if terms else TRUE if constraint.holds((), ()) else FALSE
