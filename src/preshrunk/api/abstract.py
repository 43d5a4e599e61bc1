"""Removing neurons with no training, and restoring those that matter."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from preshrunk.abstraction import Abstraction, ExactRemoval, Method
from preshrunk.abstraction.exact import StableNeurons
from preshrunk.abstraction.holdout import FOLDS, Holdout
from preshrunk.abstraction.names import METHODS, STRATEGIES, look_up
from preshrunk.abstraction.refinement import Strategy, refine_until, restore
from preshrunk.abstraction.refinement_goals import RefinementTargets
from preshrunk.abstraction.sizing import Sizer
from preshrunk.abstraction.theorem import SampledErrorBound, sampled_error_bound
from preshrunk.analysis.comparison import RegionDistance, distance_from, seconds_for_distance
from preshrunk.api.data_sources import DomainSource, SampleSource, open_domain, open_samples
from preshrunk.api.options import checked
from preshrunk.api.originals import decision_of
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import NetworkSource, QuerySource, open_network, open_problems
from preshrunk.api.specs import signals_of
from preshrunk.data.fidelity import Fidelity
from preshrunk.data.original import Original
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import as_file, check_network_name, save_network
from preshrunk.formats.runnable import network_of, notes_of
from preshrunk.formats.samples import FRESH
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.clock import HIT_NOTE, Clock
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.query import Query
from preshrunk.model.readable import Readable
from preshrunk.model.requirements import Requirements
from preshrunk.model.verification import Verification
from preshrunk.verifier.methods import load_verifier

_SHARE_FOR_PROOFS = 0.7  # of a time limit. Measuring and writing need the rest


@dataclass(frozen=True, kw_only=True, eq=False)
class Abstracted(Readable):
    """A network with fewer neurons, and how close it is to the original."""

    network: Network = field(repr=False)
    original: Network = field(repr=False)
    method: Method | ExactRemoval
    measurements: Mapping[str, Fidelity]
    """By what they were measured on. No network is measured on inputs that it was fitted to."""
    kept: tuple[tuple[int, ...], ...] | None = None
    """For each layer that can shrink, which of the original's neurons or channels remain."""
    sampled_error_bound: SampledErrorBound | None = None
    """For the methods that leave kept neurons as they are. It covers the sampled inputs only."""
    distance: RegionDistance | None = None
    """Observed and proved over a whole region, for the file if one was written."""
    stable: StableNeurons | None = None
    """After exact removal."""
    distilled: bool | None = None
    """Whether the distillation was kept, if one was asked for."""
    restored: int = 0
    """Hidden neurons that refinement brought back."""
    properties: tuple[tuple[str, Verification], ...] = ()
    failure: str | None = None
    """Why refinement did not reach its goal. No file is then written."""
    path: Path | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    _job: Sizer = field(repr=False)
    _abstraction: Abstraction | None = field(default=None, repr=False)

    @property
    def fidelity(self) -> Fidelity | None:
        """The first measurement: on real inputs if there are any, and else on the domain."""
        return next(iter(self.measurements.values()), None)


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
        result = replace(_measured(job, small, lambda fold: small), stable=stable)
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
        result = _reduced(job, size, goals if refines else None, strategy, twins)
        if distill:
            result = _distilled(result, size, clock, progress)
    path = None if output is None or result.failure else Path(output)
    if path:
        save_network(result.network, path)
    notes = notes_of(source) + _notes(result, min_agreement) + (HIT_NOTE,) * clock.hit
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
    return replace(_described(job, refined), restored=restored, seconds=time.monotonic() - started)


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


def _reduced(
    job: Sizer, size: int, goals: RefinementTargets | None, strategy: Strategy, folds: int
) -> Abstracted:
    first = job.abstraction(size)
    if goals is None:
        return _described(job, first, folds)
    refined = refine_until(first, goals.counterexamples, strategy)
    return replace(
        _described(job, refined, folds),
        restored=refined.network.hidden_neurons - first.network.hidden_neurons,
        properties=tuple(goals.answers),
        failure=goals.failure,
    )


def _distilled(result: Abstracted, size: int, clock: Clock, progress: Progress) -> Abstracted:
    job = result._job
    tuned = job.distilled(job.of_size(size), clock, progress)
    if tuned is None:
        return replace(result, distilled=False)
    return replace(_measured(job, tuned(None), tuned), kept=result.kept, distilled=True)


def _described(job: Sizer, abstraction: Abstraction, folds: int = 1) -> Abstracted:
    small = abstraction.network
    return replace(
        _measured(job, small, job.of_size(small.hidden_neurons), folds),
        kept=tuple(tuple(kept.tolist()) for kept in abstraction.kept),
        sampled_error_bound=sampled_error_bound(abstraction),
        _abstraction=abstraction,
    )


def _measured(job: Sizer, small: Network, twins: Callable[[int], Network], folds: int = 1) -> Abstracted:
    measurements = job.measure(
        lambda fold: small if fold is None else twins(fold), job.holdout.measuring, folds
    )
    return Abstracted(
        network=small, original=job.original, method=job.method, measurements=measurements, _job=job
    )


def _notes(result: Abstracted, min_agreement: float | None) -> tuple[str, ...]:
    notes, fidelity = [], result.fidelity
    if fidelity is None:
        notes.append(
            f"Nothing was measured. That needs --domain, --test-inputs, or {FOLDS} different --inputs."
        )
    elif fidelity.agreement is None and result.original.output_size > 1:
        notes.append("The outputs were read as values. For agreement and accuracy, give --decision.")
    elif fidelity.agreement and min_agreement is not None and fidelity.agreement.low < min_agreement:
        notes.append(
            f"These {fidelity.samples:,} samples do not establish an agreement of {min_agreement:g}."
        )
    return tuple(notes)
