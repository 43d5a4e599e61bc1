"""The scratch memory of one thread."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.verifier.circuits.passes import WIDTH
from preshrunk.verifier.circuits.simd import LANES, aligned_zeros
from preshrunk.verifier.jit import inlined
from preshrunk.verifier.recording.journal import Journal, new_journal

# Room past the last variable, for whole vectors and for the conditions that targets add.
SPARE = WIDTH
_SHORT_TURN = 1 / 16


class Workspace(NamedTuple):
    coefficients: Floats  # [variable, 16]; all zero between passes
    activations: Floats  # [variable, 16]
    preactivations: Floats  # [variable, 16]
    rows: Floats  # [8, 16], for the block in hand
    values: Floats  # [variable], as are the next four
    slopes: Floats  # with the betas, the multipliers that `lagrangian_bound` checks
    betas: Floats
    sensitivities: Floats  # the coefficient of each value in the last certified bound
    scores: Floats
    saved: Floats  # [variable, 2]
    indices: Indices
    touched: NDArray[np.bool_]  # [variable // 8]: where `crown_backward` may find coefficients
    stop: NDArray[np.bool_]  # one flag, which another thread sets to end the work
    others_wait: NDArray[np.bool_]  # another flag: threads are idle, so share the work soon
    journal: Journal


@inlined
def turn_is_over(done: float, budget: float, work: Workspace) -> bool:
    return work.stop[0] or done >= (_SHORT_TURN * budget if work.others_wait[0] else budget)


def new_workspace(variables: int, stop: NDArray[np.bool_]) -> Workspace:
    variables += SPARE
    return Workspace(
        coefficients=aligned_zeros(variables, WIDTH),
        activations=aligned_zeros(variables, WIDTH),
        preactivations=aligned_zeros(variables, WIDTH),
        rows=aligned_zeros(LANES, WIDTH),
        values=np.zeros(variables),
        slopes=np.zeros(variables),
        betas=np.zeros(variables),
        sensitivities=np.zeros(variables),
        scores=aligned_zeros(variables),
        saved=np.zeros((variables, 2)),
        indices=np.zeros(variables, np.int64),
        touched=np.zeros(variables // LANES + 1, np.bool_),
        stop=stop,
        others_wait=np.zeros(1, np.bool_),
        journal=new_journal(False),
    )
