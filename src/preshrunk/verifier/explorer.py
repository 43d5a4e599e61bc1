"""One thread of a search, and the tasks that it works on."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF
from preshrunk.verifier.attack import attack
from preshrunk.verifier.circuits.bounds import REFUTED
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.journal import NOWHERE, Journal, is_recording
from preshrunk.verifier.circuits.recording import note_bounds
from preshrunk.verifier.circuits.workspace import SPARE, Workspace, new_workspace
from preshrunk.verifier.findings import Findings
from preshrunk.verifier.problem import Problem
from preshrunk.verifier.witness import Examiner

Memory = TypeVar("Memory")


class Task(Protocol):
    """A part of the search. When no task is left, every case is refuted or has left a doubt."""

    @property
    def promise(self) -> float:
        """Lower is worked on sooner."""

    @property
    def share(self) -> float:
        """How much of its case it leaves open, for reporting progress."""

    @property
    def bytes(self) -> int: ...

    def advance(self, explorer: "Explorer", budget: float) -> Sequence["Task"]:
        """Do about `budget` vector operations, and give the tasks that remain.

        Work is not counted in seconds, so that one thread always does the same.
        """


class Explorer:
    def __init__(
        self,
        examiner: Examiner,
        findings: Findings,
        stop: NDArray[np.bool_],
        random: np.random.Generator,
        journal: Journal,
    ) -> None:
        self.examiner, self.findings, self.stop, self.random = examiner, findings, stop, random
        self.journal, self.branches = journal, 0
        self._work: Workspace | None = None
        self._memories: dict[str, tuple[object, Any]] = {}

    def workspace(self, problem: Problem) -> Workspace:
        size = len(problem.circuit.variables)
        if self._work is None or len(self._work.values) < size + SPARE:
            self._work = new_workspace(size, self.stop, self.journal)
        return self._work

    def memory(self, purpose: str, owner: object, allocate: Callable[[], Memory]) -> Memory:
        """Scratch arrays that last until another owner asks for the same purpose."""
        if purpose not in self._memories or self._memories[purpose][0] is not owner:
            self._memories.pop(purpose, None)
            self._memories[purpose] = owner, allocate()
        return self._memories[purpose][1]

    def note_bounds(self, slot: int, circuit: Circuit, status: int) -> int:
        """Note what `tighten` has found, after `slot`. Gives the slot for the next step."""
        if not is_recording(self.journal):
            return NOWHERE
        self.journal.cursor[0] = slot
        note_bounds(circuit, self.journal)
        slot = int(self.journal.cursor[0])
        return self.journal.add(slot, LEAF) if status == REFUTED else slot

    def attack(self, problem: Problem, circuit: Circuit, steps: int, start: Floats | None = None) -> None:
        self.try_point(problem, *attack(circuit, steps, start, self.random, self.workspace(problem)))

    def try_point(self, problem: Problem, point: Floats, margin: float) -> None:
        self.findings.meet(margin, problem, point)
        if margin <= 0:
            self.examine(problem, point)

    def examine(self, problem: Problem, point: Floats) -> None:
        self.findings.record(self.examiner.examine(problem, point, self.workspace(problem)))
