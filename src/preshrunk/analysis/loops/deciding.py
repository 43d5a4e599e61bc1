"""A verdict on a loop that flowpipes follow: cutting its starting sets takes turns with the attack."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from preshrunk.analysis.loops.attack import RunSearch
from preshrunk.analysis.loops.covering import Cutting
from preshrunk.analysis.loops.invariants import Guess, guesses
from preshrunk.flowpipes import pipes
from preshrunk.flowpipes.following import Follower, StartCell
from preshrunk.flowpipes.programs import chains_of
from preshrunk.formats.cluster import map_on, worker_threads
from preshrunk.formats.compiling import announcing_compilation
from preshrunk.formats.runnable import model_of
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import MOST_CELLS, Covering, LoopEvidence, UnsafeRun
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.verification import NO_GRAPH_REASON, Point, Verdict, Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.flow import FlowProblem
from preshrunk.problem.loop_problem import Trajectory

_PIPES_BEFORE_AN_ATTACK, _ATTACK_SPACING = 32, 4
_ROUNDS_IF_DISTURBED, _LAST_ROUNDS = 3, 6
_LONG_RUNS = (2000, 10_000)  # steps of the first search for a violation of `forever`, and of the last
_FLOOR_STEPS = 300
_PIPES_FOR_AN_INVARIANT = (24, 400, 10_000)
_LEVELS_TO_CONFIRM = (2, 5, 8)
_BLAME_WORTH_SHORTER_STEPS = 0.05
_MOST_STEPS_TO_CONFIRM = 2**16

_CAUSES = {
    pipes.FORKED: "its conditions or actions stay undecided too often",
    pipes.UNBOUNDED: "its enclosure grows without bound, or meets a pole or the end of a function's domain",
    pipes.NO_CONTROLLER: "`switch` is not known to be the number of one of the controllers",
    pipes.GOING: "it is not shown to reach the invariant set",
}
_ONLY_SIMULATED = "a simulated run is unsafe, but with no graph of the controller it cannot be validated"
_TOO_CLOSE = "its enclosure meets the unsafe set, though no run was shown to. The margin may be too thin"


class _Over(Exception):
    """The search has its answer, which is not a proof."""


def load_flowpipes(problem: Problem, announce: Callable[[str], None]) -> None:
    """Loads the kernels, or compiles them, so that no clock need run meanwhile."""
    if isinstance(problem, FlowProblem) and problem.hazards:
        if not problem.is_readable:  # its students will be
            signature = model_of(problem.controller)
            blank = Network.dense(
                [np.zeros((signature.output_size, signature.input_size))], [np.zeros(signature.output_size)]
            )
            problem = replace(problem, sources=(blank,), arithmetic="real")
        follower = Follower(problem, chains_of(problem), problem.hazards[0])
        with announcing_compilation(announce, "the flowpipes"):
            follower.follow(follower.whole, 1, Deadline(None), judged=False)


@dataclass(eq=False)
class LoopSearch:
    """With `most_pipes` it times out after that many flowpipes, and one thread always does the same."""

    problem: FlowProblem
    deadline: Deadline
    seed: int = 0
    threads: int = 1
    most_pipes: int = MOST_CELLS
    boxed_steps: int = 0
    progress: Progress = quiet
    cluster: Any = None
    """A Dask client, whose workers then follow the cells."""
    cuttings: list[Cutting] = field(default_factory=list, init=False)
    """Of each case's starting box, as far as the search got."""
    trajectory: Trajectory | None = field(default=None, init=False)
    """The counterexample's."""

    def decide(self) -> Verification:
        problem, began, self._pipes = self.problem, self.deadline.seconds, 0
        self._found = Verification(verdict=Verdict.UNSAT, vacuous=problem.vacuous)
        self._attacks: dict[int, RunSearch] = {}
        self._tried: set[UnsafeRun] = set()
        with ThreadPoolExecutor(self.threads) as self._pool:
            try:
                self._prove()
            except _Over:
                self._add_closest()
        seconds = self.deadline.seconds - began
        return replace(
            self._found,
            arithmetic=problem.arithmetic,
            notes=problem.notes,
            branches=self._pipes,
            seconds=seconds,
        )

    def _prove(self) -> None:
        problem, cases = self.problem, range(len(self.problem.hazards))
        if problem.vacuous:
            return
        if not problem.is_readable:
            for case in cases:
                self._attack(case, problem.loop.horizon.last, [], 1)
            self._end(Verdict.UNKNOWN, NO_GRAPH_REASON if not self._suspected() else _ONLY_SIMULATED)
        self._chains = chains_of(problem)
        prove = self._prove_forever if problem.loop.horizon.forever else self._prove_for_a_time
        coverings, unsettled = [], None
        for case in cases:  # one that stays open must not hide another's counterexample
            try:
                coverings.append(prove(case))
            except _Over:
                if self._found.verdict is not Verdict.UNKNOWN:
                    raise
                unsettled = unsettled or self._found
        if unsettled:
            self._found = unsettled
            raise _Over
        self._found = replace(self._found, proof=LoopEvidence(tuple(coverings)))

    def _prove_for_a_time(self, case: int) -> Covering:
        loop, follower = self.problem.loop, Follower(self.problem, self._chains, self.problem.hazards[case])
        cutting = Cutting(follower, loop.horizon.last, loop.is_continuous, self.boxed_steps)
        self._cover(case, cutting)
        return Covering(cutting.tree, cutting.steps)

    def _cover(self, case: int, cutting: Cutting) -> None:
        self.cuttings.append(cutting)
        due, steps = 1, cutting.steps
        while not cutting.is_over:
            self.progress(f"Following the runs, in {cutting.pipes + 1:,} flowpipes", cutting.done)
            self._advance(cutting)
            if cutting.pipes >= due and not cutting.is_over:
                self._attack(case, steps, cutting.doubts, 1)
                self._try_middle(case, cutting.doubts[-1], steps)
                due = max(_PIPES_BEFORE_AN_ATTACK, _ATTACK_SPACING * due)
        if cutting.stuck:
            cell, fate = cutting.stuck
            self._try_middle(case, cell, steps)
            self._attack(case, steps, [cell] * 8, _LAST_ROUNDS)
            start = ", ".join(f"{value:.6g}" for value in cell.lower)
            cause = _CAUSES.get(fate.outcome, _TOO_CLOSE)
            self._end(Verdict.UNKNOWN, f"near step {fate.step + 1} of the run from ({start}), {cause}")

    def _advance(self, cutting: Cutting) -> None:
        if not self.deadline.left or self._pipes >= self.most_pipes:
            self._end(Verdict.TIMED_OUT)
        before = cutting.pipes
        if self.cluster:  # in larger waves, since each is a journey
            cutting.advance(
                self.deadline, 16 * max(worker_threads(self.cluster), 1), partial(map_on, self.cluster)
            )
        else:
            cutting.advance(self.deadline, self.threads, self._pool.map)
        self._pipes += cutting.pipes - before

    def _prove_forever(self, case: int) -> Covering:
        problem, hazard = self.problem, self.problem.hazards[case]
        for length in _LONG_RUNS:
            self.progress("Simulating long runs", None)
            self._attack(case, problem.loop.horizon.begins + length, [], 1)
            for guess, tree in self._invariants(case):
                follower = Follower(problem, self._chains, hazard, guess.box)
                cutting = Cutting(follower, guess.entering, problem.loop.is_continuous)
                self._cover(case, cutting)
                return Covering(
                    cutting.tree, max(guess.entering, guess.returning), replace(guess.box, tree=tree)
                )
        seen = len(self._attacks[case].runs) - 1
        return self._end(
            Verdict.UNKNOWN if self.deadline.left else Verdict.TIMED_OUT,
            f"no invariant set was found, and no unsafe run in simulations of {seen:,} steps. Try --steps",
        )

    def _invariants(self, case: int) -> Iterator[tuple[Guess, tuple[int, ...]]]:
        """Those that are proved. A guess gets more flowpipes only once each has had its few."""
        problem, attack, hazard = self.problem, self._attacks[case], self.problem.hazards[case]
        if len(attack.runs) < 4 or not (np.abs(attack.runs) < 1e50).all():
            return
        end = attack.runs[-1, 0]
        rest = Follower(problem, self._chains, hazard).follow(
            StartCell(end, end, 1), _FLOOR_STEPS, self.deadline, judged=False, boxes=_FLOOR_STEPS
        )
        radii = np.diff(rest.boxes[1:], axis=2)[..., 0] / 2
        has_settled = rest.is_shown and (radii[-1] <= 1.3 * radii[len(radii) // 2]).all()
        floor = rest.boxes[-1 if has_settled else 1].T if rest.step else np.array([end, end])
        fixed = problem.loop.equations.constants if problem.loop.equations else ()
        constant = np.where(np.isin(np.arange(len(end)), fixed), hazard.box.outer, np.nan)
        tried: list[tuple[Guess, Cutting]] = []

        def fresh() -> Iterator[tuple[Guess, Cutting]]:
            for guess in guesses(attack, floor, constant, self.deadline):
                follower = Follower(problem, self._chains, hazard, guess.box, from_invariant=True)
                tried.append((guess, Cutting(follower, guess.returning, problem.loop.is_continuous)))
                yield tried[-1]

        for budget in _PIPES_FOR_AN_INVARIANT:
            self.progress("Looking for an invariant set", None)
            for guess, cutting in sorted(tried, key=lambda pair: -pair[1].done)[:3] if tried else fresh():
                while not cutting.is_over and cutting.pipes < budget:
                    self._advance(cutting)
                if cutting.is_proved:
                    yield guess, cutting.tree
            if not tried:
                return

    def _attack(self, case: int, steps: int, cells: list[StartCell], rounds: int) -> None:
        if case not in self._attacks:
            self._attacks[case] = RunSearch(self.problem, case, self.seed)
        attack = self._attacks[case]
        for _ in range(max(rounds, _ROUNDS_IF_DISTURBED * bool(attack.dynamics.limits.size))):
            for run in attack.round(steps, cells, self.deadline):
                if self.problem.is_readable and run not in self._tried:
                    self._tried.add(run)
                    self._confirm(run)

    def _try_middle(self, case: int, cell: StartCell, steps: int) -> None:
        """A flowpipe sees what is too brief for a simulation."""
        start = self.problem.hazards[case].box.snapped(cell.lower / 2 + cell.upper / 2)
        calm = tuple(map(tuple, self.problem.loop.dynamics.calm(1)[0].tolist()))
        self._confirm(UnsafeRun(case, tuple(start.tolist()), steps, 0, (calm,) * steps * bool(calm[0])))

    def _confirm(self, run: UnsafeRun) -> None:
        follower = Follower(self.problem, self._chains, self.problem.hazards[run.case])
        for level in _LEVELS_TO_CONFIRM if self.problem.loop.is_continuous else (0,):
            run = replace(run, level=max(level, run.level))
            if level > _LEVELS_TO_CONFIRM[0] and run.steps << level > _MOST_STEPS_TO_CONFIRM:
                return
            if (fate := follower.shows_unsafe(run, self.deadline)).is_shown:
                trajectory, state = self.problem.rerun(run, fate.instant)
                if state is not None:
                    self.trajectory = trajectory
                    point = Point(run.start, tuple(state.tolist()))
                    self._found = Verification(
                        verdict=Verdict.SAT, counterexample=point, proof=LoopEvidence(run=run)
                    )
                    raise _Over
            if fate.blame[-1] < _BLAME_WORTH_SHORTER_STEPS:
                return

    def _suspected(self) -> bool:
        return any(attack.best and attack.best[0].margin < 0 for attack in self._attacks.values())

    def _end(self, verdict: Verdict, reason: str | None = None) -> NoReturn:
        if verdict is Verdict.UNKNOWN and self._suspected() and self.problem.is_readable:
            reason = f"a simulated run is unsafe, but not by a margin that could be validated; and {reason}"
        self._found = Verification(verdict=verdict, reason=reason if verdict is Verdict.UNKNOWN else None)
        raise _Over

    def _add_closest(self) -> None:
        best = [attack.best[0] for attack in self._attacks.values() if attack.best]
        if best and not self._found.counterexample:
            closest = min(best, key=lambda suspect: suspect.margin)
            point = Point(tuple(closest.states[0].tolist()), tuple(closest.states[closest.step].tolist()))
            self._found = replace(self._found, closest=point)
