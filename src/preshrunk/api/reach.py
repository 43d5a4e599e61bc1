"""A controller in a closed loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from preshrunk.analysis.reach_sets import StepSet, early_violation, proved_sets, starts_unsafe
from preshrunk.api.deciding import Answer, read_and_decide, save_certificate
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs, picture_format
from preshrunk.api.sources import (
    NetworkSource,
    QuerySource,
    WindowSource,
    open_loop,
    open_network,
    open_query,
    path_of,
)
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.verification import Verdict
from preshrunk.problem.closed_loop import Loop, LoopProblem, Trajectory
from preshrunk.problem.unrolling import Horizon, start_and_state
from preshrunk.verifier.methods import DEFAULT_METHOD, VerifyingMethod, WithCertificates

DEFAULT_SETS_TIMEOUT = 5.0


@dataclass(frozen=True, kw_only=True)
class Reach(Answer):
    """A verdict on a loop. A point's inputs are a starting state, and its outputs are a state of its run."""

    horizon: Horizon
    state_names: tuple[str, ...] = ()
    control_names: tuple[str, ...] = ()
    trajectory: Trajectory | None = None
    """After `sat`: the counterexample's run, on the user's own files."""
    sets: tuple[StepSet, ...] = ()
    starts_unsafe: bool | None = None
    """Whether the starting set itself meets the unsafe set, if known. It is no part of the verdict."""


@checked
def reach(
    controller: NetworkSource,
    spec: QuerySource,
    *,
    plant: NetworkSource,
    steps: int,
    window: WindowSource = None,
    timeout: float | None = None,
    sets_timeout: float = DEFAULT_SETS_TIMEOUT,
    picture: PathLike | None = None,
    certificate: PathLike | None = None,
    threads: int | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Reach:
    """Prove that the controller keeps the plant out of the unsafe states, or find a run that gets there.

    In `spec`, X bounds the starting states and Y describes the unsafe ones. They count at steps 1 to `steps`,
    or within `window`: a pair of steps, or text such as "10:20" or "last". After the verdict, up to
    `sets_timeout` seconds of what is left of `timeout` go into a proved box for each step; 0 skips that.
    `picture` is a .png, .svg or .pdf file, and `certificate` is as in `verify`.
    Raises InputError for a file or an option that cannot be used.
    """
    horizon = Horizon.of(steps, window)
    check_outputs([picture, certificate], [controller, spec, plant])
    kind = "" if picture is None else picture_format(picture)

    def read() -> tuple[LoopProblem, VerifyingMethod]:
        problem = bind_loop(open_loop(plant, horizon), controller, spec, arithmetic)
        return problem, DEFAULT_METHOD if certificate is None else WithCertificates()

    problem, answer = read_and_decide(read, timeout, announce, threads=threads, seed=seed, progress=progress)
    result = Reach(**vars(answer), horizon=horizon)
    if problem is None:
        return result
    deadline = Deadline(timeout and timeout - answer.seconds)
    if answer.verdict is Verdict.UNKNOWN and (early := early_violation(problem, deadline, seed)):
        assert early.counterexample
        found = replace(early, notes=answer.notes, branches=answer.branches, seconds=answer.seconds)
        result = replace(result, **vars(found), violation=problem.violation_at(early.counterexample))
    if certificate is not None:
        result = save_certificate(Path(certificate), problem, result)
    result = _with_loop(result, problem)
    left = min(sets_timeout, deadline.left)
    if left > 0 and problem.stated.cases:
        result = replace(result, sets=proved_sets(problem, left, threads, seed, progress))
    result = replace(
        result,
        notes=result.notes + tuple(_notes(result, problem)),
        seconds=result.seconds + deadline.seconds,
    )
    if picture is not None:
        from preshrunk.report.trajectories import reach_picture  # matplotlib is slow to load

        progress("Drawing", None)
        write_atomically(picture, reach_picture(problem, result, result.sets, kind, seed))
    return result


def bind_loop(
    loop: Loop, controller: NetworkSource, spec: QuerySource, arithmetic: Arithmetic | None
) -> LoopProblem:
    network = open_network(controller)
    return loop.bind(open_query(spec), network, arithmetic=arithmetic, place=path_of(spec))


def _with_loop(result: Reach, problem: LoopProblem) -> Reach:
    return replace(
        result,
        state_names=problem.loop.state_names,
        control_names=problem.loop.control_names,
        trajectory=problem.trajectory(result.counterexample.inputs) if result.counterexample else None,
        starts_unsafe=starts_unsafe(problem),
    )


def _notes(result: Reach, problem: LoopProblem) -> Iterator[str]:
    if result.starts_unsafe is not False:
        meets = "itself meets" if result.starts_unsafe else "touches, or all but touches,"
        yield f"The starting set {meets} the unsafe set. Step 0 does not count for the verdict."
    if result.sets and any(start_and_state(case.unsafe)[0] for case in problem.stated.cases):
        yield "The sets start from the whole boxes on X, without the property's other conditions on X."
    if loose := [entry.step for entry in result.sets if not entry.is_tight]:
        yield (
            f"The sets are proved, but from step {loose[0]} on some are more than 1% wider than the runs "
            "that were seen, or unbounded. More time (--sets-timeout) may tighten them."
        )
