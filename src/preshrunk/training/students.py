"""Making students: fresh ones, and better ones from those that exist."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.training.imitation import Imitation, TransferSet, affordable_rows
from preshrunk.training.loop import Objective, Trainer
from preshrunk.training.losses import loss_for
from preshrunk.training.sampling import Sampler, mixes
from preshrunk.training.scales import input_scale, own_scale
from preshrunk.training.trainable import Trainable

FRESH_RATE = 0.01
TUNING_RATE = 0.002

_SCALING_ROWS = 2048


def fresh_student(teacher: Network, widths: Sequence[int], transfer: TransferSet, seed: int) -> Network:
    """An untrained dense ReLU network with the teacher's inputs, outputs, units and Softmax."""
    random = np.random.default_rng(seed)
    inputs, logits = _sample_of(transfer)
    sizes = (teacher.input_size, *widths, teacher.output_size)
    weights = [random.normal(0, np.sqrt(2 / reads), (gives, reads)) for reads, gives in pairwise(sizes)]
    biases = [random.normal(0, 0.1, gives) for gives in widths]
    weights[0] *= (np.ptp(inputs, axis=0) > 0) / input_scale(inputs)
    # Each first neuron bends at an input, mostly one with a rare decision, which is where detail is needed.
    rarity = transfer.weights[: len(inputs)].astype(float)
    chance = rarity - 0.999 * rarity.min()
    biases[0] = -(weights[0] * random.choice(inputs, widths[0], p=chance / chance.sum())).sum(axis=1)
    weights[-1] *= 0.001 * own_scale(logits)[:, None]
    return replace(teacher, layers=Network.dense(weights, [*biases, logits.mean(axis=0)]).layers)


def trainer_for(
    student: Network,
    transfer: TransferSet,
    decision: Decision | None,
    *,
    batch: int,
    seed: int,
    soft: bool = False,
    also: Sequence[Objective] = (),
) -> Trainer:
    """A trainer that takes the student towards the transfer set, and towards any other objectives."""
    inputs, logits = _sample_of(transfer)
    loss = loss_for(logits, decision, soft)
    return Trainer(
        Trainable(student, inputs, loss.output_units), [Imitation(transfer, loss, batch), *also], seed
    )


def fine_tune(
    student: Network,
    teacher: Network,
    inputs: Floats | Sampler,
    decision: Decision | None,
    steps: int = 1500,
    seed: int = 0,
    *,
    rate: float = TUNING_RATE,
    batch: int = 128,
    soft: bool = False,
    progress: Progress = quiet,
) -> Network:
    """The student, of any shape, trained to follow the teacher on the sampler or on mixes of the inputs."""
    sampler = inputs if callable(inputs) else mixes(inputs)
    rows = min(steps * batch, affordable_rows(teacher))
    transfer = TransferSet.draw(teacher, sampler, rows, decision, np.random.default_rng(seed))
    trainer = trainer_for(student, transfer, decision, batch=batch, seed=seed, soft=soft)
    for done in trainer.train(steps, rate):
        progress("Distilling", done)
    return trainer.network()


def _sample_of(transfer: TransferSet) -> tuple[Floats, Floats]:
    return transfer.inputs[:_SCALING_ROWS].astype(float), transfer.logits[:_SCALING_ROWS].astype(float)
