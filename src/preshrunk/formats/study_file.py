"""A study's TOML file: sweeps, each of which is a grid of settings."""

import difflib
import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from preshrunk.formats.files import PathLike, read_text
from preshrunk.model.errors import InputError, about
from preshrunk.model.widths import parse_widths

FORMAT_VERSION = 1
MAX_CELLS = 100_000

Reader = Callable[[Any], Any]

_MAX_BYTES = 2**20
_NAME = re.compile(r"\w[\w -]{0,59}")


@dataclass(frozen=True)
class Sweep:
    name: str
    shared: Mapping[str, Any]
    """What all of its cells have in common, such as the properties and the domain."""
    axes: Mapping[str, tuple[Any, ...]]
    """The values of each setting, in the file's order. `seed` comes last."""

    @property
    def points(self) -> list[dict[str, Any]]:
        return [dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())]


@dataclass(frozen=True)
class PlaneSettings:
    """Where decision regions are drawn: two inputs between their limits, and the rest at a point."""

    axes: tuple[int, ...] = (0, 1)
    limits: tuple[tuple[float, ...], ...] = ()
    through: tuple[float, ...] = ()
    polar: bool = False


@dataclass(frozen=True)
class Study:
    sweeps: tuple[Sweep, ...]
    plane: PlaneSettings | None


def _kind(words: str, *types: type, test: Reader = lambda value: True) -> Reader:
    def read(value: Any) -> Any:
        if type(value) not in types or not test(value):
            raise InputError(f"must be {words}, not {value!r}.")
        return float(value) if float in types else value

    return read


def _list_of(read: Reader, length: int | None = None) -> Reader:
    listed = _kind(f"a list of {length or 'values'}", list, test=lambda value: length in (None, len(value)))
    return lambda value: tuple(map(read, listed(value)))


def _one_or_more(read: Reader) -> Reader:
    return lambda value: tuple(map(read, _as_list(value)))


_text = _kind("text in quotes", str, test=bool)
_number = _kind("a finite number", int, float, test=lambda value: abs(value) < 1e300)
_positive = _kind("a positive number", int, float, test=lambda value: 0 < value < 1e300)
_count = _kind("a whole number, 1 or more", int, test=lambda value: 0 < value < 2**63)
_index = _kind("a whole number, 0 or more", int, test=lambda value: 0 <= value < 2**32)
_name = _kind(
    "up to 60 letters, digits, spaces and dashes", str, test=lambda name: _NAME.fullmatch(_unmarked(name))
)
_limits = _list_of(_number, 2)


def _unmarked(text: str) -> str:
    """The text without the accents and vowel signs that stand apart from their letters."""
    return "".join(letter for letter in text if not unicodedata.category(letter).startswith("M"))


def _widths(value: Any) -> tuple[int, ...]:
    if not (isinstance(value, str) and (widths := parse_widths(value))):
        raise InputError(f'must be widths in quotes, such as "4x50" or "30,20", not {value!r}.')
    return widths


def _seeds(value: Any) -> tuple[int, ...]:
    if isinstance(value, list):
        return _list_of(_index)(value)
    return tuple(range(min(_count(value), MAX_CELLS + 1)))  # enough to be refused as too many


_AXES: Mapping[str, Reader] = {
    **dict.fromkeys(("network", "method", "preset", "loss", "transfer"), _text),
    **dict.fromkeys(("neurons", "samples", "training_steps", "epochs", "patience"), _count),
    **dict.fromkeys(("temperature", "rate"), _positive),
    "alpha": _number,
    "hidden": _widths,
}
_SHARED: Mapping[str, Reader] = {
    "properties": _one_or_more(_text),
    "domain": lambda value: _limits(value) if isinstance(value, list) else _text(value),
    "inputs": _text,
    "decision": _text,
    "verifier": _text,
    "branches": _count,
    "timeout": _positive,
}
_SETTINGS: Mapping[str, Reader] = {
    **{key: _one_or_more(read) for key, read in _AXES.items()},
    **_SHARED,
    "seeds": _seeds,
    "name": _name,
}
_PLANE: Mapping[str, Reader] = {
    "axes": _list_of(_index, 2),
    "limits": _list_of(_limits, 2),
    "through": _list_of(_number),
    "polar": _kind("true or false", bool),
}


def read_study(path: PathLike) -> Study:
    text = read_text(path, _MAX_BYTES)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}.", path) from error
    with about(path):
        return _study(document)


def _study(document: dict[str, Any]) -> Study:
    if (version := document.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"version {version!r} is unknown. This release reads {FORMAT_VERSION}.")
    tables, plane = _as_list(document.pop("sweep", {})), document.pop("plane", None)
    defaults = _table(document, _SETTINGS, "", also=("version", "sweep", "plane"))
    sweeps = tuple(
        _sweep({"name": f"sweep {number}"} | defaults, _table(table, _SETTINGS, f" in sweep {number}"))
        for number, table in enumerate(tables, 1)
    )
    if not sweeps or len({unicodedata.normalize("NFC", s.name).casefold() for s in sweeps}) < len(sweeps):
        raise InputError("a study needs one or more sweeps, each with a name of its own.")
    if sum(math.prod(map(len, sweep.axes.values())) for sweep in sweeps) > MAX_CELLS:
        raise InputError(f"the study has more cells than the limit of {MAX_CELLS:,}.")
    return Study(sweeps, None if plane is None else PlaneSettings(**_table(plane, _PLANE, " in [plane]")))


def _sweep(defaults: dict[str, Any], own: dict[str, Any]) -> Sweep:
    if own.keys() & {"hidden", "neurons"}:
        defaults = {key: value for key, value in defaults.items() if key not in ("hidden", "neurons")}
    settings = defaults | own
    axes = {key: values for key, values in settings.items() if key in _AXES}
    axes["seed"] = settings.get("seeds", (0,))
    if "network" not in axes:
        raise InputError(f'{settings["name"]} has no network. Add a line such as network = "net.onnx".')
    for key, values in axes.items():
        if not values:
            raise InputError(f"{settings['name']} has an empty list for {key}, and so no cells.")
    return Sweep(settings["name"], {key: settings[key] for key in _SHARED if key in settings}, axes)


def _table(
    table: Any, readers: Mapping[str, Reader], where: str, also: Collection[str] = ()
) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"a table of settings belongs{where}, and not {table!r}.")
    settings = {}
    for key, value in table.items():
        if key not in readers:
            known = sorted([*readers, *also])
            near = difflib.get_close_matches(key, known, 1)
            advice = f"Did you mean {near[0]!r}?" if near else f"The keys are {', '.join(known)}."
            raise InputError(f"unknown key {key!r}{where}. {advice}")
        try:
            settings[key] = readers[key](value)
        except InputError as error:
            raise InputError(f"{key}{where} {error.cause}") from None
    return settings


def _as_list(value: Any) -> list:
    return value if isinstance(value, list) else [value]
