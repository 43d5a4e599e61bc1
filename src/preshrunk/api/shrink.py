"""The main job."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from numpy.typing import ArrayLike

from preshrunk.analysis.binding import Runnable, bind, network_of
from preshrunk.analysis.comparison import seconds_for_distance
from preshrunk.analysis.reach import Loop
from preshrunk.analysis.saturation import without_saturated
from preshrunk.api.checks import check_amounts, check_limits
from preshrunk.api.data_sources import DomainSource, SampleSource, open_domain, open_samples
from preshrunk.api.methods import load_verifier
from preshrunk.api.reach import Window, loop_if_any
from preshrunk.api.robust_goal import open_robust_goal
from preshrunk.api.sources import NetworkSource, QuerySource, files_of, open_network, open_query, path_of
from preshrunk.formats import run_folder
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.formats.json_lines import json_line
from preshrunk.formats.samples import Samples
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.decision import decision_for
from preshrunk.model.ending import Ending, kept_in_range
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.query import Box
from preshrunk.model.threads import available_cores
from preshrunk.report.page import report_page
from preshrunk.shrinking.certifying import load_checker
from preshrunk.shrinking.clock import Clock, steps_within
from preshrunk.shrinking.closed_loop import LoopJob, loop_usage
from preshrunk.shrinking.job import Job, Property
from preshrunk.shrinking.record import result_record
from preshrunk.shrinking.result import InputFile, Settings, Shrunk
from preshrunk.shrinking.robust import RobustGoal
from preshrunk.shrinking.run import run
from preshrunk.shrinking.usage import Usage, usage_of
from preshrunk.training.costs import DEFAULT_STEPS
from preshrunk.training.drafts import size_of

_COST_OF_A_LOOP_STEP = 0.25  # as a share of a training step
_SECONDS_FOR_THE_ORIGINAL = 60
_SECONDS_FOR_THE_REPORT = 2.0


def shrink(
    network: NetworkSource,
    specs: QuerySource | Sequence[QuerySource],
    output: PathLike,
    *,
    domain: DomainSource | None = None,
    inputs: SampleSource | None = None,
    decision: str | None = None,
    neurons: int | None = None,
    hidden: Sequence[int] | None = None,
    channels: Sequence[int] | None = None,
    min_agreement: float | None = None,
    robust_on: SampleSource | None = None,
    epsilon: float | None = None,
    valid_range: tuple[ArrayLike, ArrayLike] | None = None,
    timeout_each: float | None = None,
    training_steps: int | None = None,
    plant: NetworkSource | None = None,
    steps: int | None = None,
    window: Window = None,
    timeout: float | None = None,
    original_timeout: float | None = None,
    distance_timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Shrunk:
    """Make a small network that follows `network` on `domain` or `inputs`, and prove `specs` on it.

    The folder `output` gets result.json, report.html and, only if every property is proved, model.onnx. Give
    at most one of `neurons`, `hidden` (perhaps after `channels`) and `min_agreement`. With `robust_on` and
    `epsilon` it is trained to be provably robust around such inputs, and `specs` may be empty. With `plant`,
    `steps` and perhaps `window`, the `specs` are about a closed loop, as in `reach`, and the original's runs
    say where it is used. Raises InputError for a file or an option that cannot be used, and then leaves the
    folder as it was.
    """
    started = time.monotonic()
    check_limits(timeout, threads, seed, original_timeout=original_timeout)
    check_amounts(distance_timeout=distance_timeout)
    if steps is not None and plant is None:
        raise InputError("--steps is about a closed loop. Give --plant, or --training-steps.")
    loop = loop_if_any(plant, steps, window)
    specs = specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]
    _check_goal(specs, robust_on is not None, loop is not None, domain is not None or inputs is not None)
    original = open_network(network)
    teacher = network_of(original)
    rule = decision_for(teacher, decision)
    samples = None if inputs is None else open_samples(inputs, original)
    goal = open_robust_goal(original, robust_on, samples, rule, epsilon, valid_range, timeout_each)
    rule = goal.decision if goal else rule
    if not arithmetic and all(t.dtype == "float32" for t in teacher.inputs + teacher.outputs):
        arithmetic = "float32"
    settings = Settings(
        arithmetic=arithmetic or "real",
        decision=rule,
        neurons=neurons,
        hidden=None if hidden is None else tuple(hidden),
        channels=None if channels is None else tuple(channels),
        min_agreement=min_agreement,
        training_steps=_default_steps(timeout, loop) if training_steps is None else training_steps,
        seed=seed,
        threads=threads or available_cores(),
        timeout=timeout,
        original_timeout=original_timeout or _SECONDS_FOR_THE_ORIGINAL / max(len(specs), 6),
        distance_timeout=seconds_for_distance(teacher, distance_timeout),
        steps=steps,
        window=(loop.horizon.first, loop.horizon.last) if loop else None,
    )
    _check(settings, teacher)
    boxes = () if domain is None else open_domain(domain, original)
    properties = _properties(original, specs, arithmetic, loop)
    usage = _usage(teacher, boxes, goal or samples, seed)
    usage = loop_usage(teacher, loop, properties, usage, seed) if loop else usage
    assert usage
    roles: dict[str, Sequence[object]] = {"network": [network], "property": specs, "plant": [plant]}
    roles |= {"domain": [domain], "inputs": [inputs], "inputs for robustness": [robust_on]}
    files = tuple(
        _input_file(role, path) for role in roles for path in filter(None, map(path_of, roles[role]))
    )
    reading = time.monotonic() - started
    with run_folder.claim(output, files_of(chain(*roles.values()))) as earlier:
        if earlier:
            announce(f"An earlier run's files were moved to {earlier}.")
        load_verifier(announce, inputs=properties[0].query.input_size if properties else teacher.input_size)
        progress("Loading the checker", None)
        load_checker()
        job = (partial(LoopJob, loop=loop) if loop else Job)(
            original=original,
            properties=properties,
            usage=usage,
            decision=rule,
            steps=settings.training_steps,
            seed=seed,
            threads=settings.threads,
            progress=progress,
            robust=goal,
            clock=Clock(timeout and max(0.0, timeout - reading - _SECONDS_FOR_THE_REPORT)),
        )
        result, contents = run(job, settings, files, Path(output))
        return _write(job, replace(result, seconds=reading + job.clock.seconds), contents)


def _check_goal(specs: Sequence[QuerySource], robust: bool, looped: bool, usage_is_given: bool) -> None:
    if not (specs or robust):
        raise InputError("give at least one property to prove, or --robust-on FILE.")
    if looped and robust:
        raise InputError("--robust-on is about a classifier, and --plant about a controller. Give one.")
    if not (usage_is_given or robust or looped):
        raise InputError(
            "say where the network is used, with --domain D.vnnlib (bounds on every input) or --inputs FILE "
            "(real inputs). The properties' own regions are usually only a sliver of that."
        )


def _usage(
    teacher: Network, boxes: Sequence[Box], rows: RobustGoal | Samples | None, seed: int
) -> Usage | None:
    if isinstance(rows, RobustGoal):
        return usage_of(teacher, boxes, rows.samples, seed, rows.sampler)
    return usage_of(teacher, boxes, rows, seed) if boxes or rows else None


def _default_steps(timeout: float | None, loop: Loop | None) -> int:
    steps = steps_within(timeout or math.inf, DEFAULT_STEPS)
    return math.ceil(steps / (1 + loop.horizon.last * _COST_OF_A_LOOP_STEP) if loop else steps)


def _check(settings: Settings, teacher: Network) -> None:
    size = size_of(teacher, settings.neurons, settings.hidden, settings.channels)
    if settings.min_agreement is not None:
        if size:
            raise InputError("--min-agreement searches for a size, and another is set. Give one of them.")
        if not 0 < settings.min_agreement <= 1:
            raise InputError(f"--min-agreement is a share, such as 0.97, not {settings.min_agreement}.")
        if settings.decision is None:
            raise InputError("--min-agreement is about decisions. Give --decision, or a size with --neurons.")
    if settings.training_steps < 1:
        raise InputError(f"--training-steps must be at least 1, not {settings.training_steps}.")


def _properties(
    original: Runnable, specs: Sequence[QuerySource], arithmetic: Arithmetic | None, loop: Loop | None
) -> tuple[Property, ...]:
    paths = [path_of(spec) for spec in specs]
    names = [path.name if path else f"property {number}" for number, path in enumerate(paths, 1)]
    properties = []
    for spec, path, name in zip(specs, paths, names, strict=True):
        query = open_query(spec)
        if not query.is_end_to_end:
            raise InputError(
                "only properties of one network's inputs and outputs can be kept by shrinking.", path
            )
        bound = partial(loop.bind if loop else bind, query, original, place=path)
        problem, exact = bound(arithmetic=arithmetic), bound(arithmetic="real")
        unique_name = name if names.count(name) == 1 else str(path)
        trained = exact.posed.unsaturated
        if not loop and Ending.of(exact.network).is_bounded:  # every student's last Clip sees to those
            trained = without_saturated(trained, kept_in_range(exact.network))
        properties.append(
            Property(
                unique_name,
                problem,
                trained,
                problem.why_vacuous(),
                path,
            )
        )
    return tuple(properties)


def _input_file(role: str, path: Path) -> InputFile:
    try:
        with path.open("rb") as file:
            return InputFile(role, str(path), hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", path) from error


def _write(job: Job, result: Shrunk, contents: dict[Path, bytes]) -> Shrunk:
    """The network never stands without the record of its proof, and a failure to draw cannot lose it."""
    record = {result.folder / run_folder.RESULT: json_line(result_record(result)).encode()}
    for path, content in sorted((contents | record).items(), key=lambda file: file[0] == result.path):
        write_atomically(path, content)
    job.progress("Writing the report", None)
    write_atomically(result.folder / run_folder.REPORT, report_page(result, job).encode(errors="replace"))
    return result
