"""A loop's unsafe conditions as equations, linear or not, and how near runs come to them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.equations.program import COMPARISONS, ON_FLOATS, OPERATIONS, Call, Function, Program
from preshrunk.formats.requirements.queries import AppliedRequirements
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import about
from preshrunk.model.query import And, Box, Case, Constraint, Formula, Query

_NUDGE = 1e-30  # keeps a margin off zero, so that its sign tells < from <=
_CERTAIN = 1e30


@dataclass(frozen=True, kw_only=True)
class NonlinearQuery(Query):
    """A loop's property that no linear formula states. The cases' own formulas hold everywhere."""

    unsafe: Function
    """From X and then Y to whether Y is unsafe."""


class Hazard(NamedTuple):
    """One case of a property: runs start in the box, and `unsafe` takes X and then Y to a condition."""

    box: Box
    unsafe: Function


def queries_in_a_loop(requirements: AppliedRequirements) -> dict[str, Query]:
    """By each requirement's name. Those that are not piecewise linear are kept as they are written."""
    source, queries = requirements.source, dict[str, Query]()
    size = len(requirements.signals.inputs)
    for name, text in source.statements.items():
        with about(source.path):
            function = requirements.function(name)
            if not _is_nonlinear(function):
                alone = replace(requirements, source=replace(source, statements={name: text}))
                queries |= alone.queries
                continue
        program = Program(2 * size)
        entries = [size + index for index in range(function.inputs)]
        for entry in function.entries:
            operands = tuple(entries[index] for index in entry.operands) if isinstance(entry, Call) else ()
            entries.append(
                program.enter(replace(entry, operands=operands) if isinstance(entry, Call) else entry)
            )
        unsafe = program.function([program.call("not", entries[function.results[0]], place=name)])
        said: dict[str, Any] = {"signals": requirements.signals, "statement": " ".join(text.split())}
        queries[name] = NonlinearQuery(
            size, size, (Case(requirements.domain, And(())),), unsafe=unsafe, **said
        )
    return queries


def _is_nonlinear(function: Function) -> bool:
    """False too if it has a function of two runs, which the requirements' own reader refuses."""

    def bends(call: Call) -> bool:
        fixed = [operand in function.exact for operand in call.operands]
        if call.name in ("*", "/"):
            return not (fixed[1] or (fixed[0] and call.name == "*"))
        return call.name in OPERATIONS and call.name not in ("+", "-", "abs", "min", "max", "clip")

    calls = [call for _, call in function.calls]
    return any(map(bends, calls)) and all(call.name in ON_FLOATS for call in calls)


def hazards_of(query: Query) -> tuple[Hazard, ...]:
    if isinstance(query, NonlinearQuery):
        return tuple(Hazard(case.box, query.unsafe) for case in query.cases)
    return tuple(Hazard(case.box, _as_function(case.unsafe, query)) for case in query.cases)


def _as_function(unsafe: Formula, query: Query) -> Function:
    size = query.input_size
    program = Program(2 * size)
    call = partial(program.call, place="the property")
    outputs = list(range(size, 2 * size))

    def total(terms: Iterable[tuple[int, Fraction]]) -> int:
        products = [call("*", program.enter(factor), entry) for entry, factor in terms]
        return reduce(partial(call, "+"), products) if products else program.enter(Fraction(0))

    def entry_of(key: int | None) -> int:
        return program.enter(Fraction(1)) if key is None else key if key >= 0 else outputs[~key]

    for term in query.nonlinear:
        sums = [total((entry_of(key), factor) for key, factor in each) for each in term.sums]
        outputs.append(call("*" if len(sums) == 2 else "abs", *sums))

    def enter(formula: Formula) -> int:
        if not isinstance(formula, Constraint):
            word, empty = ("and", "true") if isinstance(formula, And) else ("or", "false")
            return reduce(partial(call, word), map(enter, formula.parts)) if formula.parts else call(empty)
        terms = [*formula.inputs, *((outputs[index], factor) for index, factor in formula.outputs)]
        strictness = "" if formula.strict else "="
        if len(terms) == 1:
            ((variable, factor),) = terms
            return call("<>"[factor < 0] + strictness, variable, program.enter(formula.bound / factor))
        return call("<" + strictness, total(terms), program.enter(formula.bound))

    return program.function([enter(unsafe)])


class Nearness:
    """A number that is negative where a condition holds. It guides searches, and is no part of a proof.

    Each comparison is measured in its own spread over the sample of `starts` and `states`.
    """

    def __init__(self, unsafe: Function, starts: Floats, states: Floats) -> None:
        self._unsafe, self._units = unsafe, list[float]()

        def note(gap: Floats) -> Floats:
            seen = np.ravel(gap)[np.abs(np.ravel(gap)) < _CERTAIN]
            spread = float(np.subtract(*np.quantile(seen, [0.9, 0.1]))) / 2.5 if len(seen) else 0.0
            self._units.append(spread if spread > 1e-9 * np.abs(seen).max(initial=0) + _NUDGE else 1.0)
            return gap

        with np.errstate(all="ignore"):
            unsafe.evaluate([*starts.T, *states.T], as_margins(np, ON_FLOATS, note))

    def __call__(self, starts: Floats, states: Floats) -> Floats:
        """For arrays whose last axis is the state. It is infinite where a value is undefined."""
        with np.errstate(all="ignore"):
            margins = self.of(np.moveaxis(starts, -1, 0), np.moveaxis(states, -1, 0), np, ON_FLOATS)
        return np.broadcast_to(np.where(np.isnan(margins), np.inf, margins), states.shape[:-1])

    def of(self, starts: Any, states: Any, library: Any, operations: Mapping[str, Callable]) -> Any:
        """The same from an array for each state, with NumPy or JAX as the `library`."""
        numbers: Iterator[int] = count()
        margins = as_margins(library, operations, lambda gap: gap / self._units[next(numbers)])
        return self._unsafe.evaluate([*starts, *states], margins)[0]


def as_margins(library: Any, operations: Mapping[str, Callable], scaled: Callable) -> dict[str, Callable]:
    """The operations, with each condition as a number that is negative where it holds."""

    def compare(name: str, a: Any, b: Any) -> Any:
        gap = scaled(a - b if "<" in name else b - a)
        if name in ("==", "!="):
            return (abs(gap) - _NUDGE) * (1 if name == "==" else -1)
        return gap - _NUDGE if "=" in name else gap + _NUDGE

    logic: dict[str, Callable] = {
        "true": lambda: -_CERTAIN,
        "false": lambda: _CERTAIN,
        "not": lambda a: -a,
        "and": library.maximum,
        "or": library.fmin,
        "implies": lambda a, b: library.fmin(-a, b),
        "if": lambda condition, a, b: library.where(condition < 0, a, b),
    }
    return {**operations, **logic, **{name: partial(compare, name) for name in COMPARISONS}}


def holds(unsafe: Function, start: ArrayLike, states: Floats) -> np.ndarray:
    """Which of the states are unsafe after this start, in float64."""
    return unsafe.run(np.hstack([np.tile(start, (len(states), 1)), states]))[:, 0].astype(bool)
