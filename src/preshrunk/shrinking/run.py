"""The whole job: verify the original, find a small network, and measure it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from preshrunk.analysis.changes import Change, largest_change
from preshrunk.analysis.comparison import RegionDistance, distance_from
from preshrunk.data.original import Original
from preshrunk.formats import run_folder
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import notes_of
from preshrunk.formats.samples import FRESH
from preshrunk.model.arithmetic import integers_of
from preshrunk.model.clock import HIT_NOTE
from preshrunk.model.verification import Verification
from preshrunk.problem.wording import describe
from preshrunk.shrinking.bars import Bars
from preshrunk.shrinking.certifying import certify
from preshrunk.shrinking.counterexample_loop import Attempt
from preshrunk.shrinking.goals.goal import Property
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import verify_original
from preshrunk.shrinking.repairing import repaired
from preshrunk.shrinking.result import InputFile, Outcome, PropertyResult, Settings, Shrunk, Start, Trial
from preshrunk.shrinking.shipping import with_c
from preshrunk.shrinking.sizes import SizeSearch, one_size, sensible_size, smallest_size
from preshrunk.training.budgets import ByteBudget
from preshrunk.training.drafts import Size, size_of

_ORIGINALS_SHARE = 0.15  # of the time that is left
_SAMPLES_FOR_CHANGES = 2**15  # for all properties together
_CALLS_FOR_CHANGES = 0.02  # as a share of a black box's


def run(
    job: Job, settings: Settings, files: tuple[InputFile, ...], folder: Path
) -> tuple[Shrunk, dict[Path, bytes]]:
    """The result, and the bytes of its network and its certificates by their paths. Nothing is written."""
    properties = tuple(
        PropertyResult(
            name=item.name,
            path=item.path,
            requirement=item.requirement,
            meaning=describe(item.problem.stated),
        )
        for item in job.properties
    )
    result = Shrunk(
        outcome=Outcome.CONTRADICTORY,
        folder=folder,
        original_size=job.original.size,
        signals=job.signals,
        states=job.states,
        properties=properties,
        settings=settings,
        files=files,
        contradiction=job.contradiction(),
    )
    if result.contradiction:
        return result, {}
    before = verify_original(job, settings.original_timeout, job.clock.part(_ORIGINALS_SHARE))
    properties = tuple(replace(item, original=found) for item, found in zip(properties, before, strict=True))
    result = replace(result, properties=properties, contradiction=job.contradiction(before))
    if result.contradiction:
        return result, {}
    best, tried = _search(job, settings, before)
    if best.contradiction:
        return replace(result, contradiction=best.contradiction), {}
    result, contents = _with_student(result, job, best)
    trials = tuple(_trial(done, done is best) for done in sorted(tried, key=lambda done: done.neurons))
    for goal in job.goals:
        result = goal.measured(result, best.proof.file, job)
    result = replace(result, trials=trials, distance=_distance(job, best.proof.file, result))
    sources = job.properties[0].problem.sources if job.properties else [job.original.source]
    return replace(
        result, notes=notes_of(*sources) + result.notes + tuple(_notes(result, job.original))
    ), contents


def size_in(settings: Settings, original: Original) -> Size | None:
    flash = ByteBudget(settings.bytes, integers_of(settings.arithmetic)) if settings.bytes else None
    return size_of(original, settings.neurons, settings.parameters, settings.hidden, settings.channels, flash)


def _search(job: Job, settings: Settings, before: Sequence[Verification]) -> SizeSearch:
    clock = job.clock.part(1 - max(goal.share_for_measuring for goal in job.goals))
    if settings.keeps_shape:
        return (only := repaired(job, before, clock)), [only]
    if size := size_in(settings, job.original):
        return one_size(job, size, clock)
    if bars := Bars(settings.min_agreement, settings.max_error):
        return smallest_size(job, bars, clock)
    return sensible_size(job, clock)


def _with_student(result: Shrunk, job: Job, best: Attempt) -> tuple[Shrunk, dict[Path, bytes]]:
    """Certified and measured."""
    proof, certificates = certify(job, best.proof) if best.proved else (best.proof, {})
    job.progress("Measuring", None)
    file, settings, proved = proof.file, result.settings, not proof.unproved
    measurements = job.usage.measure(
        job.original.source, file, job.decision, job.clock.timeout, settings.within
    )
    is_unchanged = best.start is Start.ORIGINAL and not best.is_trained
    judged = {on: fidelity for on, fidelity in measurements.items() if on not in job.usage.only_reported}
    outcome, shortfall = Bars(settings.min_agreement, settings.max_error).judge(judged)
    if not proved or is_unchanged:
        outcome, shortfall = None if proved else Outcome.UNPROVED, None
    path = result.folder / (run_folder.MODEL if proved else run_folder.UNPROVED)
    properties = (
        replace(
            item,
            small=found,
            certificate=certificates[n].path if n in certificates else None,
            largest_change=_largest_change(job, job.properties[n], item.original, file),
        )
        for n, (item, found) in enumerate(zip(result.properties, proof.verifications, strict=True))
    )
    contents = {result.folder / name: content for name, content in certificates.values()}
    result = replace(
        result,
        outcome=outcome or (Outcome.PROVED if job.properties else Outcome.MEASURED),
        properties=tuple(properties),
        network=file.network,
        path=path,
        sha256=file.sha256,
        measurements=measurements,
        shortfall=shortfall,
        is_unchanged=is_unchanged and proved,
        hit_time_limit=job.clock.hit,
    )
    result, sources = with_c(result, job, proof, certificates) if proved else (result, {})
    return result, contents | sources | {path: proof.content}


def _largest_change(
    job: Job, item: Property, original: Verification | None, small: NetworkFile
) -> Change | None:
    if item.vacuous or item.problem.violations:
        return None
    point = original and original.counterexample
    starts = np.reshape([point.inputs] if point else [], (-1, item.query.input_size))
    samples = _SAMPLES_FOR_CHANGES // max(len(job.properties), 4) // (1 if job.clock.left else 8)
    runs = len(job.properties) * max(goal.passes for goal in job.goals)
    samples = job.original.affordable(_CALLS_FOR_CHANGES / runs, max(samples, 16))
    return largest_change(item.problem, item.problem.of(small), starts, samples, job.seed)


def _distance(job: Job, small: NetworkFile, result: Shrunk) -> RegionDistance | None:
    """The distance from the original. It starts from the worst sample, so that it never observes less."""
    usage, seconds = job.usage, min(result.settings.distance_timeout, job.clock.left)
    worst = usage.measuring[FRESH].inputs[[result.measurements[FRESH].worst_sample]] if usage.domain else None
    return distance_from(
        job.original.source,
        small,
        usage.domain,
        usage.training,
        seconds,
        job.threads,
        job.seed,
        job.progress,
        worst,
    )


def _trial(done: Attempt, chosen: bool) -> Trial:
    return Trial(
        widths=done.proof.file.network.hidden_widths,
        proved=len(done.proof.verifications) - len(done.proof.unproved),
        fidelity=done.fidelity,
        start=done.start,
        starts=done.starts,
        rounds=done.rounds,
        chosen=chosen,
    )


def _notes(result: Shrunk, original: Original) -> Iterator[str]:
    """What a reader could miss in the tables."""
    if isinstance(box := original.source, BlackBox):
        yield (
            f"The original was only run, on {box.meter.rows:,} inputs, so it is sampled and attacked but "
            f"never proved, and no abstraction of it was tried. The reason: {box.reason}"
        )
    if repaired := [item.name for item in result.properties if item.repaired]:
        yield (
            f"The original VIOLATES {', '.join(repaired)}. The new network was repaired to comply, "
            "so there it differs from the original on purpose."
        )
    for item in result.properties:
        if item.vacuous:
            yield f"{item.name} is VACUOUS, and no evidence about any network: {item.vacuous}."
        elif item.small and item.small.reason:
            yield f"{item.name} is unsettled on the small network: {item.small.reason}"
    if result.robustness:
        yield from result.robustness.notes
    before, after = result.original_size, result.size
    if not result.settings.keeps_shape:
        if after.hidden_neurons and after.hidden_neurons >= (before.hidden_neurons or math.inf):
            yield "The new network has no fewer hidden neurons than the original."
        elif after.parameters and after.parameters >= (before.parameters or math.inf):
            yield "The new network has no fewer parameters than the original."
    if result.outcome is Outcome.NO_REPLACEMENT:
        yield (
            "Try a larger size or more inputs, or give a bar of your own with --max-error or --min-agreement."
        )
    if result.shortfall and result.outcome.is_success:
        yield (
            "Give more different --inputs, or a --domain, or a bar of your own with --max-error or "
            "--min-agreement."
        )
    if result.hit_time_limit:
        yield HIT_NOTE
    if result.outcome is Outcome.UNPROVED:
        yield "Do not deploy unproved.onnx. Try another size, more --training-steps, or more time."
