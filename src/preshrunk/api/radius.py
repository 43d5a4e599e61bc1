"""Robustness around real inputs."""

import math
from collections.abc import Callable

from numpy.typing import ArrayLike

from preshrunk.analysis.robustness import Robustness, robustness
from preshrunk.api.data_sources import DomainSource, SampleSource, open_domain, open_samples, open_valid_range
from preshrunk.api.options import checked
from preshrunk.api.originals import decision_of
from preshrunk.api.sources import NetworkSource, open_network, path_of
from preshrunk.api.specs import signals_of
from preshrunk.data.original import Original
from preshrunk.formats.runnable import network_of
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.decision import ARGMAX
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.verifier.methods import load_verifier

DEFAULT_TIMEOUT_EACH = 5.0


@checked
def radius(
    network: NetworkSource,
    inputs: SampleSource,
    *,
    epsilon: float | None = None,
    norm: float = math.inf,
    decision: str | None = None,
    valid_range: tuple[ArrayLike, ArrayLike] | None = None,
    domain: DomainSource | None = None,
    first: int | None = None,
    arithmetic: Arithmetic | None = None,
    timeout: float | None = None,
    timeout_each: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Robustness:
    """For each input, the largest radius that is proved and the smallest that is broken, in that `norm`.

    With `epsilon`, each input is settled at that radius alone. Inputs keep to `valid_range` or `domain`,
    and by default 8-bit images to the range of pixels. `decision` is argmax by default. With neither
    `timeout` (for all) nor `timeout_each`, each input gets 5 s.
    Raises InputError for a file or an option that cannot be used.
    """
    deadline = Deadline(timeout)
    source = open_network(network)
    opened = network_of(source)
    if opened.output_size == 1:
        cause = (
            "a radius is about a decision among outputs, and this network has one. Try `preshrunk bounds`."
        )
        raise InputError(cause, path_of(network))
    rule = (decision_of(Original(source), decision, [domain]) or ARGMAX).plain("a radius")
    samples = open_samples(inputs, source, signals_of([domain], source))
    valid = open_valid_range(valid_range, domain and open_domain(domain, source), samples.inputs)
    samples = samples.part(slice(first))
    with deadline.paused():
        load_verifier(announce, inputs=opened.input_size)
    return robustness(
        source,
        samples,
        epsilon,
        norm=norm,
        decision=rule,
        valid_range=valid,
        timeout_each=timeout_each or (None if timeout else DEFAULT_TIMEOUT_EACH),
        timeout=deadline.timeout,
        arithmetic=arithmetic,
        threads=threads,
        seed=seed,
        progress=progress,
    )
