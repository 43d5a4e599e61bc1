"""The main job."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from numpy.typing import ArrayLike

from preshrunk.analysis.comparison import seconds_for_distance
from preshrunk.api.data_sources import DomainSource, SampleSource
from preshrunk.api.options import checked
from preshrunk.api.originals import ModelSource, decision_of, open_model, original_of, points_in
from preshrunk.api.robustness_options import open_robustness
from preshrunk.api.sources import (
    NetworkSource,
    QuerySource,
    WindowSource,
    files_of,
    loop_if_any,
    open_query,
    path_of,
)
from preshrunk.api.specs import open_spec, signals_of, specs_of
from preshrunk.data.usage import corners
from preshrunk.formats import run_folder
from preshrunk.formats.c.spelling import DEFAULT_NAME, check_name
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.formats.json_lines import json_line
from preshrunk.formats.networks import encode_network
from preshrunk.formats.requirements.document import ranges_table
from preshrunk.formats.runnable import network_of
from preshrunk.model.arithmetic import Arithmetic, IntegerArithmetic, integers_of, proved_in
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import Clock
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.requirements import Requirements
from preshrunk.model.threads import available_cores
from preshrunk.shrinking.limits import with_limits
from preshrunk.shrinking.record import result_record
from preshrunk.shrinking.result import InputFile, Settings, Shrunk
from preshrunk.training.chains import NOT_A_CHAIN, ReluChain
from preshrunk.verifier.methods import load_verifier

_SECONDS_FOR_THE_ORIGINAL = 60
_SECONDS_FOR_THE_REPORT = 2.0
_STEPS_OF_A_LONG_JOB = 5000

SAME_SHAPE: Sequence[int] = []
"""As `hidden`, this very list asks for the original's own shape and weights."""


@checked
def shrink(
    network: ModelSource,
    specs: QuerySource | Sequence[QuerySource],
    output: PathLike,
    *,
    domain: DomainSource | None = None,
    inputs: SampleSource | None = None,
    decision: str | None = None,
    neurons: int | None = None,
    parameters: int | None = None,
    bytes: int | None = None,
    hidden: Sequence[int] | None = None,
    channels: Sequence[int] | None = None,
    min_agreement: float | None = None,
    max_error: float | None = None,
    within: float | None = None,
    calls: int | None = None,
    robust_on: SampleSource | None = None,
    epsilon: float | None = None,
    valid_range: tuple[ArrayLike, ArrayLike] | None = None,
    timeout_each: float | None = None,
    training_steps: int | None = None,
    plant: NetworkSource | None = None,
    steps: int | None = None,
    forever: bool = False,
    window: WindowSource = None,
    timeout: float | None = None,
    original_timeout: float | None = None,
    distance_timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | IntegerArithmetic | None = None,
    name: str = DEFAULT_NAME,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Shrunk:
    """Make a small network that follows `network` on `domain` or `inputs`, and prove `specs` on it.

    `network` is a network, any other ONNX file, or a function on a batch of flat inputs, such as a PyTorch
    module or a scikit-learn model. The folder `output` gets result.json, report.html and, only if every
    property is proved, model.onnx and its C, whose names begin with `name`. With an `arithmetic` of int16 or
    int8 both compute in integers.

    The size is `neurons`, `parameters`, `bytes` or `hidden` (perhaps after `channels`). `min_agreement`
    and `max_error` are bars to clear, and with no size they find one. With `robust_on` and `epsilon` it is
    trained to be provably robust around such inputs, and `specs` may be empty. With `plant`, `steps` and
    perhaps `window`, the `specs` are about a closed loop, as in `reach`, and the original's runs say where it
    is used. Raises InputError for a file or an option that cannot be used, and then leaves the folder as it
    was.
    """
    clock = Clock(timeout and max(0.0, timeout - _SECONDS_FOR_THE_REPORT))
    check_name(name)
    if steps is not None and plant is None:
        raise InputError("--steps is about a closed loop. Give --plant, or --training-steps.")
    loop = loop_if_any(plant, steps, window, forever)
    specs = specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]
    opened, keeps_shape = list(map(open_spec, specs)), hidden is SAME_SHAPE
    requirements = [] if loop else [each for each in opened if isinstance(each, Requirements)]
    ranges = requirements[0] if domain is None and requirements else domain
    _check_goal(specs, robust_on is not None, loop is not None or ranges is not None or inputs is not None)

    def starts() -> Floats:
        points = points_in([open_query(each, loop) for each in opened])
        return loop.observe(points) if loop else points

    source, boxes, samples = open_model(
        network, ranges, robust_on if inputs is None else inputs, threads, starts, requirements, keeps_shape
    )
    named = specs_of(specs, loop or source, opened)
    queries = [spec.query for spec in named]
    original = original_of(source, calls, timeout)
    teacher = network_of(source) if keeps_shape else original.signature
    encode_network(original.skeleton)  # refuses outputs that no student can give
    integers = integers_of(arithmetic)
    if integers and keeps_shape and not ReluChain.of(original.kept_in_range(network_of(source))):
        raise InputError(NOT_A_CHAIN, path_of(network))
    rule = decision_of(original, decision, [*requirements, domain])
    robustness = open_robustness(source, robust_on, rule, epsilon, valid_range, timeout_each)
    rule, samples = robustness.decision if robustness else rule, None if inputs is None else samples
    if min_agreement and rule is None:
        raise InputError("--min-agreement is about decisions. Give --decision, or --max-error for values.")

    # These load JAX, for which neither `--help` nor a bad file should wait.
    from preshrunk.analysis.loops.deciding import load_flowpipes
    from preshrunk.report.page import report_page
    from preshrunk.shrinking.certifying import load_checker
    from preshrunk.shrinking.job import Job
    from preshrunk.shrinking.planning import default_steps, goals_and_usage
    from preshrunk.shrinking.run import run, size_in

    if not arithmetic and all(t.dtype == "float32" for t in teacher.inputs + teacher.outputs):
        arithmetic = "float32"
    training_steps = training_steps or default_steps(original, timeout, loop, keeps_shape)
    # A short job is wanted soon. But a repair, which is always short, is judged by its distance.
    share = 1 if keeps_shape or distance_timeout or training_steps >= _STEPS_OF_A_LONG_JOB else 0.25
    settings = Settings(
        arithmetic=arithmetic or "real",
        decision=rule,
        neurons=neurons,
        parameters=parameters,
        bytes=bytes,
        name=name,
        hidden=None if hidden is None or keeps_shape else tuple(hidden),
        keeps_shape=keeps_shape,
        channels=None if channels is None else tuple(channels),
        min_agreement=min_agreement,
        max_error=max_error,
        within=within,
        calls=original.calls,
        training_steps=training_steps,
        seed=seed,
        threads=threads or available_cores(),
        timeout=timeout,
        original_timeout=original_timeout or _SECONDS_FOR_THE_ORIGINAL / max(len(named), 6),
        distance_timeout=share * seconds_for_distance(original.graph, distance_timeout),
        steps=steps,
        window=loop.window if loop else None,
        forever=forever,
        scope=loop.scope if loop else None,
    )
    size_in(settings, original)  # refuses one that cannot be had
    if not (loop or keeps_shape):
        original = with_limits(
            original, queries, corners(boxes, samples, robustness.samples if robustness else None)
        )
    goals, usage = goals_and_usage(
        original,
        named,
        boxes,
        samples,
        arithmetic=proved_in(arithmetic),
        seed=seed,
        loop=loop,
        robustness=robustness,
        keeps_shape=keeps_shape,
        favours_samples=domain is None,
        decision=rule,
    )
    job = Job(
        original=original,
        goals=goals,
        usage=usage,
        decision=rule,
        signals=loop.signals if loop else signals_of([*requirements, domain], source),
        states=(signals_of(opened, loop) or loop.state_signals) if loop else None,
        keeps_values=bool(max_error) and not (min_agreement or decision or robustness),
        steps=settings.training_steps,
        seed=seed,
        threads=settings.threads,
        integers=integers,
        progress=progress,
        clock=clock,
    )
    roles: dict[str, Sequence[object]] = {"network": [network], "property": specs, "plant": [plant]}
    roles |= {"domain": [domain], "inputs": [inputs], "inputs for robustness": [robust_on]}
    roles["other controller"] = loop.dynamics.controllers if loop else []
    files = tuple(
        _input_file(role, path) for role in roles for path in filter(None, map(path_of, roles[role]))
    )
    with run_folder.claim(output, files_of(chain(*roles.values()))) as earlier:
        if earlier:
            announce(f"An earlier run's files were moved to {earlier}.")
        with clock.paused():
            load_verifier(announce, inputs=(queries[0] if loop else teacher).input_size)
            progress("Loading the checker", None)
            load_checker()
            for item in job.properties[:1]:
                load_flowpipes(item.problem, announce)
        result, contents = run(job, settings, files, Path(output))
        stated = [each for each in opened if isinstance(each, Requirements)]
        # The goals have sorted the properties by their kind.
        places = {spec.name: place for place, spec in enumerate(named)}
        properties = tuple(sorted(result.properties, key=lambda item: places[item.name]))
        result = replace(result, properties=properties, ranges=ranges_table(stated), seconds=clock.seconds)
        _write(result, contents)
        progress("Writing the report", None)  # last, so that a failure to draw cannot lose the network
        write_atomically(result.folder / run_folder.REPORT, report_page(result, job).encode(errors="replace"))
        return result


