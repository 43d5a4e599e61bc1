"""Requirements as they apply to one network or plant: a domain, and for each requirement its unsafe case."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate

import numpy as np

from preshrunk.formats.equations.expressions import Vocabulary, names_in, parse_expression
from preshrunk.formats.equations.program import Function, Program
from preshrunk.formats.requirements.conditions import (
    TWO_RUN_FUNCTIONS,
    InputGroup,
    Interpreter,
    Meaning,
    OfTwoRuns,
    Winner,
)
from preshrunk.formats.requirements.sums import PiecewiseSum, both
from preshrunk.formats.vnnlib.cases import split_into_cases
from preshrunk.formats.vnnlib.conjunction import Conjunction
from preshrunk.formats.vnnlib.syntax import Malformed
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError, about, suggestion
from preshrunk.model.grid import Grid
from preshrunk.model.network import Network, Signature, Tensor
from preshrunk.model.query import (
    Box,
    Case,
    Constraint,
    DeclaredNetwork,
    Formula,
    Query,
    conjuncts,
    disjuncts,
    negation,
    on_grids,
)
from preshrunk.model.requirements import Declaration, Requirements
from preshrunk.model.signals import Signals, plain_name

_VOCABULARY = Vocabulary("It is not among the [inputs] or [outputs].", TWO_RUN_FUNCTIONS)
_IN_A_LOOP = Vocabulary("It is no state of the plant.", TWO_RUN_FUNCTIONS)


@dataclass(frozen=True, eq=False)
class AppliedRequirements:
    """With the inputs and outputs in the order of the network, or of the plant's states."""

    source: Requirements
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    signature: Signature | None
    """None in a closed loop. There the inputs are the starting state, and a name means the state later on."""

    @cached_property
    def signals(self) -> Signals:
        return Signals(
            *(tuple(s for each in lines for s in each.signals) for lines in (self.inputs, self.outputs))
        )

    @cached_property
    def domain(self) -> Box:
        lines = [each for each in self.inputs for _ in range(each.size or 1)]
        grids = [Grid(index, each.values) for index, each in enumerate(lines) if each.is_whole or each.values]
        box = Box(tuple(each.limits[0] for each in lines), tuple(each.limits[1] for each in lines)).on(grids)
        assert box
        return box

    @cached_property
    def decision(self) -> Decision | None:
        """The file's, if it is one that training and measuring know."""
        match self._names.get("decision") if self.source.decision else None:
            case Winner(rule):
                return rule
            case Constraint((), ((_, weight),), bound) if len(self.signals.outputs) == 1:
                return Decision(f"threshold:{float(bound / weight)!r}")
        return None

    @cached_property
    def queries(self) -> dict[str, Query]:
        """By each requirement's name."""
        with about(self.source.path):
            return {name: self._query(name) for name in self.source.statements}

    @cached_property
    def _names(self) -> dict[str, Meaning]:
        names: dict[str, Meaning] = {}
        for index, signal in enumerate(self.signals.inputs):
            names[signal.name] = PiecewiseSum.of({index: Fraction(1)})
        for index, signal in enumerate(self.signals.outputs):
            names[signal.name] = PiecewiseSum.of({~index: Fraction(1)})
        for each, start in zip(
            self.inputs, accumulate((e.size or 1 for e in self.inputs), initial=0), strict=False
        ):
            if each.size:
                names[each.name] = InputGroup(each.name, range(start, start + each.size))
        if text := self.source.decision:
            with about(self.source.path):
                if "decision" in names:
                    raise InputError("a signal is called decision, and so is the setting. Rename the signal.")
                names["decision"] = self._decision(text, names)
        return names

    def _decision(self, text: str, names: Mapping[str, Meaning]) -> Meaning:
        outputs = len(self.signals.outputs)
        if text.strip().partition(":")[0] in ("argmax", "argmin"):
            return Winner(Decision(text.strip()).check(outputs), outputs)
        vocabulary = Vocabulary('The decision is "argmax", "argmin", or a condition such as "score > 0.5".')
        return self._meaning(self._parsed("decision", text, names, vocabulary), names)

    def function(self, name: str) -> Function:
        """A requirement as it is written. In a closed loop, its first inputs are the states."""
        vocabulary = _VOCABULARY if self.signature else _IN_A_LOOP
        return self._parsed(f"require.{name}", self.source.statements[name], self._names, vocabulary)

    def _meaning(self, function: Function, names: Mapping[str, Meaning]) -> Meaning:
        """That of a decision."""
        interpreter = Interpreter(len(self.signals.inputs), len(self.signals.outputs))
        meaning = interpreter.meaning(function, list(names.values()))
        if interpreter.nonlinear.found:
            raise InputError("decision: it cannot have a product of two signals.")
        return meaning

    @staticmethod
    def _parsed(key: str, text: str, names: Mapping[str, Meaning], vocabulary: Vocabulary) -> Function:
        program = Program(len(names))
        places = {name: index for index, name in enumerate(names)}
        if isinstance(names.get("decision"), Formula):  # so that the parser knows it for a condition
            places["decision"] = program.call("decision", places["decision"], place=key, condition=True)
        elif "decision" not in names and "decision" in names_in(text):
            raise InputError(
                f'{key}: there is no decision. Add decision = "argmax" or such above the tables.'
            )
        return program.function([parse_expression(text, key, places, program, vocabulary, condition=True)])

    def _query(self, name: str) -> Query:
        key, text = f"require.{name}", self.source.statements[name]
        inputs, outputs = len(self.signals.inputs), len(self.signals.outputs)
        interpreter = Interpreter(inputs, outputs)
        meaning = interpreter.meaning(self.function(name), list(self._names.values()))
        said = {"signals": self.signals, "statement": " ".join(text.split()), "ranges": self.domain}
        if isinstance(meaning, Formula):
            said["nonlinear"] = interpreter.nonlinear.found
            return Query(inputs, outputs, self._cases(negation(meaning), 1), **said)  # type: ignore[arg-type]
        assert isinstance(meaning, OfTwoRuns)
        if not self.signature:
            raise InputError(
                f"{key}: a claim about two runs is about a network alone, and not a closed loop."
            )
        cases = (
            case
            for moving, unsafe in meaning.breaches
            for case in self._cases(both(*_one_moves(moving, inputs), unsafe), 2)
        )
        return Query(2 * inputs, 2 * outputs, tuple(cases), _two_copies(self.signature), **said)  # type: ignore[arg-type]

    def _cases(self, unsafe: Formula, runs: int) -> tuple[Case, ...]:
        box, size = self.domain, len(self.domain.lower)
        sides = (
            {index: (end, False) for index, end in enumerate(ends * runs)} for ends in (box.lower, box.upper)
        )
        grids = [replace(grid, index=grid.index + run * size) for run in range(runs) for grid in box.discrete]
        asserted = Conjunction(*sides)  # type: ignore[arg-type]
        try:
            asserted.absorb(_conjunction(unsafe))
            return on_grids(split_into_cases(asserted, runs * size), grids)
        except Malformed as error:
            raise InputError(error.cause) from None


