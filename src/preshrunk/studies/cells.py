"""A cell: one way to shrink one network. It holds all that it needs, so a worker reads no file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

from preshrunk.abstraction.names import METHODS
from preshrunk.formats.samples import Samples
from preshrunk.formats.vnnlib.writer import format_query
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.query import Box, Query
from preshrunk.model.widths import widths_in_words
from preshrunk.training.drafts import check_widths
from preshrunk.training.recipe import Recipe

ORIGINAL = "original"

_DISTILLING = ("distill", "prune")
_RECIPE_KEYS = tuple(field.name for field in fields(Recipe) if field.name != "prune")


@dataclass(frozen=True, kw_only=True, eq=False)
class StudySubject:
    """A network, where it is used, and what to verify."""

    name: str
    input_size: int
    content: bytes = field(repr=False)
    properties: Mapping[str, Query] = field(repr=False)
    domain: tuple[Box, ...] = field(repr=False)
    inputs: Samples | None = field(repr=False)
    decision: Decision | None
    verifier: str = "branch-and-bound"
    branches: int = 1_000_000
    timeout: float = 600.0

    @cached_property
    def key(self) -> str:
        """A hash of what the files hold, and not of where they are."""
        arrays = (self.inputs.inputs, self.inputs.labels) if self.inputs else ()
        contents = [self.content, *(array.tobytes() for array in arrays if array is not None)]
        return _digest(
            [
                [hashlib.sha256(content).hexdigest() for content in contents],
                {name: format_query(query) for name, query in self.properties.items()},
                [(box.lower, box.upper) for box in self.domain],
                [self.decision, self.verifier, self.branches, self.timeout],
            ]
        )

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StudySubject) and self.key == other.key


@dataclass(frozen=True, kw_only=True)
class Cell:
    method: str = ORIGINAL
    size: int | tuple[int, ...] | None = None
    recipe: Recipe | None = None
    """For distilling. Of it, `shrink` takes the training steps, and an abstraction the samples."""
    seed: int | None = None

    @staticmethod
    def of(point: Mapping[str, Any], decision: Decision | None) -> "Cell":
        """The cell at a point of a sweep's grid, without the settings that its method has no use for."""
        method = point.get("method", "distill")
        if method not in (methods := (*_DISTILLING, "shrink", *METHODS)):
            raise InputError(f"the method {method!r} is none of {', '.join(methods)}.")
        if method == "exact":
            return Cell(method=method, seed=point["seed"])
        if ("hidden" in point) == ("neurons" in point):
            raise InputError('give one size, such as hidden = "4x50" or neurons = 100.')
        check_widths(point["hidden"] if "hidden" in point else (point["neurons"],))
        settings = {key: point[key] for key in _keys_used(method, point) & point.keys()}
        recipe = Recipe(**settings, prune=method == "prune")
        return Cell(
            method=method,
            size=point.get("hidden") or point["neurons"],
            recipe=recipe.completed(decision) if method in _DISTILLING else recipe,
            seed=point["seed"],
        )

    @property
    def neurons(self) -> int | None:
        return sum(self.size) if isinstance(self.size, tuple) else self.size

    @property
    def settings(self) -> dict[str, Any]:
        """The cell by the keys of a study file, with None where one does not apply."""
        recipe = asdict(self.recipe) if self.recipe else {}
        if self.method not in _DISTILLING:
            recipe = {key: recipe.get(key) for key in ("training_steps", "samples")}
        return {
            "method": self.method,
            "hidden": widths_in_words(self.size) if isinstance(self.size, tuple) else None,
            "neurons": self.neurons,
            **{key: recipe.get(key) for key in _RECIPE_KEYS},
            "seed": self.seed,
        }

    def key(self, subject: StudySubject) -> str:
        return _digest([subject.key, {key: value for key, value in self.settings.items() if value}])


def _keys_used(method: str, point: Mapping[str, Any]) -> set[str]:
    if method not in _DISTILLING:
        return {"training_steps" if method == "shrink" else "samples"}
    unused = {"training_steps"} if point.get("preset") == "thesis" else {"epochs", "patience"}
    if point.get("loss") != "soft":
        unused.add("temperature")
    return set(_RECIPE_KEYS) - unused


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]
