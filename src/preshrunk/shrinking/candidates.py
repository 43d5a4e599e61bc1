"""The ways to get a student of one size: fresh, or from an abstraction of the original."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from preshrunk.abstraction import abstract_network
from preshrunk.analysis.fidelity import Fidelity
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.shrinking.clock import Clock
from preshrunk.shrinking.job import Job
from preshrunk.training.convolutional import Layout, convolutional_student
from preshrunk.training.loop import Objective, Trainer
from preshrunk.training.provability import shallow_widths
from preshrunk.training.pruning import Pruner
from preshrunk.training.safety import Safety
from preshrunk.training.students import (
    BATCH,
    FRESH_RATE,
    TUNING_RATE,
    affordable_steps,
    fresh_student,
    needs_soft_targets,
    trainer_for,
    wide_student,
)

ABSTRACTION_ROWS = 8192

_BATCH_BESIDE_BALLS = 128
_TUNING_SHARE = 0.1
_WORTH_TUNING = 2  # times the fresh student's error, which is about what a short training makes up


class Start(StrEnum):
    FRESH = "fresh student"
    ABSTRACTION = "abstraction"
    TUNED_ABSTRACTION = "trained abstraction"


Size = int | tuple[int, ...] | Layout
"""At most that many hidden neurons, or exactly these dense widths, or exactly this convolutional network."""


@dataclass(frozen=True, eq=False)
class Training:
    """A student that can be trained further."""

    trainer: Trainer
    safety: Safety | None
    steps: int
    network: Callable[[], Network]


@dataclass(frozen=True, eq=False)
class Candidate:
    start: Start
    network: Network
    fidelity: Fidelity
    training: Training | None = None


def candidates(job: Job, size: Size, effort: float, clock: Clock) -> list[Candidate]:
    """Students that are trained but not yet proved. `effort` is the share of the job's steps to spend."""
    steps = math.ceil(job.steps * effort)
    fresh = _fresh(job, size, steps, clock.part(0.8))
    if not isinstance(size, int) or job.robust:  # an abstraction would be closer, but no more robust
        return [fresh]
    job.progress(f"Abstracting to {size} neurons", None)
    inputs = job.transfer.inputs[:ABSTRACTION_ROWS].astype(float)
    try:
        network = abstract_network(
            job.teacher, inputs, neurons=size, decision=job.decision, seed=job.seed
        ).network
    except InputError:  # the original's shape cannot get that small
        return [fresh]
    abstraction = Candidate(Start.ABSTRACTION, network, job.fidelity(network))
    if abstraction.fidelity.error > _WORTH_TUNING * fresh.fidelity.error or clock.is_up():
        return [fresh, abstraction]
    tuned = _trained(job, Start.TUNED_ABSTRACTION, network, math.ceil(steps * _TUNING_SHARE), clock)
    return [fresh, abstraction, tuned]


def _fresh(job: Job, size: Size, steps: int, clock: Clock) -> Candidate:
    """Convolutional if the teacher is, and a total of neurons leaves room for that."""
    if isinstance(size, int):
        size = Layout.within(job.teacher, size) or size
    if isinstance(size, Layout):
        student = convolutional_student(job.teacher, size, job.transfer, job.seed)
    elif job.robust:
        widths = shallow_widths(size, job.teacher.input_size) if isinstance(size, int) else size
        student = fresh_student(job.teacher, widths, job.transfer, job.seed)
    else:
        return _pruned(job, size, steps, clock)
    return _trained(job, Start.FRESH, student, steps, clock)


def _pruned(job: Job, size: int | tuple[int, ...], steps: int, clock: Clock) -> Candidate:
    """It starts wider than it ends. Given only a total, pruning shares the neurons between the layers."""
    wide, neurons, least = wide_student(job.teacher, size, job.transfer, job.seed)
    trainer, safety, steps = _prepare(job, wide, steps)
    pruner = Pruner(trainer, neurons, least)
    for done in trainer.train(steps, FRESH_RATE, clock.pace()):
        pruner.keep_up(done)
        job.progress(f"Training a fresh student of {neurons} neurons", done)
    network = pruner.network()
    return Candidate(
        Start.FRESH, network, job.fidelity(network), Training(trainer, safety, steps, pruner.network)
    )


def _trained(job: Job, start: Start, student: Network, steps: int, clock: Clock) -> Candidate:
    """It keeps its shape."""
    trainer, safety, steps = _prepare(job, student, steps)
    rate, name = (FRESH_RATE, "a fresh student") if start is Start.FRESH else (TUNING_RATE, "an abstraction")
    for done in trainer.train(steps, rate, clock.pace()):
        job.progress(f"Training {name} of {student.hidden_neurons} neurons", done)
    network = trainer.network()
    return Candidate(start, network, job.fidelity(network), Training(trainer, safety, steps, trainer.network))


def _prepare(job: Job, student: Network, steps: int) -> tuple[Trainer, Safety | None, int]:
    """The trainer, its objective for the properties, and how many of the steps a student this large gets."""
    safety, steps = job.safety(), affordable_steps(student, steps)
    also: list[Objective] = [safety] if safety else []
    batch, soft = BATCH, needs_soft_targets(student)
    if job.robust:
        also.append(job.robust.objective(job.transfer, steps))
        batch, soft = _BATCH_BESIDE_BALLS, True
    trainer = trainer_for(
        student, job.transfer, job.decision, batch=batch, seed=job.seed, soft=soft, also=also
    )
    return trainer, safety, steps
