"""The whole job: verify the original, find a small network, and measure it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from preshrunk.analysis.changes import Change, largest_change
from preshrunk.analysis.comparison import RegionDistance, distance_from
from preshrunk.data.original import Original
from preshrunk.formats import run_folder
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import notes_of
from preshrunk.formats.samples import FRESH
from preshrunk.model.clock import HIT_NOTE
from preshrunk.model.errors import InputError
from preshrunk.model.verification import Verification
from preshrunk.problem.wording import describe
from preshrunk.shrinking.certifying import certify
from preshrunk.shrinking.counterexample_loop import Attempt
from preshrunk.shrinking.goals.goal import Property
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import verify_original
from preshrunk.shrinking.result import InputFile, Outcome, PropertyResult, Settings, Shrunk, Trial
from preshrunk.shrinking.sizes import SizeSearch, one_size, reaches, sensible_size, smallest_size
from preshrunk.training.drafts import size_of

_ORIGINALS_SHARE = 0.15  # of the time that is left
_SAMPLES_FOR_CHANGES = 2**15  # for all properties together
_NOTABLE_SHARE, _POOR_RECALL = 0.01, 0.5


def run(
    job: Job, settings: Settings, files: tuple[InputFile, ...], folder: Path
) -> tuple[Shrunk, dict[Path, bytes]]:
    """The result, and the bytes of its network and its certificates by their paths. Nothing is written."""
    properties = tuple(
        PropertyResult(name=item.name, path=item.path, meaning=describe(item.problem.stated))
        for item in job.properties
    )
    result = Shrunk(
        outcome=Outcome.CONTRADICTORY,
        folder=folder,
        original_widths=job.original.graph.hidden_widths,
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
    best, tried = _search(job, settings)
    if best.contradiction:
        return replace(result, contradiction=best.contradiction), {}
    result, contents = _with_student(result, job, best)
    trials = tuple(_trial(done, done is best) for done in sorted(tried, key=lambda done: done.neurons))
    for goal in job.goals:
        result = goal.measured(result, best.proof.file, job)
    result = replace(result, trials=trials, distance=_distance(job, best.proof.file, result))
    sources = job.properties[0].problem.sources if job.properties else [job.original.source]
    return replace(result, notes=notes_of(*sources) + tuple(_notes(result))), contents


def check_size(settings: Settings, original: Original) -> None:
    """Raise InputError unless the settings ask for a size in one way."""
    size = size_of(original, settings.neurons, settings.hidden, settings.channels)
    if settings.min_agreement and size:
        raise InputError("--min-agreement searches for a size, and another is set. Give one of them.")
    if settings.min_agreement and settings.decision is None:
        raise InputError("--min-agreement is about decisions. Give --decision, or a size with --neurons.")


def _search(job: Job, settings: Settings) -> SizeSearch:
    clock = job.clock.part(1 - max(goal.share_for_measuring for goal in job.goals))
    if size := size_of(job.original, settings.neurons, settings.hidden, settings.channels):
        return one_size(job, size, clock)
    if settings.min_agreement:
        return smallest_size(job, settings.min_agreement, clock)
    return sensible_size(job, clock)


def _with_student(result: Shrunk, job: Job, best: Attempt) -> tuple[Shrunk, dict[Path, bytes]]:
    """Certified and measured."""
    proof, certificates = certify(job, best.proof) if best.proved else (best.proof, {})
    job.progress("Measuring", None)
    file, wanted, proved = proof.file, result.settings.min_agreement, not proof.unproved
    outcome = Outcome.UNPROVED if not proved else Outcome.PROVED if job.properties else Outcome.MEASURED
    if proved and wanted and not reaches(best, wanted):
        outcome = Outcome.AGREEMENT_MISSED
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
    return replace(
        result,
        outcome=outcome,
        properties=tuple(properties),
        network=file.network,
        path=path,
        sha256=file.sha256,
        measurements=job.usage.measure(job.original.source, file, job.decision, job.clock.timeout),
        hit_time_limit=job.clock.hit,
    ), contents | {path: proof.content}


def _largest_change(
    job: Job, item: Property, original: Verification | None, small: NetworkFile
) -> Change | None:
    if item.vacuous:
        return None
    point = original and original.counterexample
    starts = np.reshape([point.inputs] if point else [], (-1, item.query.input_size))
    samples = _SAMPLES_FOR_CHANGES // max(len(job.properties), 4) // (1 if job.clock.left else 8)
    return largest_change(item.problem, item.problem.of(small), starts, max(samples, 16), job.seed)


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


def _notes(result: Shrunk) -> Iterator[str]:
    """What a reader could miss in the tables."""
    if repaired := [item.name for item in result.properties if item.repaired]:
        yield (
            f"The original VIOLATES {', '.join(repaired)}. The small network was repaired to comply, "
            "so there it differs from the original on purpose."
        )
    for item in result.properties:
        if item.vacuous:
            yield f"{item.name} is VACUOUS, and no evidence about any network: {item.vacuous}."
        elif item.small and item.small.reason:
            yield f"{item.name} is unsettled on the small network: {item.small.reason}"
    if result.robustness:
        yield from result.robustness.notes
    wanted = result.settings.min_agreement if result.outcome.is_success else None
    for on, fidelity in result.measurements.items():
        if wanted and fidelity.score < wanted:
            yield f"It reached {wanted:.2%} on the inputs used to choose it, but falls short on {on}."
        for kept in fidelity.recalls:
            if kept.recall and kept.share >= _NOTABLE_SHARE and kept.recall.value < _POOR_RECALL:
                yield f"Decision {kept.decision} is mostly LOST: recall {kept.recall.value:.0%} on {on}."
    if result.network and result.network.hidden_neurons >= sum(result.original_widths):
        yield "The new network has no fewer hidden neurons than the original."
    if result.hit_time_limit:
        yield HIT_NOTE
    if result.outcome is Outcome.UNPROVED:
        yield "Do not deploy unproved.onnx. Try another size, more --training-steps, or more time."