def applied_to_network(requirements: Requirements, network: Signature) -> AppliedRequirements:
    """Raises InputError unless they fit it. With no [outputs], those are Y_0, Y_1 and so on."""
    numbered = tuple(Declaration(f"Y_{index}") for index in range(network.output_size))
    with about(requirements.path):
        inputs = _in_order(requirements.inputs, network.inputs, "inputs")
        outputs = (
            _in_order(requirements.outputs, network.outputs, "outputs") if requirements.outputs else numbered
        )
    return AppliedRequirements(requirements, inputs, outputs, network)


def applied_alone(requirements: Requirements) -> AppliedRequirements:
    """In their own order, where there is no network. With no [outputs], there is one."""
    outputs = sum(each.size or 1 for each in requirements.outputs) or 1
    stand_in = Network.dense(
        [np.zeros((1, requirements.input_size)), np.zeros((outputs, 1))], [[0], [0] * outputs]
    )
    return AppliedRequirements(
        requirements, requirements.inputs, requirements.outputs or (Declaration("Y_0"),), stand_in
    )


def applied_to_plant(
    requirements: Requirements, states: Sequence[str], are_named: bool
) -> AppliedRequirements:
    """[inputs] gives each state's starting range: by name if the plant names them, and else in order."""
    inputs = requirements.inputs
    with about(requirements.path):
        if requirements.outputs or requirements.decision:
            raise InputError(
                "in a closed loop the conditions are on the states. Remove [outputs] and decision."
            )
        if are_named:
            given = {each.name: each for each in inputs}
            for name in (name for name, each in given.items() if name not in states or each.size):
                raise InputError(f"inputs.{name}: this is no state of the plant. {suggestion(name, states)}")
            for name in (name for name in states if name not in given):
                raise InputError(f"[inputs] has no starting range for the state {name!r}.")
            inputs = tuple(given[name] for name in states)
        elif requirements.input_size != len(states):
            raise InputError(
                f"[inputs] has {requirements.input_size} states, but the plant has {len(states)}."
            )
    return AppliedRequirements(requirements, inputs, inputs, None)


