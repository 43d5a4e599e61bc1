"""The objective of meeting properties with a margin."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.training.forward import Differentiable
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.tuning import (
    BOX_GROWTH,
    FIRST_BOX_WEIGHT,
    HARDNESS,
    HINGE_GROWTH,
    HINGE_WEIGHT,
    MARGIN_GROWTH,
    REPAIR_HINGE,
    REPAIR_HINGE_GROWTH,
    REPAIR_MARGINS,
    STUCK_SHARE,
    USUAL_MARGIN,
    WIDEST_MARGIN,
)

_POINTS = 4096
_ATTACKED = 1024
_NEAR_COUNTEREXAMPLES = 512
_LEAST_REACH = 0.005  # of a box from its point, as a share of the region's width
_FIRST_VOLUME = 1e-8  # of a box, as a share of the region's
_SCATTERS = (0, 1e-3, 1e-2, 1e-1)  # around a counterexample, as shares of the region's width


class _Demands(NamedTuple):
    """For each row: `direction · logits` should reach the threshold, at the point and on any box."""

    directions: Any
    thresholds: Any
    margins: Any
    weights: Any
    boxes: tuple[Any, Any, Any] | None
    """Their lower and upper corners, and their weights."""


class Safety:
    """A hinge on the least safe points that sampling, a gradient attack and the verifier can find."""

    _batch = 64

    def __init__(self, regions: SafetyRegions, margins: Floats, is_gentle: bool = False) -> None:
        """A repair `is_gentle`: it pushes no harder than it must."""
        self._regions, self._margins = regions, margins * (REPAIR_MARGINS if is_gentle else 1)
        self._weights = np.full(len(margins), REPAIR_HINGE if is_gentle else HINGE_WEIGHT)
        self._growth = REPAIR_HINGE_GROWTH if is_gentle else HINGE_GROWTH
        self.is_stuck = False
        """Whether many of the last lesson's own points were unsafe."""
        self._box_weights = np.zeros(len(margins))
        self._reaches = np.zeros(len(margins))
        self._counterexamples: list[tuple[Floats, int]] = []
        self._worst: tuple[Floats, Indices, Floats] | None = None

    def learn_from(self, query: int, counterexample: Floats) -> None:
        """Try harder on a query that the student violates."""
        regions = self._regions
        own = np.flatnonzero(regions.query_of == query)
        self._weights[own] *= max(self._growth, HINGE_GROWTH * self.is_stuck)
        self._margins[own] = np.minimum(MARGIN_GROWTH * self._margins[own], WIDEST_MARGIN)
        nearest = counterexample.clip(regions.lower[own], regions.upper[own])
        distance = np.abs(nearest - counterexample).max(axis=1)
        self._counterexamples += [(counterexample, case) for case in own[distance == distance.min()]]

    def ease(self, query: int) -> None:
        """Make a query quicker to prove: ask, ever more firmly, that bounds show it on ever larger boxes."""
        own = self._regions.query_of == query
        free = (self._regions.lower[own] < self._regions.upper[own]).sum(axis=1)
        first = np.maximum(_LEAST_REACH, _FIRST_VOLUME ** (1 / np.maximum(free, 1)))
        self._reaches[own] = (BOX_GROWTH * self._reaches[own]).clip(first, 1)
        self._box_weights[own] = np.maximum(BOX_GROWTH * self._box_weights[own], FIRST_BOX_WEIGHT)

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        points, cases = self._suspects(trainer)
        logits = trainer.logits(points, self._outputs)
        slack, directions = self._regions.measure(points, cases, logits)
        movable, self.is_stuck = np.isfinite(slack), bool(np.mean(slack <= 0) > STUCK_SHARE)
        margins = self._margins[cases]
        order = np.argsort(np.where(movable, slack / margins, np.inf), kind="stable")
        worst = order[self._ranks(trainer.random, _ATTACKED)]
        self._worst = points[worst], cases[worst], directions[worst]
        thresholds = (directions * logits).sum(axis=1) - np.where(movable, slack, 0) + margins
        weights = self._weights[cases] * movable
        demands = _Demands(directions, thresholds, margins, weights, self._boxes(points, cases, movable))
        return Lesson(points, demands, order[self._ranks(trainer.random, (steps, self._batch))])

    def loss(self, student: Differentiable, logits: jax.Array, targets: _Demands) -> jax.Array:
        """Squared within the margin, so that opposite demands meet in the middle, and linear beyond."""
        directions, thresholds, margins, weights, boxes = targets
        shortfall = jax.nn.relu(thresholds - (directions * logits).sum(axis=1))
        within = jnp.minimum(shortfall, margins)
        loss = weights * (within**2 / (2 * margins) + shortfall - within)
        if boxes:
            lower, upper, box_weights = boxes
            bounds = student.lowest(directions, lower, upper, through_relus=True)
            # A bound can be off by orders of magnitude, and its plain hinge would then drown the teacher.
            loss += box_weights * jnp.log1p(jax.nn.relu(thresholds - bounds))
        return loss.mean() / USUAL_MARGIN

    def _outputs(self, student: Differentiable, points: jax.Array) -> jax.Array:
        """What the regions' conditions are about."""
        return student.logits(points)

    def _boxes(
        self, points: Floats, cases: Indices, movable: np.ndarray
    ) -> tuple[Floats, Floats, Floats] | None:
        if not self._reaches.any():
            return None
        lower, upper = self._regions.lower[cases], self._regions.upper[cases]
        reach = self._reaches[cases, None] * (upper - lower)
        weights = self._box_weights[cases] * movable
        return np.maximum(points - reach, lower), np.minimum(points + reach, upper), weights

    def _suspects(self, trainer: Trainer) -> tuple[Floats, Indices]:
        """Fresh points, the last lesson's worst before and after an attack, and counterexamples."""
        regions, random = self._regions, trainer.random
        parts = []
        if self._worst:
            points, cases, directions = self._worst
            attacked = trainer.attack(
                points, directions, regions.lower[cases], regions.upper[cases], self._outputs
            )
            parts += [(attacked, cases), (points[: _ATTACKED // 4], cases[: _ATTACKED // 4])]
        if self._counterexamples:
            chosen = random.integers(len(self._counterexamples), size=_NEAR_COUNTEREXAMPLES)
            points, cases = (np.array(column)[chosen] for column in zip(*self._counterexamples, strict=True))
            lower, upper = regions.lower[cases], regions.upper[cases]
            reach = (upper - lower) * random.choice(_SCATTERS, (len(points), 1))
            parts.append(((points + reach * random.normal(size=points.shape)).clip(lower, upper), cases))
        parts.append(regions.sample(random, _POINTS - sum(len(cases) for _, cases in parts)))
        return np.concatenate([points for points, _ in parts]), np.concatenate([cases for _, cases in parts])

    @staticmethod
    def _ranks(random: np.random.Generator, shape: int | tuple[int, int]) -> Indices:
        return (random.random(shape) ** HARDNESS * _POINTS).astype(np.int64)
