"""The tidy table: a row for each cell and property."""

from collections.abc import Iterator, Mapping
from typing import Any

from preshrunk.formats.study_folder import CellRecord
from preshrunk.model.widths import widths_in_words
from preshrunk.studies.cells import Cell, StudySubject

_MEASURES = ("parameters", "agreement", "accuracy", "rms_error", "training_seconds")
_SCORES = ("steps", "training_loss", "validation_loss", "training_accuracy", "validation_accuracy")
_ANSWERS = ("verdict", "branches", "stars", "seconds", "wall_seconds")


def rows_of(
    sweep: str, subject: StudySubject, cell: Cell, records: Mapping[str, CellRecord]
) -> Iterator[dict[str, Any]]:
    """A failed cell has one row, and so has one without properties."""
    record, original = records[cell.key(subject)], records[Cell().key(subject)]
    widths, curve = tuple(record.get("widths", ())), record.get("curve") or [{}]
    shared = {
        "sweep": sweep,
        "network": subject.name,
        **cell.settings,
        "cell": cell.key(subject),
        "status": record["status"],
        "file": record.get("file"),
        "widths": widths_in_words(widths) or None,
        "depth": len(widths) or None,
        **{key: record.get(key) for key in _MEASURES},
        **{key: curve[-1].get(key) for key in _SCORES},
    }
    for name, answer in (record.get("properties") or {None: {}}).items():
        before = original.get("properties", {}).get(name, {})
        yield {
            **shared,
            "property": name,
            **{key: answer.get(key) for key in _ANSWERS},
            "original_verdict": before.get("verdict"),
            "original_seconds": before.get("seconds"),
            "reason": record.get("reason") or answer.get("reason") or answer.get("vacuous"),
        }
