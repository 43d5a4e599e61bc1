"""The layout of a plant's TOML file."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
GIVEN = "given"
"""Among a plant's controllers, the one that the command is given."""

_SETTINGS = ("version", "states", "controls", "observations", "period", "substeps", "controllers", "switch")
_TABLES = ("definitions", "next", "derivatives", "disturbances")
_RESERVED = ("sin", "cos", "tanh", "abs", "min", "max", "clip")
"""Any other word of the language may be a name, as it could before the language had it."""


@dataclass(frozen=True, eq=False)
class Equations:
    """A plant. `substeps` is None unless it is Euler's model of its derivatives."""

    states: tuple[str, ...]
    controls: tuple[str, ...]
    period: Fraction | None
    substeps: int | None
    step: Function
    """From the state, the control and the disturbances to each state's next value, or its derivative."""
    sensor: Function | None
    """From the state and the disturbances to what the controller reads, unless that is the state itself."""
    flowing: tuple[int, ...] = ()
    """The states that follow a differential equation. The others change at the end of each period."""
    disturbances: Mapping[str, tuple[Fraction, Fraction]] = field(default_factory=dict)
    controllers: tuple[str, ...] = (GIVEN,)
    switch: Function | None = None
    """From what `sensor` takes to the number of the controller that acts."""
    observations: tuple[str, ...] = ()
    """As they are written."""

    @property
    def constants(self) -> list[int]:
        """The states that never change, such as uncertain parameters."""
        return [
            state
            for state, entry in enumerate(self.step.results)
            if (self.step.exact.get(entry) == 0 if state in self.flowing else entry == state)
        ]

    @property
    def unrolls(self) -> bool:
        """Whether a loop around it is a network."""
        is_plain = not (self.flowing or self.disturbances or self.switch)
        return is_plain and self.step.unrolls and (self.sensor is None or self.sensor.unrolls)


def parse_equations(text: str, substeps: int | None = None) -> Equations:
    """With `substeps`, derivatives are read as Euler's model even if the file gives none."""
    document = _document(text)
    states, controls = _names(document, "states"), _names(document, "controls")
    definitions, disturbances = _table(document, "definitions"), _disturbances(document)
    _check_names([*states, *controls, *disturbances, *definitions])
    equations = _equations(document, states)
    period, substeps = _timing(document, substeps)
    inputs = (*states, *controls, *disturbances)
    program = Program(len(inputs))

    def right_sides(state: Sequence[int]) -> list[int]:
        names = dict(zip(inputs, [*state, *range(len(states), program.inputs)], strict=True))
        for name, source in definitions.items():
            names[name] = parse_expression(source, f"definitions.{name}", names, program)
        return [
            parse_expression(source, f"{kind}.{name}", names, program, condition=False)
            for name, (kind, source) in equations.items()
        ]

    state = list(range(len(states)))
    flowing = tuple(index for index, (kind, _) in enumerate(equations.values()) if kind == "derivatives")
    results = right_sides(state)
    if period and substeps:
        stride = program.enter(period / substeps)
        for _ in range(substeps):
            slopes = right_sides(state)
            moves = [program.call("*", stride, slopes[index], place="period") for index in flowing]
            for index, move in zip(flowing, moves, strict=True):
                results[index] = state[index] = program.call("+", state[index], move, place="derivatives")
        flowing = ()

    def before_acting(sources: Mapping[str, object]) -> Function | None:
        return _before_acting(sources, (*states, *disturbances), controls, definitions) if sources else None

    step, sensor = program.function(results), before_acting(_observations(document))
    switch = before_acting({"switch": document["switch"]} if "switch" in document else {})
    for function in filter(None, (step, sensor, switch)):
        _ = function.exact  # refuses a constant that has no value
    return Equations(
        states,
        controls,
        period,
        substeps,
        step,
        sensor,
        flowing,
        disturbances,
        _controllers(document),
        switch,
        tuple(map(str, _observations(document).values())),
    )


def _observations(document: Mapping[str, Any]) -> dict[str, object]:
    if (observations := document.get("observations")) is None:
        return {}
    if not (isinstance(observations, list) and 0 < len(observations) <= MAX_VARIABLES):
        example = 'observations = ["x", "x - y", 1.4]'
        raise InputError(f"observations must list the controller's 1 to {MAX_VARIABLES} inputs: {example}.")
    return {f"observations[{number}]": value for number, value in enumerate(observations)}


