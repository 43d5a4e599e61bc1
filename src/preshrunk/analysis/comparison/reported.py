"""How far a small network can be from the original, in the time that a report allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.analysis.comparison.distance import Distance, distance
from preshrunk.data.regions import samples_of
from preshrunk.formats.runnable import Runnable, model_of, run_on
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.properties import box
from preshrunk.model.query import Box
from preshrunk.verifier.allowance import Allowance

_TELLING, _SAMPLES = 5, 1024
_BRIEF_TIMEOUT, _MOST_NEURONS_FOR_IT = 1.0, 2000


@dataclass(frozen=True, kw_only=True)
class RegionDistance(Distance):
    region: str
    """In words."""


def seconds_for_distance(original: Network | None, asked: float | None) -> float:
    """The time for proving a distance: by default a moment, or none where that would prove nothing."""
    if asked is not None:
        return asked
    return _BRIEF_TIMEOUT if original and original.hidden_neurons <= _MOST_NEURONS_FOR_IT else 0.0


def distance_from(
    original: Runnable,
    small: Runnable,
    domain: Sequence[Box],
    samples: Samples | None,
    timeout: float,
    threads: int | None,
    seed: int,
    progress: Progress,
    known: Floats | None = None,
) -> RegionDistance | None:
    """The distance over the domain, or else the box around the inputs. The search starts from `known`."""
    if not (timeout and (domain or samples)):
        return None
    name = "the domain"
    if not domain and samples:
        name, known = f"the box around {len(samples.inputs):,} of the inputs", samples.inputs
        domain = [box(known.min(axis=0), known.max(axis=0))]
    found = distance(original, small, domain, Allowance(timeout, None, threads, seed, progress), known=known)
    # Far above both what was seen and what the outputs do, a proved distance would only alarm.
    reach = np.ptp(
        run_on(small, samples_of(model_of(small), domain, np.random.default_rng(seed), _SAMPLES)), axis=0
    )
    if found.proved > max(_TELLING * found.observed, reach.max()):
        found = replace(found, proved=math.inf)
    return RegionDistance(**vars(found), region=name)
