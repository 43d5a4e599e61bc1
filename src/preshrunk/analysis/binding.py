"""Joins a property to the networks that it speaks of, as the one problem that the verifier takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.analysis.fit import check_fit
from preshrunk.analysis.side_by_side import side_by_side
from preshrunk.analysis.softmax import on_logits
from preshrunk.analysis.vacuity import why_vacuous
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Box, Query
from preshrunk.model.verification import Point, Verification

Runnable = NetworkFile | Network
"""A file runs in onnxruntime. A network that has no file runs in float64."""

Arithmetic = Literal["real"] | None
"""The numbers that a proof is about. None takes them from the property's declarations."""


@dataclass(frozen=True, eq=False)
class Problem:
    """`network` has no Softmax, and `query` is on its outputs. `stated` and `sources` are the user's own."""

    network: Network
    query: Query
    stated: Query
    sources: tuple[Runnable, ...]

    @property
    def files(self) -> list[NetworkFile]:
        return [source for source in self.sources if isinstance(source, NetworkFile)]

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for file in self.files for note in file.notes))

    def why_vacuous(self) -> str | None:
        """Why the property would hold for any network, or for any that ends in the same Softmax."""
        return why_vacuous(self.stated) or (None if self.query is self.stated else why_vacuous(self.query))

    def run(self, inputs: ArrayLike) -> Floats:
        """The outputs of the user's own files at one flat input."""
        rest, outputs = np.asarray(inputs, np.float64).reshape(1, -1), []
        for source in self.sources:
            size = network_of(source).input_size
            own, rest = rest[:, :size], rest[:, size:]
            outputs.append(source.run(own) if isinstance(source, NetworkFile) else source(own))
        return np.concatenate(outputs, axis=1)[0]

    def replay(self, inputs: Floats) -> bool:
        """Whether the user's own files violate the user's own property at this input, with no tolerance."""
        outputs = self.run(inputs)
        if not (np.isfinite(inputs).all() and np.isfinite(outputs).all()):
            return False
        x, y = ([Fraction(value) for value in values.tolist()] for values in (inputs, outputs))
        return any(self._admits(case.box, x) and case.unsafe.holds(x, y) for case in self.stated.cases)

    def as_run(self, verification: Verification) -> Verification:
        """The verifier's answer with the files' own outputs at each point, and their notes."""

        def rerun(point: Point | None) -> Point | None:
            return point and Point(point.inputs, tuple(self.run(point.inputs).tolist()))

        return replace(
            verification,
            counterexample=rerun(verification.counterexample),
            closest=rerun(verification.closest),
            runtime_violation=rerun(verification.runtime_violation),
            notes=self.notes + verification.notes,
        )

    @cached_property
    def _input_types(self) -> set[type[np.floating]]:
        return {np.dtype(tensor.dtype).type for tensor in self.network.inputs}

    def _admits(self, box: Box, inputs: Sequence[Fraction]) -> bool:
        """Whether the box contains the point, where a pinned input may be the nearest value of its type."""
        pinned = [
            low if low == high and any(x == float(cast(float(low))) for cast in self._input_types) else x
            for low, x, high in zip(box.lower, inputs, box.upper, strict=True)
        ]
        return box.contains(pinned)


def network_of(source: Runnable) -> Network:
    return source.network if isinstance(source, NetworkFile) else source


def bind(
    query: Query, *sources: Runnable, arithmetic: Arithmetic = None, place: PathLike | None = None
) -> Problem:
    """One source for each network that the query declares, in order. `place` is the query's file."""
    networks = [network_of(source) for source in sources]
    names = [str(source.path) if isinstance(source, NetworkFile) else "the network" for source in sources]
    try:
        check_fit(query, networks, names)
        if arithmetic != "real":
            _require_real(query, networks)
        joined = side_by_side(networks)
        return Problem(replace(joined, softmax=()), on_logits(query, joined.softmax), query, sources)
    except InputError as error:
        raise InputError(error.cause, place) from None


def _require_real(query: Query, networks: Sequence[Network]) -> None:
    for declared, network in zip(query.networks, networks, strict=False):
        tensors = declared.inputs + declared.hidden + declared.outputs
        for ours, theirs in zip(tensors, network.inputs + network.outputs, strict=True):
            if ours.dtype == "real":
                continue
            if ours.dtype == theirs.dtype:
                cause = f"which demands a proof about {ours.dtype} execution"
            else:
                cause = f"but the network's {theirs.name!r} is {theirs.dtype}"
            advice = "Give --arithmetic real for a proof about the reals."
            raise InputError(f"{ours.name} is declared {ours.dtype}, {cause}. {advice}")
