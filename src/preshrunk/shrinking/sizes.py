"""Which sizes to try, and which student to keep. Each search returns that one, and all that it tried."""

from collections.abc import Sequence

from preshrunk.shrinking.candidates import Size
from preshrunk.shrinking.clock import Clock
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.refinement import Attempt, attempt
from preshrunk.training.convolutional import Image

Search = tuple[Attempt, Sequence[Attempt]]

_SEARCH_EFFORT = 0.5
_SHARE_OF_THE_TIME = 0.6  # of what is left, for the next size
_LARGEST_DEFAULT, _LARGEST_CONVOLUTIONAL_DEFAULT = 200, 1600
_FEWEST_NEURONS = 8
_CLOSENESS_TO_SPARE = 0.01
_SIZE_PRECISION = 0.1


def one_size(job: Job, size: Size, clock: Clock) -> Search:
    only = attempt(job, size, 1, clock)
    return only, [only]


def sensible_size(job: Job, clock: Clock) -> Search:
    """Of a third, a sixth and a twelfth of the original, the smallest that is nearly as close as the best."""
    original = max(job.teacher.hidden_neurons, 1)
    most = _LARGEST_CONVOLUTIONAL_DEFAULT if Image.of(job.teacher) else _LARGEST_DEFAULT
    largest = min(max(original // 3, _FEWEST_NEURONS), most, max(original - 1, 1))
    sizes = list(dict.fromkeys(max(largest // part, 1) for part in (1, 2, 4)))
    tried: list[Attempt] = []
    for size in sizes:
        tried.append(attempt(job, size, _SEARCH_EFFORT, clock.part(_SHARE_OF_THE_TIME)))
        if tried[-1].contradiction:
            return tried[-1], tried
        if size != sizes[-1] and clock.is_up():
            break
    best = max(tried, key=lambda done: done.merit)
    good = [
        done
        for done in tried
        if done.proved and done.fidelity.error <= best.fidelity.error + _CLOSENESS_TO_SPARE
    ]
    return min(good, key=lambda done: done.neurons, default=best), tried


def smallest_size(job: Job, agreement: float, clock: Clock) -> Search:
    """Double the size until it is enough or is the original's, then bisect to within a tenth."""
    largest = max(job.teacher.hidden_neurons, 1)
    size, too_small = min(max(largest // 8, _FEWEST_NEURONS), _LARGEST_DEFAULT // 2, largest), 0
    tried: list[Attempt] = []
    enough: Attempt | None = None
    while True:
        tried.append(latest := attempt(job, size, _SEARCH_EFFORT, clock.part(_SHARE_OF_THE_TIME)))
        if latest.contradiction:
            return latest, tried
        if latest.proved and reaches(latest, agreement):
            enough = latest
        else:
            too_small = size
        if enough:
            size = (too_small + enough.neurons) // 2
            settled = enough.neurons - too_small <= max(1, _SIZE_PRECISION * enough.neurons)
        else:
            size, settled = min(2 * size, largest), size == largest
        if settled or clock.is_up():
            return enough or max(tried, key=lambda done: done.merit), tried


def reaches(done: Attempt, agreement: float) -> bool:
    """Where samples are cheap, ask for the whole interval, so that the final measurement will agree."""
    measured = done.fidelity.agreement
    assert measured
    plentiful = done.fidelity.samples >= 10_000 and measured.value < 1
    return (measured.low if plentiful else measured.value) >= agreement