def _before_acting(
    sources: Mapping[str, object],
    inputs: Sequence[str],
    controls: Sequence[str],
    definitions: Mapping[str, str],
) -> Function:
    """Equations that are worked out before there is a control."""
    program, names = Program(len(inputs)), {name: index for index, name in enumerate(inputs)}
    steered, results = set(controls), []
    for name, source in definitions.items():
        if steered & names_in(source):
            steered.add(name)
        else:
            names[name] = parse_expression(source, f"definitions.{name}", names, program)
    for key, value in sources.items():
        source = _source(value, key)
        if early := steered & names_in(source):
            raise InputError(f"{key}: {min(early)!r} is not known until the controller has acted.")
        results.append(parse_expression(source, key, names, program, condition=False))
    return program.function(results)


def _controllers(document: Mapping[str, Any]) -> tuple[str, ...]:
    if "controllers" not in document and "switch" not in document:
        return (GIVEN,)
    example = f'controllers = ["{GIVEN}", "other.onnx"] and switch = "last_action"'
    if not ("switch" in document and "controllers" in document):
        raise InputError(f"controllers and switch go together, as in {example}.")
    if GIVEN not in (files := _names(document, "controllers")):
        raise InputError(f'controllers must have "{GIVEN}" for the one that the command is given: {example}.')
    return files


def _disturbances(document: Mapping[str, Any]) -> dict[str, tuple[Fraction, Fraction]]:
    table, found = document.get("disturbances", {}), {}
    if not isinstance(table, dict) or len(table) > MAX_VARIABLES:
        raise InputError(
            f"disturbances must be a table, headed [disturbances], of up to {MAX_VARIABLES} names."
        )
    for name, limits in table.items():
        key = f"disturbances.{name}"
        ends = [_number({key: end}, key) for end in limits] if isinstance(limits, list) else []
        if len(ends) != 2 or ends[0] is None or ends[1] is None or ends[0] > ends[1]:
            raise InputError(f"{key} must be its least and its greatest value, as in {name} = [-0.1, 0.1].")
        found[name] = ends[0], ends[1]
    return found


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


def _equations(document: Mapping[str, Any], states: Sequence[str]) -> dict[str, tuple[str, str]]:
    """For each state in turn, its table and its equation."""
    found: dict[str, tuple[str, str]] = {}
    if not (kinds := [kind for kind in ("next", "derivatives") if kind in document]):
        raise InputError("give either a [next] or a [derivatives] table, with an equation for each state.")
    for kind in kinds:
        for name, source in _table(document, kind).items():
            if name not in states:
                advice = "Settings go above the first table." if name in _SETTINGS else "Add it to states."
                raise InputError(f"{kind}.{name}: {name!r} is not a state. {advice}")
            if name in found:
                raise InputError(
                    f"{kind}.{name}: give {name!r} either a next value or a derivative, not both."
                )
            found[name] = kind, source
    for name in states:
        if name not in found:
            raise InputError(f"[{kinds[-1]}] has no equation for the state {name!r}.")
    return {name: found[name] for name in states}


def _timing(document: Mapping[str, Any], default: int | None) -> tuple[Fraction | None, int | None]:
    period = _number(document, "period")
    if ("period" in document or "derivatives" in document) and not (period and period > 0):
        raise InputError("period must be the positive length of one step, above any table: period = 0.05.")
    if "derivatives" not in document:
        if "substeps" in document:
            raise InputError("substeps divide a period of [derivatives], but this file gives [next].")
        return period, None
    if "substeps" not in document:
        return period, default
    substeps = _number(document, "substeps")
    if substeps is None or substeps not in range(1, MAX_SUBSTEPS + 1):
        raise InputError(f"substeps must be a whole number from 1 to {MAX_SUBSTEPS:,}.")
    return period, int(substeps)


def _number(document: Mapping[str, Any], key: str) -> Fraction | None:
    try:
        return parse_number(str(document.get(key)))
    except Malformed as error:
        raise InputError(f"{key}: {error.cause}") from None
