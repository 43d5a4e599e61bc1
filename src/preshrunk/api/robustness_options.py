"""The options of `shrink --robust-on`, checked and opened."""

from numpy.typing import ArrayLike

from preshrunk.api.data_sources import SampleSource, open_samples, open_valid_range
from preshrunk.formats.runnable import Runnable, model_of
from preshrunk.model.decision import ARGMAX, Decision
from preshrunk.model.errors import InputError
from preshrunk.shrinking.robustness import RobustnessRequest

_SECONDS_EACH = 0.25


def open_robustness(
    original: Runnable,
    robust_on: SampleSource | None,
    decision: Decision | None,
    epsilon: float | None,
    valid_range: tuple[ArrayLike, ArrayLike] | None,
    timeout_each: float | None,
) -> RobustnessRequest | None:
    """Checks and opens the options of `--robust-on`. None if robustness is not asked for."""
    if robust_on is None:
        if any(option is not None for option in (epsilon, valid_range, timeout_each)):
            raise InputError("--epsilon, --valid-range and --timeout-each need --robust-on FILE.")
        return None
    if not epsilon:
        raise InputError("--robust-on needs an --epsilon above 0: how far each value of an input may move.")
    network = model_of(original)
    if network.output_size == 1:
        raise InputError("--robust-on is about a decision among outputs, and this network has one output.")
    samples = open_samples(robust_on, original)
    return RobustnessRequest(
        samples=samples,
        decision=(decision or ARGMAX).plain("--robust-on"),
        epsilon=epsilon,
        valid=open_valid_range(valid_range, None, samples.inputs),
        seconds_each=timeout_each or _SECONDS_EACH,
    )
