"""Statistical verification."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from preshrunk.analysis.binding import names_of, network_of, notes_of
from preshrunk.analysis.estimation import DEFAULT_SAMPLES, Share, estimate_share
from preshrunk.analysis.fit import check_fit
from preshrunk.analysis.side_by_side import side_by_side
from preshrunk.analysis.softmax import on_logits
from preshrunk.analysis.unsafe_set import UnsafeSet
from preshrunk.api.checks import DEFAULT_TIMEOUT, check_limits
from preshrunk.api.sources import NetworkSources, QuerySource, open_networks, open_query, path_of
from preshrunk.model.errors import InputError, about
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.ties import merge_tied_inputs
from preshrunk.model.verification import Point


@dataclass(frozen=True, kw_only=True)
class Estimation(Share):
    seconds: float
    notes: tuple[str, ...]


def estimate(
    network: NetworkSources,
    spec: QuerySource,
    *,
    samples: int = DEFAULT_SAMPLES,
    confidence: float = 0.95,
    timeout: float | None = DEFAULT_TIMEOUT,
    seed: int = 0,
    progress: Progress = quiet,
) -> Estimation:
    """The share of the property's region that violates it, with a confidence interval. This is no proof.

    Raises InputError for a file or an option that cannot be used.
    """
    check_limits(timeout, seed=seed)
    if samples < 1 or not 0 < confidence < 1:
        raise InputError("samples must be at least 1, and the confidence between 0 and 1, such as 0.95.")
    query, place = open_query(spec), path_of(spec)
    sources = open_networks(network, query, place)
    networks, started = [network_of(source) for source in sources], time.perf_counter()
    with about(place):
        check_fit(query, networks, names_of(*sources))
        stated = joined = side_by_side(networks)
        # Logits keep their slope where a Softmax is flat, but not every condition can be stated on them.
        with suppress(InputError):
            joined, query = replace(joined, softmax=()), on_logits(query, joined)
        joined, query, merged = merge_tied_inputs(joined, query)
        if not query.cases:
            raise InputError("no input meets the property's conditions, so there is no region to sample.")
        found = estimate_share(
            UnsafeSet(joined, query),
            samples=samples,
            confidence=confidence,
            timeout=timeout,
            seed=seed,
            progress=progress,
        )
    if found.example:
        inputs = tuple(found.example.inputs[index] for index in merged.tolist())
        found = replace(found, example=Point(inputs, tuple(stated(inputs)[0].tolist())))
    return Estimation(**vars(found), seconds=time.perf_counter() - started, notes=notes_of(*sources))
