"""The objective of meeting properties with a margin."""

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.training.loop import Lesson, Trainer
from preshrunk.training.regions import USUAL_MARGIN, Regions

_POINTS = 4096
_ATTACKED = 1024
_NEAR_COUNTEREXAMPLES = 512
_HARDNESS = 3  # the rank of a picked point, worst first, is a uniform number to this power
_WEIGHT = 0.02


class Safety:
    """A hinge on the least safe points that sampling, a gradient attack and the verifier can find."""

    def __init__(self, regions: Regions, margins: Floats, batch: int) -> None:
        self._regions, self._margins, self._batch = regions, margins.copy(), batch
        self._weights = np.full(len(margins), _WEIGHT)
        self._counterexamples: list[tuple[Floats, int]] = []
        self._worst: tuple[Floats, Indices, Floats] | None = None
        self._failing = np.zeros(len(margins), bool)

    def learn_from(self, query: int, counterexample: Floats | None) -> None:
        """Prepare for another round, after this query went unproved."""
        regions = self._regions
        own = np.flatnonzero(regions.query_of == query)
        self._weights[own] *= 3
        # Where training itself saw violations, the margins may leave no room. Elsewhere they ease the proof.
        self._margins[own] *= np.where(self._failing[own], 0.7, 2 if counterexample is None else 1.3)
        if counterexample is not None:
            nearest = counterexample.clip(regions.lower[own], regions.upper[own])
            distance = np.abs(nearest - counterexample).max(axis=1)
            self._counterexamples += [(counterexample, case) for case in own[distance == distance.min()]]

    def lesson(self, trainer: Trainer, steps: int) -> Lesson:
        points, cases = self._suspects(trainer)
        logits = trainer.logits(points)
        slack, directions = self._regions.measure(points, cases, logits)
        movable = np.isfinite(slack)
        self._failing = np.bincount(cases, movable & (slack <= 0), len(self._margins)) > 0
        margins = self._margins[cases]
        order = np.argsort(np.where(movable, slack / margins, np.inf), kind="stable")
        worst = order[self._ranks(trainer.random, _ATTACKED)]
        self._worst = points[worst], cases[worst], directions[worst]
        thresholds = (directions * logits).sum(axis=1) - np.where(movable, slack, 0) + margins
        targets = directions, thresholds, margins, self._weights[cases] * movable
        return Lesson(points, targets, order[self._ranks(trainer.random, (steps, self._batch))])

    def loss(self, logits: jax.Array, targets: tuple[jax.Array, ...]) -> jax.Array:
        """Squared within the margin, so that opposite demands meet in the middle, and linear beyond."""
        directions, thresholds, margins, weights = targets
        shortfall = jax.nn.relu(thresholds - (directions * logits).sum(axis=1))
        within = jnp.minimum(shortfall, margins)
        return (weights * (within**2 / (2 * margins) + shortfall - within)).mean() / USUAL_MARGIN

    def _suspects(self, trainer: Trainer) -> tuple[Floats, Indices]:
        """Fresh points, the last lesson's worst before and after an attack, and counterexamples."""
        regions, random = self._regions, trainer.random
        parts = []
        if self._worst:
            points, cases, directions = self._worst
            attacked = trainer.attack(points, directions, regions.lower[cases], regions.upper[cases])
            parts += [(attacked, cases), (points[: _ATTACKED // 4], cases[: _ATTACKED // 4])]
        if self._counterexamples:
            chosen = random.integers(len(self._counterexamples), size=_NEAR_COUNTEREXAMPLES)
            points, cases = (np.array(column)[chosen] for column in zip(*self._counterexamples, strict=True))
            lower, upper = regions.lower[cases], regions.upper[cases]
            reach = (upper - lower) * random.choice([0, 1e-3, 1e-2, 1e-1], (len(points), 1))
            parts.append(((points + reach * random.normal(size=points.shape)).clip(lower, upper), cases))
        parts.append(regions.sample(random, _POINTS - sum(len(cases) for _, cases in parts)))
        return np.concatenate([points for points, _ in parts]), np.concatenate([cases for _, cases in parts])

    @staticmethod
    def _ranks(random: np.random.Generator, shape: int | tuple[int, int]) -> Indices:
        return (random.random(shape) ** _HARDNESS * _POINTS).astype(np.int64)
