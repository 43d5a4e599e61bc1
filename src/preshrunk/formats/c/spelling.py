"""Numbers, names and users' text as C spells them."""

import re
from textwrap import fill
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.errors import InputError

Table = NDArray[Any]

DEFAULT_NAME = "model"
WIDTH = 110

_NAME = re.compile(r"[A-Za-z](?:_?[A-Za-z0-9])*")
_LONGEST_NAME = 40


def check_name(name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name) and len(name) <= _LONGEST_NAME):
        raise InputError(
            f"--name must be up to {_LONGEST_NAME} ASCII letters, digits and single underscores, with a "
            f"letter first and no underscore last, not {name!r}."
        )


def c_type(dtype: np.dtype) -> str:
    return "float" if dtype.kind == "f" else f"{dtype.name}_t"


def literals(values: Table) -> list[str]:
    """Floats are hexadecimal, the only form that C converts exactly."""
    if values.dtype.kind != "f":
        return list(map(str, values.ravel().tolist()))
    parts = (value.hex().partition("p") for value in values.ravel().tolist())
    return [f"{digits.rstrip('0').rstrip('.')}p{exponent}f" for digits, _, exponent in parts]


def initialiser(values: Table, indent: str = "") -> str:
    """The braces and the numbers of a table."""
    texts = literals(values)
    if len(texts) <= 2:
        return "{" + ", ".join(texts) + "}"
    each = (WIDTH - 4 - len(indent)) // (max(map(len, texts)) + 2)
    lines = (", ".join(texts[start : start + each]) for start in range(0, len(texts), each))
    return "{\n" + ",\n".join(f"{indent}    {line}" for line in lines) + f"\n{indent}}}"


def inert(text: str) -> str:
    """A user's text as printable ASCII that can neither end a comment, join lines nor form a trigraph."""
    plain = re.sub(r"[^ -\[\]-~]", lambda found: f"<U+{ord(found[0]):04X}>", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


def comment(*paragraphs: str) -> str:
    """A block comment. A paragraph that begins with a space is a line of a list, and is not filled."""
    lines = []
    for text in map(inert, paragraphs):
        if text.startswith(" "):
            lines.append(f" *  {text}")
        else:
            lines += [" *", fill(text, WIDTH, initial_indent=" * ", subsequent_indent=" * ")]
    return "\n".join(["/*", *lines[1:], " */"])
