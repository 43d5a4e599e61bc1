"""The layout of a requirements file."""

import math
import numbers
import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from preshrunk.formats.equations.expressions import NAME
from preshrunk.formats.files import PathLike, read_text
from preshrunk.formats.vnnlib.numbers import parse_number
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.errors import InputError, about, suggestion
from preshrunk.model.requirements import Declaration, Requirements

FORMAT_VERSION = 1
MAX_BYTES, MAX_SIGNALS, MAX_VALUES, MAX_REQUIREMENTS = 2**22, 1_000_000, 10_000, 1000

_KEYS = ("version", "decision", "inputs", "outputs", "require")
_SIGNAL_KEYS = {"inputs": ("range", "values", "integer", "unit", "size"), "outputs": ("unit", "size")}
_REQUIREMENT_NAME = re.compile(r"\w[\w-]{0,59}")


def requirements(
    *,
    inputs: Mapping[str, Mapping[str, Any]],
    outputs: Mapping[str, Mapping[str, Any]] | Sequence[str] = (),
    require: Mapping[str, str] | None = None,
    decision: str | None = None,
) -> Requirements:
    """What a requirements file says, from its tables as dictionaries. `outputs` may be only their names."""
    outputs = outputs if isinstance(outputs, Mapping) else {name: {} for name in outputs}
    document = {"inputs": inputs, "outputs": outputs, "require": require or {}}
    return _requirements(document | ({} if decision is None else {"decision": decision}))


def read_requirements(path: PathLike) -> Requirements:
    with about(path):
        return replace(parse_requirements(read_text(path, MAX_BYTES)), path=Path(path))


def parse_requirements(text: str) -> Requirements:
    try:
        document = tomllib.loads(unicodedata.normalize("NFC", text), parse_float=Decimal)
    except RecursionError:
        raise InputError("this is not a requirements file: it nests too deeply.") from None
    except (ValueError, ArithmeticError) as error:
        advice = 'A requirement goes in straight quotes, as in safe = "stress <= 900".'
        raise InputError(f"this is not valid TOML: {error}. {advice}") from None
    if "states" in document:
        raise InputError("this is a plant, where requirements belong. Are the arguments swapped?")
    return _requirements(document)


def ranges_table(files: Sequence[Requirements]) -> tuple[tuple[str, ...], ...]:
    """Their inputs for a reader, under a header."""

    def row(each: Declaration) -> tuple[str, ...]:
        numbers = [f"{float(number):.12g}" for number in each.values or each.limits]
        values = (
            f"one of {', '.join(numbers)}"
            if each.values
            else "whole numbers from " * each.is_whole + " to ".join(numbers)
        )
        return each.name + (f"[0] to {each.name}[{each.size - 1}]" if each.size else ""), values, each.unit

    rows = dict.fromkeys(row(each) for file in files for each in file.inputs)
    return (("Input", "Values", "Unit"), *rows) if rows else ()