@checked
def repair(
    network: NetworkSource,
    specs: QuerySource | Sequence[QuerySource],
    output: PathLike,
    *,
    domain: DomainSource | None = None,
    inputs: SampleSource | None = None,
    decision: str | None = None,
    min_agreement: float | None = None,
    max_error: float | None = None,
    within: float | None = None,
    training_steps: int | None = None,
    plant: NetworkSource | None = None,
    steps: int | None = None,
    forever: bool = False,
    window: WindowSource = None,
    timeout: float | None = None,
    original_timeout: float | None = None,
    distance_timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | IntegerArithmetic | None = None,
    name: str = DEFAULT_NAME,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Shrunk:
    """Change the weights of `network` as little as possible on `domain` or `inputs`, so that `specs` hold.

    It keeps its shape, and if they hold already it stays as it is. All else is as in `shrink`.
    """
    return shrink(**locals(), hidden=SAME_SHAPE)


def _check_goal(specs: Sequence[QuerySource], robust: bool, usage_is_known: bool) -> None:
    if not (specs or robust):
        raise InputError("give at least one property to prove, or --robust-on FILE.")
    if not (usage_is_known or robust):
        raise InputError(
            "say where the network is used, with --domain D.vnnlib (bounds on every input) or --inputs FILE "
            "(real inputs). The properties' own regions are usually only a sliver of that."
        )


def _input_file(role: str, path: Path) -> InputFile:
    try:
        with path.open("rb") as file:
            return InputFile(role, str(path), hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", path) from error


def _write(result: Shrunk, contents: dict[Path, bytes]) -> None:
    """The network comes last, so that it never stands without the record of its proof."""
    record = {result.folder / run_folder.RESULT: json_line(result_record(result)).encode()}
    for path, content in sorted(
        (contents | record).items(), key=lambda file: (file[0] == result.path, file[0].suffix == ".c")
    ):
        write_atomically(path, content)
