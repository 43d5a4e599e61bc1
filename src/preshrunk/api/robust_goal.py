"""The options of `shrink --robust-on`, checked and opened."""

from numpy.typing import ArrayLike

from preshrunk.analysis.binding import Runnable, network_of
from preshrunk.api.checks import check_amounts, check_limits
from preshrunk.api.data_sources import SampleSource, open_samples, open_valid_range
from preshrunk.formats.samples import Samples
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.shrinking.robust import RobustGoal

_SECONDS_EACH = 0.25


def open_robust_goal(
    original: Runnable,
    robust_on: SampleSource | None,
    more: Samples | None,
    decision: Decision | None,
    epsilon: float | None,
    valid_range: tuple[ArrayLike, ArrayLike] | None,
    timeout_each: float | None,
) -> RobustGoal | None:
    """None if robustness is not asked for."""
    if robust_on is None:
        if any(option is not None for option in (epsilon, valid_range, timeout_each)):
            raise InputError("--epsilon, --valid-range and --timeout-each need --robust-on FILE.")
        return None
    if not epsilon:
        raise InputError("--robust-on needs an --epsilon above 0: how far each value of an input may move.")
    check_amounts(epsilon=epsilon)
    check_limits(timeout_each=timeout_each)
    network = network_of(original)
    if network.output_size == 1:
        raise InputError("--robust-on is about a decision among outputs, and this network has one output.")
    samples = open_samples(robust_on, network)
    return RobustGoal(
        original=original,
        samples=samples,
        more=more,
        decision=decision or Decision.ARGMAX,
        epsilon=epsilon,
        valid=open_valid_range(valid_range, None, samples.inputs),
        seconds_each=timeout_each or _SECONDS_EACH,
    )
