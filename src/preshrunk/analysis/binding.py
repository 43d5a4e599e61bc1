"""Joins a property to the networks that it speaks of, as the one problem that the verifier takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.analysis.fit import check_fit
from preshrunk.analysis.float32 import in_float32, largest_inputs
from preshrunk.analysis.side_by_side import side_by_side
from preshrunk.analysis.softmax import on_logits
from preshrunk.analysis.vacuity import why_vacuous
from preshrunk.analysis.wording import in_words
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile, as_file
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import And, Box, Constraint, Formula, Or, Query
from preshrunk.model.verification import Point, Verdict, Verification

Runnable = NetworkFile | Network
"""A file runs in onnxruntime. A network that has no file runs in float64."""

_OVERFLOW_REASON = "float32 may overflow in this region. The property holds wherever it does not"


@dataclass(frozen=True, eq=False)
class Problem:
    """`network` has no Softmax, and `query` is on its outputs. `stated` and `sources` are the user's own.

    In float32, `network` has radii for a runtime's rounding, and `query` covers every unsafe run.
    """

    network: Network
    query: Query
    stated: Query
    sources: tuple[Runnable, ...]
    arithmetic: Arithmetic = "real"
    may_overflow: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def replay_suffices(self) -> bool:
        """Whether a run that violates the property settles it, whatever the reals say."""
        return self.arithmetic == "float32"

    @property
    def files(self) -> list[NetworkFile]:
        return [source for source in self.sources if isinstance(source, NetworkFile)]

    @property
    def hashes(self) -> tuple[str, ...]:
        return tuple(file.sha256 for file in self.files)

    @property
    def notes(self) -> tuple[str, ...]:
        return notes_of(*self.sources) + self.remarks

    def why_vacuous(self) -> str | None:
        """Why the property would hold for any network, or for any that ends in the same Softmax."""
        return why_vacuous(self.stated) or (None if self.query is self.stated else why_vacuous(self.query))

    def run(self, inputs: ArrayLike) -> Floats:
        """The outputs of the user's own files at one flat input."""
        rest, outputs = np.asarray(inputs, np.float64).reshape(1, -1), []
        for source in self.sources:
            size = network_of(source).input_size
            own, rest = rest[:, :size], rest[:, size:]
            outputs.append(run_on(source, own))
        return np.concatenate(outputs, axis=1)[0]

    def replay(self, inputs: Floats) -> bool:
        """Whether the user's own files violate the user's own property at this input, with no tolerance."""
        return self.violates(self.stated, inputs, self.run(inputs))

    def violates(self, query: Query, inputs: Floats, outputs: Floats) -> bool:
        return self._conditions_met(query, inputs, outputs) is not None

    def violation_at(self, point: Point) -> str | None:
        """In words, the conditions on the outputs that make this point unsafe."""
        met = self._conditions_met(self.stated, np.array(point.inputs), np.array(point.outputs))
        on_outputs = tuple(constraint for constraint in met or () if constraint.outputs)
        return in_words(And(on_outputs), self.stated) if on_outputs else None

    def _conditions_met(self, query: Query, inputs: Floats, outputs: Floats) -> list[Constraint] | None:
        if not (np.isfinite(inputs).all() and np.isfinite(outputs).all()):
            return None
        x, y = ([Fraction(value) for value in values.tolist()] for values in (inputs, outputs))
        met = (case.unsafe for case in query.cases if self.admits(case.box, x) and case.unsafe.holds(x, y))
        return next((_reasons(unsafe, x, y) for unsafe in met), None)

    def as_run(self, verification: Verification) -> Verification:
        """The verifier's answer with the files' own outputs at each point, and their notes.

        A proof covers the files only once it has passed here: it is withdrawn if they may overflow.
        """
        if self.may_overflow and verification.verdict is Verdict.UNSAT:
            verification = replace(verification, verdict=Verdict.UNKNOWN, reason=_OVERFLOW_REASON)

        def rerun(point: Point | None) -> Point | None:
            return point and Point(point.inputs, tuple(self.run(point.inputs).tolist()))

        return replace(
            verification,
            arithmetic=self.arithmetic,
            counterexample=rerun(verification.counterexample),
            closest=rerun(verification.closest),
            runtime_violation=rerun(verification.runtime_violation),
            notes=self.notes + verification.notes,
        )

    @cached_property
    def _input_types(self) -> set[type[np.floating]]:
        return {np.dtype(tensor.dtype).type for tensor in self.network.inputs}

    def admits(self, box: Box, inputs: Sequence[Fraction]) -> bool:
        """Whether the box contains the point, where a pinned input may be the nearest value of its type."""
        pinned = [
            low if low == high and any(x == float(cast(float(low))) for cast in self._input_types) else x
            for low, x, high in zip(box.lower, inputs, box.upper, strict=True)
        ]
        return box.contains(pinned)


