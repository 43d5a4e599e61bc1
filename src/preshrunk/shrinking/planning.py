"""From what the user gave to the goals of a job."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from preshrunk.data.costs import usual_steps
from preshrunk.data.original import Original
from preshrunk.data.usage import Usage, usage_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.clock import steps_within
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.query import Box
from preshrunk.model.specs import Spec
from preshrunk.problem.binding import bind
from preshrunk.problem.closed_loop import Loop
from preshrunk.problem.flow import FlowProblem
from preshrunk.shrinking.goals.goal import Goal, Property
from preshrunk.shrinking.goals.loops import loop_goals
from preshrunk.shrinking.goals.robustness import RobustGoal
from preshrunk.shrinking.goals.safety import OutputSafety, output_property
from preshrunk.shrinking.goals.tails import TailGoal
from preshrunk.shrinking.goals.two_runs import TwoRunGoal
from preshrunk.shrinking.goals.visits import Visits
from preshrunk.shrinking.robustness import RobustnessRequest
from preshrunk.training.flow_safety import PERIODS_IN_A_STEP
from preshrunk.training.tuning import COST_OF_A_LOOP_STEP, REPAIR_STEPS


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
    favours_samples: bool = False,
    decision: Decision | None = None,
) -> tuple[tuple[Goal, ...], Usage]:
    """A job's goals, and its inputs. With a `loop` the specs are about its runs, which add inputs too.

    Where the domain is only the ranges of some requirements, training `favours_samples`.
    """
    properties = tuple(
        replace(_property(spec, original, arithmetic, loop), requirement=spec.requirement) for spec in specs
    )
    usage, goals = None, list[Goal]()
    if robustness:
        usage = usage_of(original, domain, robustness.samples, seed, partial(robustness.sampler, samples))
    elif domain or samples:
        usage = usage_of(original, domain, samples, seed, favours_given=favours_samples)
    if loop:
        visits = Visits(original, loop, properties, seed)
        usage = visits.usage(usage)
        goals, properties = loop_goals(visits, usage, decision, keeps_shape), ()
    assert usage
    of_two_runs = tuple(item for item in properties if item.problem.violations)
    for item in (item for item in properties if not (loop or item in of_two_runs) and item.problem.has_tail):
        goals.append(
            TailGoal(properties=(item,), original=original, usage=usage, seed=seed, is_gentle=keeps_shape)
        )
    properties = tuple(item for item in properties if not any(item in goal.properties for goal in goals))
    if properties := tuple(item for item in properties if item not in of_two_runs):
        goals.append(
            OutputSafety(
                properties=properties, original=original, usage=usage, seed=seed, is_gentle=keeps_shape
            )
        )
    if of_two_runs:
        goals.append(TwoRunGoal(properties=of_two_runs, original=original, usage=usage, seed=seed))
    if robustness:
        goals.append(RobustGoal(original, robustness))
    return tuple(goals), usage


def default_steps(original: Original, timeout: float | None, loop: Loop | None, keeps_shape: bool) -> int:
    if keeps_shape:
        return REPAIR_STEPS
    steps = steps_within(timeout or math.inf, usual_steps(original))
    periods = (loop.horizon.last if loop.unrolls else 2 * PERIODS_IN_A_STEP) if loop else 0
    return math.ceil(steps / (1 + periods * COST_OF_A_LOOP_STEP))


def _property(spec: Spec, original: Original, arithmetic: Arithmetic | None, loop: Loop | None) -> Property:
    name, query, path, _ = spec
    if query.is_of_two_runs and not loop:
        problem = bind(query, original.source, original.source, arithmetic=arithmetic, place=path)
        if not problem.violations:
            cause = "of two runs, shrinking keeps only a bound on how far an output can change between them."
            raise InputError(cause if query.cases else "no pair of inputs meets its conditions.", path)
        return Property(name, problem, query, path)
    if not query.is_end_to_end:
        raise InputError(
            "only properties of one network's inputs and outputs can be kept by shrinking.", path
        )
    if not loop:
        problem = bind(query, original.source, arithmetic=arithmetic, place=path)
        return output_property(name, problem, original, path)
    problem = loop.bind(query, original.source, arithmetic=arithmetic, place=path)
    exact = loop.bind(query, original.graph or original.skeleton, arithmetic="real", place=path)
    return Property(name, problem, query if isinstance(exact, FlowProblem) else exact.posed.unsaturated, path)
