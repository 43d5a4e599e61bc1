"""From what the user gave to the goals of a job."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from preshrunk.data.costs import usual_steps
from preshrunk.data.original import Original
from preshrunk.data.usage import Usage, usage_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.clock import steps_within
from preshrunk.model.errors import InputError
from preshrunk.model.query import Box, Query
from preshrunk.problem.binding import bind
from preshrunk.problem.closed_loop import Loop
from preshrunk.shrinking.goals.closed_loop import LoopSafetyGoal, loop_usage
from preshrunk.shrinking.goals.goal import Goal, Property
from preshrunk.shrinking.goals.robustness import RobustGoal
from preshrunk.shrinking.goals.safety import OutputSafety, output_property
from preshrunk.shrinking.robustness import RobustnessRequest
from preshrunk.training.tuning import COST_OF_A_LOOP_STEP, REPAIR_STEPS


class Spec(NamedTuple):
    """A property as it was read."""

    name: str
    query: Query
    path: Path | None = None


def goals_and_usage(
    original: Original,
    specs: Sequence[Spec],
    domain: Sequence[Box],
    samples: Samples | None,
    *,
    arithmetic: Arithmetic | None,
    seed: int,
    loop: Loop | None = None,
    robustness: RobustnessRequest | None = None,
    keeps_shape: bool = False,
) -> tuple[tuple[Goal, ...], Usage]:
    """A job's goals, and its inputs. With a `loop` the specs are about its runs, which add inputs too."""
    properties = tuple(_property(spec, original, arithmetic, loop) for spec in specs)
    usage, goals = None, list[Goal]()
    if robustness:
        usage = usage_of(original, domain, robustness.samples, seed, partial(robustness.sampler, samples))
    elif domain or samples:
        usage = usage_of(original, domain, samples, seed)
    usage = loop_usage(original, loop, properties, usage, seed) if loop else usage
    assert usage
    if properties:
        goal = partial(LoopSafetyGoal, loop=loop) if loop else OutputSafety
        goals.append(
            goal(properties=properties, original=original, usage=usage, seed=seed, is_gentle=keeps_shape)
        )
    if robustness:
        goals.append(RobustGoal(original, robustness))
    return tuple(goals), usage


def default_steps(original: Original, timeout: float | None, loop: Loop | None, keeps_shape: bool) -> int:
    if keeps_shape:
        return REPAIR_STEPS
    steps = steps_within(timeout or math.inf, usual_steps(original))
    return math.ceil(steps / (1 + loop.horizon.last * COST_OF_A_LOOP_STEP) if loop else steps)


def _property(spec: Spec, original: Original, arithmetic: Arithmetic | None, loop: Loop | None) -> Property:
    name, query, path = spec
    if not query.is_end_to_end:
        raise InputError(
            "only properties of one network's inputs and outputs can be kept by shrinking.", path
        )
    if not loop:
        problem = bind(query, original.source, arithmetic=arithmetic, place=path)
        return output_property(name, problem, original, path)
    problem = loop.bind(query, original.source, arithmetic=arithmetic, place=path)
    exact = loop.bind(query, original.graph or original.skeleton, arithmetic="real", place=path)
    return Property(name, problem, exact.posed.unsaturated, path)
