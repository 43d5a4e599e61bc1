"""A controller in a closed loop."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from preshrunk.analysis.reach_sets import StepSet, early_violation, proved_sets, starts_unsafe
from preshrunk.api.deciding import STILL_READING, Answer, answer_from, read_and_decide, save_certificate
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs, picture_format
from preshrunk.api.sources import NetworkSource, QuerySource, WindowSource, open_loop, open_network
from preshrunk.api.specs import specs_of
from preshrunk.api.verify import each_requirement, unless_folder
from preshrunk.formats.cluster import connect
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import InvariantBox, LoopEvidence
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.specs import Spec
from preshrunk.model.threads import available_cores
from preshrunk.model.verification import Verdict
from preshrunk.problem.binding import Problem
from preshrunk.problem.flow import FlowProblem
from preshrunk.problem.horizon import Horizon
from preshrunk.problem.loop_problem import LoopProblem, Trajectory
from preshrunk.problem.unrolling import start_and_state
from preshrunk.verifier.methods import DEFAULT_METHOD, WithCertificates

if TYPE_CHECKING:
    from preshrunk.analysis.loops.covering import Cutting

DEFAULT_SETS_TIMEOUT = 5.0


@dataclass(frozen=True, kw_only=True)
class Reach(Answer):
    """A verdict on a loop. A point's inputs are a starting state, and its outputs are a state of its run."""

    horizon: Horizon
    state_names: tuple[str, ...] = ()
    control_names: tuple[str, ...] = ()
    disturbance_names: tuple[str, ...] = ()
    is_continuous: bool = False
    """Whether the verdict is about a differential equation, at every instant."""
    trajectory: Trajectory | None = None
    """After `sat`: the counterexample's run, on the user's own files."""
    sets: tuple[StepSet, ...] = ()
    invariants: tuple[InvariantBox, ...] = ()
    """After `unsat` for all time: for each case, the box that every run comes to again and again."""
    starts_unsafe: bool | None = None
    """Whether the starting set itself meets the unsafe set, if known. It is no part of the verdict."""


