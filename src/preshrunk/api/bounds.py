"""The range of each output."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.extremes import Range, extremes, of_outputs, rounding_notes
from preshrunk.api.data_sources import DomainSource, open_domain
from preshrunk.api.options import DEFAULT_TIMEOUT, checked
from preshrunk.api.sources import NetworkSource, open_network
from preshrunk.formats.runnable import fitted, network_of, notes_of
from preshrunk.model.deadline import Deadline
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.readable import Readable
from preshrunk.verifier.methods import load_verifier


@dataclass(frozen=True, kw_only=True)
class Bounds(Readable):
    outputs: tuple[Range, ...]
    logits: tuple[Range, ...] | None
    """The ranges before a final Softmax, if there is one. These are the ones that are tightened."""
    converged: bool
    """Whether every gap, before any Softmax, came within the tolerance before the time ran out."""
    branches: int
    seconds: float
    notes: tuple[str, ...]


@checked
def bounds(
    network: NetworkSource,
    domain: DomainSource,
    *,
    tolerance: float | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Bounds:
    """For each output, a range that is proved over the reals beside the one that is attained.

    They are tightened until the timeout, or until they are within `tolerance` of each other, which by default
    is 1/10,000 of the attained range. Raises InputError for a file or an option that cannot be used.
    """
    deadline = Deadline(timeout)
    source = open_network(network)
    boxes = open_domain(domain, source)
    opened = network_of(*fitted([source], boxes))
    with deadline.paused():
        load_verifier(announce, inputs=opened.input_size)
    found = extremes(
        opened,
        boxes,
        timeout=deadline.timeout,
        tolerance=tolerance,
        threads=threads,
        seed=seed,
        progress=progress,
    )
    outputs = found.ranges
    if opened.softmax or not found.converged:
        outputs = of_outputs(opened, boxes, outputs, np.random.default_rng(seed))
    return Bounds(
        outputs=outputs,
        logits=found.ranges if opened.softmax else None,
        converged=found.converged,
        branches=found.branches,
        seconds=deadline.seconds,
        notes=notes_of(source) + rounding_notes(source, outputs),
    )
