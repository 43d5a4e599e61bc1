"""The task that joins the two: clauses propose phases, and the linear program answers with a conflict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import LEAF
from preshrunk.problem.lowering import CONDITION, RELU
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.learning.clauses import ClauseSolver
from preshrunk.verifier.learning.conflicts import Conflict, PhaseProgram, Relaxed, weights_of
from preshrunk.verifier.learning.kernels import note_lemma
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.recording.journal import NOWHERE, is_recording

# These were set on sat_relu and on random sparse networks. They decide only how fast an answer comes.
_MOST_VARIABLES, _MOST_WEIGHTS_EACH = 4000, 12
_LONGEST_CONFLICTS, _CONFLICTS_ON_TRIAL = 16, 10  # on average; a longer one rules out too little
_CONFLICTS_FOR_A_VARIABLE, _PROGRAMS_IN_A_TURN = 20, 20
_GAP = 1e-6


def suits_learning(circuit: Circuit) -> bool:
    """Whether it is a sparse ReLU network, in which a conflict involves few neurons."""
    size = len(circuit.variables)
    if size > _MOST_VARIABLES or len(circuit.columns) > _MOST_WEIGHTS_EACH * size:
        return False
    kinds, (_, (rows, _)) = circuit.variables["kind"], weights_of(circuit)
    weights_each = np.bincount(rows, minlength=size)[kinds == RELU].mean() if kinds.max() == RELU else np.inf
    return bool(weights_each <= min(_MOST_WEIGHTS_EACH, circuit.inputs / 2))


@dataclass(eq=False)
class Learning:
    """Refutes the open groups in turn. Where that does not pay, it hands the case to another method."""

    obligation: Obligation
    circuit: Circuit
    slot: int
    otherwise: Callable[[], Task]
    promise, share, bytes = 0.0, 1.0, 0
    _refuted: set[int] = field(default_factory=set)
    _state: tuple[int, PhaseProgram, ClauseSolver] | None = None
    _lengths: list[int] = field(default_factory=list)
    _learnt: list[tuple[Sequence[int], Floats | None]] = field(default_factory=list)

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        for _ in range(_PROGRAMS_IN_A_TURN):
            if not (state := self._state or self._next_group()):
                explorer.journal.add(self.slot, LEAF)
                return []
            group, program, solver = self._state = state
            literals, explorer.branches = solver.solve(), explorer.branches + 1
            if literals is not None and not self._test(literals, program, solver, explorer):
                return [self.otherwise()]
            self._note_learnt(group, explorer)
            if solver.is_refuted:
                self._refuted.add(group)
                self._state = None
            if explorer.findings.are_final or explorer.flags.stop[0]:
                break
        return [self]

    def _next_group(self) -> tuple[int, PhaseProgram, ClauseSolver] | None:
        variables = self.circuit.variables
        is_open = (variables["kind"] == CONDITION) & (variables["lower"] <= 0)
        for group in sorted(set(variables["group"][is_open].tolist()) - self._refuted):
            own = np.flatnonzero(is_open & (variables["group"] == group))
            solver = ClauseSolver(lambda clause: self._learnt.append(([-each for each in clause], None)))
            return group, PhaseProgram(self.circuit, (int(own[0]), int(own[-1]) + 1)), solver
        return None

    def _test(
        self, literals: list[int], program: PhaseProgram, solver: ClauseSolver, explorer: Explorer
    ) -> bool:
        """Learns from these phases. False if it is time to give up."""
        match program.test(literals, explorer.workspace(self.obligation)):
            case Conflict(blamed, betas):
                self._learnt.append((blamed, betas))
                self._lengths.append(len(blamed))
                solver.add([-literal for literal in blamed])
                if len(self._lengths) > _CONFLICTS_FOR_A_VARIABLE * len(betas):
                    return False
                return sum(self._lengths) <= _LONGEST_CONFLICTS * max(len(self._lengths), _CONFLICTS_ON_TRIAL)
            case Relaxed(values, z):
                # Only neurons whose relaxation has been exploited ever become variables.
                loose = program.unstable[(values - np.maximum(z, 0))[program.unstable] > _GAP].tolist()
                fresh = {
                    index: index if z[index] > 0 else -index for index in loose if index not in solver.phases
                }
                solver.phases.update(fresh)
                if not fresh:
                    point = values[: self.circuit.inputs]
                    for trial in (point, point.round(6)):  # a tie may hold only at the very vertex
                        explorer.examine(self.obligation, trial)
                return bool(fresh) or explorer.findings.are_final
        return False

    def _note_learnt(self, group: int, explorer: Explorer) -> None:
        """Each set of phases that is ruled out is one step, with the multipliers if it needed any."""
        journal, names = explorer.journal, self.circuit.variables["name"]
        for literals, betas in self._learnt if is_recording(journal) else ():
            sides, betas = np.zeros(len(names)), np.zeros(len(names)) if betas is None else betas
            sides[np.abs(literals).astype(np.int64)] = np.sign(literals)
            listed, journal.cursor[0] = np.flatnonzero((sides != 0) | (betas != 0)), self.slot
            if (start := note_lemma(journal, group, len(listed))) != NOWHERE:
                entries = journal.entries[start : start + len(listed)]
                entries["variable"], entries["first"], entries["second"] = (
                    names[listed],
                    sides[listed],
                    betas[listed],
                )
            self.slot = int(journal.cursor[0])
        self._learnt.clear()
