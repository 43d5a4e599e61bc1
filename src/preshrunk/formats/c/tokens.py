"""C text as a compiler sees it: without comments, as tokens, and with the tables' numbers set apart."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from preshrunk.formats.c.spelling import Table
from preshrunk.model.errors import InputError


class UnrecognisedCodeError(InputError):
    """A C file that is not, apart from comments, layout and numbers, one that preshrunk writes."""


class Token(NamedTuple):
    text: str
    line: int


# Joined lines and trigraphs act before comments do, so a comment could hide code behind them.
_BEFORE_COMMENTS = re.compile(r"\\[^\S\n]*\n|\?\?[=/'()!<>-]|\x00")
_STRING_OR_COMMENT = re.compile(r'("[^"\n\\]*")|//[^\n]*|/\*.*?(?:\*/|(\Z))', re.DOTALL)
_LINE_IN_COMMENT = "\r"  # counted as a line, but it ends no directive
_BLANK = " \t\n\r\f\v"
_TOKEN = re.compile(
    r'\n|"[^"\n\\]*"|<\w+\.h>|\.?\d(?:[eEpP][+-]|[\w.])*|\w+|<<=|>>=|\.\.\.|->|\+\+|--|<<|>>|&&|\|\||##'
    r"|[-+*/%&|^<>=!]=|[^ \t\f\v]",
    re.ASCII,
)
_TABLE = re.compile(
    r"(static\s+const\s+(float|u?int(?:8|16|32)_t)\s+(\w+)\s*\[\s*\d+\s*\]\s*=\s*\{)([-+.,\w\s]*)\}", re.ASCII
)
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,9})", re.ASCII)
_HEXADECIMAL = re.compile(r"-?0[xX][0-9a-fA-F](?:\.[0-9a-fA-F]{0,13})?[pP][-+]?\d{1,2}\d?[fF]", re.ASCII)
_DECIMAL = re.compile(r"-?\d{1,40}\.\d{0,200}(?:[eE][-+]?\d{1,2})?[fF]", re.ASCII)


def read_tokens(text: str) -> tuple[list[Token], dict[str, Table]]:
    """The code with each table's braces empty, and the tables. The text has "\\n" line ends."""
    if found := _BEFORE_COMMENTS.search(text):
        cause = "a backslash that ends a line, a trigraph or a null can hide code, and is not recognised."
        raise UnrecognisedCodeError(cause, line=_line_of(text, found.start()))
    code, tables = _STRING_OR_COMMENT.sub(_blanked, text), {}

    def emptied(table: re.Match[str]) -> str:
        opening, kind, name, numbers = table.groups()
        try:
            tables[name] = _numbers(numbers, kind)
        except ValueError as error:
            raise UnrecognisedCodeError(f"{name} {error}.", line=_line_of(code, table.start())) from None
        return opening + re.sub(r"[^\n\r]+", "", numbers) + "}"

    return list(_tokens(_TABLE.sub(emptied, code))), tables


def _line_of(text: str, position: int) -> int:
    return 1 + text.count("\n", 0, position) + text.count(_LINE_IN_COMMENT, 0, position)


def _blanked(found: re.Match[str]) -> str:
    if found[2] is not None:
        return " /* "  # it never ends, and so it stays to be rejected
    return found[1] or " " + _LINE_IN_COMMENT * found[0].count("\n")


def _tokens(code: str) -> Iterator[Token]:
    """A directive's # is a token only where it begins a line, and the end of its line is one too."""
    line, is_first, in_directive = 1, True, False
    for text in _TOKEN.findall(code + "\n"):
        if text == "\n":
            yield from [Token("the end of the line", line)] * in_directive
            is_first, in_directive = True, False
        elif text != _LINE_IN_COMMENT:
            yield Token("# within a line" if text == "#" and not is_first else text, line)
            is_first, in_directive = False, in_directive or text == "#"
        line += text in ("\n", _LINE_IN_COMMENT)


def _numbers(listed: str, kind: str) -> Table:
    texts = [text.strip(_BLANK) for text in listed.rstrip(_BLANK).removesuffix(",").split(",")]
    exact = np.array([_float(text) if kind == "float" else _integer(text) for text in texts])
    with np.errstate(over="ignore"):
        stored = exact.astype("float32" if kind == "float" else kind.removesuffix("_t"))
    for index in np.flatnonzero(stored != exact)[:1]:
        raise ValueError(f"has {texts[index]}, which is not exactly a value of {kind}")
    return stored


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError(f"has {text[:40]!r}, which is not a decimal integer")
    return int(text)


def _float(text: str) -> float:
    """NaN for a decimal that no float holds: C lets a compiler round it either way."""
    if _HEXADECIMAL.fullmatch(text):
        return float.fromhex(text[:-1])
    if not _DECIMAL.fullmatch(text):
        raise ValueError(f"has {text[:40]!r}, which is not a float constant")
    return float(text[:-1]) if Fraction(text[:-1]) == float(text[:-1]) else np.nan
