"""What each expression of a requirement stands for: a linear sum in pieces, a formula, or a claim on two
runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, islice, pairwise, product, starmap
from typing import Any, NamedTuple

from preshrunk.formats.equations.expressions import Extra
from preshrunk.formats.equations.program import LOGIC, Call, Function
from preshrunk.formats.vnnlib.numbers import in_range
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.nonlinear import NonlinearTerms
from preshrunk.model.query import (
    And,
    Constraint,
    Formula,
    Or,
    all_of,
    any_of,
    conjuncts,
    constraints_of,
    disjuncts,
    negation,
    rewritten,
)

MAX_COMPARISONS, MAX_PIECES = 10_000, 256

TWO_RUN_FUNCTIONS = {
    "increasing": Extra(2, True),
    "decreasing": Extra(2, True),
    "ignores": Extra(2, True),
    "lipschitz": Extra(2, False),
}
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


class InputGroup(NamedTuple):
    """A name with a size, without an index."""

    name: str
    inputs: range


class Winner(NamedTuple):
    """The decision, where it is a choice among outputs."""

    rule: Decision
    outputs: int

    def rivals(self, output: int) -> list[int]:
        ends = pairwise(accumulate(self.rule.heads or (self.outputs,), initial=0))
        return [rival for head in starmap(range, ends) if output in head for rival in head if rival != output]

    def beats(self, output: int, rival: int) -> Formula:
        """A tie goes to the first, as in a runtime."""
        sign = Fraction(self.rule.sign)
        return _at_most_zero({~rival: sign, ~output: -sign}, strict=rival < output)

    def is_won_by(self, output: int) -> Formula:
        return both(*(self.beats(output, rival) for rival in self.rivals(output)))


class Steepness(NamedTuple):
    """The value of `lipschitz`."""

    total: Linear
    inputs: range


class OfTwoRuns(NamedTuple):
    """A claim that no pair of runs is a breach."""

    breaches: tuple[tuple[int, Formula], ...]
    """The input that is higher in the second run, and what is unsafe if all the others are equal."""


Meaning = PiecewiseSum | Formula | InputGroup | Winner | Steepness | OfTwoRuns


class Interpreter:
    """For a network of these sizes. A second run's inputs and outputs follow the first's."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self._inputs, self._outputs = inputs, outputs
        self.nonlinear = NonlinearTerms(outputs)

    def meaning(self, function: Function, names: Sequence[Meaning]) -> Meaning:
        """Of the function's one result, given that of each of its inputs."""
        known = list(names)
        for entry in function.entries:
            if not isinstance(entry, Call):
                known.append(PiecewiseSum.of({ONE: entry}))
                continue
            try:
                known.append(self._call(entry.name, *(known[index] for index in entry.operands)))
                _check_size(known[-1])
            except InputError as error:
                raise InputError(f"{entry.place}: {error.cause}") from None
        result = known[function.results[0]]
        if self.nonlinear.found and isinstance(result, OfTwoRuns):
            raise InputError("a claim about two runs cannot have a product of two signals.")
        return result

    def _call(self, name: str, *operands: Any) -> Meaning:
        if name == "decision":
            return operands[0]
        if name in TWO_RUN_FUNCTIONS:
            return self._of_two_runs(name, *operands)
        match name, *operands:
            case ("<=", Steepness() as slope, PiecewiseSum() as limit) | (
                ">=",
                PiecewiseSum() as limit,
                Steepness() as slope,
            ):
                return self._at_most(slope, limit.constant)
            case ("==" | "!=", Winner() as winner, other) | ("==" | "!=", other, Winner() as winner):
                if not isinstance(other, PiecewiseSum) or (other.variable or 0) >= 0:
                    raise InputError("the decision is one of the outputs. Compare it with an output's name.")
                wins = winner.is_won_by(~(other.variable or 0))
                return wins if name == "==" else negation(wins)
            case "and", OfTwoRuns(first), OfTwoRuns(second):
                return OfTwoRuns(first + second)
            case "implies", Constraint() | And() | Or() as premise, OfTwoRuns(breaches):
                guard = both(premise, self._second(premise))
                return OfTwoRuns(tuple((moving, both(guard, unsafe)) for moving, unsafe in breaches))
        for operand in operands:
            _check_plain(operand)
        return (
            _logic(name, *operands) if name in LOGIC else _arithmetic(name, *operands, terms=self.nonlinear)
        )

    def _of_two_runs(self, name: str, subject: Meaning, moving: Meaning) -> Meaning:
        index = moving.variable if isinstance(moving, PiecewiseSum) else None
        if not (isinstance(moving, InputGroup) or (index is not None and index >= 0)):
            raise InputError(f"{name} takes an output and then an input, as in {name}(stress, pressure).")
        inputs = moving.inputs if isinstance(moving, InputGroup) else range(index or 0, (index or 0) + 1)
        directions = {"increasing": (1,), "decreasing": (-1,)}.get(name, (1, -1))
        if (
            isinstance(subject, PiecewiseSum)
            and len(subject.parts) == 1
            and _reads_outputs(total := subject.parts[0][1])
        ):
            if name == "lipschitz":
                return Steepness(total, inputs)
            falls = [_at_most_zero(_scaled(self._rise(total), way), strict=True) for way in directions]
        elif isinstance(subject, Formula) and name != "lipschitz":
            before = {1: subject, -1: negation(subject)}
            falls = [both(before[way], self._second(before[-way])) for way in directions]
        elif isinstance(subject, Winner) and name == "ignores":
            falls = [
                both(subject.is_won_by(output), self._second(subject.beats(rival, output)))
                for output in range(subject.outputs)
                for rival in subject.rivals(output)
            ]
        else:
            also = {"lipschitz": "", "ignores": ", a condition or the decision"}.get(name, " or a condition")
            raise InputError(f"{name} first takes an output, a sum of outputs{also}.")
        return OfTwoRuns(tuple((index, fall) for index in inputs for fall in falls))

    def _at_most(self, slope: Steepness, limit: Fraction | None) -> OfTwoRuns:
        if limit is None or limit < 0:
            raise InputError("a Lipschitz constant must be compared with a number, 0 or more.")
        return OfTwoRuns(
            tuple(
                (
                    index,
                    _at_most_zero(self._rise(_added(_scaled(slope.total, way), {index: limit})), strict=True),
                )
                for index in slope.inputs
                for way in (1, -1)
            )
        )

    def _rise(self, total: Linear) -> Linear:
        """The sum in the second run, less that in the first."""
        shifts = self._inputs, -self._outputs
        second = {key if key is ONE else key + shifts[key < 0]: c for key, c in total.items()}
        return _added(second, _scaled(total, -1))

    def _second(self, formula: Formula) -> Formula:
        return rewritten(
            formula,
            lambda each: replace(
                each,
                inputs=tuple((i + self._inputs, c) for i, c in each.inputs),
                outputs=tuple((j + self._outputs, c) for j, c in each.outputs),
            ),
        )


