"""Making students: fresh ones, and better ones from those that exist."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.training.imitation import Imitation, TransferSet, affordable_rows, work_of
from preshrunk.training.loop import Objective, Trainer
from preshrunk.training.losses import loss_for
from preshrunk.training.sampling import Sampler, mixes
from preshrunk.training.scales import input_scale, own_scale
from preshrunk.training.trainable import Trainable

FRESH_RATE = 0.01
TUNING_RATE = 0.002
BATCH = 512
DEFAULT_STEPS = 65_000
ROWS_PER_STEP = 100


_MOST_WORK = 3 * 10**11  # multiplications in the forward passes of one student's training
_COST_OF_CONVOLVING = 8  # for each multiplication, against a dense layer's
_MOST_NEURONS = 10_000
_WIDENING = 1.8
_DEPTH_FROM_NEURONS = (1, 6, 48, 240)
_MOST_INPUTS_FOR_SHARP_TARGETS = 64
_SCALING_ROWS = 2048


def check_widths(widths: Sequence[int]) -> None:
    if not (widths and min(widths) >= 1 and sum(widths) <= _MOST_NEURONS):
        raise InputError(
            f"the small network needs 1 to {_MOST_NEURONS:,} hidden neurons, and no empty layer."
        )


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


def wide_student(
    teacher: Network, size: int | tuple[int, ...], transfer: TransferSet, seed: int
) -> tuple[Network, int, list[int]]:
    """A fresh student for a Pruner to narrow, the neurons to end with, and the fewest for each layer."""
    if isinstance(size, int):
        depth = sum(size >= neurons for neurons in _DEPTH_FROM_NEURONS)
        neurons, widths = size, [size / depth] * depth
        least = [math.ceil(width / 3) for width in widths]
    else:
        neurons, widths, least = sum(size), list(size), list(size)
    wide = [math.ceil(_WIDENING * width) + 2 for width in widths]
    return fresh_student(teacher, wide, transfer, seed), neurons, least


def glorot_student(teacher: Network, widths: Sequence[int], seed: int) -> Network:
    """With Glorot-uniform weights and biases, which take no account of the teacher's units."""
    random, sizes = np.random.default_rng(seed), (teacher.input_size, *widths, teacher.output_size)
    weights = [math.sqrt(6 / (a + b)) * random.uniform(-1, 1, (b, a)) for a, b in pairwise(sizes)]
    biases = [math.sqrt(3 / gives) * random.uniform(-1, 1, gives) for gives in sizes[1:]]
    return replace(teacher, layers=Network.dense(weights, biases).layers)


def affordable_steps(student: Network, steps: int) -> int:
    """How many of the steps a student this large gets."""
    convolves = any(isinstance(term.map, Convolution) for layer in student.layers for term in layer.terms)
    work = BATCH * work_of(student) * (_COST_OF_CONVOLVING if convolves else 1)
    return min(steps, max(steps // 50, _MOST_WORK // work, 1))


def needs_soft_targets(teacher: Network) -> bool:
    """With many inputs, samples are too sparse to trace the decisions' borders."""
    return teacher.input_size > _MOST_INPUTS_FOR_SHARP_TARGETS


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