def _reasons(formula: Formula, x: Sequence[Fraction], y: Sequence[Fraction]) -> list[Constraint]:
    """Constraints that together make the formula hold, given that it does."""
    if isinstance(formula, Constraint):
        return [formula]
    if isinstance(formula, Or):
        return _reasons(next(part for part in formula.parts if part.holds(x, y)), x, y)
    return [constraint for part in formula.parts for constraint in _reasons(part, x, y)]


def network_of(source: Runnable) -> Network:
    return source.network if isinstance(source, NetworkFile) else source


def run_on(source: Runnable, inputs: Floats) -> Floats:
    return source.run(inputs) if isinstance(source, NetworkFile) else source(inputs)


def names_of(*sources: Runnable) -> list[str]:
    return [str(source.path) if isinstance(source, NetworkFile) else "the network" for source in sources]


def notes_of(*sources: Runnable) -> tuple[str, ...]:
    """What the user should know of how their files were read."""
    return tuple(dict.fromkeys(note for s in sources if isinstance(s, NetworkFile) for note in s.notes))


def bind(
    query: Query, *sources: Runnable, arithmetic: Arithmetic | None = None, place: PathLike | None = None
) -> Problem:
    """One source for each network that the query declares, in order. `place` is the query's file.

    With no `arithmetic` it is float32 where the query declares that type, and otherwise real.
    """
    if arithmetic not in (None, *get_args(Arithmetic)):
        raise InputError(f"arithmetic must be real or float32, not {arithmetic!r}.")
    networks = [network_of(source) for source in sources]
    names = names_of(*sources)
    try:
        check_fit(query, networks, names)
        if arithmetic != "real" and (_declared_arithmetic(query, networks, arithmetic) == "float32"):
            return _bind_float32(query, sources)
        joined = side_by_side(networks)
        return Problem(replace(joined, softmax=()), on_logits(query, joined), query, sources)
    except InputError as error:
        raise InputError(error.cause, error.path or place) from None


def _bind_float32(stated: Query, sources: Sequence[Runnable]) -> Problem:
    files = tuple(source if isinstance(source, NetworkFile) else as_file(source) for source in sources)
    joined = side_by_side([file.in_float32.network for file in files])
    query, remarks = in_float32(on_logits(stated, joined, "float32"), joined.inputs)
    shares = np.split(largest_inputs(query), np.cumsum([file.network.input_size for file in files])[:-1])
    overflow = any(file.in_float32.may_overflow(own) for file, own in zip(files, shares, strict=True))
    return Problem(replace(joined, softmax=()), query, stated, files, "float32", overflow, remarks)


def _declared_arithmetic(query: Query, networks: Sequence[Network], asked: Arithmetic | None) -> Arithmetic:
    """A declared type demands a proof about that type, so it must be the network's own."""
    advice = "Give --arithmetic real for a proof about the reals."
    typed = [
        (ours, theirs)
        for declared, network in zip(query.networks, networks, strict=False)
        for ours, theirs in zip(
            declared.inputs + declared.hidden + declared.outputs,
            network.inputs + network.outputs,
            strict=True,
        )
        if ours.dtype != "real"
    ]
    for ours, theirs in typed:
        if ours.dtype != theirs.dtype:
            cause = f"but the network's {theirs.name!r} is {theirs.dtype}"
            raise InputError(f"{ours.name} is declared {ours.dtype}, {cause}. {advice}")
    if asked == "float32" or any(ours.dtype == "float32" for ours, _ in typed):
        return "float32"
    if typed:
        ours = typed[0][0]
        raise InputError(
            f"{ours.name} is declared {ours.dtype}, which demands a proof about that type. {advice}"
        )
    return "real"
