"""The meaning of an asserted expression."""

from collections.abc import Sequence
from itertools import combinations, pairwise

from preshrunk.formats.vnnlib.conjunction import Conjunction
from preshrunk.formats.vnnlib.declarations import Declarations
from preshrunk.formats.vnnlib.syntax import Expression, Form, Malformed, show
from preshrunk.formats.vnnlib.terms import Terms
from preshrunk.model.arrays import nearest_float32
from preshrunk.model.query import output_bound

MAX_DISTINCT = 200

_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "==": "!=", "=": "!=", "!=": "==", "distinct": "=="}
_ORDERS = {"<=": (True, False), "<": (True, True), ">=": (False, False), ">": (False, True)}
"""Whether the left side is the smaller one, and whether strictly."""


class Assertions:
    """Adds what expressions say to conjunctions. A `not` is pushed down to the comparisons on the way."""

    def __init__(self, declarations: Declarations, exactly: bool) -> None:
        self._declarations, self._exact_terms = declarations, Terms(declarations)
        self._float32_terms = self._exact_terms if exactly else Terms(declarations, nearest_float32)

    def add(self, expression: Expression, target: Conjunction, negated: bool = False) -> None:
        if isinstance(expression, str):
            if expression not in ("true", "false"):
                raise Malformed(f"{show(expression)} is not a condition, such as (<= Y_0 1.0).")
            if (expression == "true") == negated:
                target.require_any([])
            return
        try:
            operator = expression[0] if expression and isinstance(expression[0], str) else ""
            if operator in _OPPOSITE and len(expression) == 3:
                self._compare(_OPPOSITE[operator] if negated else operator, expression, target)
                return
            needs_all, parts = _parts(operator, expression)
            if needs_all != negated:
                for part, part_is_negated in parts:
                    self.add(part, target, part_is_negated != negated)
            else:
                alternatives = [Conjunction() for _ in parts]
                for (part, part_is_negated), alternative in zip(parts, alternatives, strict=True):
                    self.add(part, alternative, part_is_negated != negated)
                target.require_any(alternatives)
        except Malformed as error:
            raise error.within(expression) from None

    def _compare(self, operator: str, form: Form, target: Conjunction) -> None:
        if operator in _ORDERS:
            self._order(form[1], form[2], *_ORDERS[operator], target)
        elif operator in ("==", "="):
            self._compare("<=", form, target)
            self._compare(">=", form, target)
        else:
            below, above = Conjunction(), Conjunction()
            self._compare("<", form, below)
            self._compare(">", form, above)
            target.require_any([below, above])

    def _order(
        self, left: Expression, right: Expression, ascending: bool, strict: bool, target: Conjunction
    ) -> None:
        terms = self._float32_terms if self._has_float32([left, right]) else self._exact_terms
        if isinstance(left, str) and isinstance(right, str):
            # Nearly every line of a large file bounds one variable by a number, so that skips the algebra.
            variable, value = terms.atom(left), terms.atom(right)
            if isinstance(variable, int) and not isinstance(value, int):
                if variable >= 0:
                    target.bound(variable, value, ascending, strict)
                else:
                    target.parts.append(output_bound(~variable, value, upper=ascending, strict=strict))
                return
        smaller, larger = (left, right) if ascending else (right, left)
        target.require(terms.constraint(smaller, larger, strict))

    def _has_float32(self, term: Expression) -> bool:
        if isinstance(term, str):
            return self._declarations.type_of(term) == "float32"
        return "float32" in self._declarations.types and any(map(self._has_float32, term))


def _parts(operator: str, form: Form) -> tuple[bool, Sequence[tuple[Expression, bool]]]:
    """Whether the form needs all of its parts or just one, and the parts, each with whether it is negated."""
    arguments = form[1:]
    if operator in ("and", "or") and arguments:
        return operator == "and", [(argument, False) for argument in arguments]
    if operator == "not" and len(arguments) == 1:
        return True, [(arguments[0], True)]
    if operator == "=>" and len(arguments) >= 2:
        return False, [*((premise, True) for premise in arguments[:-1]), (arguments[-1], False)]
    if operator == "!=" and len(arguments) > 2:
        raise Malformed("'!=' with more than two sides is ambiguous. Write distinct, or one '!=' for a pair.")
    if operator == "distinct" and len(arguments) > MAX_DISTINCT:
        raise Malformed(f"distinct is limited to {MAX_DISTINCT} arguments.")
    if operator in _OPPOSITE and len(arguments) > 2:
        pairs = combinations(arguments, 2) if operator == "distinct" else pairwise(arguments)
        return True, [([operator, left, right], False) for left, right in pairs]
    if operator in (*_OPPOSITE, "and", "or", "not", "=>"):
        raise Malformed(f"{show(form)} has the wrong number of arguments.")
    if len(form) == 3 and isinstance(form[1], str) and form[1] in _OPPOSITE:
        raise Malformed(f"in {show(form)} the operator must come first: {show([form[1], form[0], form[2]])}.")
    raise Malformed(f"{show(form)} is not a condition. Use and, or, not, =>, <=, <, >=, >, == or !=.")
