"""A result as the JSON object of result.json and of `shrink --json`."""

from dataclasses import asdict
from typing import Any

from preshrunk import __version__
from preshrunk.formats.answers import answer_record
from preshrunk.formats.run_folder import SOURCE
from preshrunk.model.signals import Signals
from preshrunk.model.size import ModelSize
from preshrunk.shrinking.result import PropertyResult, Shrunk

FORMAT_VERSION = 1


def result_record(result: Shrunk) -> dict[str, Any]:
    small = None
    if result.network and result.path and result.chosen:
        size = _size(result.size)
        small = {"file": result.path.name, "sha256": result.sha256, **size, "start": result.chosen.start}
    return {
        "format_version": FORMAT_VERSION,
        "preshrunk_version": __version__,
        "outcome": result.outcome,
        "summary": result.summary,
        "shortfall": result.shortfall,
        "proofs_are_about": result.proofs_are_about,
        "arithmetic": result.settings.arithmetic,
        "original": _size(result.original_size),
        "small": small,
        "signals": result.signals and asdict(result.signals),
        "properties": [_property(item, result.property_signals) for item in result.properties],
        "c": result.footprint and {"file": SOURCE, **asdict(result.footprint)},
        "contradiction": result.contradiction and asdict(result.contradiction),
        "measurements": [{"on": on, **asdict(fidelity)} for on, fidelity in result.measurements.items()],
        "distance": result.distance and asdict(result.distance),
        "robustness": result.robustness and asdict(result.robustness),
        "long_runs": result.long_runs and asdict(result.long_runs),
        "trials": [asdict(trial) for trial in result.trials],
        "inputs": [asdict(file) for file in result.files],
        "settings": asdict(result.settings),
        "hit_time_limit": result.hit_time_limit,
        "notes": result.notes,
        "seconds": result.seconds,
    }


def _size(size: ModelSize) -> dict[str, Any]:
    return {"hidden_neurons": size.hidden_neurons, **asdict(size)}


def _property(item: PropertyResult, signals: Signals | None) -> dict[str, Any]:
    return {
        "name": item.name,
        "meaning": item.meaning,
        "proved": item.proved,
        "certificate": item.certificate and item.certificate.as_posix(),
        "repaired": item.repaired,
        "largest_change": item.largest_change and asdict(item.largest_change),
        "original": item.original and answer_record(item.original, signals),
        "small": item.small and answer_record(item.small, signals),
    }
