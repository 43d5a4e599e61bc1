"""The output folder of `shrink`. It holds one run's files; earlier ones go to numbered subfolders."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from preshrunk.formats.files import PathLike
from preshrunk.formats.locks import lock
from preshrunk.model.errors import InputError

MODEL = "model.onnx"
SOURCE, HEADER, KNOWN_ANSWERS = "model.c", "model.h", "model_test.c"
UNPROVED = "unproved.onnx"
RESULT = "result.json"
REPORT = "report.html"
CERTIFICATES = "certificates"

# The model leaves first, so it never stays without its proof.
_RUN_FILES = (MODEL, SOURCE, HEADER, KNOWN_ANSWERS, UNPROVED, RESULT, REPORT, CERTIFICATES)
_MOVING = ".moving"


@contextmanager
def claim(folder: PathLike, inputs: Iterable[Path]) -> Iterator[Path | None]:
    """Make the folder this run's alone, and yield where an earlier run's files went, if there were any."""
    folder = Path(folder)
    _refuse_moving(folder, inputs)
    with lock(folder):
        try:
            earlier = _move_aside(folder)
        except OSError as error:
            raise InputError(f"an earlier run's files cannot be moved: {error.strerror}.", folder) from error
        yield earlier


def _refuse_moving(folder: Path, inputs: Iterable[Path]) -> None:
    present = [folder / name for name in _RUN_FILES if (folder / name).exists()]
    for path in inputs:
        if any(place.samefile(own) for place in (path, *path.absolute().parents) for own in present):
            cause = f"this input would be moved aside with an earlier run's files in {folder}"
            raise InputError(f"{cause}. Copy it elsewhere, or choose another output folder.", path)


def _move_aside(folder: Path) -> Path | None:
    """The files gather in a hidden folder first, so that a move that was cut short is finished next time."""
    moving = folder / _MOVING
    for name in _RUN_FILES:
        if os.path.lexists(folder / name):
            if os.path.lexists(moving / name):
                _number(moving)
            moving.mkdir(exist_ok=True)
            (folder / name).rename(moving / name)
    return _number(moving) if moving.exists() else None


def _number(moving: Path) -> Path:
    names = (moving.with_name(f"earlier-{number}") for number in count(1))
    return moving.rename(next(name for name in names if not os.path.lexists(name)))
