"""How far a student's logits are from its teacher's, row by row."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.training.scales import own_scale, shared_scale

_TEMPERATURE = 0.2  # as a share of the teacher's usual lead of its first choice over its second
_SHARPENING = 8.0
_VALUE_WEIGHT = 0.3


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

    @property
    def output_units(self) -> Floats:
        """The outputs may move far together, while a tiny move between them changes the decision."""
        size = len(self.scale)
        return min(3 * self.temperature, self.scale[0]) * np.eye(size) + self.scale[0] / size

    def __call__(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        coldness = self.decision.sign / self.temperature
        choice = jax.nn.softmax(_SHARPENING * coldness * wanted)
        cross_entropy = -(choice * jax.nn.log_softmax(coldness * logits)).sum(axis=1)
        return cross_entropy + _VALUE_WEIGHT * ValueLoss(self.scale)(logits, wanted)


Loss = ValueLoss | DecisionLoss


def loss_for(logits: Floats, decision: Decision | None) -> Loss:
    """The loss that suits a teacher with this sample of logits."""
    if decision is None:
        return ValueLoss(own_scale(logits))
    scale = shared_scale(logits)
    scores = np.sort(decision.sign * logits, axis=1)
    lead = float(np.median(scores[:, -1] - scores[:, -2]))
    return DecisionLoss(scale, decision, _TEMPERATURE * max(lead, 1e-3 * scale[0]))
