"""How far the result of `abstract` can be from the original."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from preshrunk.analysis.distance import Distance, distance
from preshrunk.api.methods import load_verifier
from preshrunk.formats.samples import Samples
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.properties import box
from preshrunk.model.query import Box

_BRIEF_TIMEOUT, _MOST_NEURONS_FOR_IT = 1.0, 2000


@dataclass(frozen=True, kw_only=True)
class RegionDistance(Distance):
    region: str
    """In words."""


def distance_from(
    original: Network,
    small: Network,
    domain: Sequence[Box],
    samples: Samples | None,
    timeout: float | None,
    threads: int | None,
    seed: int,
    progress: Progress,
    announce: Callable[[str], None],
) -> RegionDistance | None:
    """Over the domain, or else the box around the inputs. With no timeout, briefly, or not at all."""
    if timeout is None and original.hidden_neurons <= _MOST_NEURONS_FOR_IT:
        timeout = _BRIEF_TIMEOUT
    name, known = "the domain", None
    if not domain and samples:
        name, known = "the box around all of the inputs", samples.inputs
        domain = [box(known.min(axis=0), known.max(axis=0))]
    if not (timeout and domain):
        return None
    load_verifier(announce)
    found = distance(
        original, small, domain, timeout=timeout, threads=threads, seed=seed, progress=progress, known=known
    )
    return RegionDistance(**vars(found), region=name)
