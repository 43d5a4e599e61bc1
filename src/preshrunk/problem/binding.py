"""Joins a property to the networks that it speaks of, as the one problem that the verifier takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import (
    Runnable,
    file_of,
    fitted,
    model_of,
    names_of,
    network_of,
    notes_of,
    run_on,
)
from preshrunk.model.arithmetic import Arithmetic, integers_of
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError, about
from preshrunk.model.margins import margins_of
from preshrunk.model.network import Network, Tensor
from preshrunk.model.nonlinear import with_terms
from preshrunk.model.query import And, Box, Constraint, Formula, Or, Query
from preshrunk.model.verification import Point
from preshrunk.problem.fit import check_arithmetic, check_fit, check_units, declared_arithmetic, integers_in
from preshrunk.problem.float32 import largest_inputs, with_float32_inputs, with_flushed_outputs
from preshrunk.problem.saturation import without_saturated
from preshrunk.problem.side_by_side import side_by_side
from preshrunk.problem.softmax import on_logits
from preshrunk.problem.vacuity import why_vacuous

if TYPE_CHECKING:  # rarer kinds of property load their modules late, so that no other has to trust them
    from preshrunk.problem.pairs import Violation


class Posed(NamedTuple):
    """What the verifier and the checker take. `network` has no Softmax, and `query` is on its outputs.

    In float32, `network` has radii for a runtime's rounding, and `query` covers every unsafe run.
    """

    network: Network
    query: Query
    unsaturated: Query
    """The same before anything is known of the network's weights, so that it holds for a student too."""
    may_overflow: bool = False
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Problem:
    """A claim: that the user's own `sources` meet the `stated` property in this arithmetic."""

    stated: Query
    sources: tuple[Runnable, ...]
    arithmetic: Arithmetic = "real"
    covers_runs: bool = False
    """Whether a run that violates the property refutes the claim. It does unless the reals were asked for."""
    as_first_released: bool = False
    """Posed as for the certificates of 0.1.0: float32 bounds move inward, and saturation is not used."""

    @property
    def asked(self) -> Arithmetic | None:
        """What `bind` needs to make the same claim of another network."""
        return None if self.covers_runs and self.arithmetic == "real" else self.arithmetic

    def of(self, source: Runnable) -> "Problem":
        """The same claim, of another network."""
        return bind(self.stated, *[source] * len(self.sources), arithmetic=self.asked)

    def first_released(self) -> "Problem":
        """The boxes lie within the bounds as they are written. Numbers on outputs keep their type."""
        exact, cases = self.stated.over_the_reals.cases, self.stated.cases
        if len(exact) == len(cases):
            cases = tuple(replace(case, box=written.box) for case, written in zip(cases, exact, strict=True))
        return replace(self, stated=replace(self.stated, cases=cases), as_first_released=True)

    @cached_property
    def posed(self) -> Posed:
        if self.arithmetic == "real":
            joined = side_by_side([network_of(source) for source in self.fitted])
            network, linear = self._with_tail(joined)
            return Posed(network, self._saturated(linear, network), linear)
        files = [file.in_float32 for file in self.fitted if isinstance(file, NetworkFile)]
        network, linear = self._with_tail(side_by_side([file.network for file in files]))
        query = with_flushed_outputs(self._saturated(linear, network))
        shares = np.split(largest_inputs(query), np.cumsum([file.network.input_size for file in files])[:-1])
        overflow = any(file.may_overflow(own) for file, own in zip(files, shares, strict=True))
        wide = "The network has float64 inputs. Its float64 steps are bounded as if they were float32."
        return Posed(network, query, linear, overflow, (wide,) * (network.dtype == "float64"))

    def _with_tail(self, joined: Network) -> tuple[Network, Query]:
        """With layers for whatever the property needs that is not linear in the logits."""
        if not self.has_tail:
            return replace(joined, softmax=()), self._on_logits or self.as_read
        from preshrunk.problem.tail import with_softmax_layers, with_term_layers

        spelled = with_softmax_layers(joined, self.arithmetic) if self._on_logits is None else joined
        return with_term_layers(
            replace(spelled, softmax=()), self._on_logits or self.as_read, self.arithmetic
        )

    @property
    def has_tail(self) -> bool:
        """Whether the posed network goes on past the logits."""
        return bool(self.stated.nonlinear) or self._on_logits is None

    @cached_property
    def fitted(self) -> tuple[Runnable, ...]:
        """The sources, with any products balanced for the property's region."""
        if self.as_first_released:
            return tuple(s.as_first_released() if isinstance(s, NetworkFile) else s for s in self.sources)
        return fitted(self.sources, [case.box for case in self.stated.cases])

    @cached_property
    def violations(self) -> "tuple[Violation, ...] | None":
        """The ways to violate it, if it compares two runs of one network."""
        if not self.stated.is_of_two_runs or self.stated.nonlinear:
            return None
        from preshrunk.problem.pairs import violations_of

        return violations_of(self.as_read)

    @property
    def is_posed(self) -> bool:
        """Whether the verifier gets it as one network and one query."""
        return self.has_graph and not self.violations

    @property
    def has_graph(self) -> bool:
        """Without one it cannot be posed, and only its runs can be judged."""
        return not any(isinstance(source, BlackBox) for source in self.sources)

    @property
    def network(self) -> Network:
        return self.posed.network

    @property
    def query(self) -> Query:
        return self.posed.query

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for source in self.sources for tensor in model_of(source).inputs)

    @cached_property
    def as_read(self) -> Query:
        """The property that a run is judged by. In float32, a file reads each input's nearest float32."""
        if self.arithmetic == "real":
            return self.stated
        return with_float32_inputs(self.stated, self.inputs, inward=self.as_first_released)

    @cached_property
    def _on_logits(self) -> Query | None:
        """None where the property needs the values of a Softmax."""
        first, *others = self.sources
        joined = side_by_side(list(map(network_of, self.sources))) if others else model_of(first)
        try:
            return on_logits(self.as_read, joined, self.arithmetic)
        except InputError:
            return None

    def _saturated(self, query: Query, network: Network) -> Query:
        return query if self.as_first_released else without_saturated(query, network)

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
        return notes_of(*self.sources) + (self.posed.remarks if self.is_posed else ())

    @cached_property
    def vacuous(self) -> str | None:
        """Why the property would hold for any network, or for any that ends in the same Softmax."""
        reason = why_vacuous(self.stated)
        if reason or self.violations or not any(model_of(source).softmax for source in self.sources):
            return reason
        if self._on_logits is None:
            return None
        return why_vacuous(
            self._on_logits if self.arithmetic == "real" else with_flushed_outputs(self._on_logits)
        )

    def run(self, inputs: ArrayLike) -> Floats:
        """The outputs of the user's own files at one flat input."""
        return self.outputs(np.asarray(inputs, np.float64).reshape(1, -1), as_run=True)[0]

    def outputs(self, points: Floats, as_run: bool) -> Floats:
        """For rows of inputs: what the files give when they are run, or else their networks in float64."""
        outputs = []
        for source in self.sources:
            size = model_of(source).input_size
            own, points = points[:, :size], points[:, size:]
            outputs.append(run_on(source if as_run else model_of(source), own))
        return np.concatenate(outputs, axis=1)

    def margins(self, unsafe: Formula, points: Floats, outputs: Floats) -> Floats:
        """How near each point is to `unsafe`, given what `outputs` gave for it."""
        if self.stated.nonlinear:
            outputs = np.array(with_terms(self.stated.nonlinear, points.T, outputs.T, float)).T
        return margins_of(unsafe, points, outputs)

    def replay(self, inputs: Floats) -> bool:
        """Whether the user's own files violate the user's own property at this input, with no tolerance."""
        return self.violates(self.as_read, inputs, self.run(inputs))

    def violates(self, query: Query, inputs: Floats, outputs: Floats) -> bool:
        return self._conditions_met(query, inputs, outputs) is not None

    def violation_at(self, point: Point) -> str | None:
        """In words, the conditions on the outputs that make this point unsafe."""
        from preshrunk.problem.wording import in_words

        met = self._conditions_met(self.as_read, np.array(point.inputs), np.array(point.outputs))
        on_outputs = tuple(constraint for constraint in met or () if constraint.outputs)
        return in_words(And(on_outputs), self.stated) if on_outputs else None

    def _conditions_met(self, query: Query, inputs: Floats, outputs: Floats) -> list[Constraint] | None:
        if not (np.isfinite(inputs).all() and np.isfinite(outputs).all()):
            return None
        x, y = ([Fraction(value) for value in values.tolist()] for values in (inputs, outputs))
        y = with_terms(query.nonlinear, x, y, Fraction)
        within = (case for case in query.cases if case.box.contains(self.as_stated(case.box, x)))
        met = (case.unsafe for case in within if case.unsafe.holds(x, y))
        return next((_reasons(unsafe, x, y) for unsafe in met), None)

    @cached_property
    def _input_types(self) -> set[type[np.floating]]:
        return {np.dtype(tensor.dtype).type for tensor in self.inputs}

    def as_stated(self, box: Box, inputs: Sequence[Fraction]) -> tuple[Fraction, ...]:
        """The point with each pinned input at its very number, if it is the nearest value of its type."""
        inputs = list(inputs)
        for grid in box.discrete:
            inputs[grid.index] = grid.meant_by(inputs[grid.index]) or inputs[grid.index]
        with np.errstate(over="ignore"):
            return tuple(
                low if low == high and any(x == float(cast(float(low))) for cast in self._input_types) else x
                for low, x, high in zip(box.lower, inputs, box.upper, strict=True)
            )


