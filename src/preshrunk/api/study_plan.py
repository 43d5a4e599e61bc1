"""From a study's sweeps to its cells. Every file is read and checked before any cell runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from preshrunk.api.data_sources import open_domain, open_samples
from preshrunk.api.originals import decision_of
from preshrunk.api.sources import open_query
from preshrunk.api.specs import signals_of
from preshrunk.data.original import Original, probed
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.files import read_bytes
from preshrunk.formats.networks import NetworkFile, self_contained
from preshrunk.formats.runnable import Runnable, decode_model, model_of
from preshrunk.formats.study_file import Sweep
from preshrunk.model.errors import InputError
from preshrunk.model.properties import box
from preshrunk.model.query import Box, Query
from preshrunk.problem.binding import bind
from preshrunk.studies.cells import Cell, StudySubject
from preshrunk.verifier.methods import method_of

XOR = "builtin:xor"


@dataclass(frozen=True)
class Planner:
    study: Path
    folder: Path
    """Where the study's relative paths start."""
    xor: Callable[[], Path]
    inputs: list[Path] = field(default_factory=list)
    """The files that have been read."""

    def cells(self, sweep: Sweep) -> list[tuple[StudySubject, Cell]]:
        """The sweep's cells. Each network's original comes before its students."""
        try:
            return list(self._cells(sweep))
        except InputError as error:
            if error.path:
                raise
            raise InputError(f"{sweep.name}: {error.cause}", self.study) from error

    def _cells(self, sweep: Sweep) -> Iterator[tuple[StudySubject, Cell]]:
        points = sweep.points
        for name in dict.fromkeys(sweep.axes["network"]):
            subject = self._subject(name, dict(sweep.shared))
            students = dict.fromkeys(Cell.of(at, subject.decision) for at in points if at["network"] == name)
            if not subject.domain and any(cell.method == "exact" for cell in students):
                raise InputError("the method exact proves neurons stable over a domain. Give one.")
            yield from ((subject, cell) for cell in (Cell(), *students))

    def _subject(self, name: str, settings: dict[str, Any]) -> StudySubject:
        if not settings.keys() & {"domain", "inputs"}:
            raise InputError("say where the network is used, with a domain or with inputs.")
        path = self.xor() if name == XOR else self._path(name)
        file: Runnable = decode_model(read_bytes(path), path)
        size, inputs = model_of(file).input_size, settings.pop("inputs", None)
        if "verifier" in settings and isinstance(file, NetworkFile):
            method_of(settings["verifier"]).check(file.network)
        given = (*settings.get("properties", ()), settings.get("domain"))
        naming = [self._path(each) for each in given if isinstance(each, str)]
        domain = self._domain(settings.pop("domain"), file) if "domain" in settings else ()
        samples = None if inputs is None else open_samples(self._path(inputs), file, signals_of(naming, file))
        file = probed(file, domain, samples)
        return StudySubject(
            name=name,
            input_size=size,
            content=self_contained(path, whole=isinstance(file, BlackBox)),
            properties={spec: self._property(spec, file) for spec in settings.pop("properties", ())},
            domain=domain,
            inputs=samples,
            decision=decision_of(Original(file), settings.pop("decision", None), naming),
            **settings,
        )

    def _property(self, name: str, network: Runnable) -> Query:
        query = open_query(path := self._path(name), network)
        if not query.is_end_to_end:
            raise InputError("a study takes properties of one network's inputs and outputs.", path)
        bind(query, network, arithmetic="real", place=path)  # refuses one that does not fit
        return query.over_the_reals

    def _domain(self, given: str | tuple[float, float], file: Runnable) -> tuple[Box, ...]:
        if isinstance(given, str):
            return open_domain(self._path(given), file)
        return open_domain(box(np.full(model_of(file).input_size, given[0]), given[1]), file)

    def _path(self, name: str) -> Path:
        path = self.folder / name
        if "\0" in name or not path.exists():
            advice = "If the study's files are in another folder, name that with --files."
            raise InputError(f"there is no file {str(path)!r}. {advice}")
        self.inputs.append(path)
        return path
