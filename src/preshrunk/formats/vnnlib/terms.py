"""Arithmetic, done exactly. A product or an absolute value of variables becomes a variable of its own."""

from collections.abc import Callable
from fractions import Fraction

from preshrunk.formats.vnnlib.declarations import Declarations
from preshrunk.formats.vnnlib.numbers import in_range, parse_number
from preshrunk.formats.vnnlib.syntax import Expression, Form, Malformed, show
from preshrunk.model.errors import InputError
from preshrunk.model.nonlinear import MAX_DEGREE
from preshrunk.model.query import Constraint

Linear = dict[int | None, Fraction]
"""The coefficient of each variable, and the constant under None."""

_ZERO, _ONE, _MINUS_ONE = Fraction(0), Fraction(1), Fraction(-1)


class Terms:
    """Evaluates terms over the declared variables. Each number, and each result of numbers, is `rounded`."""

    def __init__(
        self, declarations: Declarations, rounded: Callable[[Fraction], Fraction] = lambda exact: exact
    ) -> None:
        self._declarations, self._rounded = declarations, rounded
        self._numbers: dict[str, Fraction] = {}

    def atom(self, token: str) -> int | Fraction:
        """The variable that the token names, or the number that it spells."""
        known = self._declarations.variables.get(token, self._numbers.get(token))
        if known is not None:
            return known
        if (number := parse_number(token)) is not None:
            number = self._numbers[token] = self._rounded(number)
            return number
        if (variable := self._declarations.look_up(token)) is not None:
            return variable
        raise Malformed(_unknown(token))

    def constraint(self, smaller: Expression, larger: Expression, strict: bool) -> Constraint:
        difference = self._linear(smaller)
        _add(difference, self._linear(larger), subtract=True)
        bound = _negative(difference.pop(None, _ZERO))
        terms = [(variable, c) for variable, c in difference.items() if variable is not None and c]
        inputs = sorted([term for term in terms if term[0] >= 0])
        outputs = sorted([(~variable, c) for variable, c in terms if variable < 0])
        return Constraint(tuple(inputs), tuple(outputs), bound, strict)

    def _linear(self, term: Expression) -> Linear:
        if isinstance(term, str):
            value = self.atom(term)
            return {value: _ONE} if isinstance(value, int) else {None: value}
        try:
            if len(term) < 2 or term[0] not in ("+", "-", "*", "/", "abs", "^", "pow"):
                raise Malformed(f"{show(term)} is not a term. Use +, -, *, /, ^ and abs, operator first.")
            arguments = [self._linear(argument) for argument in term[1:]]
            return (self._function if term[0] in ("abs", "^", "pow") else self._combine)(term, arguments)
        except InputError as error:
            raise Malformed(f"{show(term)}: {error.cause}").within(term) from None
        except Malformed as error:
            raise error.within(term) from None

    def _function(self, form: Form, arguments: list[Linear]) -> Linear:
        if len(arguments) != (1 if form[0] == "abs" else 2):
            raise Malformed(f"{show(form)} has the wrong number of arguments.")
        if form[0] == "abs":
            number = _constant(arguments[0])
            return (
                self._declarations.nonlinear.absolute(arguments[0]) if number is None else {None: abs(number)}
            )
        if (exponent := _constant(arguments[1])) is None or exponent not in range(MAX_DEGREE + 1):
            raise Malformed(f"in {show(form)} the exponent must be a whole number from 0 to {MAX_DEGREE}.")
        result: Linear = {None: _ONE}
        for bit in f"{int(exponent):b}":
            result = self._combine(["*"], [result, result, *[arguments[0]] * int(bit)])
        return result

    def _combine(self, form: Form, arguments: list[Linear]) -> Linear:
        operator, (total, *others) = form[0], arguments
        if operator == "-" and not others:
            total, others = {}, [total]
        if operator == "/" and not others:
            raise Malformed(f"{show(form)} has the wrong number of arguments.")
        for other in others:
            if operator in ("+", "-"):
                _add(total, other, subtract=operator == "-")
            elif (factor := _constant(other)) is not None:
                if operator == "/" and not factor:
                    raise Malformed(f"{show(form)} divides by zero.")
                total = _scaled(total, factor if operator == "*" else 1 / factor)
            elif operator == "*" and (factor := _constant(total)) is not None:
                total = _scaled(other, factor)
            elif operator == "*":
                total = self._declarations.nonlinear.product(total, other)
            else:
                raise Malformed(f"{show(form)} divides by a variable. Multiply both sides by it instead.")
            if len(total) == 1 and None in total:
                total = {None: self._rounded(total[None])}
        return total


def _add(total: Linear, other: Linear, subtract: bool) -> None:
    for variable, value in other.items():
        signed = _negative(value) if subtract else value
        total[variable] = in_range(total[variable] + signed) if variable in total else signed


def _negative(value: Fraction) -> Fraction:
    """Making a Fraction is slow, and most coefficients are one of these two."""
    return _MINUS_ONE if value is _ONE else _ZERO if value is _ZERO else -value


def _scaled(term: Linear, factor: Fraction) -> Linear:
    return {variable: in_range(value * factor) for variable, value in term.items()}


def _constant(term: Linear) -> Fraction | None:
    has_variable = any(value for variable, value in term.items() if variable is not None)
    return None if has_variable else term.get(None, _ZERO)


def _unknown(token: str) -> str:
    if token.lstrip("+-").lower() in ("inf", "infinity", "nan"):
        return f"{show(token)} is not a real number. Give a finite value, or leave the comparison out."
    if token[0] in "+-" and token[1:2].isalpha():
        return f"{show(token)} is not a name. To negate a variable, write (- X_0)."
    if token[0].isalpha():
        return f"{show(token)} is not declared. Declare each variable before the first use of it."
    return f"{show(token)} is not a number. Write numbers like -0.5 or 1e-3."