def _reasons(formula: Formula, x: Sequence[Fraction], y: Sequence[Fraction]) -> list[Constraint]:
    """Constraints that together make the formula hold, given that it does."""
    if isinstance(formula, Constraint):
        return [formula]
    if isinstance(formula, Or):
        return _reasons(next(part for part in formula.parts if part.holds(x, y)), x, y)
    return [constraint for part in formula.parts for constraint in _reasons(part, x, y)]


def bind(
    query: Query, *sources: Runnable, arithmetic: Arithmetic | None = None, place: PathLike | None = None
) -> Problem:
    """Joins a query to its networks, one source for each that it declares. `place` is the query's file.

    With no `arithmetic` it is the one that the query declares. If that declares none, the proof is over the
    reals, and a run that violates the property refutes it all the same.
    """
    problem = claim(query, *sources, arithmetic=arithmetic, place=place)
    with about(place):
        _ = problem.posed if problem.is_posed else None
    return problem


def claim(
    query: Query, *sources: Runnable, arithmetic: Arithmetic | None = None, place: PathLike | None = None
) -> Problem:
    """A problem that is only checked to fit, and not yet posed. That is enough to replay a counterexample."""
    if (integers := integers_of(arithmetic)) and integers != integers_in(*sources):
        cause = f"--arithmetic {integers} is for a network that `shrink` or `repair` made in {integers}"
        raise InputError(f"{cause}, and this is none.", names_of(*sources)[0])
    check_arithmetic(arithmetic := "float32" if integers else arithmetic)
    networks = [model_of(source) for source in sources]
    with about(place):
        check_fit(query, networks, names_of(*sources))
        if len(sources) == 1:
            check_units(sources[0], [case.box for case in query.cases])
        if arithmetic != "real" and declared_arithmetic(query, networks, arithmetic) == "float32":
            return Problem(query, tuple(map(file_of, sources)), "float32", covers_runs=True)
        declares_reals = query.networks and not query.statement
        return Problem(query.over_the_reals, sources, covers_runs=not (arithmetic or declares_reals))