def _in_order(lines: Sequence[Declaration], tensors: Sequence[Tensor], kind: str) -> tuple[Declaration, ...]:
    """By name where the lines are the network's tensors, and else as they stand."""
    names = [plain_name(tensor.name) for tensor in tensors]
    given = {plain_name(each.name): each for each in lines}
    if len(given) == len(lines) == len(set(names)) and given.keys() == set(names):
        for name, tensor in zip(names, tensors, strict=True):
            if (size := given[name].size or 1) != tensor.size:
                key = f"{kind}.{given[name].name}"
                raise InputError(
                    f"{key} has {size} value(s), but the network's has {tensor.size}. Give size = "
                    f"{tensor.size}."
                )
        return tuple(given[name] for name in names)
    ends = list(accumulate((each.size or 1 for each in lines), initial=0))
    starts = list(accumulate((tensor.size for tensor in tensors), initial=0))
    if ends[-1] != starts[-1]:
        listed = ", ".join(f"{tensor.name} {list(tensor.fixed_shape)}" for tensor in tensors[:12])
        raise InputError(f"[{kind}] has {ends[-1]} values, but the network has {starts[-1]}: {listed}.")
    for each, start in zip(lines, ends, strict=False):
        name = plain_name(each.name)
        if len(tensors) > 1 and name in names and starts[names.index(name)] != start:
            raise InputError(
                f"{kind}.{each.name} is the name of one of the network's tensors, but stands in "
                "another's place. "
                f"Keep to their order, or use all of their names: {', '.join(t.name for t in tensors[:12])}."
            )
    return tuple(lines)


def _one_moves(moving: int, size: int) -> Iterator[Constraint]:
    """The second run is no lower in one input, and equal in the others."""
    for index in range(size):
        for sign in (Fraction(1),) if index == moving else (Fraction(1), Fraction(-1)):
            yield Constraint(((index, sign), (index + size, -sign)), (), Fraction(0))


def _two_copies(network: Signature) -> tuple[DeclaredNetwork, ...]:
    def renamed(tensors: Sequence[Tensor], name: str) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(f"{name}{n}" if len(tensors) > 1 else name, t.fixed_shape, "real")
            for n, t in enumerate(tensors)
        )

    return tuple(
        DeclaredNetwork(
            run, renamed(network.inputs, f"X_{run}"), renamed(network.outputs, f"Y_{run}"), equal_to=other
        )
        for run, other in (("first", None), ("second", "first"))
    )


def _conjunction(formula: Formula) -> Conjunction:
    found = Conjunction()
    for part in conjuncts(formula):
        if isinstance(part, Constraint):
            found.require(part)
        else:
            found.require_any([_conjunction(way) for way in disjuncts(part)])
    return found
