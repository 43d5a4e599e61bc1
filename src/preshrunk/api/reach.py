"""A controller in a closed loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from preshrunk.analysis.reach import Loop, LoopProblem, Trajectory
from preshrunk.analysis.reach_sets import StepSet, early_violation, proved_sets
from preshrunk.api.checks import check_amounts, check_limits, check_outputs, picture_format
from preshrunk.api.deciding import Answer, decide, save_certificate
from preshrunk.api.methods import DEFAULT_METHOD, Method, WithCertificates, load_verifier
from preshrunk.api.sources import NetworkSource, QuerySource, open_network, open_query, path_of
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.plants import load_plant
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.loop import Horizon, start_and_state
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.verification import Verdict

DEFAULT_SETS_TIMEOUT = 5.0

Window = str | tuple[int, int] | None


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


def reach(
    controller: NetworkSource,
    spec: QuerySource,
    *,
    plant: NetworkSource,
    steps: int,
    window: Window = None,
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
    check_limits(timeout, threads, seed)
    horizon = Horizon.of(steps, window)
    check_amounts(sets_timeout=sets_timeout)
    check_outputs([picture, certificate], [controller, spec, plant])
    kind = "" if picture is None else picture_format(picture)

    def read() -> tuple[LoopProblem, Method]:
        problem = bind_loop(open_loop(plant, horizon), controller, spec, arithmetic)
        return problem, DEFAULT_METHOD if certificate is None else WithCertificates()

    problem, answer = decide(read, timeout, announce, threads=threads, seed=seed, progress=progress)
    result = Reach(**vars(answer), horizon=horizon)
    if problem is None:
        return result
    load_verifier(announce, inputs=problem.network.input_size)  # a vacuous property has not needed it yet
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


def open_loop(plant: NetworkSource, horizon: Horizon) -> Loop:
    return Loop.of(plant if isinstance(plant, Network | NetworkFile) else load_plant(plant), horizon)


def bind_loop(
    loop: Loop, controller: NetworkSource, spec: QuerySource, arithmetic: Arithmetic | None
) -> LoopProblem:
    network = open_network(controller)
    return loop.bind(open_query(spec), network, arithmetic=arithmetic, place=path_of(spec))


def loop_if_any(plant: NetworkSource | None, steps: int | None, window: Window) -> Loop | None:
    if plant is not None and steps is not None:
        return open_loop(plant, Horizon.of(steps, window))
    if plant is not None:
        raise InputError("--plant needs --steps, the number of steps that the closed loop runs for.")
    if steps is not None or window is not None:
        raise InputError("--steps and --window are about a closed loop. Give --plant too.")
    return None


def _with_loop(result: Reach, problem: LoopProblem) -> Reach:
    return replace(
        result,
        state_names=problem.loop.state_names,
        control_names=problem.loop.control_names,
        trajectory=problem.trajectory(result.counterexample.inputs) if result.counterexample else None,
        starts_unsafe=problem.starts_unsafe(),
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
