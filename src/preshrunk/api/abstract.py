"""Removing neurons with no training, and restoring those that matter."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from preshrunk.abstraction import ExactRemoval, Method
from preshrunk.abstraction.holdout import FOLDS, Holdout
from preshrunk.abstraction.names import METHODS, STRATEGIES, look_up
from preshrunk.abstraction.refinement import Strategy, restore
from preshrunk.abstraction.refinement_goals import RefinementTargets
from preshrunk.abstraction.sizing import Sizer
from preshrunk.analysis.comparison import distance_from, seconds_for_distance
from preshrunk.api.abstracted import Abstracted, described, distilled, measured, notes_on, reduced
from preshrunk.api.data_sources import DomainSource, SampleSource, open_domain, open_samples
from preshrunk.api.options import checked
from preshrunk.api.originals import decision_of
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import NetworkSource, QuerySource, open_network, open_problems
from preshrunk.api.specs import signals_of
from preshrunk.data.original import Original
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import as_file, check_network_name, save_network
from preshrunk.formats.runnable import network_of, notes_of
from preshrunk.formats.samples import FRESH
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.clock import HIT_NOTE, Clock
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.query import Query
from preshrunk.model.requirements import Requirements
from preshrunk.verifier.methods import load_verifier

_SHARE_FOR_PROOFS = 0.7  # of a time limit. Measuring and writing need the rest


@checked
def abstract(
    network: NetworkSource,
    output: PathLike | None = None,
    *,
    inputs: SampleSource | None = None,
    domain: DomainSource | None = None,
    test_inputs: SampleSource | None = None,
    reduce: float | None = None,
    neurons: int | None = None,
    min_agreement: float | None = None,
    method: Method | ExactRemoval | str = "refit",
    decision: str | None = None,
    distill: bool = False,
    agree_on: SampleSource | None = None,
    agree_within: float | None = None,
    properties: QuerySource | Sequence[QuerySource] = (),
    refine_by: Strategy | str = "gradient",
    arithmetic: Arithmetic | None = None,
    timeout: float | None = None,
    distance_timeout: float | None = 0,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Abstracted:
    """Remove hidden neurons, and write the result to `output` if that is given.

    The size is one of `reduce` (the share to remove), `neurons` and `min_agreement`. With `agree_on` or
    `properties`, neurons are then restored until the result agrees on those inputs (to `agree_within`, if
    given) and is proved to meet those properties. `timeout` limits all of it.
    `distance_timeout` is the most time for proving the distance from the original: None is a second for
    small networks. Raises InputError for a file or an option that cannot be used.
    """
    clock = Clock(timeout)
    chosen, strategy = look_up(method, METHODS), look_up(refine_by, STRATEGIES)
    specs = (
        [properties] if isinstance(properties, str | os.PathLike | Query | Requirements) else list(properties)
    )
    refines = agree_on is not None or bool(specs)
    _check_size(chosen, reduce, neurons, min_agreement)
    _check_steps(chosen, domain is not None, distill, refines)
    check_outputs([output], [network, inputs, domain, test_inputs, agree_on, *specs])

    check_network_name(name := str(output or "small.onnx"))
    source = open_network(network)
    original = network_of(source)
    rule, signals = (
        decision_of(Original(source), decision, [*specs, domain]),
        signals_of([*specs, domain], source),
    )
    boxes = () if domain is None else open_domain(domain, source)
    given, test, to_agree = (
        None if rows is None else open_samples(rows, source, signals)
        for rows in (inputs, test_inputs, agree_on)
    )
    _check_agreeing(agree_within, to_agree is not None, rule is not None)
    goals = RefinementTargets(
        original=source,
        decision=rule,
        agree_on=to_agree.inputs if to_agree else None,
        tolerance=agree_within,
        properties=[
            (each.requirement or str(each.path or f"property {number}"), problem)
            for number, spec in enumerate(specs, 1)
            for each, problem in open_problems(source, spec, arithmetic)
        ],
        threads=threads,
        seed=seed,
        name=name,
        deadline=clock,
        progress=progress,
    )
    is_fitted = chosen.needs_inputs or distill
    holdout = Holdout(original, boxes, given, test=test, refined_on=to_agree, is_fitted=is_fitted, seed=seed)
    job = Sizer(source, name, chosen, holdout, rule, seed, clock)
    if specs or isinstance(chosen, ExactRemoval):
        with clock.paused():
            load_verifier(announce, inputs=original.input_size)

    if isinstance(chosen, ExactRemoval):
        small, stable = chosen.apply(
            original, boxes, timeout=clock.part(_SHARE_FOR_PROOFS).timeout, seed=seed, progress=progress
        )
        result = replace(measured(job, small, lambda fold: small), stable=stable)
    else:
        progress("Abstracting", None)
        size = clock.run(partial(_size, job, reduce, neurons, min_agreement, progress))
        if size is None or not clock.run(partial(job.abstraction, size)):
            failure = "the time ran out before the network was abstracted"
            return Abstracted(
                network=original,
                original=original,
                method=chosen,
                measurements={},
                failure=failure,
                seconds=clock.seconds,
                _job=job,
            )
        twins = 1 if min_agreement is None else FOLDS  # as many as the size was chosen with
        result = reduced(job, size, goals if refines else None, strategy, twins)
        if distill:
            result = distilled(result, size, clock, progress)
    path = None if output is None or result.failure else Path(output)
    if path:
        save_network(result.network, path)
    notes = notes_of(source) + notes_on(result, min_agreement) + (HIT_NOTE,) * clock.hit
    result = replace(result, path=path, notes=notes, seconds=clock.seconds)
    seconds = min(seconds_for_distance(original, distance_timeout), clock.left)
    if result.failure or not seconds or not (boxes or given):
        return result
    load_verifier(announce, inputs=original.input_size)
    worst = (
        holdout.measuring[FRESH][0].samples.inputs[[result.measurements[FRESH].worst_sample]]
        if boxes
        else None
    )
    written = as_file(result.network, name)
    return replace(
        result, distance=distance_from(source, written, boxes, given, seconds, threads, seed, progress, worst)
    )


@checked
def refine(
    abstracted: Abstracted,
    counterexamples: SampleSource,
    *,
    neurons: int = 1,
    by: Strategy | str = "gradient",
) -> Abstracted:
    """Restore the `neurons` neurons (or channels) that matter most at the counterexamples. Writes no file."""
    started, job = time.monotonic(), replace(abstracted._job, clock=Clock(None))
    if abstracted._abstraction is None:
        raise InputError("a result of exact removal or of distillation has no neurons to restore.")
    points = open_samples(counterexamples, job.original).inputs
    refined = restore(abstracted._abstraction, points, neurons, look_up(by, STRATEGIES))
    restored = abstracted.restored + refined.network.hidden_neurons - abstracted.network.hidden_neurons
    return replace(described(job, refined), restored=restored, seconds=time.monotonic() - started)


def _check_size(
    method: Method | ExactRemoval, reduce: float | None, neurons: int | None, min_agreement: float | None
) -> None:
    sizes = sum(size is not None for size in (reduce, neurons, min_agreement))
    if isinstance(method, ExactRemoval):
        if sizes:
            raise InputError("exact removal takes out what it can prove, and no more. Leave out the size.")
    elif sizes != 1:
        raise InputError("give exactly one size: --reduce, --neurons or --min-agreement.")


def _check_steps(method: Method | ExactRemoval, has_domain: bool, distill: bool, refines: bool) -> None:
    if isinstance(method, ExactRemoval) and not has_domain:
        raise InputError("exact removal proves neurons stable over a domain. Give --domain.")
    if isinstance(method, ExactRemoval) and (distill or refines):
        raise InputError("exact removal keeps the function, so there is nothing to distill or to refine.")
    if distill and refines:
        raise InputError(
            "distilling and refining would undo each other. Use one, or `preshrunk shrink`, which trains "
            "with properties."
        )


def _check_agreeing(agree_within: float | None, has_inputs: bool, has_decision: bool) -> None:
    if agree_within is None:
        if has_inputs and not has_decision:
            raise InputError("--agree-on needs a meaning of agreeing. Give --decision or --agree-within.")
    elif not has_inputs:
        raise InputError("--agree-within goes with --agree-on.")


def _size(
    job: Sizer, reduce: float | None, neurons: int | None, min_agreement: float | None, progress: Progress
) -> int:
    if not job.abstractor().subject.blocks:
        raise InputError("this network has no hidden layer from which neurons or channels can be removed.")
    if min_agreement is not None:
        return job.smallest_size(min_agreement, progress)
    if reduce is not None:
        # 300 * (1 - 0.8) is 59.99999999999999.
        return math.floor(round(job.original.hidden_neurons * (1 - reduce), 6))
    assert neurons is not None
    return neurons