@checked
def reach(
    controller: NetworkSource,
    spec: QuerySource,
    *,
    plant: NetworkSource,
    steps: int | None = None,
    forever: bool = False,
    window: WindowSource = None,
    timeout: float | None = None,
    sets_timeout: float = DEFAULT_SETS_TIMEOUT,
    picture: PathLike | None = None,
    certificate: PathLike | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Reach:
    """Prove that the controller keeps the plant out of the unsafe states, or find a run that gets there.

    In `spec`, X bounds the starting states and Y describes the unsafe ones. Requirements give the states'
    starting ranges, and what must hold of them. It counts for `steps` periods or `forever`, or within
    `window`: a pair of steps, or text such as "10:20" or "last". For a differential equation it counts at
    every instant. After the verdict, up to `sets_timeout` seconds of what is left of `timeout` go into a
    proved box for each step; 0 skips that. `picture` is a .png, .svg or .pdf file, and `certificate` is as in
    `verify`, as is `scheduler`.

    Raises InputError for a file or an option that cannot be used.
    """
    horizon, sources = Horizon.of(steps, window, forever), [controller, spec, plant]
    check_outputs([picture, unless_folder(certificate)], sources)
    kind, deadline = "" if picture is None else picture_format(picture), Deadline(timeout)

    def read() -> list[tuple[Spec, LoopProblem]]:
        loop, network = open_loop(plant, horizon), open_network(controller)
        sources.extend(filter(None, loop.dynamics.controllers))
        specs = specs_of([spec], loop)
        return [
            (each, loop.bind(each.query, network, arithmetic=arithmetic, place=each.path)) for each in specs
        ]

    if not (problems := deadline.run(read)):
        return Reach(
            verdict=Verdict.TIMED_OUT, notes=(STILL_READING,), seconds=deadline.seconds, horizon=horizon
        )
    reading, first = deadline.seconds, problems[0]
    deciding = _Deciding(
        certificate is not None, bool(sets_timeout), threads, scheduler, seed, progress, announce
    )
    if first[0].requirement:
        result = cast(
            Reach, each_requirement(problems, deciding.answer, deadline.timeout, certificate, sources)
        )
    else:
        check_outputs([certificate], sources)
        result = deciding.answer(lambda: first[1], deadline.timeout)[1]
        result = result if certificate is None else save_certificate(Path(certificate), first[1], result)
    problem = next(each for about, each in problems if about.query.statement == result.statement)
    later = Deadline(timeout and timeout - reading - result.seconds)
    if (left := min(sets_timeout, later.left)) > 0 and problem.stated.cases and (picture or not forever):
        result = replace(result, sets=deciding.sets(problem, left))
    notes = result.notes + tuple(_notes(result, problem))
    result = replace(result, notes=notes, seconds=reading + result.seconds + later.seconds, proof=None)
    if picture is not None:
        from preshrunk.report.trajectories import reach_picture  # matplotlib is slow to load

        progress("Drawing", None)
        found = replace(result, proof=deciding.evidence.get(problem))
        write_atomically(picture, reach_picture(problem, found, result.sets, kind, seed))
    return result


class _Deciding:
    """Gives a loop to the verifier if it is unrolled, and else to flowpipes."""

    def __init__(
        self,
        records: bool,
        wants_sets: bool,
        threads: int | None,
        scheduler: str | None,
        seed: int,
        progress: Progress,
        announce: Callable[[str], None],
    ) -> None:
        self._method = WithCertificates() if records else DEFAULT_METHOD
        self._wants_sets, self._threads, self._seed = wants_sets, threads, seed
        self._scheduler, self._progress, self._announce = scheduler, progress, announce
        self.evidence: dict[Problem, LoopEvidence] = {}
        self._cuttings: dict[Problem, list[Cutting]] = {}

    def answer(self, given: Callable[[], Problem], timeout: float | None) -> tuple[Problem, Reach]:
        problem = cast(LoopProblem, given())
        loop = problem.loop
        result = (
            self._followed(problem, timeout)
            if isinstance(problem, FlowProblem)
            else self._unrolled(problem, timeout)
        )
        names = tuple(loop.equations.disturbances) if loop.equations else ()
        return problem, replace(
            result,
            state_names=loop.state_names,
            control_names=loop.control_names,
            disturbance_names=names,
            is_continuous=loop.is_continuous,
        )

    def _unrolled(self, problem: LoopProblem, timeout: float | None) -> Reach:
        settings = {"threads": self._threads, "seed": self._seed, "progress": self._progress}
        answer = read_and_decide(
            lambda: (problem, self._method), timeout, self._announce, self._scheduler, **settings
        )[1]
        deadline = Deadline(timeout and timeout - answer.seconds)
        if answer.verdict is Verdict.UNKNOWN and (early := early_violation(problem, deadline, self._seed)):
            answer = answer_from(
                problem, replace(early, notes=answer.notes, branches=answer.branches, seconds=answer.seconds)
            )
        return Reach(
            **vars(answer),
            horizon=problem.loop.horizon,
            trajectory=problem.trajectory(answer.counterexample.inputs) if answer.counterexample else None,
            starts_unsafe=starts_unsafe(problem),
        )

    def _followed(self, problem: FlowProblem, timeout: float | None) -> Reach:
        from preshrunk.analysis.loops.deciding import LoopSearch, load_flowpipes
        from preshrunk.analysis.loops.sets import start_is_unsafe

        load_flowpipes(problem, self._announce)
        horizon, threads = problem.loop.horizon, self._threads or available_cores()
        boxed = horizon.steps if self._wants_sets and horizon.last == horizon.steps else 0
        with connect(self._scheduler) if self._scheduler else nullcontext() as client:
            search = LoopSearch(
                problem,
                Deadline(timeout),
                self._seed,
                threads,
                boxed_steps=boxed,
                progress=self._progress,
                cluster=client,
            )
            found, self._cuttings[problem] = search.decide(), search.cuttings
        evidence = found.proof if isinstance(found.proof, LoopEvidence) else LoopEvidence()
        self.evidence[problem] = evidence
        return Reach(
            **vars(replace(answer_from(problem, found), sha256=problem.sha256)),
            horizon=horizon,
            trajectory=search.trajectory,
            invariants=tuple(each.invariant for each in evidence.coverings if each.invariant),
            starts_unsafe=start_is_unsafe(problem, self._seed),
        )

    def sets(self, problem: LoopProblem, timeout: float) -> tuple[StepSet, ...]:
        if not isinstance(problem, FlowProblem):
            return proved_sets(problem, timeout, self._threads, self._seed, self._progress)
        from preshrunk.analysis.loops.sets import flow_sets

        self._progress("Bounding the states", None)
        return flow_sets(problem, self._cuttings[problem], Deadline(timeout), self._seed)


def _notes(result: Reach, problem: LoopProblem) -> Iterator[str]:
    is_early = not (result.is_continuous and result.horizon.begins)
    if result.starts_unsafe is not False and is_early:
        meets = "itself meets" if result.starts_unsafe else "touches, or all but touches,"
        start = "The instant 0" if result.is_continuous else "Step 0"
        yield f"The starting set {meets} the unsafe set. {start} does not count for the verdict."
    if isinstance(problem, FlowProblem):
        if result.sets and not all(entry.is_tight for entry in result.sets):
            yield "The sets hold at the samples. Some are over 1% wider than the runs that were seen."
        return
    if result.sets and any(start_and_state(case.unsafe)[0] for case in problem.stated.cases):
        yield "The sets start from the whole boxes on X, without the property's other conditions on X."
    if loose := [entry.step for entry in result.sets if not entry.is_tight]:
        yield (
            f"The sets are proved, but from step {loose[0]} on some are more than 1% wider than the runs "
            "that were seen, or unbounded. More time (--sets-timeout) may tighten them."
        )
