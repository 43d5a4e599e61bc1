"""The objective of keeping a claim about two runs that the signs of the student's weights do not keep."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.data.pair_space import PairSpace
from preshrunk.model.activations import Clip, MaxPool, Relu
from preshrunk.model.arrays import Floats
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Network, Signature
from preshrunk.model.query import Coefficients
from preshrunk.problem.pairs import Rise
from preshrunk.training.forward import Differentiable, centre_and_radius
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.tuning import (
    HARDNESS,
    LESSON_WEIGHT_GROWTH,
    MOST_PAIR_WEIGHT,
    ORDER_MARGIN,
    PAIR_BOX_GROWTH,
    PAIR_MARGIN,
    PAIR_MARGIN_GROWTH,
    PAIR_WEIGHT,
    PAIR_WEIGHT_GROWTH,
    WIDEST_PAIR_MARGIN,
)

_PAIRS, _KEPT, _NEAR_COUNTEREXAMPLES, _BATCH = 4096, 256, 512, 64
_STRIDES = (0.1, 0.02, 0.004)
_PATIENCE = 2  # counterexamples, before bounds on boxes are asked for
_LEAST_REACH = 0.02  # of a box from its point, as a share of the region's width


class Demand(NamedTuple):
    """A claim for training, with the number of its property."""

    owner: int
    rise: Rise
    pairs: PairSpace
    scale: float
    """The unit of its rise: for a step across the whole region, if the claim is about slopes."""


class _Targets(NamedTuple):
    """For each pair: `weights · (outputs at second - outputs at first)` should reach the threshold."""

    second: Any
    weights: Any
    thresholds: Any
    emphasis: Any
    boxes: tuple[Any, Any, Any, Any] | None
    """Their corners, the step, and their weights."""


class PairOrder:
    """A hinge on the worst pairs that sampling, hill climbing and the verifier can find."""

    def __init__(self, demands: Sequence[Demand], signature: Signature) -> None:
        self._demands, self._signature = demands, signature
        # An order has no scale of its own to take a margin from, and a flat student should meet it.
        self._margins = np.array(
            [PAIR_MARGIN if each.rise.least or each.rise.sum.inputs else ORDER_MARGIN for each in demands]
        )
        self._emphasis, self._reaches = np.full(len(demands), PAIR_WEIGHT), np.zeros(len(demands))
        self._found: dict[int, list[Floats]] = defaultdict(list)
        self._is_met, self._failures = np.ones(len(demands), bool), np.zeros(len(demands))
        self._worst: dict[int, Floats] = {}

    def learn_from(self, owner: int, pair: Floats | None) -> bool:
        """Try harder on a property that the student violates at this pair or, with none, is slow to prove."""
        own = [number for number, demand in enumerate(self._demands) if demand.owner == owner]
        for number in own:
            self._found[number] += [] if pair is None else [pair]
            if self._is_met[number]:  # or the training has yet to catch up with what it knows
                self._margins[number] = min(PAIR_MARGIN_GROWTH * self._margins[number], WIDEST_PAIR_MARGIN)
                self._failures[number] += 1 if pair is not None else _PATIENCE
            if self._failures[number] >= _PATIENCE:
                self._reaches[number] = np.clip(PAIR_BOX_GROWTH * self._reaches[number], _LEAST_REACH, 1)
        self._emphasis[own] = np.minimum(PAIR_WEIGHT_GROWTH * self._emphasis[own], MOST_PAIR_WEIGHT)
        return bool(own)

    @property
    def is_stuck(self) -> bool:
        """Whether the last lesson's own pairs violated some claim."""
        return not self._is_met.all()

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        count = max(_PAIRS // len(self._demands), _BATCH)
        parts = [self._rows(trainer, number, count) for number in range(len(self._demands))]
        first, targets, room = jax.tree.map(lambda *each: np.concatenate(each), *parts)
        ranks = (trainer.random.random((steps, _BATCH)) ** HARDNESS * len(first)).astype(np.int64)
        return Lesson(first, targets, np.argsort(room, kind="stable")[ranks])

    def loss(self, student: Differentiable, logits: jax.Array, targets: _Targets) -> jax.Array:
        change = self._outputs(student.logits(targets.second)) - self._outputs(logits)
        loss = targets.emphasis * jax.nn.relu(targets.thresholds - (targets.weights * change).sum(axis=1))
        if targets.boxes:
            lower, upper, steps, box_weights = targets.boxes
            middle, reach = _differences(student, lower, upper, steps)
            least = (targets.weights * middle - abs(targets.weights) * reach).sum(axis=1)
            loss += box_weights * jnp.log1p(jax.nn.relu(targets.thresholds - least))
        return loss.mean()

    def _outputs(self, logits: Any) -> Any:
        for group in map(np.array, self._signature.softmax):
            normalised = (jax.nn.log_softmax if self._signature.log_softmax else jax.nn.softmax)(
                logits[:, group]
            )
            logits = jnp.asarray(logits).at[:, group].set(normalised)
        return logits

    def _rows(self, trainer: Trainer, number: int, count: int) -> tuple[Floats, _Targets, Floats]:
        """Fresh pairs, and those near the last lesson's worst and near counterexamples.

        Also each one's room.
        """
        demand, random = self._demands[number], trainer.random
        space, parts = demand.pairs, []
        for known in (self._worst.get(number), np.array(self._found[number])):
            if known is not None and len(known):
                chosen = known[random.integers(len(known), size=count // 16)]
                parts += [space.moved(chosen, stride, random) for stride in (0, *_STRIDES)]
        pairs = np.vstack([*parts, space.sample(random, count - sum(map(len, parts)))])
        first, second = np.hsplit(pairs, 2)
        inputs, outputs = (
            dense_row(*each)
            for each in zip(demand.rise.sum, (space.size, self._signature.output_size), strict=True)
        )
        lower, upper = demand.rise.first.outer
        lengths = (np.abs(second - first) / np.maximum(upper - lower, 1e-30)).max(axis=1)
        units = demand.scale * (1 if demand.rise.least else np.maximum(lengths, 1e-4))
        thresholds = (float(demand.rise.least) - (second - first) @ inputs) / units + self._margins[number]
        weights = outputs / np.reshape(units, (-1, 1)) * np.ones((count, 1))
        before, after = (np.asarray(self._outputs(trainer.logits(each))) for each in (first, second))
        room = np.where(lengths > 1e-4, (weights * (after - before)).sum(axis=1) - thresholds, np.inf)
        self._is_met[number] = room.min() >= -self._margins[number]
        if not self._is_met[number]:  # as a Lagrange multiplier would
            self._emphasis[number] = min(self._emphasis[number] * LESSON_WEIGHT_GROWTH, MOST_PAIR_WEIGHT)
        self._worst[number] = pairs[np.argsort(room)[: max(count * _KEPT // _PAIRS, 1)]]
        emphasis, boxes = self._emphasis[number] * np.isfinite(room), None
        if self._reaches.any() and _can_bound(trainer.network()):
            reach = self._reaches[number] * (upper - lower)
            corners = (
                np.maximum(np.minimum(first, second) - reach, lower),
                np.minimum(np.maximum(first, second) + reach, upper),
            )
            boxes = (*corners, second - first, emphasis * bool(self._reaches[number]))
        return first, _Targets(second, weights, thresholds, emphasis, boxes), room


def dense_row(coefficients: Coefficients, size: int) -> Floats:
    row = np.zeros(size)
    for index, c in coefficients:
        row[index] = c
    return row


def _can_bound(network: Network) -> bool:
    has_plain_maps = not any(isinstance(t.map, Convolution) for layer in network.layers for t in layer.terms)
    are_bounded = all(
        np.isfinite(x.activation.slopes).all() and not isinstance(x.activation, MaxPool)
        for x in network.layers
    )
    return has_plain_maps and are_bounded and not network.softmax


def _differences(
    student: Differentiable, lower: jax.Array, upper: jax.Array, steps: jax.Array
) -> tuple[Any, Any]:
    """The middle and the reach of the outputs' change for a step within each box, by intervals."""
    ranges = jax.lax.stop_gradient(student.intervals(lower, upper).preactivations)
    values = [(steps, 0 * steps)]
    for layer, (weights, _), (low, high) in zip(student.graph.layers, student.numbers, ranges, strict=True):
        middle = reach = 0 * low
        for term, weight in zip(layer.terms, weights, strict=True):
            matrix = weight.T if isinstance(term.map, Dense) else term.map.apply(np.eye(term.map.inputs))
            middle, reach = (
                middle + values[term.source][0] @ matrix,
                reach + values[term.source][1] @ abs(matrix),
            )
        slopes: tuple[Any, Any] = layer.activation.slopes
        if layer.activation == Relu():
            slopes = 1.0 * (low >= 0), 1.0 * (high > 0)
        elif isinstance(layer.activation, Clip):
            slopes = 1.0, 1.0
        values.append(
            centre_and_radius([slope * (middle + side * reach) for slope in slopes for side in (-1, 1)])
        )
    return values[-1]
