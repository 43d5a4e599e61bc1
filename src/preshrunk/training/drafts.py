"""Untrained students, with the teacher's inputs, outputs, units and ending."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from preshrunk.data.costs import DEFAULT_STEPS, affordable_steps
from preshrunk.data.original import Original
from preshrunk.data.scales import input_scale, own_scale
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.training.budgets import ByteBudget, ParameterBudget
from preshrunk.training.convolutional import Layout, convolutional_student
from preshrunk.training.imitation import TransferSet
from preshrunk.training.pruning import Narrowing
from preshrunk.training.tuning import DEPTH_FROM_NEURONS, DRAFT_WIDENING, LARGE_STUDENTS_RATE

_MOST_NEURONS = 10_000
_LAYOUTS_TRIED = 500
_FAINTNESS = 0.001  # of the first outputs' spread, against the teacher's


Size = int | ParameterBudget | tuple[int, ...] | Layout
"""At most that many hidden neurons, a budget, exactly these dense widths, or this convolutional network."""


class Draft(NamedTuple):
    """Where a training starts."""

    network: Network
    rate: float = 0.01
    narrowing: Narrowing | None = None
    is_trained: bool = False
    """Whether it already gives the teacher's answers, and should move as little as it can."""


def size_of(
    teacher: Original,
    neurons: int | None,
    parameters: int | None,
    hidden: Sequence[int] | None,
    channels: Sequence[int] | None,
    flash: ByteBudget | None = None,
) -> Size | None:
    """The size that these options ask for, if any."""
    if sum((neurons is not None, parameters is not None, hidden is not None or channels is not None)) > 1:
        raise InputError(
            "--neurons, --parameters, and --hidden or --channels, each set the size. Give one of them."
        )
    if flash and (neurons, parameters, hidden, channels) != (None,) * 4:
        raise InputError(
            "--bytes sets the size. Give no --neurons, --parameters, --hidden or --channels too."
        )
    if budget := flash or (parameters is not None and ParameterBudget(parameters)):
        if budget.most < (fewest := budget.of_widths(teacher, [1])):
            option = "--bytes" if flash else "--parameters"
            raise InputError(f"{option} is too few: a network with one hidden neuron has {fewest:,}.")
        return budget
    if neurons is not None:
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


def even_widths(neurons: int) -> list[float]:
    depth = sum(neurons >= fewest for fewest in DEPTH_FROM_NEURONS)
    return [neurons / depth] * depth


def neurons_within(
    teacher: Original, budget: ParameterBudget, widths: Callable[[int], Sequence[float]] = even_widths
) -> int:
    """The most neurons, and at least one, that a dense student can have within the budget."""
    sizes = range(_MOST_NEURONS, 0, -1)
    return next((n for n in sizes if budget.of_widths(teacher, widths(n)) <= budget.most), 1)


def layout_for(teacher: Original, size: int | ParameterBudget) -> Layout | None:
    """The convolutional student of that size, if the teacher has convolutions and there is room."""
    if isinstance(size, int):
        return Layout.within(teacher, size)
    sizes = (
        np.unique(np.geomspace(1, _MOST_NEURONS, _LAYOUTS_TRIED).astype(int))[::-1] if teacher.image else ()
    )
    layouts = filter(None, (Layout.within(teacher, int(neurons)) for neurons in sizes))
    return next((layout for layout in layouts if size.of_layout(teacher, layout) <= size.most), None)


def fresh_draft(teacher: Original, size: Size, transfer: TransferSet, seed: int) -> Draft:
    """Convolutional if the teacher is, and a total of neurons leaves room for that.

    A dense one starts wider than it ends. Given only a total, pruning shares the neurons between the layers.
    """
    if isinstance(size, int | ParameterBudget):
        size = layout_for(teacher, size) or size
    if isinstance(size, Layout):
        return Draft(convolutional_student(teacher, size, transfer, seed))
    if isinstance(size, int | ParameterBudget):
        widths: Sequence[float] = even_widths(
            size if isinstance(size, int) else neurons_within(teacher, size)
        )
        least = [math.ceil(width / 3) for width in widths]
        if isinstance(size, int):
            narrowing = Narrowing(size, least)
        else:
            narrowing = Narrowing(size.most, least, partial(size.of_widths, teacher))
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
