"""How far a student's logits are from its teacher's, row by row."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.data.original import Original
from preshrunk.data.scales import own_scale, shared_scale
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision

_LEAST_LEAD, _LEAST_TEMPERATURE = 0.001, 0.01  # as shares of the outputs' spread
_MOST_INPUTS_FOR_SHARP_TARGETS = 64


class Targets(NamedTuple):
    """The settings of a DecisionLoss that hold for any teacher."""

    temperature: float
    """As a share of the teacher's usual lead."""
    sharpening: float
    value_weight: float
    may_widen: bool = True
    """Whether very thin leads are taught as wider ones."""


SHARP = Targets(0.2, 8.0, 0.3)
SOFT = Targets(0.6, 1.0, 0.03)
"""These get more out of few real inputs."""
COOL = Targets(0.1, 1.0, 0.03)
"""Soft, but steep enough to hold their own beside the loss for robustness."""
CALIBRATED = Targets(0.4, 1.0, 0.1, may_widen=False)
"""For probabilities, which sharpening would make overconfident. Saturated logits count for little."""
DECISIVE = Targets(0.06, 1.0, 0.1, may_widen=False)
"""The same where the user has stated the decision. It gives up some of the probabilities for the border."""
FAITHFUL = Targets(0.4, 1.0, 3.0, may_widen=False)
"""The teacher's own outputs are the best that there are, so a copy of it has nothing to learn."""


@dataclass(frozen=True, eq=False)
class ValueLoss:
    """Squared error, in units of `scale`."""

    scale: Floats

    @property
    def output_units(self) -> Floats:
        return np.diag(self.scale)

    def __call__(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        return jnp.square((logits - wanted) / self.scale).mean(axis=1)


@dataclass(frozen=True, eq=False)
class DecisionLoss:
    """Cross-entropy with the teacher's sharpened choice, and squared error to keep the outputs' units."""

    scale: Floats
    decision: Decision
    temperature: float
    sharpening: float
    """1 gives soft labels, and infinity hard ones."""
    value_weight: float

    @property
    def output_units(self) -> Floats:
        """The outputs may move far together, while a tiny move between them changes the decision."""
        size = len(self.scale)
        return min(3 * self.temperature, self.scale[0]) * np.eye(size) + self.scale[0] / size

    def __call__(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        total = self.value_weight * ValueLoss(self.scale)(logits, wanted)
        for ours, theirs in zip(self.decision.scores(logits), self.decision.scores(wanted), strict=True):
            if self.sharpening == np.inf:
                choice = jax.nn.one_hot(theirs.argmax(axis=1), theirs.shape[1])
            else:
                choice = jax.nn.softmax(self.sharpening / self.temperature * theirs)
            total -= (choice * jax.nn.log_softmax(ours / self.temperature)).sum(axis=1)
        return total


Loss = ValueLoss | DecisionLoss


def loss_for(logits: Floats, decision: Decision | None, targets: Targets) -> Loss:
    """The loss for a teacher with this sample of logits."""
    if decision is None:
        return ValueLoss(own_scale(logits))
    targets = DECISIVE if targets is CALIBRATED and not decision.is_implied else targets
    scale, temperature = shared_scale(logits), targets.temperature * usual_lead(logits, decision)
    # A student learns borders better with wider margins than a teacher whose leads are very thin.
    warmth = max(1.0, targets.may_widen * _LEAST_TEMPERATURE * scale[0] / temperature)
    return DecisionLoss(
        scale, decision, warmth * temperature, warmth * targets.sharpening, targets.value_weight
    )


def usual_lead(logits: Floats, decision: Decision) -> float:
    """The median lead of the first choice over the second."""
    leads = [np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1) for scores in decision.scores(logits)]
    return max(float(np.median(leads)), _LEAST_LEAD * shared_scale(logits)[0])


def targets_for(teacher: Original) -> Targets:
    """The targets that suit a teacher. With many inputs, samples are too sparse to trace sharp borders."""
    if teacher.signature.input_size > _MOST_INPUTS_FOR_SHARP_TARGETS:
        return SOFT
    return CALIBRATED if teacher.signature.softmax or teacher.ending.is_probability else SHARP
