"""The grammar of one equation. The text is only ever parsed, never executed."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from fractions import Fraction
from typing import NamedTuple, NoReturn

from preshrunk.formats.equations.program import OPERATIONS, Program
from preshrunk.formats.vnnlib.numbers import parse_number
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.errors import InputError

MAX_NESTING = 64
MAX_EXPONENT = 16

NAME = re.compile(r"[^\W\d]\w*")
FUNCTIONS = {name: op.operands for name, op in OPERATIONS.items() if name.isalpha() and op.operands}
"""How many arguments each takes."""

_TOKEN = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|{NAME.pattern}|\*\*|\S")
_SPELLINGS = {"**": "^", "−": "-", "·": "*", "×": "*"}
_END = "the end"


class _Token(NamedTuple):
    text: str
    column: int


def parse_expression(text: str, key: str, names: Mapping[str, int], program: Program) -> int:
    """Enter the expression in `program`, and give its entry. `key` names the equation in errors."""
    return _Parser(text, key, names, program).whole()


def names_in(text: str) -> set[str]:
    return set(filter(NAME.fullmatch, _TOKEN.findall(text)))


class _Parser:
    def __init__(self, text: str, key: str, names: Mapping[str, int], program: Program) -> None:
        found = [_Token(_SPELLINGS.get(m[0], m[0]), m.start() + 1) for m in _TOKEN.finditer(text)]
        self._tokens = [_Token(_END, len(text.rstrip()) + 1), *reversed(found)]
        self._key, self._names, self._program = key, names, program
        self._depth = 0

    def whole(self) -> int:
        result = self._sum()
        self._expect(_END)
        return result

    def _sum(self) -> int:
        return self._chain(("+", "-"), self._product)

    def _product(self) -> int:
        return self._chain(("*", "/"), self._signed)

    def _chain(self, operators: tuple[str, ...], operand: Callable[[], int]) -> int:
        result = operand()
        while operator := self._take(*operators):
            result = self._call(operator.text, operator, result, operand())
        return result

    def _signed(self) -> int:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._fail(self._tokens[-1], f"the nesting is deeper than the limit of {MAX_NESTING}.")
        if sign := self._take("+", "-"):
            result = self._call(sign.text, sign, self._program.enter(Fraction(0)), self._signed())
        else:
            result = self._atom()
            if caret := self._take("^"):
                result = self._power(result, self._exponent(), caret)
        self._depth -= 1
        return result

    def _exponent(self) -> int:
        token = self._tokens.pop()
        exponent = self._number(token)
        if exponent is None or exponent not in range(1, MAX_EXPONENT + 1):
            self._fail(token, f"an exponent must be a whole number from 1 to {MAX_EXPONENT}, written out.")
        return int(exponent)

    def _power(self, base: int, exponent: int, caret: _Token) -> int:
        if exponent == 1:
            return base
        half = self._power(base, exponent // 2, caret)
        square = self._call("*", caret, half, half)
        return self._call("*", caret, square, base) if exponent % 2 else square

    def _atom(self) -> int:
        token = self._tokens.pop()
        if token.text == "(":
            result = self._sum()
            self._expect(")")
            return result
        if (number := self._number(token)) is not None:
            return self._program.enter(number)
        if not NAME.fullmatch(token.text):
            self._fail(token, f"expected a number, a name or '(', but found {_shown(token.text)}.")
        if token.text in self._names:
            return self._names[token.text]
        if token.text in FUNCTIONS:
            return self._function(token)
        if token.text != "pi":
            self._fail(token, self._why_unknown(token.text))
        return self._call("pi", token)

    def _why_unknown(self, name: str) -> str:
        if self._take("("):
            return f"unknown function {name!r}. There are {', '.join(sorted(FUNCTIONS))}."
        alike = get_close_matches(name, self._names, 1)
        advice = f"Did you mean {alike[0]!r}?" if alike else "It is no state, control or earlier definition."
        return f"unknown name {name!r}. {advice}"

    def _function(self, name: _Token) -> int:
        self._expect("(")
        arguments = [self._sum()]
        while self._take(","):
            arguments.append(self._sum())
        self._expect(")")
        if len(arguments) != FUNCTIONS[name.text]:
            self._fail(name, f"{name.text} takes {FUNCTIONS[name.text]} argument(s), not {len(arguments)}.")
        return self._call(name.text, name, *arguments)

    def _number(self, token: _Token) -> Fraction | None:
        try:
            return parse_number(token.text)
        except Malformed as error:
            self._fail(token, error.cause)

    def _take(self, *texts: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].text in texts else None

    def _expect(self, text: str) -> None:
        if not self._take(text):
            found = self._tokens[-1]
            starts_factor = found.text == "(" or found.text.isalnum()
            advice = " A product needs its '*'." if starts_factor else ""
            self._fail(found, f"expected {_shown(text)}, but found {_shown(found.text)}.{advice}")

    def _call(self, name: str, token: _Token, *operands: int) -> int:
        return self._program.call(name, *operands, place=self._place(token))

    def _place(self, token: _Token) -> str:
        return f"{self._key}, column {token.column}"

    def _fail(self, token: _Token, cause: str) -> NoReturn:
        raise InputError(f"{self._place(token)}: {cause}")


def _shown(text: str) -> str:
    return text if text == _END else repr(text)
