"""From a study's sweeps to its cells. Every file is read and checked before any cell runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from preshrunk.analysis.binding import bind
from preshrunk.api.data_sources import open_domain, open_samples
from preshrunk.api.methods import method_of
from preshrunk.api.sources import open_query
from preshrunk.formats.networks import load_network, self_contained
from preshrunk.formats.study_file import Sweep
from preshrunk.model.decision import decision_for
from preshrunk.model.errors import InputError
from preshrunk.model.properties import box
from preshrunk.studies.cells import Cell, Subject

XOR = "builtin:xor"


@dataclass(frozen=True)
class Planner:
    study: Path
    folder: Path
    """Where the study's relative paths start."""
    xor: Callable[[], Path]
    inputs: list[Path] = field(default_factory=list)
    """The files that have been read."""

    def cells(self, sweep: Sweep) -> list[tuple[Subject, Cell]]:
        """Each network's original comes before its students."""
        try:
            return list(dict.fromkeys(self._cells(sweep)))
        except InputError as error:
            if error.path:
                raise
            raise InputError(f"{sweep.name}: {error.cause}", self.study) from error

    def _cells(self, sweep: Sweep) -> Iterator[tuple[Subject, Cell]]:
        points = sweep.points
        for name in sweep.axes["network"]:
            subject = self._subject(name, dict(sweep.shared))
            yield subject, Cell()
            yield from ((subject, Cell.of(at, subject.decision)) for at in points if at["network"] == name)

    def _subject(self, name: str, settings: dict[str, Any]) -> Subject:
        if not settings.keys() & {"domain", "inputs"}:
            raise InputError("say where the network is used, with a domain or with inputs.")
        file = load_network(self.xor() if name == XOR else self._path(name))
        size, domain, inputs = (
            file.network.input_size,
            settings.pop("domain", ()),
            settings.pop("inputs", None),
        )
        properties = {spec: open_query(self._path(spec)) for spec in settings.pop("properties", ())}
        for spec, query in properties.items():
            if not query.is_end_to_end:
                raise InputError(
                    "a study takes properties of one network's inputs and outputs.", self.folder / spec
                )
            bind(query, file, arithmetic="real", place=self.folder / spec)
        if "verifier" in settings:
            method_of(settings["verifier"]).check(file.network)
        if domain:
            where = (
                self._path(domain) if isinstance(domain, str) else box(np.full(size, domain[0]), domain[1])
            )
            domain = open_domain(where, size)
        return Subject(
            name=name,
            content=self_contained(file.path),
            properties=properties,
            domain=domain,
            inputs=None if inputs is None else open_samples(self._path(inputs), size),
            decision=decision_for(file.network, settings.pop("decision", None)),
            **settings,
        )

    def _path(self, name: str) -> Path:
        path = self.folder / name
        if "\0" in name or not path.exists():
            advice = "If the study's files are in another folder, name that with --files."
            raise InputError(f"there is no file {str(path)!r}. {advice}")
        self.inputs.append(path)
        return path
