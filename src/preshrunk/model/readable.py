"""How results print, at a prompt and in a notebook alike."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from fractions import Fraction
from html import escape
from itertools import islice
from numbers import Real
from textwrap import indent
from typing import Any

_ITEMS_SHOWN, _ROWS_SHOWN = 10, 50
_NUMBERS_SHOWN = 3  # of a longer list
_LINE_LENGTH = 100


class Readable:
    """A dataclass that prints as an outline of its fields, under its `summary` if it has one.

    Empty fields are left out, and long lists are cut short. Numbers keep every digit, because a rounded bound
    is no longer a proved one. Within another object, one that has a `summary` prints as that alone.
    """

    def __init_subclass__(cls) -> None:
        cls.__repr__ = _outline  # type: ignore[method-assign]  # or `dataclass` would write its own

    def _repr_html_(self) -> str:
        """The outline for a notebook, in which each part that has parts can be opened."""
        return f"<div><b>{escape(_heading(self))}</b>{_table(_fields(self))}</div>"


def _heading(result: Any) -> str:
    return type(result).__name__ + (f": {result.summary}" if hasattr(result, "summary") else "")


def _table(rows: Iterable[tuple[object, Any]]) -> str:
    cell = '<td style="text-align: left; vertical-align: top">'
    lines = (f"<tr>{cell}{escape(str(label))}</td>{cell}{_html(value)}</td></tr>" for label, value in rows)
    return f"<table>{''.join(lines)}</table>"


def _html(value: Any) -> str:
    if isinstance(value, Mapping):
        return _table(islice(value.items(), _ROWS_SHOWN)) + "…" * (len(value) > _ROWS_SHOWN)
    if isinstance(value, tuple | list) and value and is_dataclass(value[0]):
        return _html(dict(enumerate(value)))
    if is_dataclass(value) and (isinstance(value, Readable) or type(value).__str__ is object.__str__):
        title = getattr(value, "summary", None) or getattr(value, "name", None) or type(value).__name__
        return f"<details><summary>{escape(str(title))}</summary>{_table(_fields(value))}</details>"
    return escape(_text(value))


def _outline(result: Any) -> str:
    return _heading(result) + _below([_labelled(*field) for field in _fields(result)])


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    for name in (field.name for field in fields(value) if field.repr):
        content = getattr(value, name)
        if content is not None and not (isinstance(content, tuple | frozenset | Mapping) and not content):
            yield name, round(content, 3) if name == "seconds" else content


def _text(value: Any) -> str:
    if hasattr(value, "summary"):
        return value.summary
    if is_dataclass(value) and type(value).__str__ is object.__str__:
        return _joined(f"{type(value).__name__}(", [_labelled(*field) for field in _fields(value)], ")")
    if isinstance(value, Mapping):
        return _joined("", [_labelled(*item) for item in value.items()], "")
    if isinstance(value, tuple | list):
        are_numbers = all(isinstance(item, Real) for item in value[:1])
        shown = _ITEMS_SHOWN if len(value) <= _ITEMS_SHOWN or not are_numbers else _NUMBERS_SHOWN
        parts = [*map(_text, value[:shown]), *([f"... {len(value):,} in all"] if len(value) > shown else [])]
        return f"[{', '.join(parts)}]" if are_numbers else _joined("[", parts, "]")
    return str(float(value) if isinstance(value, Fraction) else value)


def _labelled(label: object, value: Any) -> str:
    return f"{label}: {_text(value)}".replace(": \n", ":\n")


def _joined(opening: str, parts: list[str], closing: str) -> str:
    line = opening + ", ".join(parts) + closing
    return line if len(line) <= _LINE_LENGTH and "\n" not in line else opening[:-1] + _below(parts)


def _below(parts: list[str]) -> str:
    return "".join("\n" + indent(part.lstrip("\n"), "  ") for part in parts)
