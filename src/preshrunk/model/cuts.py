"""Proofs that cut a region into boxes. docs/certificates.md says what the records mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.bulk import BulkProof
from preshrunk.model.certificate import Proof

CUT = np.dtype([("input", "<i4"), ("point", "<f8"), ("first_part", "<u4")])
"""One box. A cut's second part is the record after its first."""
UNCUT = -1
MOST_CUTS = 2**24


@dataclass(frozen=True, eq=False)
class DiscreteProof:
    """Cuts between the values of discrete inputs, from a first record for each case, and a proof for the
    rest.
    """

    cuts: NDArray[Any]
    parts: Proof
    """Its cases are the uncut boxes, in the order of their records."""


@dataclass(frozen=True, eq=False)
class PairProof:
    """For each way to violate a property of two runs, the number of the argument against it, and its cuts."""

    arguments: tuple[int, ...]
    cuts: tuple[NDArray[Any], ...]


AnyProof = Proof | DiscreteProof | PairProof | BulkProof