def both(*parts: Formula) -> Formula:
    flat = conjuncts(And(parts))
    return FALSE if FALSE in flat else all_of(flat)


def either(*parts: Formula) -> Formula:
    flat = disjuncts(Or(parts))
    return TRUE if TRUE in flat else any_of(flat)


def _check_plain(operand: Meaning) -> None:
    match operand:
        case InputGroup(name):
            raise InputError(f"{name} has several values. Pick one, as in {name}[0].")
        case Winner():
            raise InputError("the decision can only be compared with an output's name, by == or !=.")
        case Steepness():
            raise InputError("lipschitz must be bounded from above, as in lipschitz(stress, pressure) <= 12.")
        case OfTwoRuns():
            raise InputError(
                "a claim about two runs can follow `if ... then`, and be joined with others like it "
                "by `and`. "
                "Give anything else a requirement of its own."
            )


def _check_size(meaning: Meaning) -> None:
    formulas = [guard for guard, _ in meaning.parts] if isinstance(meaning, PiecewiseSum) else []
    constraints = constraints_of(meaning if isinstance(meaning, Formula) else And(tuple(formulas)))
    if len(formulas) > MAX_PIECES or next(islice(constraints, MAX_COMPARISONS, None), None):
        limits = f"{MAX_PIECES} cases of abs, min, max and if, or {MAX_COMPARISONS:,} comparisons"
        raise InputError(f"written out, this passes the limit of {limits}. Split the requirement.")


def _logic(name: str, *operands: Any) -> Meaning:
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
            either(negation(guard), _at_most_zero(_scaled(total, sign), strict=len(name) == 1))
            for guard, total in _arithmetic("-", left, right).parts
            for sign in signs
        )
    )


def _arithmetic(name: str, *operands: PiecewiseSum, terms: NonlinearTerms | None = None) -> PiecewiseSum:
    if name == "abs":
        return _arithmetic("max", operands[0], _arithmetic("-", PiecewiseSum.of({}), operands[0]))
    if name == "clip":
        return _arithmetic("min", _arithmetic("max", *operands[:2]), operands[2])
    if name not in ("+", "-", "*", "/", "min", "max"):
        raise InputError(f"a requirement cannot use {name}, whose value is not exact. Write the number out.")
    parts = []
    for (ours, left), (theirs, right) in product(*(operand.parts for operand in operands)):
        guard, factors = both(ours, theirs), [PiecewiseSum.of(each).constant for each in (left, right)]
        if name in ("min", "max"):
            order = _at_most_zero(
                _scaled(_added(left, _scaled(right, -1)), 1 if name == "min" else -1), False
            )
            parts += [(both(guard, order), left), (both(guard, negation(order)), right)]
        elif name in ("+", "-"):
            parts.append((guard, _added(left, _scaled(right, 1 if name == "+" else -1))))
        elif name == "/" and not factors[1]:
            raise InputError("the divisor must be a number other than 0. Multiply both sides by it instead.")
        elif factors[1] is not None:
            parts.append((guard, _scaled(left, factors[1] if name == "*" else 1 / factors[1])))
        elif factors[0] is not None:
            parts.append((guard, _scaled(right, factors[0])))
        else:
            assert terms
            parts.append((guard, terms.product(left, right)))
    return PiecewiseSum(tuple(part for part in parts if part[0] != FALSE))


def _reads_outputs(total: Linear) -> bool:
    return any(key is not ONE and key < 0 for key in total)


def _added(first: Linear, second: Linear) -> Linear:
    sums = {key: first.get(key, Fraction(0)) + second.get(key, 0) for key in {**first, **second}}
    return {key: c for key, c in sums.items() if c}


def _scaled(total: Linear, factor: Fraction | int) -> Linear:
    try:
        return {key: in_range(c * factor) for key, c in total.items() if c * factor}
    except Malformed as error:
        raise InputError(error.cause) from None


def _at_most_zero(total: Linear, strict: bool) -> Formula:
    terms = sorted((key, c) for key, c in total.items() if key is not ONE)
    inputs, outputs = [(i, c) for i, c in terms if i >= 0], [(~j, c) for j, c in reversed(terms) if j < 0]
    constraint = Constraint(tuple(inputs), tuple(outputs), -total.get(ONE, Fraction(0)), strict)
    return constraint if terms else TRUE if constraint.holds((), ()) else FALSE
