"""The output folder of `shrink`. It holds one run's files; earlier ones go to numbered subfolders."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from preshrunk.formats.files import PathLike
from preshrunk.model.errors import InputError

MODEL = "model.onnx"
UNPROVED = "unproved.onnx"
RESULT = "result.json"
REPORT = "report.html"
CERTIFICATES = "certificates"

# The model leaves first, so it never stays without its proof.
_RUN_FILES = (MODEL, UNPROVED, RESULT, REPORT, CERTIFICATES)
_LOCK = ".lock"
_MOVING = ".moving"


@contextmanager
def claim(folder: PathLike, inputs: Iterable[Path]) -> Iterator[Path | None]:
    """Make the folder this run's alone, and yield where an earlier run's files went, if there were any."""
    folder = Path(folder)
    # SQLite's lock is the one in the standard library that works everywhere and dies with its process.
    try:
        _refuse_moving(folder, inputs)
        folder.mkdir(parents=True, exist_ok=True)
        lock = sqlite3.connect(folder / _LOCK, timeout=0)
    except (OSError, ValueError, sqlite3.Error) as error:
        raise _unusable(folder, error) from error
    with closing(lock):
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            earlier = _move_aside(folder)
        except (OSError, sqlite3.Error) as error:
            raise _unusable(folder, error) from error
        yield earlier


def _unusable(folder: Path, error: Exception) -> InputError:
    if isinstance(error, sqlite3.Error) and error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
        return InputError("another run is writing to this folder. Wait for it, or choose another.", folder)
    return InputError(f"cannot be used as the output folder: {getattr(error, 'strerror', error)}.", folder)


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
