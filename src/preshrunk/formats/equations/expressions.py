"""The grammar of plants' equations and of requirements. The text is only ever parsed, never executed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from fractions import Fraction
from typing import NamedTuple, NoReturn

from preshrunk.formats.equations.program import COMPARISONS, OPERATIONS, Program
from preshrunk.formats.equations.shorthands import SHORTHANDS
from preshrunk.formats.vnnlib.numbers import parse_number
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.errors import InputError

MAX_NESTING = 64
MAX_EXPONENT = 16

NAME = re.compile(r"[^\W\d]\w*")
FUNCTIONS = {name: op.operands for name, op in OPERATIONS.items() if name.isalpha() and op.operands}
"""How many arguments each takes."""

_TOKEN = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|{NAME.pattern}|\*\*|[<>=!]=|\S")
_SPELLINGS = {"**": "^", "−": "-", "·": "*", "×": "*", "≤": "<=", "≥": ">=", "≠": "!="}
_END = "the end"

_NEGATION = 3
_BINDING = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6}
"""How tightly each operator holds its operands."""
_MEANT = {"=": "==", "&": "and", "|": "or", "!": "not"}


class Extra(NamedTuple):
    """A function that only one kind of file has. Its arguments may be numbers or conditions."""

    arguments: int
    is_condition: bool


@dataclass(frozen=True)
class Vocabulary:
    """What one kind of file adds to the grammar."""

    unknown_name: str = "It is no state, control or earlier definition."
    """The advice for a name that resembles none."""
    functions: Mapping[str, Extra] = field(default_factory=dict)


_OF_PLANTS = Vocabulary()


class _Token(NamedTuple):
    text: str
    column: int


def parse_expression(
    text: str,
    key: str,
    names: Mapping[str, int],
    program: Program,
    vocabulary: Vocabulary = _OF_PLANTS,
    *,
    condition: bool | None = None,
) -> int:
    """Enter the expression in `program`, and give its entry. `key` names the equation in errors.

    `condition` says whether it must be a condition or a number. An indexed name is looked up as "history[3]".
    A word of the grammar that is among the `names` is that name.
    """
    return _Parser(text, key, names, program, vocabulary).whole(condition)


def names_in(text: str) -> set[str]:
    return set(filter(NAME.fullmatch, _TOKEN.findall(text)))


class _Parser:
    def __init__(
        self, text: str, key: str, names: Mapping[str, int], program: Program, vocabulary: Vocabulary
    ) -> None:
        found = [_Token(_SPELLINGS.get(m[0], m[0]), m.start() + 1) for m in _TOKEN.finditer(text)]
        self._tokens = [_Token(_END, len(text.rstrip()) + 1), *reversed(found)]
        self._key, self._names, self._program, self._vocabulary = key, names, program, vocabulary
        self._depth = 0

    def whole(self, condition: bool | None) -> int:
        first, result = self._tokens[-1], self._expression()
        self._expect(_END)
        if condition is not None:
            self._require(condition, "this", first, result)
        return result

    def _expression(self, above: int = 0) -> int:
        """As much as is held together by operators that bind more tightly than `above`."""
        result = self._signed()
        while (binding := _BINDING.get(self._tokens[-1].text, 0)) > above:
            if self._tokens[-1].text in COMPARISONS:
                result = self._comparisons(result, binding)
            else:
                operator = self._tokens.pop()
                result = self._call(operator.text, operator, result, self._expression(binding))
        return result

    def _comparisons(self, left: int, binding: int) -> int:
        """A chain such as 0 <= x <= 9 is the `and` of its links."""
        result = -1
        while operator := self._take(*COMPARISONS):
            right = self._expression(binding)
            link, left = self._call(operator.text, operator, left, right), right
            result = link if result < 0 else self._call("and", operator, result, link)
        return result

    def _signed(self) -> int:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._fail(self._tokens[-1], f"the nesting is deeper than the limit of {MAX_NESTING}.")
        if sign := self._take("+", "-"):
            result = self._call(sign.text, sign, self._program.enter(Fraction(0)), self._signed())
        elif word := self._take_word("not"):
            result = self._call("not", word, self._expression(_NEGATION))
        elif word := self._take_word("if"):
            result = self._conditional(word)
        else:
            result = self._atom()
            if caret := self._take("^"):
                result = self._power(result, self._exponent(), caret)
        self._depth -= 1
        return result

    def _conditional(self, word: _Token) -> int:
        """A chain of `else if` does not count as nesting."""
        branches: list[tuple[_Token, int, int]] = []
        while True:
            condition = self._expression()
            self._expect("then")
            value = self._expression()
            if not self._take("else"):
                if not self._program.is_condition(value):
                    self._fail(word, "an 'if' that gives a number needs its 'else'.")
                result = self._call("implies", word, condition, value)
                break
            branches.append((word, condition, value))
            if not (following := self._take_word("if")):
                result = self._expression()
                break
            word = following
        for word, condition, value in reversed(branches):
            result = self._call("if", word, condition, value, result)
        return result

    def _exponent(self) -> int:
        token = self._tokens.pop()
        exponent = self._number(token)
        if exponent is None or exponent not in range(1, MAX_EXPONENT + 1):
            rule = f"an exponent must be a whole number from 1 to {MAX_EXPONENT}, written out."
            self._fail(token, f"{rule} For others there are sqrt(x), 1 / x and pow(x, y).")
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
            result = self._expression()
            self._expect(")")
            return result
        if (number := self._number(token)) is not None:
            return self._program.enter(number)
        if not NAME.fullmatch(token.text):
            self._fail(token, f"expected a number, a name or '(', but found {_shown(token.text)}.")
        name = token.text + self._index()
        is_function = name in FUNCTIONS or name in SHORTHANDS or name in self._vocabulary.functions
        if name in self._names and not (is_function and self._tokens[-1].text == "("):
            return self._names[name]
        if is_function:
            return self._function(token)
        if name not in ("pi", "true", "false"):
            self._fail(token, self._why_unknown(name))
        return self._call(name, token)

    def _index(self) -> str:
        if not self._take("["):
            return ""
        index = self._tokens.pop()
        if not (index.text.isascii() and index.text.isdecimal()):
            self._fail(index, "an index must be a whole number from 0, written out.")
        self._expect("]")
        return f"[{index.text.lstrip('0') or 0}]"

    def _why_unknown(self, name: str) -> str:
        if self._take("("):
            functions = sorted([*FUNCTIONS, *SHORTHANDS, *self._vocabulary.functions])
            return f"unknown function {name!r}. There are {', '.join(functions)}."
        stem = name.partition("[")[0]
        if parts := [known for known in self._names if known.startswith(f"{stem}[")]:
            return f"unknown name {name!r}. There are {parts[0]} to {parts[-1]}."
        alike = get_close_matches(name, self._names, 1)
        advice = f"Did you mean {alike[0]!r}?" if alike else self._vocabulary.unknown_name
        return f"unknown name {name!r}. {advice}"

    def _function(self, name: _Token) -> int:
        self._expect("(")
        arguments = [self._expression()]
        while self._take(","):
            arguments.append(self._expression())
        self._expect(")")
        extra = self._vocabulary.functions.get(name.text)
        if name.text in SHORTHANDS and not extra:
            return self._written_out(name, arguments)
        if len(arguments) != (wanted := extra.arguments if extra else FUNCTIONS[name.text]):
            self._fail(name, f"{name.text} takes {wanted} argument(s), not {len(arguments)}.")
        if extra:
            place = self._place(name)
            return self._program.call(name.text, *arguments, place=place, condition=extra.is_condition)
        return self._call(name.text, name, *arguments)

    def _written_out(self, name: _Token, arguments: list[int]) -> int:
        def enter(what: str | Fraction, *operands: int) -> int:
            return self._call(what, name, *operands) if isinstance(what, str) else self._program.enter(what)

        counts, write = SHORTHANDS[name.text]
        if len(arguments) not in counts:
            wanted = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            self._fail(name, f"{name.text} takes {wanted} argument(s), not {len(arguments)}.")
        return write(enter, arguments)

    def _number(self, token: _Token) -> Fraction | None:
        try:
            return parse_number(token.text)
        except Malformed as error:
            self._fail(token, error.cause)

    def _take(self, *texts: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].text in texts else None

    def _take_word(self, word: str) -> _Token | None:
        return None if word in self._names else self._take(word)

    def _expect(self, text: str) -> None:
        if not self._take(text):
            found = self._tokens[-1]
            starts_factor = (found.text == "(" or found.text.isalnum()) and found.text not in ("then", "else")
            advice = " A product needs its '*'." if starts_factor and text != "then" else ""
            if found.text in _MEANT:
                advice = f" Did you mean {_MEANT[found.text]!r}?"
            self._fail(found, f"expected {_shown(text)}, but found {_shown(found.text)}.{advice}")

    def _call(self, name: str, token: _Token, *operands: int) -> int:
        """Enters the call, once its operands are seen to be numbers or conditions as it needs."""
        wanted = [name in ("and", "or", "not", "implies")] * len(operands)
        if name in ("if", "==", "!="):
            wanted = [True] * (name == "if") + [self._program.is_condition(operands[-2])] * 2
        for condition, operand in zip(wanted, operands, strict=True):
            self._require(condition, f"what {token.text!r} is given", token, operand)
        return self._program.call(name, *operands, place=self._place(token))

    def _require(self, condition: bool, what: str, token: _Token, entry: int) -> None:
        if self._program.is_condition(entry) == condition:
            return
        if condition:
            self._fail(token, f"{what} must be a condition, such as x >= 0, but it is a number.")
        self._fail(token, f"{what} must be a number, but it is a condition. Try: if CONDITION then 1 else 0.")

    def _place(self, token: _Token) -> str:
        return f"{self._key}, column {token.column}"

    def _fail(self, token: _Token, cause: str) -> NoReturn:
        raise InputError(f"{self._place(token)}: {cause}")


def _shown(text: str) -> str:
    return text if text == _END else repr(text)
