"""Which sizes to try, and which student to keep. Each search returns that one, and all that it tried."""

from collections.abc import Sequence

from preshrunk.data.original import Original
from preshrunk.model.clock import SECONDS_TO_COMPILE, Clock
from preshrunk.shrinking.bars import Bars
from preshrunk.shrinking.counterexample_loop import Attempt, attempt
from preshrunk.shrinking.job import Job
from preshrunk.training.budgets import ParameterBudget
from preshrunk.training.drafts import Size, neurons_within

SizeSearch = tuple[Attempt, Sequence[Attempt]]

_SEARCH_EFFORT = 0.5
_SHARE_OF_THE_TIME = 0.6  # of what is left, for the next size
_LARGEST_DEFAULT, _LARGEST_CONVOLUTIONAL_DEFAULT = 200, 1600
_FEWEST_NEURONS = 8
_CLOSENESS_TO_SPARE = 0.01
_SIZE_PRECISION = 0.1
_BLACK_BOX_NEURONS = 600


def one_size(job: Job, size: Size, clock: Clock) -> SizeSearch:
    only = attempt(job, size, 1, clock)
    return only, [only]


def sensible_size(job: Job, clock: Clock) -> SizeSearch:
    """Of a third, a sixth and a twelfth of the original, the smallest that is nearly as close as the best.

    If the first cannot be proved, it is larger ones that are tried.
    """
    original = _neurons_of(job.original)
    most = _LARGEST_CONVOLUTIONAL_DEFAULT if job.original.image else _LARGEST_DEFAULT
    largest = max(original - 1, 1)
    first = min(max(original // 3, _FEWEST_NEURONS), most, largest)
    tried = [_try(job, first, clock)]
    larger = not tried[0].proved
    others = (2 * first, 4 * first) if larger else (first // 2, first // 4)
    for size in dict.fromkeys(min(max(size, 1), largest) for size in others):
        if tried[-1].contradiction or (larger and tried[-1].proved):
            break
        if size != first and not clock.is_up(SECONDS_TO_COMPILE):
            tried.append(_try(job, size, clock))
    if tried[-1].contradiction:
        return tried[-1], tried
    best = max(tried, key=lambda done: done.merit)
    good = [
        done
        for done in tried
        if done.proved and done.fidelity.error <= best.fidelity.error + _CLOSENESS_TO_SPARE
    ]
    return min(good, key=lambda done: done.neurons, default=best), tried


def smallest_size(job: Job, bars: Bars, clock: Clock) -> SizeSearch:
    """Double the size until it is enough or is the original's, then bisect to within a tenth."""
    largest = max(_neurons_of(job.original), 1)
    size, too_small = min(max(largest // 8, _FEWEST_NEURONS), _LARGEST_DEFAULT // 2, largest), 0
    tried: list[Attempt] = []
    enough: Attempt | None = None
    while True:
        tried.append(latest := _try(job, size, clock))
        if latest.contradiction:
            return latest, tried
        if latest.proved and bars.seem_cleared(latest.fidelity):
            enough = latest
        else:
            too_small = size
        if enough:
            size = (too_small + enough.neurons) // 2
            settled = enough.neurons - too_small <= max(1, _SIZE_PRECISION * enough.neurons)
        else:
            size, settled = min(2 * size, largest), size == largest
        if settled or clock.is_up(SECONDS_TO_COMPILE):
            return enough or max(tried, key=lambda done: done.merit), tried


def _neurons_of(original: Original) -> int:
    """The size that students are measured against. A black box's is that of a network with its parameters."""
    if (size := original.size).hidden_neurons is not None:
        return size.hidden_neurons
    return (
        min(neurons_within(original, ParameterBudget(size.parameters)), _BLACK_BOX_NEURONS)
        if size.parameters
        else _BLACK_BOX_NEURONS
    )


def _try(job: Job, neurons: int, clock: Clock) -> Attempt:
    return attempt(job, neurons, _SEARCH_EFFORT, clock.part(_SHARE_OF_THE_TIME))
