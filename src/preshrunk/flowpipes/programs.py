"""One case of a loop's property, compiled into the tables that the kernels read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from preshrunk.flowpipes import jit
from preshrunk.flowpipes.assembling import Assembler
from preshrunk.flowpipes.controllers import Chains
from preshrunk.flowpipes.evaluation import SCRATCH
from preshrunk.flowpipes.packing import MOST_NEURONS, pack
from preshrunk.flowpipes.pipes import LoopWiring
from preshrunk.formats.equations import Equations
from preshrunk.formats.equations.program import Function
from preshrunk.formats.runnable import network_of
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError, about
from preshrunk.model.loop_evidence import InvariantBox
from preshrunk.problem.conditions import Hazard
from preshrunk.problem.flow import FlowProblem

FIRST_START = SCRATCH + 1
"""The registers of X. Those of the state, the control, the disturbances and the held values follow."""

_MOST_CURVED = 12  # sides of a starting box whose products get columns
_SYMBOLS_FOR_A_STATE, _FEWEST_SYMBOLS, _MOST_SYMBOLS = 6, 32, 256
_VECTOR = 8  # columns come in multiples of this


def chains_of(problem: FlowProblem) -> Chains:
    """The controllers, and then the plant if it is a network."""
    networks = problem.policies + (
        [] if problem.loop.equations else [(network_of(problem.loop.step), np.inf)]
    )
    with about(problem.places.controller):
        return pack(*zip(*networks, strict=True))


@dataclass(frozen=True, eq=False)
class LoopProgram:
    code: Indices
    numbers: Floats
    registers: int
    wiring: LoopWiring
    flowing: Indices
    slopes: Indices
    edges: Indices
    curved: int
    columns: int


def compile_loop(
    problem: FlowProblem, hazard: Hazard, free: int, invariant: InvariantBox | None, is_within: bool
) -> LoopProgram:
    """For runs from a box with `free` sides. They end in the invariant, which the box `is_within` or not."""
    equations, size = problem.loop.equations, problem.stated.input_size
    counts = [size, size, len(problem.loop.control_names), problem.loop.dynamics.limits.shape[1]]
    firsts = np.cumsum([FIRST_START, *counts]).tolist()
    starts, states, controls, disturbances = (list(range(*firsts[at : at + 2])) for at in range(4))
    flowing, constants = (list(equations.flowing), equations.constants) if equations else ([], [])
    flowing = [state for state in flowing if state not in constants] or flowing
    stepped = [state for state in range(size) if state not in (*flowing, *constants)]
    held = _held(equations) if equations else []
    holders = list(range(firsts[4], firsts[4] + (len(held) if equations else size)))
    tape = Assembler(firsts[4] + len(holders))

    def results(function: Function | None, inputs: Sequence[int], otherwise: Sequence[int]) -> list[int]:
        values = tape.enter(function, dict(enumerate(inputs)), function.results) if function else {}
        return [values[entry] for entry in function.results] if function else list(otherwise)

    observed = results(equations.sensor if equations else None, states + disturbances, states)
    switch = results(
        equations.switch if equations else None, states + disturbances, [tape.number(Fraction(0))]
    )
    observing = tape.finish_part(observed + switch)
    if equations:
        inputs = dict(enumerate(states + controls + disturbances))
        sampled, slopes = _sample_and_flow(
            tape, equations, inputs, dict(zip(held, holders, strict=True)), stepped, flowing
        )
    else:
        sampled, slopes = tape.finish_part(holders), tape.finish_part([])
    values = tape.enter(hazard.unsafe, dict(enumerate(starts + states)), hazard.unsafe.results)
    edges = [(tape.instruction_of(values[entry]), *rest) for entry, *rest in _edges(hazard, flowing)]
    (unsafe,) = tape.finish_part([values[hazard.unsafe.results[0]]]).tolist()
    (inside,) = tape.finish_part([_inside(tape, invariant, states, constants if is_within else [])]).tolist()

    curved = free if free <= _MOST_CURVED else 0
    first_symbol = 1 + free + curved * (curved + 1) // 2
    kept = first_symbol + max(min(_SYMBOLS_FOR_A_STATE * size, _MOST_SYMBOLS), _FEWEST_SYMBOLS)
    columns = -(-(kept + 2 * (size + len(disturbances)) + len(controls) + len(sampled)) // _VECTOR) * _VECTOR
    if columns > jit.MOST_COLUMNS - MOST_NEURONS:
        raise InputError(
            "the plant holds too many values through a period for a flowpipe.", problem.places.plant
        )
    wiring = LoopWiring(
        np.array(tape.parts),
        size,
        firsts[2],
        firsts[3],
        firsts[4],
        observing,
        sampled,
        np.array(stepped, np.int64),
        -1 if equations else len(problem.controllers),
        np.array(states + controls),
        unsafe,
        inside,
        first_symbol,
        kept,
        float(equations.period or 0) if equations else 0.0,
    )
    tables = np.array(flowing, np.int64), slopes, np.array(edges, np.int64).reshape(-1, 4)
    return LoopProgram(*tape.arrays(), tape.registers, wiring, *tables, curved, columns)


def _held(equations: Equations) -> list[int]:
    """The entries that the derivatives read, and that change only from one period to the next."""
    step, size = equations.step, len(equations.states)
    moving = step.reading([*equations.flowing, *range(size + len(equations.controls), step.inputs)])
    needed = {step.results[state] for state in equations.flowing}
    for index, call in reversed(step.calls):
        needed.update(call.operands if index in needed and index in moving else ())
    return sorted(needed & step.reading(range(step.inputs)) - moving - set(range(size)))


def _sample_and_flow(
    tape: Assembler,
    equations: Equations,
    inputs: dict[int, int],
    held: dict[int, int],
    stepped: Sequence[int],
    flowing: Sequence[int],
) -> tuple[Indices, Indices]:
    """The parts for the start of a period and for its derivatives. A condition is held as 0 or 1."""
    step = equations.step
    wanted = [*held, *(step.results[state] for state in stepped)]
    values = tape.enter(step, inputs, wanted)
    conditions = {entry for entry in held if tape.is_condition(values[entry])}
    for entry in conditions:
        values[entry] = tape.call("if", values[entry], tape.number(Fraction(1)), tape.number(Fraction(0)))
    sampled = tape.finish_part([values[entry] for entry in wanted])
    given = (
        inputs | held | {entry: tape.call(">", held[entry], tape.number(Fraction(0))) for entry in conditions}
    )
    slopes = [step.results[state] for state in flowing]
    values = tape.enter(step, given, slopes)
    return sampled, tape.finish_part([values[entry] for entry in slopes])


def _edges(hazard: Hazard, flowing: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """A state that starts at most at a number, and has only fallen since, is below it. And the reverse.

    That settles a start on the very edge of the unsafe set, which no enclosure can.
    """
    (box, unsafe), size = hazard, len(hazard.box.lower)
    for entry, call in unsafe.calls:
        for side in (0, 1) if call.name in ("<", "<=", ">", ">=") else ():
            state, number = call.operands[side] - size, unsafe.exact.get(call.operands[1 - side])
            holds_below = ("<" in call.name) == (side == 0)
            if state in flowing and number is not None and number >= box.upper[state]:
                yield entry, flowing.index(state), -1, holds_below
            elif state in flowing and number is not None and number <= box.lower[state]:
                yield entry, flowing.index(state), 1, not holds_below


def _inside(
    tape: Assembler, invariant: InvariantBox | None, states: Sequence[int], constants: Sequence[int]
) -> int:
    """A side that only `constants` decide is left out, since runs from within cannot cross it."""
    if not invariant:
        return tape.call("false")
    sides = [tape.call("true")]
    for axis, lower, upper in zip(invariant.axes, invariant.lower, invariant.upper, strict=True):
        if all(state in constants for state, weight in enumerate(axis) if weight):
            continue
        terms = [
            tape.call("*", tape.number(Fraction(a)), state)
            for a, state in zip(axis, states, strict=True)
            if a
        ]
        place = reduce(partial(tape.call, "+"), terms)
        sides += [
            tape.call("<=", tape.number(Fraction(lower)), place),
            tape.call("<=", place, tape.number(Fraction(upper))),
        ]
    return reduce(partial(tape.call, "and"), sides)
