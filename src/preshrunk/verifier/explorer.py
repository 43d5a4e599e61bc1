"""One thread of a search, and the tasks that it works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF
from preshrunk.verifier.bounds.propagation import REFUTED
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.workspace import SPARE, Workspace, new_workspace
from preshrunk.verifier.findings import Findings
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.pgd import attack, attack_cost
from preshrunk.verifier.recording.journal import NOWHERE, Journal, is_recording
from preshrunk.verifier.recording.steps import note_bounds
from preshrunk.verifier.tuning import ATTACK_SHARE
from preshrunk.verifier.witness import Examiner

Memory = TypeVar("Memory")
Result = TypeVar("Result")

TURN = 1e7
"""The vector operations that a task gets at a time."""


class Stopped(Exception):
    """The search has ended in the middle of a task, which therefore remains to be done."""


class Shared:
    """Something large that many errands read. It goes to each worker of a cluster once, as it then is."""


class Task(Protocol):
    """A part of the search. When no task is left, every case is refuted or has left a doubt.

    One that `can_travel` may go to another machine. It has a `rehung` method, as an errand's results do.
    """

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


@dataclass(frozen=True)
class Flags:
    """What the search tells all its kernels, each in an array of one."""

    stop: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(1, np.bool_))
    others_wait: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(1, np.bool_))


class Explorer:
    turns_in_an_errand = 1

    def __init__(
        self,
        examiner: Examiner,
        findings: Findings,
        flags: Flags,
        seed: Sequence[int],
        journal: Journal,
        threads: int,
    ) -> None:
        self.examiner, self.findings, self.flags, self.journal = examiner, findings, flags, journal
        self.branches, self.threads = 0, threads
        self._seed, self._saved_for_attacks = seed, 0.0
        self._work: Workspace | None = None
        self._memories: dict[str, tuple[object, Any]] = {}

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def advance(self, task: Task, budget: float) -> Sequence[Task]:
        return task.advance(self, budget)

    def errand(self, work: Callable[..., Sequence[Result]], *arguments: Any) -> Sequence[Result]:
        """`work(explorer, *arguments)`, which may be done on another machine with copies of the arguments.

        Each result has a method `rehung`, which gives a copy with a function applied to its slots.
        """
        return work(self, *arguments)

    def workspace(self, obligation: Obligation) -> Workspace:
        size = len(obligation.circuit.variables)
        if self._work is None or len(self._work.values) < size + SPARE:
            self._work = new_workspace(size, self.flags.stop)._replace(
                others_wait=self.flags.others_wait, journal=self.journal
            )
        return self._work

    def memory(self, purpose: str, owner: object, allocate: Callable[[], Memory]) -> Memory:
        """Scratch arrays that last until another owner asks for the same purpose."""
        if purpose not in self._memories or self._memories[purpose][0] is not owner:
            self._memories.pop(purpose, None)
            self._memories[purpose] = owner, allocate()
        return self._memories[purpose][1]

    def note_bounds(self, slot: int, circuit: Circuit, status: int) -> int:
        """Note what `propagate_bounds` has found, after `slot`. Gives the slot for the next step."""
        if not is_recording(self.journal):
            return NOWHERE
        self.journal.cursor[0] = slot
        note_bounds(circuit, self.journal)
        slot = int(self.journal.cursor[0])
        return self.journal.add(slot, LEAF) if status == REFUTED else slot

    def credit(self, work: float) -> None:
        """Saves up for attacks: each bit of work on a proof earns them a share."""
        self._saved_for_attacks += ATTACK_SHARE * work

    def pays_for_attack(self, obligation: Obligation) -> bool:
        """Whether enough has been earned for one, which this then spends."""
        cost = attack_cost(obligation.circuit, obligation.free_inputs)
        can_pay = self._saved_for_attacks >= cost
        self._saved_for_attacks -= cost * can_pay
        return can_pay

    def attack(
        self, obligation: Obligation, circuit: Circuit, steps: int, start: Floats | None = None
    ) -> None:
        self.try_point(obligation, *attack(circuit, steps, start, self.random, self.workspace(obligation)))

    def try_point(self, obligation: Obligation, point: Floats, margin: float) -> None:
        self.findings.meet(margin, obligation.case, point)
        if margin <= 0:
            self.examine(obligation, point)

    def examine(self, obligation: Obligation, point: Floats) -> None:
        self.findings.record(self.examiner.examine(obligation, point, self.workspace(obligation)))
