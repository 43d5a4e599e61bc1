"""The inputs on which the network is used, kept apart for training, for choosing and for measuring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.data.costs import affordable_rows
from preshrunk.data.fidelity import Fidelity, measure_fidelity
from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler, evenly, uniform
from preshrunk.data.splitting import shuffled_ranks
from preshrunk.data.variations import image_variations, variations
from preshrunk.formats.runnable import Runnable
from preshrunk.formats.samples import FRESH, HELD_OUT, Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.query import Box

_CHOOSING_ROWS = 50_000
_MEASURING_ROWS = 500_000
_CALLS_FOR_CHOOSING, _CALLS_FOR_MEASURING = 0.04, 0.12  # as shares of a black box's
_FEWEST_DISTINCT_ROWS = 10
_FAVOURED_SHARES = 19  # of the given rows, to one of the domain


@dataclass(frozen=True, eq=False)
class Usage:
    sampler: Sampler
    """For training."""
    choosing: Floats
    """For choosing between students."""
    measuring: dict[str, Samples]
    """For the figures that are reported, by what they are. Nothing else sees these."""
    domain: Sequence[Box]
    training: Samples | None = None
    """The given rows that the sampler varies."""
    only_reported: tuple[str, ...] = ()
    """Those of `measuring` on which no bar is judged."""

    def snapped(self, points: Floats) -> Floats:
        """With each discrete input at its nearest value."""
        return self.domain[0].snapped(points) if len(self.domain) == 1 else points

    def measure(
        self,
        teacher: Runnable,
        student: Runnable,
        decision: Decision | None,
        timeout: float | None = None,
        within: float | None = None,
    ) -> dict[str, Fidelity]:
        each = timeout and timeout / len(self.measuring)
        return {
            on: measure_fidelity(teacher, student, rows.inputs, decision, rows.labels, each, within)
            for on, rows in self.measuring.items()
        }


def usage_of(
    teacher: Original,
    domain: Sequence[Box],
    given: Samples | None,
    seed: int,
    vary: Callable[[Floats], Sampler] | None = None,
    favours_given: bool = False,
) -> Usage:
    """Splits `given` and samples `domain`, of which one is needed. `vary` makes more of the training rows.

    Where it `favours_given`, the domain only says what can occur, and the rows say what does.
    """
    vary = vary or (image_variations if teacher.image else variations)
    random = np.random.default_rng([seed, 1])
    samplers, choosing, measuring = [], [], {}
    if given:
        training, chosen_on, held_out = _split(given, random)
        chosen_on = _some(chosen_on, teacher.affordable(_CALLS_FOR_CHOOSING, len(given.inputs)), random)
        held_out = _some(held_out, teacher.affordable(_CALLS_FOR_MEASURING, len(given.inputs)), random)
        varied = vary(training.inputs)
        # Discrete values are often codes, and what lies near one code is another.
        if any(box.discrete for box in domain):
            varied = evenly([varied, lambda random, count: random.choice(training.inputs, count)])
        samplers += [varied] * (_FAVOURED_SHARES if favours_given and domain else 1)
        choosing.append(chosen_on.inputs)
        measuring[HELD_OUT] = held_out
    if domain:
        sample, most = uniform(domain), affordable_rows(teacher) // 4
        to_choose = teacher.affordable(_CALLS_FOR_CHOOSING, min(_CHOOSING_ROWS, most))
        samplers.append(sample)
        if not (given and favours_given):
            choosing.append(sample(random, len(choosing[0]) if given else to_choose))
        measuring[FRESH] = Samples(
            sample(random, teacher.affordable(_CALLS_FOR_MEASURING, min(_MEASURING_ROWS, most)))
        )
    usage = Usage(evenly(samplers), np.concatenate(choosing), measuring, domain, training if given else None)
    return replace(usage, only_reported=(FRESH,)) if given and favours_given else usage


def corners(domain: Sequence[Box], *rows: Samples | None) -> tuple[Floats, Floats]:
    """The box around a domain and any samples."""
    points = np.vstack([*(box.outer for box in domain), *(each.inputs for each in rows if each)])
    return points.min(axis=0), points.max(axis=0)


def _some(rows: Samples, most: int, random: np.random.Generator) -> Samples:
    return rows if len(rows.inputs) <= most else rows.part(random.permutation(len(rows.inputs))[:most])


def _split(given: Samples, random: np.random.Generator) -> list[Samples]:
    """The rows for training, for choosing and for measuring: 70%, 10% and 20%."""
    ranks = shuffled_ranks(given.inputs, random)
    distinct = int(ranks.max()) + 1
    if distinct < _FEWEST_DISTINCT_ROWS:
        raise InputError(
            f"the inputs have {distinct} different rows, and {_FEWEST_DISTINCT_ROWS} are needed to "
            "hold some out for measuring. Give more, or give --domain alone."
        )
    tenth = ranks * 10 // distinct
    parts = (tenth < 7, tenth == 7, tenth > 7)
    return [given.part(rows) for rows in parts]
