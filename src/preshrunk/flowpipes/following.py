"""Follows all runs from a cell, through every fork, and says whether they are safe."""

import operator
import threading
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes import jit, periods, pipes
from preshrunk.flowpipes.controllers import Chains
from preshrunk.flowpipes.evaluation import Tape
from preshrunk.flowpipes.forms import FACTS, ORDER, Registers
from preshrunk.flowpipes.integration import FINDINGS, VectorField
from preshrunk.flowpipes.packing import memory_for
from preshrunk.flowpipes.pipes import (
    ENTERED,
    FLOW,
    FORKED,
    GOING,
    STEP,
    SUBJECT,
    TOTAL,
    UNSAFE,
    Errand,
    Pipe,
)
from preshrunk.flowpipes.programs import compile_loop
from preshrunk.model.arrays import Floats, round_down, round_up
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import InvariantBox, UnsafeRun
from preshrunk.model.query import Box
from preshrunk.problem.conditions import Hazard
from preshrunk.problem.flow import FlowProblem

MOST_FORKS = 512
_STEPS_AT_ONCE = 512  # between looks at the clock


class StartCell(NamedTuple):
    """A part of a starting box, whose periods take at least 2^level steps."""

    lower: Floats
    upper: Floats
    level: int = 0

    def halves(self, side: int) -> tuple["StartCell", "StartCell"]:
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[side] = upper[side] = self.lower[side] / 2 + self.upper[side] / 2
        return self._replace(upper=upper), self._replace(lower=lower)


class Fate(NamedTuple):
    """What became of a cell's runs."""

    is_shown: bool
    outcome: int
    step: int
    """How many periods were done by then."""
    whole_steps: int
    """And how many were done on every fork."""
    work: int
    """In periods, over all forks."""
    blame: Floats
    """Advice: how much of the error is owed to each side of the cell, and last to the length of a step."""
    boxes: Floats
    """[step, state, end], as far as the runs were followed."""
    instant: float = 0.0
    """Where runs are surely unsafe, in periods from the start."""


class _Memory(threading.local):
    parts: tuple | None = None

    def __reduce__(self) -> tuple[type["_Memory"], tuple[()]]:
        return _Memory, ()