def _requirements(document: Mapping[str, Any]) -> Requirements:
    if str(version := document.get("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise InputError(f"version {version} is unknown. This release reads {FORMAT_VERSION}.")
    _check_keys(document, _KEYS, "")
    inputs, outputs = (
        tuple(_declaration(kind, *line) for line in _table(document, kind).items()) for kind in _SIGNAL_KEYS
    )
    if not inputs:
        raise InputError("[inputs] must list every input, as in pressure = { range = [1, 50] }.")
    if sum(each.size or 1 for each in inputs + outputs) > MAX_SIGNALS:
        raise InputError(f"there are more inputs and outputs than the limit of {MAX_SIGNALS:,}.")
    for name in {each.name for each in inputs} & {each.name for each in outputs}:
        raise InputError(f"outputs.{name}: an input has that name too. Choose another.")
    if not isinstance(decision := document.get("decision"), str | None):
        raise InputError('decision must be "argmax", "argmin" or a condition such as "score > 0.5".')
    return Requirements(inputs, outputs, _statements(_table(document, "require")), decision)


def _table(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    if not isinstance(table := document.get(key, {}), Mapping):
        raise InputError(f"{key} must be a table, headed [{key}].")
    for name in ("decision", "version"):
        is_setting = key != "require" or table.get(name) in ("argmax", "argmin", FORMAT_VERSION)
        if is_setting and not isinstance(table.get(name, {}), Mapping):
            raise InputError(f"{key}.{name}: this setting belongs above the first table.")
    return table


def _check_keys(table: Mapping[str, Any], known: Sequence[str], place: str) -> None:
    for key in table:
        if key not in known:
            raise InputError(f"{place}unknown key {key!r}. {suggestion(str(key), known)}")


def _statements(table: Mapping[str, Any]) -> dict[str, str]:
    if len(table) > MAX_REQUIREMENTS:
        raise InputError(f"there are more requirements than the limit of {MAX_REQUIREMENTS:,}.")
    taken: set[str] = set()
    for name, statement in table.items():
        if not _REQUIREMENT_NAME.fullmatch(str(name)) or name.casefold() in taken:
            rule = "up to 60 letters, digits, _ and -, and differ from the others by more than case"
            raise InputError(f"require.{name}: the name is also that of a certificate. It must be {rule}.")
        if not isinstance(statement, str):
            raise InputError(f'require.{name} must be a condition in quotes, such as "stress <= 900".')
        taken.add(name.casefold())
    return dict(table)


def _declaration(kind: str, name: str, table: Any) -> Declaration:
    key = f"{kind}.{name}"
    if not NAME.fullmatch(str(name)):
        raise InputError(f"{kind}: {name!r} is not a name. Use letters, digits and _, and no digit first.")
    if not isinstance(table, Mapping):
        example = "range = [1, 50]" if kind == "inputs" else 'unit = "MPa"'
        raise InputError(f"{key} must be a table, as in {name} = {{ {example} }}.")
    if kind == "outputs" and "range" in table:
        raise InputError(f'{key}: a limit on an output goes under [require], as in ok = "0 <= {name} <= 9".')
    _check_keys(table, _SIGNAL_KEYS[kind], f"{key}: ")
    size, unit, is_whole = table.get("size"), table.get("unit", ""), table.get("integer", False)
    if size is not None and not (
        isinstance(size, Integral) and size is not True and 0 < int(size) <= MAX_SIGNALS
    ):
        raise InputError(f"{key}.size must be a whole number from 1 to {MAX_SIGNALS:,}.")
    if not isinstance(unit, str):
        raise InputError(f"{key}.unit must be text in quotes.")
    if not isinstance(is_whole, bool):
        raise InputError(f"{key}.integer must be true or false, with no quotes.")
    declared = Declaration(name, None if size is None else int(size), unit)
    if kind == "outputs":
        return declared
    if ("range" in table) == ("values" in table):
        raise InputError(f"{key} needs either range = [LOW, HIGH] or values = [...].")
    if "values" in table:
        values = sorted(set(_numbers(table["values"], f"{key}.values")))
        if not 0 < len(values) <= MAX_VALUES or (is_whole and any(v.denominator > 1 for v in values)):
            raise InputError(f"{key}.values must list 1 to {MAX_VALUES:,} {'whole ' * is_whole}numbers.")
        return replace(declared, limits=(values[0], values[-1]), values=tuple(values))
    limits = _numbers(table["range"], f"{key}.range")
    if len(limits) != 2 or limits[0] > limits[1]:
        raise InputError(f"{key}.range must be two numbers, the lower first.")
    if is_whole and math.ceil(limits[0]) > limits[1]:
        raise InputError(f"{key}.range has no whole number in it.")
    return replace(declared, limits=(limits[0], limits[1]), is_whole=is_whole)


def _numbers(given: Any, key: str) -> list[Fraction]:
    """Each counts as the decimal that is written, or that Python prints."""
    is_list = isinstance(given, list | tuple | range | np.ndarray)
    if not is_list or not all(
        isinstance(x, numbers.Real | Decimal) and not isinstance(x, bool) for x in given
    ):
        raise InputError(f"{key} must be a list of numbers, with no quotes, such as [0, 1.5].")
    try:
        exact = [x if isinstance(x, Fraction) else parse_number(str(x)) for x in given]
    except Malformed as error:
        raise InputError(f"{key}: {error.cause}") from None
    if None in exact:
        raise InputError(f"{key} must be finite, since nothing can be proved of an unbounded input.")
    return [x for x in exact if x is not None]
