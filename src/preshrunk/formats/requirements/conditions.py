"""What each expression of a requirement stands for: a sum, a formula, a decision or a claim on two runs."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, islice, pairwise, starmap
from typing import Any, NamedTuple

from preshrunk.formats.equations.expressions import Extra
from preshrunk.formats.equations.program import LOGIC, Call, Function
from preshrunk.formats.requirements.sums import (
    ONE,
    Linear,
    PiecewiseSum,
    added,
    arithmetic,
    at_most_zero,
    both,
    logic,
    scaled,
)
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.nonlinear import NonlinearTerms
from preshrunk.model.query import (
    And,
    Constraint,
    Formula,
    Or,
    constraints_of,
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
        return at_most_zero({~rival: sign, ~output: -sign}, strict=rival < output)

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
        return logic(name, *operands) if name in LOGIC else arithmetic(name, *operands, terms=self.nonlinear)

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
            falls = [at_most_zero(scaled(self._rise(total), way), strict=True) for way in directions]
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
                    at_most_zero(self._rise(added(scaled(slope.total, way), {index: limit})), strict=True),
                )
                for index in slope.inputs
                for way in (1, -1)
            )
        )

    def _rise(self, total: Linear) -> Linear:
        """The sum in the second run, less that in the first."""
        shifts = self._inputs, -self._outputs
        second = {key if key is ONE else key + shifts[key < 0]: c for key, c in total.items()}
        return added(second, scaled(total, -1))

    def _second(self, formula: Formula) -> Formula:
        return rewritten(
            formula,
            lambda each: replace(
                each,
                inputs=tuple((i + self._inputs, c) for i, c in each.inputs),
                outputs=tuple((j + self._outputs, c) for j, c in each.outputs),
            ),
        )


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


def _reads_outputs(total: Linear) -> bool:
    return any(key is not ONE and key < 0 for key in total)
