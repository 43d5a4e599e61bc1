"""The inputs by which a student's integers get their ranges."""

from collections.abc import Sequence

import numpy as np

from preshrunk.data.usage import Usage
from preshrunk.model.arithmetic import IntegerArithmetic
from preshrunk.shrinking.goals.goal import Goal
from preshrunk.shrinking.goals.safety import OutputSafety
from preshrunk.training.imitation import TransferSet
from preshrunk.training.quantising import Quantiser

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 2**14, 2**10, 2**22
_SHARE_OF_THE_REGIONS = 1 / 8
# Beyond the usual inputs, in spans of theirs:
_ROOM_AROUND_A_DOMAIN, _ROOM_AROUND_SAMPLES, _FARTHEST_REGION = 1 / 64, 1 / 2, 16


def quantiser_for(
    arithmetic: IntegerArithmetic, transfer: TransferSet, usage: Usage, goals: Sequence[Goal], seed: int
) -> Quantiser:
    """Its integers cover the domain or the samples, and the properties' regions unless those are vast."""
    rows = int(np.clip(_MOST_VALUES // transfer.inputs.shape[1], _FEWEST_ROWS, _MOST_ROWS))
    inputs, random = transfer.inputs[:rows].astype(np.float64), np.random.default_rng([seed, 5])
    usual = np.vstack(
        [transfer.inputs.min(axis=0), transfer.inputs.max(axis=0), *(b.outer for b in usage.domain)]
    )
    lower, upper = usual.min(axis=0), usual.max(axis=0)
    span, has_domain = upper - lower, bool(usage.domain)
    reach = np.where(span > 0, _FARTHEST_REGION * span, np.inf)
    least, most = lower - reach, upper + reach
    for regions in (goal.regions for goal in goals if isinstance(goal, OutputSafety) and goal.regions):
        lower = np.minimum(lower, regions.lower.min(axis=0)).clip(least)
        upper = np.maximum(upper, regions.upper.max(axis=0)).clip(None, most)
        points, _ = regions.sample(random, round(_SHARE_OF_THE_REGIONS * rows))
        inputs = np.vstack([inputs, points.clip(lower, upper)])
    room = (_ROOM_AROUND_A_DOMAIN if has_domain else _ROOM_AROUND_SAMPLES) * (upper - lower)
    return Quantiser(arithmetic, inputs, lower - room, upper + room)
