"""Untrained students, with the teacher's inputs, outputs, units and ending."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from preshrunk.data.costs import DEFAULT_STEPS, affordable_steps
from preshrunk.data.original import Original
from preshrunk.data.scales import input_scale, own_scale
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.training.convolutional import Layout, convolutional_student
from preshrunk.training.imitation import TransferSet
from preshrunk.training.pruning import Narrowing
from preshrunk.training.tuning import DEPTH_FROM_NEURONS, DRAFT_WIDENING, LARGE_STUDENTS_RATE

_MOST_NEURONS = 10_000
_FAINTNESS = 0.001  # of the first outputs' spread, against the teacher's

Size = int | tuple[int, ...] | Layout
"""At most that many hidden neurons, or exactly these dense widths, or exactly this convolutional network."""


class Draft(NamedTuple):
    """Where a training starts."""

    network: Network
    rate: float = 0.01
    narrowing: Narrowing | None = None


def size_of(
    teacher: Original, neurons: int | None, hidden: Sequence[int] | None, channels: Sequence[int] | None
) -> Size | None:
    """The size that these options ask for, if any."""
    if neurons is not None:
        if hidden is not None or channels is not None:
            raise InputError("--neurons, and --hidden or --channels, each set the size. Give one of them.")
        check_widths([neurons])
        return neurons
    if channels is not None:
        return Layout.exactly(teacher, channels, hidden or ())
    if hidden is not None:
        check_widths(hidden)
        return tuple(hidden)
    return None


def check_widths(widths: Sequence[int]) -> None:
    if not (len(widths) and min(widths) >= 1 and sum(widths) <= _MOST_NEURONS):
        raise InputError(
            f"the small network needs 1 to {_MOST_NEURONS:,} hidden neurons, and no empty layer."
        )


def fresh_draft(teacher: Original, size: Size, transfer: TransferSet, seed: int) -> Draft:
    """Convolutional if the teacher is, and a total of neurons leaves room for that.

    A dense one starts wider than it ends. Given only a total, pruning shares the neurons between the layers.
    """
    if isinstance(size, int):
        size = Layout.within(teacher, size) or size
    if isinstance(size, Layout):
        return Draft(convolutional_student(teacher, size, transfer, seed))
    if isinstance(size, int):
        depth = sum(size >= neurons for neurons in DEPTH_FROM_NEURONS)
        widths: Sequence[float] = [size / depth] * depth
        narrowing = Narrowing(size, [math.ceil(width / 3) for width in widths])
    else:
        widths, narrowing = size, Narrowing(sum(size), size)
    wide = dense_student(teacher, [math.ceil(DRAFT_WIDENING * width) + 2 for width in widths], transfer, seed)
    if isinstance(size, tuple) and affordable_steps(wide) < DEFAULT_STEPS:
        # A wide start would cost more steps than it is worth.
        return Draft(dense_student(teacher, size, transfer, seed), LARGE_STUDENTS_RATE)
    return Draft(wide, narrowing=narrowing)


def dense_student(teacher: Original, widths: Sequence[int], transfer: TransferSet, seed: int) -> Network:
    """A chain of ReLU layers. It ends as the teacher does, so that its outputs keep to their range."""
    random = np.random.default_rng(seed)
    inputs, logits = transfer.sample()
    ending = teacher.ending
    sizes = (teacher.signature.input_size, *widths, len(ending.squashes))
    weights = [random.normal(0, np.sqrt(2 / reads), (gives, reads)) for reads, gives in pairwise(sizes)]
    biases = [random.normal(0, 0.1, gives) for gives in widths]
    weights[0] *= (np.ptp(inputs, axis=0) > 0) / input_scale(inputs)
    # Each first neuron bends at an input, mostly one with a rare decision, which is where detail is needed.
    rarity = transfer.weights[: len(inputs)].astype(float)
    chance = rarity - 0.999 * rarity.min()
    biases[0] = -(weights[0] * random.choice(inputs, widths[0], p=chance / chance.sum())).sum(axis=1)
    if ending.is_squashed:
        ending, last_bias = ending.in_units_of(logits.mean(axis=0), own_scale(logits)), np.zeros(sizes[-1])
    else:
        weights[-1], last_bias = weights[-1] * (_FAINTNESS * own_scale(logits)[:, None]), logits.mean(axis=0)
    return teacher.signature.with_layers(ending.after(Network.dense(weights, [*biases, last_bias]).layers))


def glorot_student(teacher: Original, widths: Sequence[int], seed: int) -> Network:
    """A student with Glorot-uniform weights and biases, which take no account of the teacher's units."""
    random, sizes = (
        np.random.default_rng(seed),
        (teacher.signature.input_size, *widths, teacher.signature.output_size),
    )
    weights = [math.sqrt(6 / (a + b)) * random.uniform(-1, 1, (b, a)) for a, b in pairwise(sizes)]
    biases = [math.sqrt(3 / gives) * random.uniform(-1, 1, gives) for gives in sizes[1:]]
    return teacher.signature.with_layers(Network.dense(weights, biases).layers)