class Follower:
    """Flowpipes for one case, from cells of its starting box or of its invariant. Threads may share it."""

    def __init__(
        self,
        problem: FlowProblem,
        chains: Chains,
        hazard: Hazard,
        invariant: InvariantBox | None = None,
        from_invariant: bool = False,
    ) -> None:
        self._chains, self._hazard, self._invariant = chains, hazard, invariant
        box, self._basis = hazard.box, None
        if invariant and from_invariant:
            box = Box(tuple(map(Fraction, invariant.lower)), tuple(map(Fraction, invariant.upper)))
            self._basis = _inverse(invariant.axes)
        self.whole, self._grids = StartCell(*box.outer), box.discrete
        self.free = np.flatnonzero(list(map(operator.ne, box.lower, box.upper)))
        self._program, self._memory = (
            compile_loop(problem, hazard, len(self.free), invariant, from_invariant),
            _Memory(),
        )
        horizon, equations = problem.loop.horizon, problem.loop.equations
        self._first = 0 if from_invariant else horizon.begins
        self._limits = list(equations.disturbances.values()) if equations else []

    def halves(self, cell: StartCell, side: int) -> tuple[StartCell, StartCell]:
        """Where a state starts at only some values, the halves end at those."""
        below, above = cell.halves(side)
        for grid in (grid for grid in self._grids if grid.index == side):
            parts = [
                grid.positions(Fraction(half.lower[side]), Fraction(half.upper[side]))
                for half in (below, above)
            ]
            if parts[0] and (later := range(parts[0][-1] + 1, parts[1].stop)):
                below.upper[side] = round_up(grid.value(parts[0][-1]))
                above.lower[side] = round_down(grid.value(later[0]))
        return below, above

    def follow(
        self, cell: StartCell, steps: int, deadline: Deadline, *, judged: bool = True, boxes: int = 0
    ) -> Fate:
        """Shows that the runs are safe for `steps` periods, or until they enter the invariant within those.

        It notes the states' `boxes` at that many steps. Unless the runs are `judged`, that is all it does.
        """
        ends = np.tile([np.inf, -np.inf], (boxes and boxes + 1, len(cell.lower), 1))
        first = self._first if judged else steps + 1
        errand = Errand(first, cell.level, _ends([self._limits]), 0, ends)
        return self._explore(cell, errand, steps, ENTERED if self._invariant else GOING, deadline)

    def shows_unsafe(self, run: UnsafeRun, deadline: Deadline) -> Fate:
        """Whether the run is unsafe, however its controller rounds. It must fit the plant and the horizon."""
        box = self._hazard.box
        start = _nearest(run.start, list(zip(box.lower, box.upper, strict=True)))
        for grid in box.discrete:
            start = (
                *start[: grid.index],
                grid.meant_by(start[grid.index]) or start[grid.index],
                *start[grid.index + 1 :],
            )
        slices = [_nearest(values, self._limits) for period in run.disturbances for values in period]
        table = _ends([[(value, value) for value in each] for each in slices or [()] * run.steps])
        errand = Errand(self._first, run.level, table, len(table) // run.steps, np.empty((0, len(start), 2)))
        fate = self._explore(StartCell(*Box(start, start).outer), errand, run.steps, UNSAFE, deadline)
        return fate._replace(is_shown=fate.is_shown and box.contains(start))

    def starts_safe(self, cell: StartCell) -> bool:
        program, blame = self._program, np.zeros((4, len(self.free) + 2))
        tape, pipe = (
            Tape(program.code, program.numbers, np.full(len(program.code), -1)),
            self._pipe_from(cell, False),
        )
        return periods.begin(self._own_memory()[0], tape, program.wiring, pipe, np.empty((0, 2)), True, blame)

    def _explore(self, cell: StartCell, errand: Errand, steps: int, aim: int, deadline: Deadline) -> Fate:
        program, blame = self._program, np.zeros((4, len(self.free) + 2))
        registers, field, memory, work = self._own_memory()
        pipe = self._pipe_from(cell, with_edges=self._basis is None and not errand.slices)
        tape = Tape(program.code, program.numbers, np.full(len(program.code), -1))
        ends = np.empty((0, 2)) if self._basis is None else np.transpose(self._hazard.box.outer).copy()
        is_excluded = periods.begin(registers, tape, program.wiring, pipe, ends, False, blame)
        waiting = [] if is_excluded and aim != UNSAFE and errand.first <= steps else [(pipe, tape.assumed)]
        outcome, chunk, forks, done, step = aim, max(_STEPS_AT_ONCE >> errand.level, 1), 0, 0, 0
        while waiting and outcome == aim:
            (pipe, assumed), outcome = waiting.pop(), GOING
            tape, began = Tape(program.code, program.numbers, assumed), int(pipe.counters[STEP])
            while outcome == GOING and (step := int(pipe.counters[STEP])) < steps:
                if not deadline.left:
                    return Fate(False, GOING, step, 0, done, np.zeros(len(cell.lower) + 1), errand.boxes)
                parts = (registers, tape, program.wiring, field, self._chains, memory, pipe, errand)
                outcome = periods.advance(*parts, min(step + chunk, steps), work, blame)
            step = int(pipe.counters[STEP])
            done += step - began + 1
            if outcome == FORKED and (forks := forks + 1) <= MOST_FORKS:
                for value in (0, 1):
                    waiting.append((Pipe._make(part.copy() for part in pipe), assumed.copy()))
                    waiting[-1][1][pipe.counters[SUBJECT]] = value
                outcome = aim
        advice = np.zeros(len(cell.lower) + 1)
        advice[[*self.free, -1]] = np.nan_to_num(np.delete(blame[TOTAL], -2))
        instant = step + int(pipe.counters[SUBJECT]) / 2 ** (pipes.FINEST + 1)
        whole = min([step, *(int(other.counters[STEP]) for other, _ in waiting)])
        return Fate(outcome == aim, outcome, step, whole, done, advice, errand.boxes, instant)

    def _pipe_from(self, cell: StartCell, with_edges: bool) -> Pipe:
        program, size = self._program, len(cell.lower)
        rows = np.zeros((size + len(program.wiring.sampled), program.columns))
        rows[:size, 0] = np.where(cell.lower == cell.upper, cell.lower, cell.lower / 2 + cell.upper / 2)
        rows[self.free, 1 + np.arange(len(self.free))] = (cell.upper / 2 - cell.lower / 2)[self.free]
        remainders = np.zeros(len(rows))
        remainders[:size] = (jit.SLOP * (abs(cell.lower) + abs(cell.upper)) + jit.TINY) * (
            cell.lower != cell.upper
        )
        if self._basis is not None:
            is_copy = (np.array(self._invariant.axes if self._invariant else ()) == np.eye(size)).all(axis=1)
            rounding = 4 * jit.SLOP * abs(self._basis) @ (abs(cell.lower) + abs(cell.upper)) + jit.TINY
            rows[:size], remainders[:size] = (
                self._basis @ rows[:size],
                np.where(is_copy, remainders[:size], rounding),
            )
        counters = np.array([program.wiring.first_symbol, 0, -1, 0])
        return Pipe(rows, remainders, counters, program.edges[: len(program.edges) * with_edges].copy())

    def _own_memory(self) -> tuple:
        if self._memory.parts is None:
            program, wiring = self._program, self._program.wiring
            forms = np.zeros((program.registers, ORDER + 1, program.columns))
            field = VectorField(
                int(wiring.parts[FLOW]),
                int(wiring.parts[FLOW + 1]),
                program.flowing,
                wiring.first_control - wiring.states,
                program.slopes,
                np.zeros((len(program.flowing), ORDER + 4, program.columns)),
                np.zeros((len(program.flowing), FINDINGS)),
            )
            self._memory.parts = (
                Registers(forms, np.zeros((program.registers, FACTS)), program.curved),
                field,
                memory_for(self._chains, program.columns, len(self.free), program.curved),
                np.zeros((5, program.columns)),
            )
        return self._memory.parts


def _nearest(values: Sequence[float], limits: Sequence[tuple[Fraction, Fraction]]) -> tuple[Fraction, ...]:
    return tuple(
        min(max(Fraction(value), low), high) for value, (low, high) in zip(values, limits, strict=True)
    )


def _ends(table: Sequence[Sequence[tuple[Fraction, Fraction]]]) -> Floats:
    ends = [[(round_down(low), round_up(high)) for low, high in row] for row in table]
    return np.array(ends, np.float64).reshape(len(table), len(table[0]), 2)


def _inverse(matrix: Sequence[Sequence[float]]) -> Floats:
    """Each entry is the nearest float to the true one. Raises ZeroDivisionError if there is none."""
    size = len(matrix)
    rows = [[*map(Fraction, row), *(Fraction(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    for column in range(size):
        best = max(range(column, size), key=lambda row: abs(rows[row][column]))
        rows[column], rows[best] = rows[best], rows[column]
        pivot = rows[column] = [value / rows[column][column] for value in rows[column]]
        for at, row in enumerate(rows):
            if at != column and row[column]:
                rows[at] = [value - row[column] * other for value, other in zip(row, pivot, strict=True)]
    return np.array([row[size:] for row in rows], np.float64)
