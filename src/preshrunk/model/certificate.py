"""The evidence for a verdict. docs/certificates.md says what each step means."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arithmetic import Arithmetic

if TYPE_CHECKING:
    from preshrunk.model.cuts import AnyProof

# The last three kinds have two subtrees. A LEAF has none, and the rest have one.
LEAF, BOUNDS, SLOPES, COMBINE, EXACT, FOCUS, SPLIT_BELOW, SPLIT_ABOVE = range(8)
EVERY_GROUP = -1
# Back-substitution bounds an undecided ReLU from below by z where its chord is steeper than this, else by 0.
STEEP_CHORD = 2 / 3

STEP = np.dtype([("kind", "u1"), ("subject", "<i4"), ("point", "<f8"), ("count", "<u4")])
ENTRY = np.dtype([("variable", "<u4"), ("first", "<f8"), ("second", "<f8")])

MOST_STEPS, MOST_ENTRIES = 2**23, 2**28


@dataclass(frozen=True, eq=False)
class Proof:
    """The steps that show a property. Each case has a tree, with each step before its subtrees.

    A step owns the next `count` entries.
    """

    steps: NDArray[Any]
    entries: NDArray[Any]


@dataclass(frozen=True)
class Certificate:
    """The evidence for a verdict. With no proof and no counterexample, it calls the property vacuous."""

    arithmetic: Arithmetic
    proof: "AnyProof | None" = None
    counterexample: tuple[float, ...] | None = None
    sha256: tuple[str, ...] = ()
    """Of the network files that it was written for. It explains a failure, and decides nothing."""
    requirement: str | None = None
    """The name of the one that it is about, in a requirements file."""
