"""The ways to get a student of one size: fresh, or from an abstraction of the original."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.abstraction.abstractor import Abstraction, Abstractor
from preshrunk.data.costs import BATCH, affordable_steps
from preshrunk.data.fidelity import Fidelity
from preshrunk.formats.c.floats import has_kernel
from preshrunk.model.clock import SECONDS_TO_COMPILE, Clock
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.verification import Verification
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.result import Start
from preshrunk.training.budgets import ByteBudget, ParameterBudget
from preshrunk.training.chains import ReluChain
from preshrunk.training.drafts import Draft, Size, fresh_draft
from preshrunk.training.imitation import Imitation
from preshrunk.training.loop import Objective
from preshrunk.training.losses import FAITHFUL, loss_for, targets_for
from preshrunk.training.pruning import Pruner
from preshrunk.training.rounding_noise import RoundingNoise
from preshrunk.training.signs import with_signs
from preshrunk.training.students import trainer_for, tuning_rate

ABSTRACTION_ROWS = 8192

_FRESH_SHARE, _ABSTRACTION_SHARE = 0.8, 0.3  # of the time
_SHORTEST_ABSTRACTION = 0.5  # seconds
_TUNING_SHARE = 0.1  # of the steps
_WORTH_TUNING = 2  # times the fresh student's error, which is about what a short training makes up


@dataclass(frozen=True, eq=False)
class Training:
    """A student that can be trained further."""

    student: Pruner
    objectives: Sequence[Objective | None]
    """One for each goal."""
    steps: int
    rate: float


@dataclass(frozen=True, eq=False)
class Candidate:
    start: Start
    network: Network
    fidelity: Fidelity
    training: Training | None = None


def candidates(
    job: Job, size: Size, abstraction: Candidate | None, effort: float, clock: Clock
) -> list[Candidate]:
    """Students that are trained but not yet proved. `effort` is the share of the job's steps to spend."""
    steps = math.ceil(job.steps * effort)
    if abstraction and clock.is_up(SECONDS_TO_COMPILE):
        return [abstraction]
    fresh = trained(job, Start.FRESH, _draft(job, size), steps, clock.part(_FRESH_SHARE))
    if not abstraction:
        return [fresh]
    if abstraction.fidelity.error > _WORTH_TUNING * fresh.fidelity.error or clock.is_up(SECONDS_TO_COMPILE):
        return [fresh, abstraction]
    draft = Draft(abstraction.network, tuning_rate(abstraction.fidelity.value_error))
    steps = math.ceil(steps * _TUNING_SHARE)
    return [fresh, abstraction, trained(job, Start.TUNED_ABSTRACTION, draft, steps, clock)]


def abstraction_of(job: Job, size: Size, clock: Clock) -> Candidate | None:
    """An abstraction of the original of that size. None for a fixed shape, or if it would not do."""
    graph = job.original.graph
    if not (
        graph
        and _can_ship(job, graph)
        and not (job.integers and isinstance(size, ByteBudget))  # that budget knows only fresh shapes
        and isinstance(size, int | ParameterBudget)
        and all(goal.suits_abstraction for goal in job.goals)
    ):
        return None
    job.progress("Abstracting", None)
    inputs = job.sample(np.random.default_rng([job.seed, 3]), ABSTRACTION_ROWS).astype(float)

    def abstract() -> Abstraction:
        abstractor = Abstractor(graph, inputs, decision=job.trained_decision, seed=job.seed)
        if isinstance(size, int):
            return abstractor.within(size)
        neurons = range(abstractor.subject.fewest_neurons, graph.hidden_neurons + 1)
        return abstractor.within(
            size.largest(neurons, lambda n: job.original.kept_in_range(abstractor.within(n).network)) or 0
        )

    clock = clock.part(_ABSTRACTION_SHARE, _SHORTEST_ABSTRACTION)
    try:
        made = clock.run(abstract)
    except InputError:  # the original's shape cannot get that small
        return None
    if not made:
        clock.is_up()  # on record
        return None
    network = job.original.kept_in_range(made.network)
    return Candidate(Start.ABSTRACTION, network, job.fidelity(network)) if _can_ship(job, network) else None


def _can_ship(job: Job, network: Network) -> bool:
    """Whether a student of this form can be written as C, in the job's arithmetic."""
    if job.integers:
        return bool(ReluChain.of(job.original.kept_in_range(network)))
    return not network.is_quantised and all(has_kernel(layer.activation) for layer in network.layers)


def _draft(job: Job, size: Size) -> Draft:
    demanded = filter(None, (goal.draft(size, job.transfer, job.seed) for goal in job.goals))
    return next(demanded, None) or fresh_draft(job.original, size, job.transfer, job.seed)


def feed_back(
    job: Job, verifications: Sequence[Verification], objectives: Sequence[Objective | None]
) -> bool:
    """Give each goal its properties' verdicts. False if none has anything to learn from them."""
    shares = zip(job.goals, objectives, job.by_goal(verifications), strict=True)
    learnt = [goal.learn(objective, own) for goal, objective, own in shares if objective]
    return any(learnt)


def trained(
    job: Job, start: Start, draft: Draft, steps: int, clock: Clock, known: Sequence[Verification] = ()
) -> Candidate:
    """Trains a draft on imitation and every goal. `known` are verdicts on it to learn from at once."""
    activity = f"Training ({start})"
    job.progress(activity, 0)
    steps = affordable_steps(draft.network, steps)
    objectives = [goal.objective_for(draft, job.transfer, steps) for goal in job.goals]
    if known:
        feed_back(job, known, objectives)
    demanded = filter(None, (goal.imitation for goal in job.goals))
    batch, targets = next(demanded, (BATCH, FAITHFUL if draft.is_trained else targets_for(job.original)))
    loss = loss_for(job.transfer.sample()[1], job.trained_decision, targets)
    imitation = Imitation(job.transfer, loss, batch, favour_recall=not draft.is_trained)
    signs = {layer: each for goal in job.goals for layer, each in goal.signs(draft).items()}
    network = with_signs(draft.network, signs, job.transfer.sample()[0]) if signs else draft.network
    noise = [RoundingNoise(imitation, steps)] if job.integers == "int8" else []
    trainer = trainer_for(network, imitation, job.seed, [*filter(None, objectives), *noise], signs)
    student = Pruner(trainer, draft.narrowing)
    for done in student.train(steps, draft.rate, clock.pace()):
        job.progress(activity, done)
    network = student.network()
    return Candidate(start, network, job.fidelity(network), Training(student, objectives, steps, draft.rate))
