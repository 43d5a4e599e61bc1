"""Statistical verification."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

from preshrunk.analysis.estimation import DEFAULT_SAMPLES, Share, estimate_share
from preshrunk.analysis.unsafe_set import unsafe_set
from preshrunk.api.options import DEFAULT_TIMEOUT, checked
from preshrunk.api.originals import ModelSource, open_model, points_in
from preshrunk.api.sources import NetworkSources, QuerySource, open_networks, open_query, path_of
from preshrunk.api.specs import open_spec
from preshrunk.formats.runnable import notes_of
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError, about
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.requirements import Requirements


@dataclass(frozen=True, kw_only=True)
class Estimation(Share):
    seconds: float
    notes: tuple[str, ...]


@checked
def estimate(
    network: NetworkSources | ModelSource,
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
    deadline = Deadline(timeout)
    query, place = open_spec(spec), path_of(spec)
    if isinstance(query, Requirements):
        if isinstance(network, Mapping):
            raise InputError("requirements are about one network. Give it as NET.", place)
        source = open_model(network, query, None, None).source
        query = open_query(query, source)
        sources = [source] * max(len(query.networks), 1)
    elif (
        isinstance(network, Mapping) or not query.is_end_to_end or any(d.unmentioned for d in query.networks)
    ):
        sources = open_networks(cast(NetworkSources, network), query, place)
    else:
        sources = [open_model(network, None, None, None, partial(points_in, [query])).source]
    with about(place):
        found = estimate_share(
            unsafe_set(query, sources),
            samples=samples,
            confidence=confidence,
            deadline=deadline,
            seed=seed,
            progress=progress,
        )
    return Estimation(**vars(found), seconds=deadline.seconds, notes=notes_of(*sources))
