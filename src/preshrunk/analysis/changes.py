"""The largest change that shrinking made within a property's region, where it may have had to repair."""

from dataclasses import dataclass

import numpy as np

from preshrunk.data.climbing import peaks
from preshrunk.model.arrays import Floats, inside
from preshrunk.model.margins import margins_of
from preshrunk.model.network import Network
from preshrunk.model.query import And, rewritten
from preshrunk.problem.binding import Problem

_MOST_CASES, _MOST_RUNS = 64, 256


@dataclass(frozen=True, kw_only=True)
class Change:
    """Seen by sampling and hill climbing on the two files. A larger one is not ruled out."""

    size: float
    output: int
    inputs: tuple[float, ...]
    before: float
    after: float


def largest_change(before: Problem, after: Problem, starts: Floats, samples: int, seed: int) -> Change | None:
    """The problems have the same property. `starts` are inputs of its region, such as counterexamples."""
    random, cases = np.random.default_rng([seed, 7]), before.stated.cases
    cases = tuple(cases[index] for index in random.permutation(len(cases))[:_MOST_CASES])
    regions = [rewritten(case.unsafe, lambda each: And(()) if each.outputs else each) for case in cases]

    def changes(points: Floats) -> Floats:
        is_in = [
            inside(points, *case.box.outer) & (margins_of(region, points, points) <= 0)
            for case, region in zip(cases, regions, strict=True)
        ]
        sizes = np.abs(after.outputs(points, as_run=True) - before.outputs(points, as_run=True))
        return np.where(np.any(is_in, axis=0), np.fmax(sizes.max(axis=1), -1), -1)[:, None]

    size, is_one = before.stated.input_size, after.has_graph
    # A loop that is not one network is simulated, which is slow.
    subject = after.network if is_one else Network.dense([np.eye(size)], [np.zeros(size)])
    samples = samples if is_one else min(samples, _MOST_RUNS)
    point = peaks(changes, subject, [case.box for case in cases], starts, random, samples)
    if changes(point)[0, 0] < 0:
        return None
    old, new = (problem.outputs(point, as_run=True)[0] for problem in (before, after))
    worst = int(np.abs(new - old).argmax())
    return Change(
        size=float(abs(new[worst] - old[worst])),
        output=worst % before.stated.output_size,
        inputs=tuple(point[0].tolist()),
        before=float(old[worst]),
        after=float(new[worst]),
    )
