"""Text to nested lists. Line numbers cost time, so they are worked out only for an error."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from urllib.parse import quote, unquote

MAX_NESTING = 200

Form = list["Expression"]
Expression = str | Form

_NOT_PLAIN = re.compile(r';[^\r\n]*|"(?:[^"]|"")*+"|\|[^|]*\||\[[0-9,]*+\s[0-9,\s]*+\]')


class Malformed(Exception):
    """An error in a query's text. `forms` are the forms around the place, from the innermost out."""

    def __init__(self, cause: str, *forms: Expression) -> None:
        self.cause, self.forms = cause, forms

    def within(self, form: Form) -> "Malformed":
        return Malformed(self.cause, *self.forms, form)


class SourceText:
    """The top-level forms of a text, one at a time."""

    def __init__(self, text: str) -> None:
        self._text = _NOT_PLAIN.sub(_make_plain, text)
        self._tokens = self._text.replace("(", " ( ").replace(")", " ) ").split()
        self._command: Form = []
        self._start = 0  # where the latest command begins, counted in tokens

    def __iter__(self) -> Iterator[Form]:
        form: Form = []
        enclosing: list[Form] = []
        for position, token in enumerate(self._tokens):
            if token == "(":
                inner: Form = []
                if not enclosing:
                    self._start, self._command = position, inner
                elif len(enclosing) < MAX_NESTING:
                    form.append(inner)
                else:
                    raise Malformed(f"brackets nest more than {MAX_NESTING} deep, which is the limit.")
                enclosing.append(form)
                form = inner
            elif not enclosing:
                self._start = position
                raise Malformed(_stray(token))
            elif token == ")":
                form = enclosing.pop()
                if not enclosing:
                    yield self._command
            else:
                form.append(token)
        if enclosing:
            raise Malformed("this bracket is never closed. A ')' is missing, or the file is cut short.")

    def line(self, forms: Sequence[Expression]) -> int:
        """The line of the first of `forms` that is part of the latest command, or else of that command."""
        offsets = {id(item): n for n, item in enumerate(_walk(self._command)) if not isinstance(item, str)}
        return self._line_of(self._start + next((offsets[id(f)] for f in forms if id(f) in offsets), 0))

    def mentions(self, name: str) -> bool:
        """Whether the name stands anywhere but in its declaration."""
        return self._names[name] > 1

    @cached_property
    def _names(self) -> Counter[str]:
        return Counter(token.partition("[")[0] for token in self._tokens)

    def first_line_with(self, token: str) -> int:
        return self._line_of(self._tokens.index(token))

    def _line_of(self, position: int) -> int:
        token = next(islice(re.finditer(r"[()]|[^\s()]+", self._text), position, None))
        return self._text.count("\n", 0, token.start()) + 1


def show(expression: Expression) -> str:
    """The start of the expression, fit for a message."""
    tokens = (item if isinstance(item, str) else "(" for item in _walk(expression))
    text = " ".join(islice(tokens, 60)).replace("( ", "(").replace(" )", ")")
    text = "".join(letter if letter.isprintable() else "?" for letter in text[:61])
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def string_value(token: str) -> str:
    """What a token that was written in double quotes stands for."""
    return unquote(token[1:-1]).replace('""', '"')


def _walk(expression: Expression) -> Iterator[Expression]:
    """One item for each token. A form stands for its opening bracket."""
    yield expression
    if not isinstance(expression, str):
        for part in expression:
            yield from _walk(part)
        yield ")"


def _make_plain(match: re.Match[str]) -> str:
    """Drop a comment. Make one token of a string or of indices with spaces, and keep the count of lines."""
    text = match[0]
    if text[0] == ";":
        return ""
    if text[0] == "[":
        token = "[" + ",".join(index.strip() for index in text[1:-1].split(",")) + "]"
    else:
        token = f" {text[0]}{quote(text[1:-1], errors='replace')}{text[0]} "
    return token + "\n" * text.count("\n")


def _stray(token: str) -> str:
    if token == ")":
        return "this ')' closes nothing. There is one too many, here or earlier."
    if "\N{REPLACEMENT CHARACTER}" in token or "\0" in token:
        return "this is not UTF-8 text. If it is a property, save it as UTF-8."
    return f"{show(token)} stands outside any bracket. Is this VNN-LIB? Its comments start with ';'."
