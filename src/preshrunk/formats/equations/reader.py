"""The layout of a plant's TOML file."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from preshrunk.formats.equations.expressions import NAME, names_in, parse_expression
from preshrunk.formats.equations.program import Function, Program
from preshrunk.formats.vnnlib.numbers import parse_number
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.errors import InputError

FORMAT_VERSION = 1
MAX_SUBSTEPS = 1000
MAX_VARIABLES = 256

_SETTINGS = ("version", "states", "controls", "observations", "period", "substeps")
_TABLES = ("definitions", "next", "derivatives")
_RESERVED = ("sin", "cos", "tanh", "abs", "min", "max", "clip")
"""Any other word of the language may be a name, as it could before the language had it."""


@dataclass(frozen=True, eq=False)
class Equations:
    """One step of a plant. `substeps` is None where the file gives the next state, and no derivatives."""

    states: tuple[str, ...]
    controls: tuple[str, ...]
    period: Fraction | None
    substeps: int | None
    step: Function
    """From the state and the control to the next state."""
    sensor: Function | None
    """From the state to what the controller reads, unless that is the state itself."""


def parse_equations(text: str) -> Equations:
    document = _document(text)
    states, controls = _names(document, "states"), _names(document, "controls")
    definitions = _table(document, "definitions")
    _check_names([*states, *controls, *definitions])
    if ("next" in document) == ("derivatives" in document):
        raise InputError("give either a [next] or a [derivatives] table, with an equation for each state.")
    kind = "next" if "next" in document else "derivatives"
    equations = _equations(document, kind, states)
    period, substeps = _timing(document)
    program = Program(len(states) + len(controls))

    def right_sides(state: Sequence[int]) -> list[int]:
        names = dict(zip(states + controls, [*state, *range(len(states), program.inputs)], strict=True))
        for name, source in definitions.items():
            names[name] = parse_expression(source, f"definitions.{name}", names, program)
        return [
            parse_expression(equations[name], f"{kind}.{name}", names, program, condition=False)
            for name in states
        ]

    state: Sequence[int] = range(len(states))
    if period and substeps:
        stride = program.enter(period / substeps)
        for _ in range(substeps):
            moves = [program.call("*", stride, slope, place="period") for slope in right_sides(state)]
            state = [program.call("+", *pair, place=kind) for pair in zip(state, moves, strict=True)]
    else:
        state = right_sides(state)
    observations = document.get("observations")
    sensor = None if observations is None else _sensor(observations, states, controls, definitions)
    return Equations(states, controls, period, substeps, program.function(state), sensor)


def _sensor(
    observations: object, states: Sequence[str], controls: Sequence[str], definitions: Mapping[str, str]
) -> Function:
    if not (isinstance(observations, list) and 0 < len(observations) <= MAX_VARIABLES):
        example = 'observations = ["x", "x - y", 1.4]'
        raise InputError(f"observations must list the controller's 1 to {MAX_VARIABLES} inputs: {example}.")
    program, names = Program(len(states)), {name: index for index, name in enumerate(states)}
    steered, results = set(controls), []
    for name, source in definitions.items():
        if steered & names_in(source):
            steered.add(name)
        else:
            names[name] = parse_expression(source, f"definitions.{name}", names, program)
    for number, value in enumerate(observations):
        source = _source(value, key := f"observations[{number}]")
        if early := steered & names_in(source):
            raise InputError(f"{key}: {min(early)!r} is not known until the controller has acted.")
        results.append(parse_expression(source, key, names, program, condition=False))
    return program.function(results)


def _document(text: str) -> dict[str, Any]:
    """Floats stay text, so that they are read exactly."""
    try:
        document = tomllib.loads(text, parse_float=lambda number: number.replace("_", ""))
    except RecursionError:
        raise InputError("this is not a plant's TOML file: it nests too deeply.") from None
    except ValueError as error:
        advice = 'Names and equations go in quotes, as in x = "x + u".'
        raise InputError(f"this is not valid TOML: {error}. {advice}") from None
    if "version" in document and _number(document, "version") != FORMAT_VERSION:
        raise InputError(f"version {document['version']} is unknown. This release reads {FORMAT_VERSION}.")
    if unknown := document.keys() - {*_SETTINGS, *_TABLES}:
        raise InputError(f"unknown key {min(unknown)!r}. The keys are {', '.join(_SETTINGS + _TABLES)}.")
    return document


def _names(document: Mapping[str, Any], key: str) -> tuple[str, ...]:
    names = document.get(key)
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise InputError(f'{key} must be a list of names, above any table, such as {key} = ["a", "b"].')
    if len(names) > MAX_VARIABLES:
        raise InputError(f"{key} has more than the limit of {MAX_VARIABLES} names.")
    return tuple(names)


def _check_names(names: Sequence[str]) -> None:
    taken = set(_RESERVED)
    for name in names:
        if not NAME.fullmatch(name):
            raise InputError(f"{name!r} is not a name: use letters, digits and _, and no digit first.")
        if name in taken:
            raise InputError(f"{name!r} is already a function, a state or a control. Choose another name.")
        taken.add(name)


def _table(document: Mapping[str, Any], key: str) -> dict[str, str]:
    table = document.get(key, {})
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table, headed [{key}].")
    return {name: _source(value, f"{key}.{name}") for name, value in table.items()}


def _source(value: object, key: str) -> str:
    if type(value) not in (str, int):
        raise InputError(f"{key} must be a number, or an equation in quotes.")
    return str(value)


def _equations(document: Mapping[str, Any], kind: str, states: Sequence[str]) -> dict[str, str]:
    equations = _table(document, kind)
    for name in equations:
        if name not in states:
            advice = "Settings go above the first table." if name in _SETTINGS else "Add it to states."
            raise InputError(f"{kind}.{name}: {name!r} is not a state. {advice}")
    for name in states:
        if name not in equations:
            raise InputError(f"[{kind}] has no equation for the state {name!r}.")
    return equations


def _timing(document: Mapping[str, Any]) -> tuple[Fraction | None, int | None]:
    period = _number(document, "period")
    if ("period" in document or "derivatives" in document) and not (period and period > 0):
        raise InputError("period must be the positive length of one step, above any table: period = 0.05.")
    if "next" in document:
        if "substeps" in document:
            raise InputError("substeps divide a period of [derivatives], but this file gives [next].")
        return period, None
    substeps = _number(document, "substeps") if "substeps" in document else 1
    if substeps is None or substeps not in range(1, MAX_SUBSTEPS + 1):
        raise InputError(f"substeps must be a whole number from 1 to {MAX_SUBSTEPS:,}.")
    return period, int(substeps)


def _number(document: Mapping[str, Any], key: str) -> Fraction | None:
    try:
        return parse_number(str(document.get(key)))
    except Malformed as error:
        raise InputError(f"{key}: {error.cause}") from None
