"""The evidence for a verdict on a loop that flowpipes follow. docs/certificates.md says what it means."""

from dataclasses import dataclass

MAX_STEPS = 100_000
MOST_CELLS = 2**22
MOST_LEVELS = 12

Tree = tuple[int, ...]
"""A box cut into cells, with each node before its halves. A number from 0 is a side that is cut in the
middle. A negative one is a cell, whose periods take at least 2^(-1 - number) steps."""


@dataclass(frozen=True)
class InvariantBox:
    """The states x with lower <= axes · x <= upper. Each run from there comes back, safely."""

    axes: tuple[tuple[float, ...], ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    tree: Tree = ()


@dataclass(frozen=True)
class Covering:
    """The proof of one case. With an invariant, each run gets there within `steps` periods."""

    tree: Tree
    steps: int
    invariant: InvariantBox | None = None


@dataclass(frozen=True)
class UnsafeRun:
    """A run of one case that is unsafe within `steps` periods, as 2^level steps in each will show."""

    case: int
    start: tuple[float, ...]
    """Each number stands for the nearest one within its bounds, and so does each of the disturbances."""
    steps: int
    level: int
    disturbances: tuple[tuple[tuple[float, ...], ...], ...] = ()
    """[period, slice, disturbance]"""


@dataclass(frozen=True)
class LoopEvidence:
    """A covering for each case, or else a run."""

    coverings: tuple[Covering, ...] = ()
    run: UnsafeRun | None = None
