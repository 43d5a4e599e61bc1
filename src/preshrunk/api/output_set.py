"""The exact output set."""

from collections.abc import Callable

from preshrunk.api.data_sources import DomainSource, open_domain
from preshrunk.api.options import checked
from preshrunk.api.sources import NetworkSource, open_network
from preshrunk.formats.runnable import network_of
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.verifier.enumeration.stars import OutputSet
from preshrunk.verifier.methods import Enumeration, load_verifier


@checked
def output_set(
    network: NetworkSource,
    domain: DomainSource,
    *,
    timeout: float | None = None,
    threads: int | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> OutputSet:
    """All that a piecewise linear network gives on the domain, before any Softmax, as a union of stars.

    Raises TimeoutError in place of giving a part of it, and InputError for a file or an option that cannot be
    used.
    """
    source, method = open_network(network), Enumeration()
    opened = network_of(source)
    method.check(opened)
    boxes = open_domain(domain, source)
    load_verifier(announce, method, opened.input_size)
    from preshrunk.verifier.enumeration.paths import enumerate_outputs

    return enumerate_outputs(opened, boxes, timeout=timeout, threads=threads, progress=progress)
