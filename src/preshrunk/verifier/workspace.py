"""The scratch memory of one thread."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.verifier.passes import WIDTH
from preshrunk.verifier.simd import LANES, aligned_zeros


class Workspace(NamedTuple):
    coefficients: Floats  # [variable, 16]; all zero between passes
    rows: Floats  # [8, 16], for the block in hand
    values: Floats  # [variable]
    slopes: Floats  # [variable]: with the pushes, the multipliers that `certify` checks
    pushes: Floats  # [variable]
    sensitivities: Floats  # [variable]: the coefficient of each value in the last certified bound
    scores: Floats  # [variable]
    box: Floats  # [2, input]
    indices: Indices  # [variable]
    knobs: Floats
    activations: Floats  # [variable, 16]
    arguments: Floats  # [variable, 16]
    stop: NDArray[np.bool_]  # one flag, which another thread sets to end the work


KNOBS = np.zeros(48)
for _k, _v in {1: 0.25, 2: 0.3, 6: 0.5, 10: 1, 11: 1, 12: 0.1, 13: 512, 14: 20, 15: 1, 16: 20, 17: 3}.items():
    KNOBS[_k] = _v


def new_workspace(variables: int, stop: NDArray[np.bool_]) -> Workspace:
    padded = variables + LANES
    return Workspace(
        aligned_zeros(padded, WIDTH),
        aligned_zeros(LANES, WIDTH),
        np.zeros(padded),
        np.zeros(padded),
        np.zeros(padded),
        np.zeros(padded),
        np.zeros(padded),
        np.zeros((2, padded)),
        np.zeros(padded, np.int64),
        KNOBS,
        aligned_zeros(padded, WIDTH),
        aligned_zeros(padded, WIDTH),
        stop,
    )
